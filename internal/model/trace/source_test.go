package trace

import (
	"strings"
	"testing"
)

func TestSourceIsTheUsersOwnLine(t *testing.T) {
	const (
		lightning = "/venv/lib/python3.12/site-packages/lightning/fabric/sync.py:9"
		megatron  = "/src/Megatron-LM/megatron/core/mappings.py:40"
	)
	for stack, want := range map[string]string{
		"util.py:3 train.py:8":                       "util.py:3",
		lightning + " train.py:8":                    "train.py:8, via lightning/fabric/sync.py:9",
		megatron + " " + lightning + " model.py:12":  "model.py:12, via " + megatron,
		"my_transformers/a.py:1 train.py:8":          "my_transformers/a.py:1",
		megatron + " /usr/lib/python3.11/runpy.py:1": megatron,
	} {
		var frames []Frame
		for text := range strings.FieldsSeq(stack) {
			frames = append(frames, Frame{Text: text})
		}
		if got := SourceOf(frames); got != want {
			t.Errorf("%s: got %q, want %q", stack, got, want)
		}
	}
}
