package schedule

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An edge from a to b makes fetching b run a, and all that a depends on. That is
// a fault if it burdens the fetch with a feed that its user does not give, with a
// change of state, or with its first collective, which its peers may not join.
// An edge from a gradient's sum to a metric's would make every evaluation ask
// for the training labels.

// fetchesOf lists all that a user may fetch by itself.
func fetchesOf(g *graph.Graph) []graph.Step { return slices.Concat(g.Steps(), g.Outputs()) }

// A view is a graph as one kind of runtime prunes it.
type view struct {
	*contraction
	a *analysis
}

// views returns a view that prunes node by node and, if there are whole scopes,
// one that runs all of a scope or none. A plan must suit both.
func (a *analysis) views() []view {
	g, n := a.Graph, a.Next.Len()
	byNode := view{&contraction{Graph: a.Next, vertex: dag.NewSets(n), sorted: a.Order}, a}
	if !slices.ContainsFunc(g.Scopes(), func(s graph.Scope) bool { return s.Whole }) {
		return []view{byNode}
	}
	outermost := make([]graph.ScopeID, len(g.Scopes()))
	for id, s := range g.Scopes() {
		outermost[id] = outermost[s.Parent]
		if outermost[id] == 0 && s.Whole {
			outermost[id] = graph.ScopeID(id)
		}
	}
	sets, first := dag.NewSets(n), dag.Filled(len(outermost), -1)
	for node := range int32(n) {
		if s := outermost[g.ScopeOf(graph.NodeID(node))]; s != 0 && first[s] < 0 {
			first[s] = node
		} else if s != 0 {
			sets.Union(first[s], node)
		}
	}
	vertex, vertices := sets.Number()
	return []view{byNode, {condense(a.Next.Quotient(vertex, vertices), vertex), a}}
}

func (v view) at(id graph.NodeID) int32 { return v.vertex[v.a.Vertex(id)] }

// A ledger numbers the nodes that a fetch must not gain, so that a set of them is
// a row of bits. Parts of the graph that no edge joins, as the files of two ranks
// are, use the same numbers. Bit 0 stands for all collectives.
type ledger struct {
	view
	words   [][]burden // by word of the row
	fetches []partOfFetch
}

type burden struct {
	node graph.NodeID
	bit  uint64
}

// A partOfFetch is the targets that a fetch has in one part of the graph.
type partOfFetch struct {
	name    string
	targets []int32 // vertices
}

// newLedger numbers the burdens that lead up to any of the given nodes.
func (v view) newLedger(ends []graph.NodeID) *ledger {
	g, leads, parts := v.a.Graph, make([]bool, v.Len()), dag.NewSets(v.Len())
	onRank := map[int]int32{} // nodes of one rank may come to be joined
	for _, id := range ends {
		leads[v.at(id)] = true
		if other, ok := onRank[g.Rank(id)]; ok {
			parts.Union(other, v.at(id))
		}
		onRank[g.Rank(id)] = v.at(id)
	}
	for _, u := range slices.Backward(v.sorted) {
		for _, w := range v.Out(u) {
			leads[u] = leads[u] || leads[w]
			parts.Union(u, w)
		}
	}
	l, used := &ledger{view: v, words: make([][]burden, 1)}, map[int32]int{}
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) {
			l.words[0] = append(l.words[0], burden{id, 1})
		}
		// A loop's first trip stands for the rest.
		if (g.Feed(id) || g.Effect(id)) && leads[v.at(id)] && !v.a.Repeats(g.ScopeOf(id)) {
			part := parts.Find(v.at(id))
			used[part]++
			n := used[part]
			if n/64 == len(l.words) {
				l.words = append(l.words, nil)
			}
			l.words[n/64] = append(l.words[n/64], burden{id, 1 << (n % 64)})
		}
	}
	for _, fetch := range fetchesOf(g) {
		index := map[int32]int{}
		for _, id := range fetch.Targets {
			part := parts.Find(v.at(id))
			i, ok := index[part]
			if !ok {
				i, index[part] = len(l.fetches), len(l.fetches)
				l.fetches = append(l.fetches, partOfFetch{name: fetch.Name})
			}
			l.fetches[i].targets = append(l.fetches[i].targets, v.at(id))
		}
	}
	return l
}

// carried returns, by vertex, which of one word's burdens it depends on.
func (v view) carried(edges *dag.Graph, word []burden) []uint64 {
	carried := make([]uint64, v.Len())
	for _, b := range word {
		carried[v.at(b.node)] |= b.bit
	}
	for _, u := range v.sorted {
		if set := carried[u]; set != 0 {
			for _, w := range edges.Out(u) {
				carried[w] |= set
			}
		}
	}
	return carried
}

func (f partOfFetch) bears(carried []uint64) (set uint64) {
	for _, u := range f.targets {
		set |= carried[u]
	}
	return set
}

// A harm is a fetch, and a burden that added edges would give it.
type harm struct {
	fetch  string
	burden graph.NodeID
}

// findHarm compares a program with the one that a patch made of it. It returns
// nil if no fetch gains a burden.
func findHarm(before, after *analysis, patch graph.Patch) *harm {
	g := after.Graph
	// Edges between the ops of the only fetch bring nothing new into it.
	if n := len(fetchesOf(g)); len(patch) == 0 || n == 0 || n == 1 && !after.Scoped() || !after.Acyclic {
		return nil
	}
	var sources []graph.NodeID
	for _, e := range patch {
		for e := range g.Copies(e) {
			sources = append(sources, e.From)
		}
	}
	for _, v := range after.views() {
		l, old := v.newLedger(sources), before.Next
		if v.Graph != after.Next {
			old = old.Quotient(v.vertex, v.Len())
		}
		for _, word := range l.words {
			was, is := v.carried(old, word), v.carried(v.Graph, word)
			for _, fetch := range l.fetches {
				if gained := fetch.bears(is) &^ fetch.bears(was); gained != 0 {
					// The highest bit, since a feed or an update says more than "a collective".
					return &harm{fetch.name, v.source(fetch, word, 1<<(bits.Len64(gained)-1))}
				}
			}
		}
	}
	return nil
}

// source returns a burden with this bit on which a fetch depends.
func (v view) source(fetch partOfFetch, word []burden, bit uint64) graph.NodeID {
	needed := make([]bool, v.Len())
	for _, u := range fetch.targets {
		needed[u] = true
	}
	for _, u := range slices.Backward(v.sorted) {
		needed[u] = needed[u] || slices.ContainsFunc(v.Out(u), func(w int32) bool { return needed[w] })
	}
	return word[slices.IndexFunc(word, func(b burden) bool { return b.bit == bit && needed[v.at(b.node)] })].node
}

func (h *harm) describe(g *graph.Graph) string {
	name := text.Name(g.Name(h.burden))
	what := "run the collective " + name + ", where it ran none"
	if g.Effect(h.burden) {
		what = "run " + name + ", which changes state"
	} else if g.Feed(h.burden) {
		what = "need " + name + ", which it did not"
	}
	return fmt.Sprintf("fetching %s would also %s%s", text.Name(h.fetch), what, at(g, h.burden))
}
