package graphfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

// Dumps are parsed as they are loaded, and the next file takes the same buffer.
func TestDumpsKeepNothingOfTheirBuffers(t *testing.T) {
	const ranks = 100
	files := tree{}
	for rank := range ranks {
		files[fmt.Sprint("dumps/rank_", rank)] = strings.ReplaceAll(`{"version": "2.10",
			"pg_config": {"gN": {"ranks": "[N]"}},
			"entries": [{"process_group": ["gN", ""], "collective_seq_id": 1, "profiling_name": "bN:all_reduce",
				"input_dtypes": ["tN"], "frames": [{"name": "fN", "filename": "sN", "line": 1}]}]}`,
			"N", fmt.Sprint(rank))
	}
	enter(t, files)
	g := mustRead(t, "dumps").Graph()
	for id := range graph.NodeID(ranks) {
		n, op := g.Node(id), g.Op(id)
		got := fmt.Sprintln(n.Type, n.Source, op.DType, g.Groups()[op.Group].Name, g.Groups()[op.Group].Ranks)
		if want := strings.ReplaceAll("bN:all_reduce sN:1 in fN tN gN [N]\n", "N", fmt.Sprint(id)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
