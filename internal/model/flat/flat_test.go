package flat

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// The nodes of a sample.
const (
	input graph.NodeID = iota
	enter
	start
	done
	exit
	send
	copied
	sampleNodes
)

// sample returns an SPMD graph for ranks 0 to 2 that has one of everything. Ranks 0
// and 1 sum inside a call, and rank 0 then sends to rank 2.
func sample() *Graph {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	pair := b.AddGroup(graph.Group{Name: "pair", Parts: [][]int{{0, 1}}})
	world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1, 2}})
	call := b.AddScope(graph.Scope{Kind: graph.Call, Name: "f"})
	b.Add(graph.Node{Name: "input", Shape: tensor.Shape{}, Pos: graph.Pos{File: "g", Line: 1}})
	b.Add(graph.Node{Name: "enter"})
	b.AddOp(graph.Node{Name: "start", Scope: call},
		graph.Op{Kind: graph.AllGather, Group: pair, Key: "k", Splits: &graph.Splits{Recv: []int64{1, 1}},
			Shape: tensor.Shape{}, Async: true,
			Call: &graph.CallInfo{Operand: "w", Thread: "main", Stack: []string{"x.py:1"}}})
	b.Add(graph.Node{Name: "done", Scope: call})
	b.Add(graph.Node{Name: "exit"})
	b.AddOp(graph.Node{Name: "send"}, graph.Op{Kind: graph.Send, Group: world, Pairs: [][2]int{{0, 2}}})
	b.SetOrigin(b.Add(graph.Node{Name: "input"}), input)
	b.AddEdge(input, enter, graph.Data)
	b.AddEdge(enter, start, graph.Control)
	b.SetDone(start, done)
	b.AddEdge(done, exit, graph.Data)
	b.AddEdge(exit, send, graph.Weak)
	b.SetPorts(call, graph.Ports{Enter: enter, Return: graph.None, Exit: exit})
	b.AddStep("train", send)
	b.AddOutput("result", exit)
	b.Annotate(graph.Note{Kind: graph.Doubt, Text: "a doubt", Nodes: []graph.NodeID{send}})
	return From(must(b.Build()))
}

// Gob turns an empty slice into nil, which would make a scalar's shape unknown.
func TestAGraphSurvivesSending(t *testing.T) {
	var wire bytes.Buffer
	var received Graph
	if err := gob.NewEncoder(&wire).Encode(sample()); err != nil {
		t.Fatal(err)
	}
	if err := gob.NewDecoder(&wire).Decode(&received); err != nil {
		t.Fatal(err)
	}
	g := must(received.Build())
	if got := From(g); !reflect.DeepEqual(got, sample()) {
		t.Errorf("got %+v, want %+v", got, sample())
	}
	if !g.Node(input).Shape.Known() || !g.Op(start).Shape.Known() || g.Node(enter).Shape.Known() {
		t.Error("a scalar was mixed up with an unknown shape")
	}
}

func TestSameIgnoresOnlyPlaces(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*Graph)
		same bool
	}{
		"place":   {func(f *Graph) { f.Nodes[input].Pos.Line, f.Nodes[input].Source = 9, "x.py:1" }, true},
		"stack":   {func(f *Graph) { f.Nodes[start].Op.Call = &graph.CallInfo{Operand: "w"} }, true},
		"operand": {func(f *Graph) { f.Nodes[start].Op.Call = &graph.CallInfo{Operand: "v"} }, false},
		"splits":  {func(f *Graph) { f.Nodes[start].Op.Splits = nil }, false},
		"key":     {func(f *Graph) { f.Nodes[start].Op.Key = "other" }, false},
		"edge":    {func(f *Graph) { f.Nodes[send].Inputs[0].Kind = graph.Control }, false},
		"step":    {func(f *Graph) { f.Steps = nil }, false},
		"length":  {func(f *Graph) { f.Nodes = f.Nodes[:copied] }, false},
	} {
		edited := sample()
		c.edit(edited)
		if Same(sample(), edited) != c.same {
			t.Errorf("with another %s, Same is not %t", name, c.same)
		}
	}
}

func TestJoinMovesEveryID(t *testing.T) {
	graphs := []*Graph{sample(), sample(), sample()}
	g, first, err := Join(graphs)
	if err != nil {
		t.Fatal(err)
	}
	const n = sampleNodes
	ports := graph.Ports{Enter: n + enter, Return: graph.None, Exit: n + exit}
	for what, c := range map[string]struct{ got, want any }{
		"first nodes": {first, []graph.NodeID{0, n, 2 * n}},
		"rank":        {g.Rank(n + start), 1},
		"inputs":      {From(g).Nodes[n+send].Inputs, []Input{{n + exit, graph.Weak}}},
		"done":        {g.Awaits(n+done, n+start), true},
		"origin":      {g.Origin(n + copied), n + input},
		"ports":       {g.Ports(g.ScopeOf(n + start)), ports},
		"step":        {g.Steps(), []graph.Step{{Name: "train", Targets: []graph.NodeID{send, n + send, 2*n + send}}}},
		"output":      {g.Outputs()[1].Targets, []graph.NodeID{n + exit}},
		"note":        {g.Notes()[1].Nodes, []graph.NodeID{n + send}},
		"given graph": {graphs[1], sample()},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", what, c.got, c.want)
		}
	}
}

func TestJoinKeepsOnlyTheOpsThatARankTakesPartIn(t *testing.T) {
	g, first, err := Join([]*Graph{sample(), sample(), sample()})
	if err != nil {
		t.Fatal(err)
	}
	var ops []graph.NodeID
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) {
			ops = append(ops, id)
		}
	}
	if want := []graph.NodeID{start, send, first[1] + start}; !slices.Equal(ops, want) {
		t.Errorf("the ops are %v, want %v", ops, want)
	}
	if op := g.Op(send); op.Peer != 2 || op.Pairs != nil {
		t.Errorf("rank 0's send is %+v", op)
	}
	if len(g.Groups()) != 2 || g.Op(start).Group != g.Op(first[1]+start).Group {
		t.Errorf("the groups are %+v", g.Groups())
	}
}

func TestJoinRefuses(t *testing.T) {
	for want, edit := range map[string]func(*Graph){
		"its steps are": func(f *Graph) { f.Steps = []graph.Step{{Name: "eval", Targets: []graph.NodeID{exit}}} },
		"is on rank 0": func(f *Graph) {
			*f = Graph{Nodes: []Node{{Node: graph.Node{Name: "x"}, Done: graph.None}}}
		},
		// Once joined, this edge would come from a node of rank 2.
		"": func(f *Graph) { f.Nodes[send].Inputs[0].From = sampleNodes },
	} {
		edited := sample()
		edit(edited)
		_, _, err := Join([]*Graph{sample(), edited, sample()})
		if err == nil || !strings.HasPrefix(err.Error(), "the graph of rank 1: ") ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error of rank 1 with %q", err, want)
		}
	}
}
