package schedule

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// sortScopes sorts a contraction so that each scope's vertices stay together,
// since added edges can only go before a whole scope or after it.
//
// Each scope becomes one item of its parent, and the items of every scope are
// sorted by the policy. What is inside a scope is thus sorted without regard to
// what is outside, and its copies come out alike.
func (a *analysis) sortScopes(c *contraction, r *ranking) []int32 {
	scopes, vertices := int32(len(a.Graph.Scopes())), int32(c.Len())
	home, returns := a.homes(c)
	// Items are the vertices and then the scopes; only a scope that names its
	// class is used.
	for s := range graph.ScopeID(scopes) {
		home = append(home, a.Class(a.Parent(s)))
	}
	parent := func(item int32) graph.ScopeID { return home[item] }
	items := condense(dag.Build(int(vertices+scopes), func(add func(from, to int32)) {
		c.Edges(func(from, to int32) {
			for parent(from) != parent(to) {
				if a.Depth(parent(from)) >= a.Depth(parent(to)) {
					from = vertices + int32(parent(from))
				} else {
					to = vertices + int32(parent(to))
				}
			}
			if from != to {
				add(from, to)
			}
		})
	}), dag.NewSets(int(vertices+scopes)))

	items.lead = dag.Filled(items.Len(), -1)
	last := make([]bool, items.Len())
	shared := a.sharedLeads(r)
	// What follows a scope waits for all of it. So of two items that are needed
	// alike, one that also holds a less needed op goes last.
	var least []int32
	if r.needs != nil {
		least = dag.Filled(items.Len(), -1)
	}
	for v, lead := range c.lead {
		last[items.vertex[v]] = last[items.vertex[v]] || returns[v]
		for item := int32(v); lead >= 0 && item != vertices; item = vertices + int32(parent(item)) {
			w := items.vertex[item]
			r.offer(&items.lead[w], shared[lead])
			if least != nil && (least[w] < 0 || r.urgency(shared[lead], least[w]) > 0) {
				least[w] = shared[lead]
			}
		}
	}
	// A Return must be able to wait for any op of its scope, so it goes last.
	byLead, within := r.byLead(items), make([]graph.ScopeID, items.Len())
	for item, v := range items.vertex {
		within[v] = home[item]
	}
	sorted := items.SortBy(func(v int32) bool { return items.lead[v] >= 0 || last[v] }, func(u, v int32) int {
		if within[u] != within[v] { // only siblings need ranking
			return int(within[u] - within[v])
		}
		if items.lead[u] < 0 || items.lead[v] < 0 {
			return cmp.Compare(items.lead[v], items.lead[u])
		}
		if least != nil {
			if c := cmp.Or(r.urgency(items.lead[u], items.lead[v]), r.urgency(least[u], least[v])); c != 0 {
				return c
			}
		}
		return byLead(u, v)
	})

	// The nested order may not be topological where a scope is open, or fell
	// into a cycle, so it serves only as a priority.
	members := dag.Buckets(items.Len(), len(items.vertex), func(item int32) int32 { return items.vertex[item] })
	listed := make([]int32, 0, len(items.vertex))
	for _, v := range sorted {
		for _, item := range members.Out(v) {
			if scope := graph.ScopeID(item - vertices); item < vertices || scope != 0 && a.Class(scope) == scope {
				listed = append(listed, item)
			}
		}
	}
	children := dag.Buckets(int(scopes), len(listed), func(i int32) int32 { return int32(home[listed[i]]) })
	nested := make([]int32, 0, vertices)
	for todo := []int32{vertices}; len(todo) > 0; {
		item := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; item < vertices {
			nested = append(nested, item)
			continue
		}
		for _, i := range slices.Backward(children.Out(item - vertices)) {
			todo = append(todo, listed[i])
		}
	}
	pos := dag.Positions(nested, len(nested))
	topological := true
	c.Edges(func(from, to int32) { topological = topological && pos[from] < pos[to] })
	if topological {
		return nested
	}
	return c.SortBy(func(int32) bool { return true }, func(u, v int32) int { return cmp.Compare(pos[u], pos[v]) })
}

// homes returns the class of the scope with which each vertex is sorted, and
// which vertices hold a Return. Ports go with the scope that they serve.
func (a *analysis) homes(c *contraction) (home []graph.ScopeID, returns []bool) {
	g := a.Graph
	home, returns = make([]graph.ScopeID, c.Len(), c.Len()+len(g.Scopes())), make([]bool, c.Len())
	for node, v := range c.vertex {
		if c.lead[v] < 0 || a.starts(int32(node)) >= 0 {
			home[v] = a.Class(g.ScopeOf(graph.NodeID(node)))
		}
	}
	claimed := map[graph.NodeID]bool{}
	for id := range g.Scopes() {
		ports := g.Ports(graph.ScopeID(id))
		for _, port := range []graph.NodeID{ports.Enter, ports.Exit} {
			if port != graph.None && !claimed[port] && !g.Communicates(port) {
				claimed[port], home[c.vertex[port]] = true, a.Class(graph.ScopeID(id))
			}
		}
		if ports.Return != graph.None {
			returns[c.vertex[ports.Return]] = true
		}
	}
	return home, returns
}

// sharedLeads maps each instance to the first among its copies. A body has one
// order, though its keys may differ from call to call.
func (a *analysis) sharedLeads(r *ranking) []int32 {
	byOrigin := dag.Filled(a.Graph.Len(), -1)
	for _, op := range a.Ops {
		r.offer(&byOrigin[a.Graph.Origin(op.Node)], op.Instance)
	}
	shared := dag.Filled(len(a.Instances), -1)
	for _, op := range a.Ops {
		r.offer(&shared[op.Instance], byOrigin[a.Graph.Origin(op.Node)])
	}
	return shared
}
