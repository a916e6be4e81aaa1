package graph_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	gonum "gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/encoding/dot"
	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

func build(t *testing.T, b *graph.Builder) *graph.Graph {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func inputs(g *graph.Graph, id graph.NodeID) (list []graph.NodeID) {
	for from := range g.Inputs(id) {
		list = append(list, from)
	}
	return list
}

func TestNodesAndOpsReadBack(t *testing.T) {
	var b graph.Builder
	nodes := []graph.Node{
		{Name: "plain", Rank: graph.NoRank},
		{Name: "scalar", Type: "Const", Shape: tensor.Shape{}, HasCost: true, Pos: graph.Pos{File: "a", Offset: 7}},
		{
			Name: "full", Type: "MatMul", Rank: 3, DType: tensor.BFloat16, Shape: tensor.Shape{2, -1},
			Cost: time.Second, HasCost: true, Scope: b.AddScope(graph.Scope{Name: "f"}), Implicit: true,
			Pos: graph.Pos{File: "b", Line: 9}, Source: "train.py:4",
		},
		{Name: "last"},
	}
	for _, n := range nodes {
		b.Add(n)
	}
	op := graph.Op{
		Kind: graph.Reduce, Group: b.AddGroup(graph.Group{Name: "g", Ranks: []int{5, 3}}), Key: "k",
		DType: tensor.Int8, Shape: tensor.Shape{4}, Reduce: tensor.Max, Attrs: "x", Root: 5, Batch: 2, Async: true,
	}
	b.SetOp(2, op)
	b.SetDone(2, 3)
	g := build(t, &b)
	for id, want := range nodes {
		if got := g.Node(graph.NodeID(id)); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if got := g.Op(2); !reflect.DeepEqual(got, op) || !g.Awaits(3, 2) || g.Communicates(1) {
		t.Errorf("got %+v, done by %v", got, slices.Collect(g.Dones(2)))
	}
	if got := g.Ranks(); !slices.Equal(got, []int{0, 3, 5}) {
		t.Errorf("ranks %v", got)
	}
}

func TestBuilderCopiesSlices(t *testing.T) {
	var b graph.Builder
	ranks, shape := []int{0, 1}, tensor.Shape{4}
	b.AddOp(graph.Node{}, graph.Op{Kind: graph.AllReduce, Group: b.AddGroup(graph.Group{Ranks: ranks}), Shape: shape})
	g := build(t, &b)
	ranks[0], shape[0] = 9, 9
	if g.Groups()[0].Ranks[0] != 0 || g.Op(0).Shape[0] != 4 || b.Len() != 0 {
		t.Error("the graph changed with its builder's arguments")
	}
}

func TestBuildRefuses(t *testing.T) {
	op := func(ranks []int, o graph.Op) func(*graph.Builder) {
		return func(b *graph.Builder) {
			o.Group = b.AddGroup(graph.Group{Name: "g", Ranks: ranks})
			b.AddOp(graph.Node{Name: "n", Pos: graph.Pos{File: "f", Line: 3}}, o)
		}
	}
	pair := []int{0, 1}
	for want, add := range map[string]func(*graph.Builder){
		`f:3: node "n" of rank 0: peer 2 is not in group "g"`: op(pair, graph.Op{Kind: graph.Send, Peer: 2}),
		`root 7 is not in group "g"`:                          op(pair, graph.Op{Kind: graph.Broadcast, Root: 7}),
		`node "n" of rank 0: group "g" lists rank 1 twice`:    op([]int{1, 0, 1}, graph.Op{Kind: graph.Barrier}),
		`node "n" of rank 0: group "g" is empty`:              op(nil, graph.Op{Kind: graph.Barrier}),

		"overflows 64 bits": op(pair, graph.Op{Kind: graph.AllReduce, Shape: tensor.Shape{1 << 32, 1 << 32}}),

		"[9223372036854775807] overflows": op(pair, graph.Op{
			Kind: graph.AllReduce, DType: tensor.Float32, Shape: tensor.Shape{math.MaxInt64},
		}),
		"receiver 1 is in two pairs": op(pair, graph.Op{Kind: graph.Permute, Pairs: [][2]int{{0, 1}, {1, 1}}}),
		"has pairs":                  op(pair, graph.Op{Kind: graph.Send, Pairs: [][2]int{{0, 1}}}),

		"no counts to send":   op(pair, graph.Op{Kind: graph.Gather, Splits: &graph.Splits{Send: []int64{1}}}),
		"a count is negative": op(pair, graph.Op{Kind: graph.Gather, Splits: &graph.Splits{Recv: []int64{-2}}}),

		"there is no group 0":      func(b *graph.Builder) { b.AddOp(graph.Node{}, graph.Op{Kind: graph.Barrier}) },
		"only 1 nodes":             func(b *graph.Builder) { b.AddEdge(b.Add(graph.Node{}), 4, graph.Data) },
		"does not communicate":     func(b *graph.Builder) { b.SetDone(b.Add(graph.Node{}), b.Add(graph.Node{})) },
		"the cost is negative":     func(b *graph.Builder) { b.Add(graph.Node{Cost: -1, HasCost: true}) },
		"there is no scope 2":      func(b *graph.Builder) { b.Add(graph.Node{Scope: 2}) },
		"branch of no conditional": func(b *graph.Builder) { b.AddScope(graph.Scope{Kind: graph.Branch}) },
		"has no branches":          func(b *graph.Builder) { b.AddScope(graph.Scope{Kind: graph.Cond}) },
		"names node 0":             func(b *graph.Builder) { b.AddStep("train", 0) },
		"more than 1000 deep": func(b *graph.Builder) {
			for parent := range graph.ScopeID(1001) {
				b.AddScope(graph.Scope{Parent: parent})
			}
		},
	} {
		var b graph.Builder
		add(&b)
		if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	var b graph.Builder
	op(pair, graph.Op{Kind: graph.Recv, Peer: -1})(&b)
	var fault *graph.NodeError
	if _, err := b.Build(); !errors.As(err, &fault) || fault.Node.Name != "n" {
		t.Errorf("got %v, want a NodeError", err)
	}
}

func TestApplyReachesCopiesAndKeepsTheOriginal(t *testing.T) {
	var b graph.Builder
	for call := range graph.NodeID(2) {
		scope := b.AddScope(graph.Scope{})
		for written := range graph.NodeID(3) {
			b.SetOrigin(b.Add(graph.Node{Scope: scope}), written)
		}
		b.AddEdge(3*call+2, 3*call+1, graph.Data)
	}
	g := build(t, &b)
	patched, err := g.Apply(graph.Patch{{From: 3, To: 4}})
	if err != nil {
		t.Fatal(err)
	}
	first, second := inputs(patched, 1), inputs(patched, 4)
	if !slices.Equal(first, []graph.NodeID{2, 0}) || !slices.Equal(second, []graph.NodeID{5, 3}) {
		t.Errorf("inputs %v and %v", first, second)
	}
	if g.NumEdges() != 2 || patched.NumEdges() != 4 {
		t.Errorf("%d edges before, %d after", g.NumEdges(), patched.NumEdges())
	}
	if _, err := g.Apply(graph.Patch{{From: 0, To: 6}}); err == nil {
		t.Error("an edge to no node was applied")
	}
}

func TestGonumBothWays(t *testing.T) {
	source := simple.NewDirectedGraph()
	for _, e := range [][2]int64{{30, 10}, {10, 20}, {30, 20}} {
		source.SetEdge(simple.Edge{F: simple.Node(e[0]), T: simple.Node(e[1])})
	}
	var b graph.Builder
	ids := b.AddGonum(source, func(n gonum.Node) (graph.Node, graph.Op) {
		return graph.Node{Name: map[int64]string{10: "b", 20: `say "c"`, 30: "a"}[n.ID()]}, graph.Op{}
	})
	b.AddEdge(ids[30], ids[10], graph.Control)
	g := build(t, &b)
	view := g.Gonum()

	sorted, err := topo.Sort(view)
	var names []string
	for _, n := range sorted {
		names = append(names, g.Name(graph.NodeID(n.ID())))
	}
	if err != nil || !slices.Equal(names, []string{"a", "b", `say "c"`}) {
		t.Errorf("sorted as %q, %v", names, err)
	}
	a, c := int64(ids[30]), int64(ids[20])
	if view.From(a).Len() != 2 || view.To(c).Len() != 2 || view.Edge(a, c) == nil || view.Edge(c, a) != nil ||
		!view.HasEdgeBetween(c, a) || view.Node(3) != nil || view.From(-1).Len() != 0 || view.HasEdgeFromTo(a, 1<<32) {
		t.Error("the view's edges are not the graph's")
	}
	text, err := dot.Marshal(view, "", "", "")
	if err != nil || !strings.Contains(string(text), `"b #0" -> "say \"c\" #1";`) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestFlagsReadBackApart(t *testing.T) {
	nodes := []graph.Node{{Implicit: true}, {Effect: true}, {Feed: true}, {Hazard: graph.MayFail}}
	var b graph.Builder
	for _, n := range nodes {
		b.Add(n)
	}
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	for id, want := range nodes {
		if got := g.Node(graph.NodeID(id)); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
