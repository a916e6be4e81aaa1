package order

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// An item is what is sorted within a scope: a vertex of a contraction, or an inner
// scope as a whole. The vertices are numbered first, and then the scopes.
type item = dag.Vertex

// A nesting is the items of all scopes. Scopes that correspond between ranks are
// one, and go by the name of their class.
type nesting struct {
	*ranking
	c       *Contraction
	home    []graph.ScopeID // by item: the scope in which it is sorted
	returns []bool          // by vertex: whether it holds a Return
}

func (n *nesting) itemOf(s graph.ScopeID) item { return item(n.c.Len()) + item(s) }

// sortScopes sorts a contraction so that each scope's vertices stay together,
// since added edges can only go before a whole scope or after it.
//
// What is inside a scope is sorted without regard to what is outside, so the
// copies of a function come out alike.
func (r *ranking) sortScopes(c *Contraction, leads []program.InstanceID) []dag.Vertex {
	n := &nesting{ranking: r, c: c}
	n.findHomes(leads)
	nested := n.flatten(n.sortItems(leads))

	// The nested order may not be topological where a scope is open, or fell
	// into a cycle. It then serves only as a priority.
	pos, topological := dag.Positions(nested, len(nested)), true
	c.Edges(func(from, to dag.Vertex) { topological = topological && pos[from] < pos[to] })
	if topological {
		return nested
	}
	return c.SortBy(func(v dag.Vertex) dag.Rank { return 1 + dag.Rank(pos[v]) }, nil)
}

// findHomes fills home and returns. Ports go with the scope that they serve.
func (n *nesting) findHomes(leads []program.InstanceID) {
	g, c := n.Graph, n.c
	n.home, n.returns = make([]graph.ScopeID, c.Len(), c.Len()+len(g.Scopes())), make([]bool, c.Len())
	for node, v := range c.VertexOf {
		if leads[v] == program.None || n.Starts(program.NodeID(node)) != program.None {
			n.home[v] = n.Class(g.ScopeOf(program.NodeID(node)))
		}
	}
	claimed := map[program.NodeID]bool{}
	for s := range graph.ScopeID(len(g.Scopes())) {
		ports := g.Ports(s)
		for _, port := range []program.NodeID{ports.Enter, ports.Exit} {
			if port != graph.None && !claimed[port] && !g.Communicates(port) {
				claimed[port], n.home[c.VertexOf[port]] = true, n.Class(s)
			}
		}
		if ports.Return != graph.None {
			n.returns[c.VertexOf[ports.Return]] = true
		}
		n.home = append(n.home, n.Class(n.Parent(s)))
	}
}

// linkItems lifts each edge to the two items that hold its ends and share a scope.
func (n *nesting) linkItems() *Contraction {
	lifted := dag.Build(len(n.home), func(add func(from, to item)) {
		n.c.Edges(func(from, to item) {
			for n.home[from] != n.home[to] {
				if n.Depth(n.home[from]) >= n.Depth(n.home[to]) {
					from = n.itemOf(n.home[from])
				} else {
					to = n.itemOf(n.home[to])
				}
			}
			if from != to {
				add(from, to)
			}
		})
	})
	return condense(lifted, dag.NewSets[item](len(n.home)))
}

