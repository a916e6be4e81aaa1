package plan

import (
	"math/bits"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// An edge from a to b makes fetching b run a, and all that a depends on. That is
// a fault if it burdens the fetch with a feed that its user does not give, with a
// change of state, with a hazard, or with its first collective, which its peers
// may not join.
// An edge from a gradient's sum to a metric's would make every evaluation ask
// for the training labels.

// fetchesOf lists all that a user may fetch by itself.
func fetchesOf(g *graph.Graph) []graph.Step { return slices.Concat(g.Steps(), g.Outputs()) }

// A view is a graph as one kind of runtime prunes it.
type view struct {
	*order.Contraction
	p *program.Program
}

// views returns a view that prunes node by node and, if there are whole scopes,
// one that runs all of a scope or none. A plan must suit both.
func views(p *program.Program) []view {
	g, n := p.Graph, p.Next.Len()
	byNode := view{order.Contract(p, dag.NewSets[graph.NodeID](n)), p}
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
	sets, first := dag.NewSets[graph.NodeID](n), dag.Filled(len(outermost), graph.None)
	for node := range graph.NodeID(n) {
		if s := outermost[g.ScopeOf(node)]; s != 0 && first[s] == graph.None {
			first[s] = node
		} else if s != 0 {
			sets.Union(first[s], node)
		}
	}
	return []view{byNode, {order.Contract(p, sets), p}}
}

func (v view) at(id graph.NodeID) dag.Vertex { return v.VertexOf[v.p.Holder(id)] }

// project returns the view's edges for an earlier program, which had fewer.
func (v view) project(earlier *program.Program) *dag.Graph[dag.Vertex] {
	if v.Len() == len(v.VertexOf) {
		return earlier.Next.Same()
	}
	return earlier.Next.Quotient(v.VertexOf, v.Len())
}

// A ledger numbers the nodes that a fetch must not gain, so that a set of them is
// a row of bits. Parts of the graph that no edge joins, as the files of two ranks
// are, use the same numbers. The first bits stand for all nodes of a kind.
type ledger struct {
	view
	words   [][]burden // by word of the row
	fetches []partOfFetch
}

// sharedBits is how many bits stand for kinds: bit 0 for collectives, and bit h for hazard h.
const sharedBits = int(graph.MayFail) + 1

// sharedBitsOf returns the kinds that a node is of.
func sharedBitsOf(g *graph.Graph, id graph.NodeID) (set uint64) {
	if g.Communicates(id) {
		set = 1
	}
	if hazard := g.Hazard(id); hazard != graph.NoHazard {
		set |= 1 << hazard
	}
	return set
}

// mayFail is the one kind that a fetch may gain, if no order spares it that.
const mayFail = 1 << graph.MayFail

type burden struct {
	node graph.NodeID
	bit  uint64
}

// A partOfFetch is the targets that a fetch has in one part of the graph.
type partOfFetch struct {
	name    string
	targets []dag.Vertex
}

// newLedger numbers the burdens that lead up to any of the given nodes.
func (v view) newLedger(ends []graph.NodeID) *ledger {
	g, leads, parts := v.p.Graph, make([]bool, v.Len()), dag.NewSets[dag.Vertex](v.Len())
	onRank := map[int]dag.Vertex{} // nodes of one rank may come to be joined
	for _, id := range ends {
		leads[v.at(id)] = true
		if other, ok := onRank[g.Rank(id)]; ok {
			parts.Union(other, v.at(id))
		}
		onRank[g.Rank(id)] = v.at(id)
	}
	for _, u := range slices.Backward(v.Sorted) {
		for _, w := range v.Out(u) {
			leads[u] = leads[u] || leads[w]
			parts.Union(u, w)
		}
	}
	l, used := &ledger{view: v, words: make([][]burden, 1)}, map[dag.Vertex]int{}
	for id := range graph.NodeID(g.Len()) {
		if kinds := sharedBitsOf(g, id) &^ mayFail; kinds != 0 {
			l.words[0] = append(l.words[0], burden{id, kinds})
		}
		// A loop's first iteration stands for the rest.
		if (g.Feed(id) || g.Effect(id)) && leads[v.at(id)] && !v.p.Repeats(g.ScopeOf(id)) {
			part := parts.Find(v.at(id))
			n := sharedBits + used[part]
			used[part]++
			if n/64 == len(l.words) {
				l.words = append(l.words, nil)
			}
			l.words[n/64] = append(l.words[n/64], burden{id, 1 << (n % 64)})
		}
	}
	for _, fetch := range fetchesOf(g) {
		index := map[dag.Vertex]int{}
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
func (v view) carried(edges *dag.Graph[dag.Vertex], word []burden) []uint64 {
	carried := make([]uint64, v.Len())
	for _, b := range word {
		carried[v.at(b.node)] |= b.bit
	}
	for _, u := range v.Sorted {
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

// wordsAtRisk returns the words that may hold a burden that a fetch has gained since the old
// edges. Each word costs a pass over the graph. So where fetches are fewer than burdens, as with one
// train op over thousands of updates, it asks from their side which nodes any of them has gained.
func (l *ledger) wordsAtRisk(old *dag.Graph[dag.Vertex]) [][]burden {
	if len(l.fetches)/64+2 >= len(l.words) {
		return l.words
	}
	gained := make([]bool, l.Len())
	for fetches := range slices.Chunk(l.fetches, 64) {
		was, is := l.neededBy(old, fetches), l.neededBy(l.Graph, fetches)
		for u := range gained {
			gained[u] = gained[u] || is[u] != was[u]
		}
	}
	return slices.DeleteFunc(slices.Clone(l.words), func(word []burden) bool {
		return !slices.ContainsFunc(word, func(b burden) bool { return gained[l.at(b.node)] })
	})
}

// neededBy returns, by vertex, which of up to 64 fetches depend on it.
func (v view) neededBy(edges *dag.Graph[dag.Vertex], fetches []partOfFetch) []uint64 {
	needed := make([]uint64, v.Len())
	for i, fetch := range fetches {
		for _, u := range fetch.targets {
			needed[u] |= 1 << i
		}
	}
	for _, u := range slices.Backward(v.Sorted) {
		for _, w := range edges.Out(u) {
			needed[u] |= needed[w]
		}
	}
	return needed
}

// findBurden compares a program with the one that a patch made of it. It returns
// nil if no fetch gains a burden.
func findBurden(before, after *program.Program, patch graph.Patch) *finding.FetchBurdened {
	g := after.Graph
	if !after.Acyclic {
		return nil
	}
	var sources []graph.NodeID
	for _, e := range patch {
		for e := range g.Copies(e) {
			sources = append(sources, e.From)
		}
	}
	for _, v := range views(after) {
		l, old := v.newLedger(sources), v.project(before)
		for _, word := range l.wordsAtRisk(old) {
			was, is := v.carried(old, word), v.carried(v.Graph, word)
			for _, fetch := range l.fetches {
				if gained := fetch.bears(is) &^ fetch.bears(was); gained != 0 {
					// The highest bit, since a feed or an update says more than "a collective".
					id := v.source(fetch, word, 1<<(bits.Len64(gained)-1))
					return &finding.FetchBurdened{
						Fetch: fetch.name, Node: finding.NodeOf(g, id), Feed: g.Feed(id), Update: g.Effect(id),
						SetsUp: g.Hazard(id) == graph.SetsUp, NeedsSetUp: g.Hazard(id) == graph.NeedsSetUp,
					}
				}
			}
		}
	}
	return nil
}

// bringsNothing reports whether the head of each edge already bears all that its tail does,
// so that no fetch need be looked at. That is usual, since gradients all need the same feeds.
// It reports false where it cannot tell in one pass.
func bringsNothing(p *program.Program, patch graph.Patch) bool {
	g := p.Graph
	// Edges between the ops of the only fetch bring nothing new into it.
	if n := len(g.Steps()) + len(g.Outputs()); len(patch) == 0 || n == 0 || n == 1 && !p.Scoped() {
		return true
	}
	if p.Scoped() {
		return false
	}
	leads, bears := make([]bool, g.Len()), make([]uint32, g.Len())
	for _, e := range patch {
		for e := range g.Copies(e) {
			leads[p.Holder(e.From)] = true
		}
	}
	for _, v := range slices.Backward(p.Order) {
		for _, w := range p.Next.Out(v) {
			leads[v] = leads[v] || leads[w]
		}
	}
	next := sharedBits
	for id := range graph.NodeID(g.Len()) {
		v := p.Holder(id)
		bears[v] |= uint32(sharedBitsOf(g, id) &^ mayFail)
		if leads[v] && (g.Feed(id) || g.Effect(id)) {
			if next == 32 {
				return false
			}
			bears[v] |= 1 << next
			next++
		}
	}
	for _, v := range p.Order {
		for _, w := range p.Next.Out(v) {
			bears[w] |= bears[v]
		}
	}
	for _, e := range patch {
		for e := range g.Copies(e) {
			if bears[p.Holder(e.From)]&^bears[p.Holder(e.To)] != 0 {
				return false
			}
		}
	}
	return true
}

// source returns a burden with this bit on which a fetch depends.
func (v view) source(fetch partOfFetch, word []burden, bit uint64) graph.NodeID {
	needed := v.neededBy(v.Graph, []partOfFetch{fetch})
	i := slices.IndexFunc(word, func(b burden) bool { return b.bit&bit != 0 && needed[v.at(b.node)] != 0 })
	return word[i].node
}
