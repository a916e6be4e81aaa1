package program_test

import (
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

func newSPMD(t *testing.T) *draft {
	d := newDraft(t)
	d.SetTraits(graph.Traits{SPMD: true})
	return d
}

func expand(t *testing.T, p *program.Program, whole bool, ranks ...int) *program.Program {
	t.Helper()
	outlines := p.Skeletons(ranks, 1000)
	if whole {
		outlines = slices.Repeat([]*program.Outline{p.Whole()}, len(ranks))
	}
	expanded, err := p.Expand(outlines, ranks)
	if err != nil {
		t.Fatal(err)
	}
	wantFaults(t, expanded)
	return expanded
}

func TestSkeletonKeepsOnlyWhatOrdersOps(t *testing.T) {
	d := newSPMD(t)
	d.add("0:input", compute)
	d.SetDone(d.add("0:a", sum("a"), "0:input"), d.add("0:done", compute))
	d.add("0:b", sum("b"))
	d.add("0:link", compute, "0:b")
	d.add("0:join", compute, "0:done", "0:link")
	d.add("0:c", sum("c"), "0:join")
	d.add("0:output", compute, "0:b", "0:c")
	p := d.lower()
	q := expand(t, p, false, 1)
	equal(t, "edges", edges(q.Graph, q.Next), "1:a>1:done 1:a>1:done 1:b>1:join 1:done>1:join 1:join>1:c")
	equal(t, "nodes", q.Graph.Len(), 5)
	for id := range graph.NodeID(q.Graph.Len()) {
		equal(t, "the source", p.Graph.Name(q.Source(id)), q.Graph.Name(id))
	}
	equal(t, "the wait is kept", q.Graph.Awaits(1, 0), true)
	equal(t, "all nodes", len(p.Whole().Nodes), p.Graph.Len())
}

func TestExpansionGivesEachRankItsPart(t *testing.T) {
	d := newSPMD(t)
	rows := d.AddGroup(graph.Group{Name: "rows", Parts: [][]int{{0, 1}, {2, 3}}})
	all := d.AddGroup(graph.Group{Name: "all", Ranks: []int{0, 1, 2, 3}})
	d.add("0:row", in(rows, sum("")))
	d.add("0:pair", sum("k"))
	d.add("0:again", sum("k"))
	shift := [][2]int{{0, 1}, {1, 2}}
	d.add("0:out", graph.Op{Kind: graph.Send, Group: all, Key: "x", Pairs: shift})
	d.add("0:in", graph.Op{Kind: graph.Recv, Group: all, Key: "x", Pairs: shift})
	p := d.lower()
	equal(t, "as written", instances(p), "0:again 0:in+0:out 0:pair 0:row")
	equal(t, "unpaired", instances(p.Unpaired()), "0:again 0:in 0:out 0:pair 0:row")
	equal(t, "expanded", instances(expand(t, p, true, 0, 1, 2, 3)),
		"0:again+1:again 0:out+1:in 0:pair+1:pair 0:row+1:row 1:out+2:in 2:row+3:row")
}

func TestExpansionMovesABatchsEdgesToAnOpOfTheRank(t *testing.T) {
	d := newSPMD(t)
	d.add("0:x", compute)
	one := [][2]int{{0, 1}}
	d.add("0:out", graph.Op{Kind: graph.Send, Key: "x", Pairs: one, Batch: 1})
	d.add("0:in", graph.Op{Kind: graph.Recv, Key: "x", Pairs: one, Batch: 1}, "0:x")
	p := d.lower()
	q := expand(t, p, true, 0, 1)
	equal(t, "edges", edges(q.Graph, q.Next), "0:x>0:out 1:x>1:in")
}

func TestExpansionFindsEachRanksEnter(t *testing.T) {
	d := newSPMD(t)
	enter := d.add("0:enter", compute)
	d.scope = d.AddScope(graph.Scope{})
	d.SetPorts(d.scope, graph.Ports{Enter: enter, Return: graph.None, Exit: graph.None})
	d.add("0:a", sum("a"), "0:enter")
	p := d.lower()
	q := expand(t, p, false, 0, 1)
	var enters []string
	for _, op := range q.Ops {
		enters = append(enters, label(q.Graph, q.Enter(d.scope, op.Node)))
	}
	if !slices.Equal(enters, []string{"0:enter", "1:enter"}) {
		t.Errorf("got %v", enters)
	}
}

func TestEachRanksSkeletonHasOnlyItsOwnOps(t *testing.T) {
	d := newSPMD(t)
	left := d.AddGroup(graph.Group{Name: "left", Ranks: []int{0, 1}})
	right := d.AddGroup(graph.Group{Name: "right", Ranks: []int{2, 3}})
	d.add("0:a", in(left, sum("a")))
	d.add("0:b", in(right, sum("b")), "0:a")
	d.add("0:c", in(left, sum("c")), "0:b")
	p := d.lower()
	q := expand(t, p, false, 0, 1, 2, 3)
	equal(t, "edges", edges(q.Graph, q.Next), "0:a>0:c 1:a>1:c")
	equal(t, "nodes", q.Graph.Len(), 6)
	equal(t, "a limit that fits", p.Skeletons([]int{0, 1, 2, 3}, 8) != nil, true)
	equal(t, "one that does not", p.Skeletons([]int{0, 1, 2, 3}, 7) != nil, false)
}
