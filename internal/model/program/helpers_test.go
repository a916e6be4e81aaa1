package program_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A draft builds a graph whose nodes go by labels, such as "0:a" for node a of rank 0.
// Its groups are "world", which has ranks 0 and 1, and a second one just like it.
type draft struct {
	graph.Builder
	t     *testing.T
	ids   map[string]graph.NodeID
	scope graph.ScopeID // of the nodes that are added
}

const second graph.GroupID = 1

func newDraft(t *testing.T) *draft {
	d := &draft{t: t, ids: map[string]graph.NodeID{}}
	d.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	d.AddGroup(graph.Group{Name: "second", Ranks: []int{0, 1}, ReusesKeys: true})
	return d
}

func (d *draft) id(label string) graph.NodeID {
	id, ok := d.ids[label]
	if !ok {
		d.t.Fatalf("there is no node %s", label)
	}
	return id
}

// add adds a node. A label that is used again means the latest such node.
func (d *draft) add(label string, op graph.Op, after ...string) graph.NodeID {
	id := d.AddOp(graph.Node{Name: label[2:], Rank: int(label[0] - '0'), Scope: d.scope}, op)
	for _, from := range after {
		d.AddEdge(d.id(from), id, graph.Data)
	}
	d.ids[label] = id
	return id
}

var compute graph.Op

func sum(key string) graph.Op { return graph.Op{Kind: graph.AllReduce, Key: key} }

func batched(op graph.Op) graph.Op {
	op.Batch = 1
	return op
}

func in(group graph.GroupID, op graph.Op) graph.Op {
	op.Group = group
	return op
}

// choice adds a conditional in the present scope, and returns its two branches.
func (d *draft) choice() (yes, no graph.ScopeID) {
	cond := d.AddScope(graph.Scope{Kind: graph.Cond, Parent: d.scope})
	yes = d.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
	return yes, d.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
}

func (d *draft) graph() *graph.Graph {
	d.t.Helper()
	g, err := d.Build()
	if err != nil {
		d.t.Fatal(err)
	}
	return g
}

func lower(t *testing.T, g *graph.Graph, model program.Model, live program.Mask) *program.Program {
	t.Helper()
	p, err := program.New(g, model, live)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func (d *draft) lower() *program.Program {
	d.t.Helper()
	return lower(d.t, d.graph(), program.Device, nil)
}

func label(g *graph.Graph, id graph.NodeID) string { return fmt.Sprint(g.Rank(id), ":", g.Name(id)) }

func sorted(words []string) string {
	slices.Sort(words)
	return strings.Join(words, " ")
}

// labels lists the nodes for which is holds.
func labels(g *graph.Graph, is func(graph.NodeID) bool) string {
	var words []string
	for id := range graph.NodeID(g.Len()) {
		if is(id) {
			words = append(words, label(g, id))
		}
	}
	return sorted(words)
}

func edges(g *graph.Graph, of *dag.Graph[graph.NodeID]) string {
	var words []string
	of.Edges(func(from, to graph.NodeID) { words = append(words, label(g, from)+">"+label(g, to)) })
	return sorted(words)
}

// partition lists the ops in sets that have one class, as in "0:a+1:a 0:b+1:b".
func partition[Class comparable](p *program.Program, class func(program.Op) Class) string {
	sets := map[Class][]string{}
	for _, op := range p.Ops {
		sets[class(op)] = append(sets[class(op)], label(p.Graph, op.Node))
	}
	var words []string
	for _, set := range sets {
		words = append(words, strings.ReplaceAll(sorted(set), " ", "+"))
	}
	return sorted(words)
}

func instances(p *program.Program) string {
	return partition(p, func(op program.Op) program.InstanceID { return op.Instance })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
