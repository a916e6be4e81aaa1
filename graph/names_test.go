package graph_test

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

func TestNamesInAndOutOfSharedTexts(t *testing.T) {
	whole := strings.Repeat("abcdefg", 20_000)
	first, second := whole[10:20], whole[30:]
	names := []string{first[2:5], first, whole[5:15], whole[15:25], "", "other", second[1:], second[:9]}
	var b graph.Builder
	var want []string
	for _, text := range []string{first, "", second} {
		b.ShareText(text)
		for _, name := range names {
			want = append(want, name)
			b.Add(graph.Node{Name: name})
		}
	}
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	for id, name := range want {
		if got := g.Name(graph.NodeID(id)); got != name {
			t.Errorf("node %d is %.20q, not %.20q", id, got, name)
		}
	}
}
