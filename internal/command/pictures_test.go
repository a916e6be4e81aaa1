package command

import (
	"testing"

	"github.com/lockstep-sched/lockstep/nccl"
)

func TestWantsColour(t *testing.T) {
	for _, c := range []struct {
		path, noColor, term string
		terminal, want      bool
	}{
		{"", "", "xterm", true, true},
		{"-", "", "xterm", true, true},
		{"", "", "xterm", false, false},
		{"waves.txt", "", "xterm", true, false},
		{"", "1", "xterm", true, false},
		{"", "", "dumb", true, false},
	} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		if wantsColour(c.path, c.terminal) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func TestSlowestLink(t *testing.T) {
	for far, want := range map[string]int{"NV18": 240, "NV2": 40, "SYS": 6, "?": 0} {
		gpus := []nccl.GPU{{Links: []string{"X", "NV12", far}}, {Links: []string{"NV12", "X", "NV12"}}, {Links: []string{far, "NV12", "X"}}}
		if _, got, err := slowestLink(gpus); got != want || (err != nil) != (want == 0) {
			t.Errorf("with %s: got %d, %v; want %d", far, got, err, want)
		}
	}
	if _, _, err := slowestLink([]nccl.GPU{{Links: []string{"X"}}}); err == nil {
		t.Error("one GPU has a link")
	}
}