// sortItems returns the items in an order that suits the priority within each scope.
func (n *nesting) sortItems(leads []program.InstanceID) []item {
	items, shared := n.linkItems(), n.sharedLeads()
	// What follows a scope waits for all of it. So of two items whose first instances
	// are equally urgent, one that also holds a less urgent instance goes last.
	first := dag.Filled[program.InstanceID](items.Len(), program.None)
	leastUrgent := slices.Clone(first)
	// Two calls of one function share their first instance, so their own break the tie.
	own, ownOfItem := slices.Clone(first), dag.Filled[program.InstanceID](len(n.home), program.None)
	// A Return must be able to wait for any op of its scope, so it goes last.
	last := make([]bool, items.Len())
	for v, lead := range leads {
		last[items.VertexOf[v]] = last[items.VertexOf[v]] || n.returns[v]
		for it := item(v); lead != program.None && it != n.itemOf(0); it = n.itemOf(n.home[it]) {
			w := items.VertexOf[it]
			n.offer(&first[w], shared[lead])
			n.offer(&own[w], lead)
			n.offer(&ownOfItem[it], lead)
			if leastUrgent[w] == program.None || n.byUrgency(shared[lead], leastUrgent[w]) > 0 {
				leastUrgent[w] = shared[lead]
			}
		}
	}
	byLead, within := n.byLead(n.waves(items), first), make([]graph.ScopeID, items.Len())
	for it, v := range items.VertexOf {
		within[v] = n.home[it]
	}
	rank := func(v dag.Vertex) dag.Rank {
		if first[v] == program.None && !last[v] {
			return dag.Unranked
		}
		return 1 + dag.Rank(within[v]) // only siblings need comparing
	}
	sorted := items.SortBy(rank, func(u, v dag.Vertex) int {
		if first[u] == program.None || first[v] == program.None {
			return cmp.Compare(first[v], first[u])
		}
		// The top level has no copies, so there each call is as urgent as its own ops.
		if c := n.byUrgency(own[u], own[v]); c != 0 && within[u] == 0 {
			return c
		}
		if c := cmp.Or(n.byUrgency(first[u], first[v]), n.byUrgency(leastUrgent[u], leastUrgent[v])); c != 0 {
			return c
		}
		if c := byLead(u, v); c != 0 {
			return c
		}
		return n.compare(own[u], own[v])
	})
	members := dag.Buckets(items.Len(), len(n.home), func(it item) dag.Vertex { return items.VertexOf[it] })
	listed := make([]item, 0, len(n.home))
	for _, v := range sorted {
		if one := members.Out(v); len(one) == 1 {
			listed = append(listed, one[0])
			continue
		}
		// Scopes that each take a value from the other are one vertex. Compute goes first there too.
		slices.SortStableFunc(members.Out(v), func(a, b item) int {
			if x, y := ownOfItem[a], ownOfItem[b]; x != program.None && y != program.None {
				return n.compare(x, y)
			}
			return cmp.Compare(ownOfItem[a], ownOfItem[b])
		})
		listed = append(listed, members.Out(v)...)
	}
	return slices.DeleteFunc(listed, func(it item) bool {
		scope := graph.ScopeID(it - n.itemOf(0))
		return scope == 0 || scope > 0 && n.Class(scope) != scope
	})
}

// flatten puts the items of each scope in the place of the scope.
func (n *nesting) flatten(sorted []item) []dag.Vertex {
	children := dag.Group(len(n.Graph.Scopes()), func(add func(graph.ScopeID, item)) {
		for _, it := range sorted {
			add(n.home[it], it)
		}
	})
	nested := make([]dag.Vertex, 0, n.c.Len())
	for todo := [][]item{children.Out(0)}; len(todo) > 0; { // what is left of each scope that has been entered
		left := &todo[len(todo)-1]
		if len(*left) == 0 {
			todo = todo[:len(todo)-1]
			continue
		}
		it := (*left)[0]
		*left = (*left)[1:]
		if it < n.itemOf(0) {
			nested = append(nested, it)
		} else {
			todo = append(todo, children.Out(graph.ScopeID(it-n.itemOf(0))))
		}
	}
	return nested
}

// sharedLeads maps each instance to the first among its copies. A function has one
// order, though its keys may differ from call to call.
func (r *ranking) sharedLeads() []program.InstanceID {
	byOrigin := dag.Filled[program.InstanceID](r.Graph.Len(), program.None)
	for _, op := range r.Ops {
		r.offer(&byOrigin[r.Graph.Origin(op.Node)], op.Instance)
	}
	shared := dag.Filled[program.InstanceID](len(r.Instances), program.None)
	for _, op := range r.Ops {
		r.offer(&shared[op.Instance], byOrigin[r.Graph.Origin(op.Node)])
	}
	return shared
}
