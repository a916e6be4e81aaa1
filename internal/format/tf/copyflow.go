package tf

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// copyRegion copies a region with all that lies within it, but for a loop's body.
func (c *copier) copyRegion(r *region, scope graph.ScopeID) {
	if r == c.flow.root {
		// Only an edge that crosses frames can ask for a node before it is copied.
		for v := range c.ids {
			c.ids[v] = graph.None
		}
		c.scopes = map[*region]graph.ScopeID{}
	}
	// Edges run freely between branches and their parent, so all nodes come first.
	regions := []*region{r}
	c.scopes[r] = scope
	var conds []graph.ScopeID
	for i := 0; i < len(regions); i++ {
		at := regions[i]
		for _, v := range at.nodes {
			c.addNode(v, c.scopes[at])
		}
		for _, cond := range at.conds {
			id := c.r.AddScope(graph.Scope{Kind: graph.Cond, Parent: c.scopes[at], Name: cond.name, Open: true})
			conds = append(conds, id)
			for port := range cond.branches {
				if len(cond.branches) == 2 {
					port = 1 - port // the true branch comes first, as in an If
				}
				c.scopes[cond.branches[port]] = c.r.AddScope(graph.Scope{
					Kind: graph.Branch, Parent: id, Name: cond.name, Open: true,
				})
				regions = append(regions, cond.branches[port])
			}
		}
	}
	for _, at := range regions {
		for _, v := range at.nodes {
			if c.op(v).role != exitRole {
				c.addEdges(v, c.scopes[at])
			}
		}
		for _, cond := range at.conds {
			c.finishCond(cond, conds[0], c.scopes[at])
			conds = conds[1:]
		}
		for _, l := range at.loops {
			c.copyLoop(l, c.scopes[at])
		}
	}
}

// merge connects the data inputs of a Merge, which waits for only one of them.
func (c *copier) merge(v int32, scope graph.ScopeID) {
	f, in := c.flow, c.operands(v)
	if l := f.regions[v].loop; l != nil {
		if _, ok := slices.BinarySearch(l.merges, v); ok {
			return // copyLoop knows the iteration
		}
	}
	var branches []*region
	for _, in := range in {
		if at := f.source(in); at != nil && at.cond != nil && at.parent == f.regions[v] &&
			(branches == nil || at.cond == branches[0].cond) && !slices.Contains(branches, at) {
			branches = append(branches, at)
		}
	}
	switch len(in) {
	case 1:
		c.connect(in[0], c.ids[v])
		c.r.guards[c.ids[v]] = c.op(in[0].node).shape == constShape
	case len(branches):
		for i, in := range in {
			// The edge must leave from the branch, and a Switch lies outside it.
			end := c.addImplicit(v, c.scopes[branches[i]])
			c.connect(in, end)
			c.r.edge(end, c.ids[v], graph.Data)
		}
	default:
		c.oneOf(v, scope, c.ids[v], len(in), func(i int, to graph.NodeID) { c.connect(in[i], to) })
	}
}

// finishCond gives a cond its ports. An edge cannot leave a branch directly, since
// it would kill its target when the branch is not taken. So it goes to an Identity
// in the branch, and a Merge of those stands for the cond.
//
// A ControlTrigger would be simpler, but it waits for the branch that is not taken
// too, and has been seen to hang where that branch holds a loop.
func (c *copier) finishCond(cond *cond, scope, parent graph.ScopeID) {
	if !cond.communicates {
		return
	}
	c.addPredicate(cond.pivot, c.producer(cond.predicate))
	ports := graph.Ports{Enter: graph.None, Return: graph.None, Exit: graph.None}
	if cond.enter >= 0 {
		ports.Enter = c.ids[cond.enter]
	}
	add := func(name, op string, scope graph.ScopeID, at site) graph.NodeID {
		id := c.r.Add(graph.Node{
			Name: name, Type: op, Rank: c.rank(cond.pivot), Scope: scope, Implicit: true, Pos: c.pos(cond.pivot),
		})
		c.r.place(id, at)
		return id
	}
	name, merge := c.flow.exit(cond)
	if merge >= 0 {
		ports.Exit = c.ids[merge]
	} else if c.attr(cond.pivot, "T").Type().DType() != "" {
		ports.Exit = add(name, "Merge", parent, site{body: c.body, node: cond.pivot, part: mergePart})
	}
	c.r.SetPorts(scope, ports)
	for port, branch := range cond.branches {
		end := graph.None
		if merge >= 0 {
			end = c.ids[c.operands(merge)[port].node]
		} else if ports.Exit != graph.None {
			end = add(branchName(name, port), "Identity", c.scopes[branch],
				site{c.body, cond.pivot, branchPart, int32(port)})
			c.r.edge(c.ids[cond.pivot], end, graph.Data)
			c.r.edge(ports.Enter, end, graph.Control)
			c.r.edge(end, ports.Exit, graph.Data)
		}
		c.r.SetPorts(c.scopes[branch], graph.Ports{Enter: graph.None, Return: end, Exit: graph.None})
	}
}

