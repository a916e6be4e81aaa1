package program

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// A Cutter cuts parts from a graph that may gain edges meanwhile. Its Needs stay those of
// the graph without them.
type Cutter struct {
	*Needs
	graph *graph.Graph
	// pending is the edges that graph lacks, since to apply them would copy all the others.
	pending          graph.Patch
	sources, targets map[NodeID][]NodeID // of those and their copies, by the other end
	successors       *dag.Graph[NodeID]  // in graph; made when first needed
	outermost        []graph.ScopeID     // by scope
	twins            map[NodeID][]NodeID // by origin: its copies outside all closed scopes
	notes, fetches   *dag.Lists[NodeID, int32]
	everywhere       []int32 // the notes that name no node
	fetchable        []graph.Step
}

// NewCutter returns a cutter for a graph.
func NewCutter(g *graph.Graph) *Cutter { return &Cutter{Needs: NewNeeds(g), graph: g} }

// index makes what only cutting needs.
func (c *Cutter) index() {
	g, scopes := c.graph, c.graph.Scopes()
	c.outermost, c.twins = make([]graph.ScopeID, len(scopes)), map[NodeID][]NodeID{}
	closed := make([]bool, len(scopes))
	for id := graph.ScopeID(1); int(id) < len(scopes); id++ {
		parent := scopes[id].Parent
		c.outermost[id], closed[id] = cmp.Or(c.outermost[parent], id), closed[parent] || !scopes[id].Open
	}
	for id := range NodeID(g.Len()) {
		if origin := g.Origin(id); origin != id && !closed[g.ScopeOf(id)] {
			c.twins[origin] = append(c.twins[origin], id)
		}
	}
	c.fetchable = slices.Concat(g.Steps(), g.Outputs())
	c.fetches = dag.Group(g.Len(), func(add func(NodeID, int32)) {
		for i, fetch := range c.fetchable {
			for _, id := range fetch.Targets {
				add(id, int32(i))
			}
		}
	})
	c.notes = dag.Group(g.Len(), func(add func(NodeID, int32)) {
		for i, note := range g.Notes() {
			for _, id := range note.Nodes {
				add(id, int32(i))
			}
		}
	})
	for i, note := range g.Notes() {
		if len(note.Nodes) == 0 {
			c.everywhere = append(c.everywhere, int32(i))
		}
	}
}

// Graph returns the whole graph, with the edges added so far.
func (c *Cutter) Graph() *graph.Graph {
	if c.pending != nil {
		patched, _ := c.graph.Apply(c.pending) // its nodes came from this graph
		c.set(patched)
	}
	return c.graph
}

func (c *Cutter) set(g *graph.Graph) {
	if g != c.graph {
		c.graph, c.pending, c.sources, c.targets, c.successors = g, nil, nil, nil, nil
	}
}

// Add adds the edges that were found in the latest part, and that made patched of its graph.
func (c *Cutter) Add(p Part, patch graph.Patch, patched *graph.Graph) {
	if !p.IsCut() {
		c.set(patched)
		return
	}
	if c.sources == nil {
		c.sources, c.targets = map[NodeID][]NodeID{}, map[NodeID][]NodeID{}
	}
	for _, e := range patch {
		c.pending = append(c.pending, p.Edge(e))
		for e := range c.graph.Copies(p.Edge(e)) {
			c.sources[e.To], c.targets[e.From] = append(c.sources[e.To], e.From), append(c.targets[e.From], e.To)
		}
	}
}

// Whole returns a step in the whole graph.
func (c *Cutter) Whole(n Need) Part {
	p := Part{Graph: c.Graph()}
	p.Step = p.StepFor(n)
	return p
}

// Part returns a step in the least graph that is worth making for it.
func (c *Cutter) Part(n Need) Part {
	if p, ok := c.Cut(n, []int32{int32(n.Index)}); ok {
		return p
	}
	return c.Whole(n)
}

