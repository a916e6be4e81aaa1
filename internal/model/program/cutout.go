package program

import (
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// build makes the graph of a part, with some of the steps and outputs.
func (c *Cutter) build(p Part, fetches []int32) (*graph.Graph, error) {
	g, b := c.graph, new(graph.Builder)
	b.SetTraits(g.Traits())
	scopeOf := func(s graph.ScopeID) graph.ScopeID {
		i, _ := slices.BinarySearch(p.scopes, s)
		return graph.ScopeID(i)
	}
	for _, id := range p.scopes[1:] {
		s, ports := g.Scopes()[id], g.Ports(id)
		s.Parent = scopeOf(s.Parent)
		b.SetPorts(b.AddScope(s), graph.Ports{
			Enter: p.Find(ports.Enter), Return: p.Find(ports.Return), Exit: p.Find(ports.Exit),
		})
	}
	for _, id := range p.groups {
		b.AddGroup(g.Groups()[id])
	}
	origins := map[NodeID]NodeID{}
	for _, id := range p.nodes {
		n, op := g.Node(id), g.Op(id)
		group, _ := slices.BinarySearch(p.groups, op.Group)
		n.Scope, op.Group = scopeOf(n.Scope), graph.GroupID(group)
		added := b.AddOp(n, op)
		if origin, ok := origins[g.Origin(id)]; ok {
			b.SetOrigin(added, origin)
		} else {
			origins[g.Origin(id)] = added
		}
	}
	c.addEdges(b, p)
	c.addNotes(b, p)
	b.AddStep("") // it stands for those left out, so that the step is known to be one of several
	for _, i := range slices.Sorted(slices.Values(fetches)) {
		fetch, add := c.fetchable[i], b.AddStep
		if int(i) >= len(g.Steps()) {
			add = b.AddOutput
		}
		targets := make([]NodeID, len(fetch.Targets))
		for j, id := range fetch.Targets {
			targets[j] = p.Find(id)
		}
		add(fetch.Name, targets...)
	}
	return b.Build()
}

// groupsOf returns the groups that some nodes use, rising.
func (c *Cutter) groupsOf(nodes []NodeID) (groups []graph.GroupID) {
	for _, id := range nodes {
		if c.graph.Communicates(id) {
			groups = append(groups, c.graph.Op(id).Group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

func (c *Cutter) addEdges(b *graph.Builder, p Part) {
	for i, id := range p.nodes {
		to, awaited := NodeID(i), map[NodeID]bool{}
		for from, kind := range c.graph.Inputs(id) {
			if c.graph.Awaits(id, from) && !awaited[from] {
				awaited[from] = true
				b.SetDone(p.Find(from), to) // which adds the edge
			} else {
				b.AddEdge(p.Find(from), to, kind)
			}
		}
		for _, from := range c.sources[id] {
			b.AddEdge(p.Find(from), to, graph.Control)
		}
	}
}

func (c *Cutter) addNotes(b *graph.Builder, p Part) {
	named := map[int32][]NodeID{}
	for _, i := range c.everywhere {
		named[i] = nil
	}
	for local, id := range p.nodes {
		for _, i := range c.notes.Out(id) {
			named[i] = append(named[i], NodeID(local))
		}
	}
	for _, i := range slices.Sorted(maps.Keys(named)) {
		note := c.graph.Notes()[i]
		note.Nodes = named[i]
		b.Annotate(note)
	}
}