// branchName names the Identity by which one branch feeds a Merge that a rewrite adds.
// Rewritten files hold the name, and a second rewrite knows its own nodes by it.
func branchName(merge string, port int) string { return fmt.Sprint(merge, "/arm", port) }

// exit returns the name of the Merge that stands for a cond, and the node if an
// earlier rewrite has added it, or else -1.
func (f *flow) exit(c *cond) (string, int32) {
	name := c.name + "/lockstep_done"
	endsBranch := func(in ref, branch *region) bool {
		return f.regions[in.node] == branch && f.op(in.node).name == "Identity"
	}
	for i := 1; ; i++ {
		v, taken := f.find(name), false
		if v >= 0 && f.op(v).role == mergeRole && slices.EqualFunc(f.operands(v), c.branches, endsBranch) {
			return name, v
		}
		for port := range c.branches {
			taken = taken || f.find(branchName(name, port)) >= 0
		}
		if v < 0 && !taken {
			return name, -1
		}
		name = fmt.Sprint(c.name, "/lockstep_done_", i)
	}
}

func (c *copier) copyLoop(l *loop, parent graph.ScopeID) {
	r, f := c.r, c.flow
	scope := r.AddScope(graph.Scope{Kind: graph.Loop, Parent: parent, Name: l.name, Key: l.name})
	u := unroller{copier: c, node: l.entry, name: l.name, serial: l.serial, communicates: l.communicates}
	for _, exit := range l.exits {
		i := f.variable(l, exit)
		u.unconverged = append(u.unconverged, i < 0 || l.unconverged[i])
	}
	var carried []graph.NodeID // the last iteration's NextIteration nodes
	u.test = func(scope graph.ScopeID) loopTest {
		c.copyRegion(l.test, scope)
		for i, merge := range l.merges {
			if carried != nil {
				r.edge(carried[i], c.ids[merge], graph.Data)
			} else if first := f.entering(merge); len(first) == 1 {
				c.connect(first[0], c.ids[merge])
			} else if len(first) > 1 {
				c.oneOf(merge, scope, c.ids[merge], len(first), func(i int, to graph.NodeID) {
					c.connect(first[i], to)
				})
			}
		}
		t := loopTest{predicate: graph.None, end: graph.None}
		if l.predicate >= 0 {
			t.predicate, t.end = c.ids[l.predicate], c.ids[l.predicate]
		}
		for _, exit := range l.exits {
			value := c.addImplicit(exit, scope)
			c.connectAll(c.inputs(exit), value)
			t.values = append(t.values, value)
		}
		return t
	}
	u.iterate = func(scope graph.ScopeID, _ graph.NodeID) graph.NodeID {
		c.copyRegion(l.body, scope)
		carried = make([]graph.NodeID, len(l.merges))
		for i, merge := range l.merges {
			carried[i] = c.ids[f.carried(merge)]
		}
		return c.gate(l, nextIterationPart, scope)
	}
	ports := graph.Ports{Enter: graph.None, Return: graph.None, Exit: graph.None}
	for i, end := range u.unroll(scope, 0) {
		exit := l.exits[i]
		r.edge(end, c.ids[exit], graph.Data)
		if ports.Exit == graph.None || l.gates != nil && f.variable(l, exit) == slices.Index(l.merges, l.gates[0]) {
			ports.Exit = c.ids[exit]
		}
	}
	ports.Enter = c.gate(l, firstIterationPart, parent)
	r.SetPorts(scope, ports)
}

// gate returns a node that holds back a loop's first iteration or its next, or None.
func (c *copier) gate(l *loop, which part, scope graph.ScopeID) graph.NodeID {
	nodes := c.flow.gateNodes(l, which)
	switch len(nodes) {
	case 0:
		return graph.None
	case 1:
		return c.ids[nodes[0]]
	}
	id := c.addImplicit(l.entry, scope)
	c.r.place(id, site{body: c.body, node: l.entry, part: which})
	for _, v := range nodes {
		c.r.edge(id, c.ids[v], graph.Control)
	}
	return id
}
