package view

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

func build(t *testing.T, b *graph.Builder) *graph.Graph {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func example(t *testing.T, name string) *graph.Graph {
	t.Helper()
	set, err := graphfile.Read(filepath.Join("../../../examples", name))
	if err != nil {
		t.Fatal(err)
	}
	return set.Graph()
}

// manyGroups has 21 groups with one op each, whose names and types hide their kinds. The last has a mismatch.
func manyGroups(t *testing.T) *graph.Graph {
	var b graph.Builder
	last := []graph.NodeID{graph.None, graph.None}
	for i := range 21 {
		group := b.AddGroup(graph.Group{Name: fmt.Sprint("team", i), Ranks: []int{0, 1}})
		for rank := range 2 {
			op := graph.Op{Kind: graph.ReduceScatter, Group: group, Key: "k", Shape: []int64{8}}
			switch i {
			case 3:
				op.Kind = graph.AllToAll
			case 20:
				op.Shape[0] += int64(2 * rank)
			}
			id := b.AddOp(graph.Node{Name: fmt.Sprint("start.", i), Type: "async-start", Rank: rank}, op)
			if i > 0 {
				b.AddEdge(last[rank], id, graph.Data)
			}
			last[rank] = id
		}
	}
	return build(t, &b)
}

// tall has a first wave of 200 collectives, and then a long chain. Most of its picture is empty.
func tall(t *testing.T) *graph.Graph {
	var b graph.Builder
	group := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0}})
	for i := range 300 {
		name := fmt.Sprint("sum", i)
		if id := b.AddOp(graph.Node{Name: name}, graph.Op{Kind: graph.AllReduce, Group: group, Key: name}); i >= 200 {
			b.AddEdge(id-1, id, graph.Data)
		}
	}
	return build(t, &b)
}

// hang is a run in which rank 9 has stalled. Its team of eight waits for it, and all others for them.
func hang(t *testing.T, ranks int) *graph.Graph {
	job := trace.Job{Size: ranks}
	for rank := range ranks {
		tr := &trace.Trace{Rank: rank}
		team := tr.AddGroup(trace.Group{Name: fmt.Sprint(1 + rank/8), Description: oddName})
		world := tr.AddGroup(trace.Group{Name: "0", World: true})
		sum := tr.AddOp(trace.Op{Name: "allreduce", Kind: graph.AllReduce})
		tr.Calls = []trace.Call{
			{Seq: 1, Group: team, Op: sum, State: trace.Finished},
			{Seq: 2, Group: team, Op: sum, State: trace.Finished},
			{Seq: 1, Group: world, Op: sum},
		}
		switch {
		case rank == 9:
			tr.Calls = tr.Calls[:1]
		case rank/8 == 1:
			tr.Calls = tr.Calls[:2]
			tr.Calls[1].State = trace.Issued
		}
		job.Traces = append(job.Traces, tr)
	}
	var b graph.Builder
	var notes format.Notes
	job.Align(&b, &notes)
	notes.Annotate(&b)
	return build(t, &b)
}