// Cut returns a step in a graph that holds it and some fetches, numbered as Affected numbers
// them. It reports false if that would not be much less than the whole.
func (c *Cutter) Cut(n Need, fetches []int32) (p Part, ok bool) {
	if len(c.graph.Steps()) < manySteps || len(n.Live)*smallPart > c.graph.Len() {
		return p, false
	}
	if c.outermost == nil {
		c.index()
	}
	seeds := slices.Clone(n.Live)
	for _, id := range n.Live {
		seeds = slices.AppendSeq(seeds, c.graph.Dones(id))
	}
	for _, i := range fetches {
		seeds = append(seeds, c.fetchable[i].Targets...)
	}
	nodes, scopes := c.walk(seeds, c.upstream)
	if nodes == nil {
		return p, false
	}
	slices.Sort(nodes)
	slices.Sort(scopes)
	p = Part{nodes: nodes, scopes: slices.Insert(scopes, 0, 0), groups: c.groupsOf(nodes)}
	var err error
	if p.Graph, err = c.build(p, fetches); err != nil {
		return p, false // a part of a valid graph is valid, but nothing need rest on that
	}
	p.Step = p.StepFor(n)
	return p, true
}

// upstream lists what a node waits for, and the nodes that gain an edge whenever it does.
func (c *Cutter) upstream(id NodeID, list []NodeID) []NodeID {
	for from := range c.graph.Inputs(id) {
		list = append(list, from)
	}
	if twins := c.twins[c.graph.Origin(id)]; twins != nil && c.graph.Origin(id) == id {
		list = append(list, twins...)
	} else if twins != nil {
		list = append(list, c.graph.Origin(id))
	}
	return append(list, c.sources[id]...)
}

// downstream lists what waits for a node.
func (c *Cutter) downstream(id NodeID, list []NodeID) []NodeID {
	return c.mates(id, append(append(list, c.successors.Out(id)...), c.targets[id]...))
}

// walk returns all that can be reached from some nodes, taking each outermost scope as a
// whole, with its ports. It returns nil if that is no small part of the graph.
func (c *Cutter) walk(todo []NodeID, next func(NodeID, []NodeID) []NodeID) (nodes []NodeID, scopes []graph.ScopeID) {
	g, seen, entered := c.graph, map[NodeID]bool{None: true}, map[graph.ScopeID]bool{0: true}
	for len(todo) > 0 {
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if seen[id] {
			continue
		}
		if len(nodes)*smallPart > g.Len() {
			return nil, nil
		}
		seen[id], nodes, todo = true, append(nodes, id), next(id, todo)
		if s := c.outermost[g.ScopeOf(id)]; !entered[s] {
			entered[s] = true
			for inner := []graph.ScopeID{s}; len(inner) > 0; inner = inner[1:] {
				s, ports := inner[0], g.Ports(inner[0])
				scopes, inner = append(scopes, s), append(inner, c.children.Out(s)...)
				todo = append(append(todo, c.nodes.Out(s)...), ports.Enter, ports.Return, ports.Exit)
			}
		}
	}
	return nodes, scopes
}

// Affected returns the steps and outputs, numbered in that order, that would run more with
// some edges of a part, or that may. It reports false if they need much of the graph.
func (c *Cutter) Affected(p Part, patch graph.Patch, d *Demand) (fetches []int32, few bool) {
	g := c.graph
	// Where no scope ties nodes together, a step that runs both ends of an edge gains nothing.
	spared := len(g.Scopes()) == 1
	var heads []NodeID
	for _, e := range patch {
		for e := range g.Copies(p.Edge(e)) {
			spared = spared && g.Communicates(e.To) && d.Allows(d.Of(e.From), d.Of(e.To))
			heads = append(heads, e.To)
		}
	}
	if heads == nil || spared && len(g.Outputs()) == 0 {
		return nil, true
	}
	if c.successors == nil {
		c.successors = dag.Build(g.Len(), func(add func(from, to NodeID)) {
			for id := range NodeID(g.Len()) {
				for from := range g.Inputs(id) {
					add(from, id)
				}
			}
		})
	}
	nodes, _ := c.walk(heads, c.downstream)
	for _, id := range nodes {
		for _, i := range c.fetches.Out(id) {
			if !spared || int(i) >= len(g.Steps()) {
				fetches = append(fetches, i)
			}
		}
	}
	slices.Sort(fetches)
	return slices.Compact(fetches), nodes != nil
}
