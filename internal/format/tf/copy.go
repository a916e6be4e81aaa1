package tf

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A copier adds one run of a body to the graph.
type copier struct {
	*body
	r      *reader
	plan   *plan
	caller *copier
	passed []ref        // the caller's tensors that the arguments equal; node -1 if none does
	on     device       // the caller's
	pivot  graph.NodeID // what holds back the whole body, or None

	ids      []graph.NodeID // the latest copy of each node
	expanded map[int32]*expansion
	scopes   map[*region]graph.ScopeID // the latest copy of each region
	valueIDs []int32                   // into the reader's values; 0 if not yet known
	attrs    pb.Attrs
	// hazards is set if collectives that set variables up lie in one step with all else.
	hazards map[int32]graph.Hazard
	err     error
}

// An expansion is the nodes of the graph that stand for one node of a file. A call has
// one for each output and one for its end; an NcclReduce has one on each device.
type expansion struct {
	// Of a call, whose own node stands for its control inputs, or of an IdentityN.
	outputs  []graph.NodeID
	exit     graph.NodeID
	forwards bool // it is an IdentityN
	// Of an op that stands for several devices, with each one's data input.
	members  []graph.NodeID
	operands [][]ref
}

func (r *reader) newCopier(b *body, afterCollective bool) *copier {
	return &copier{body: b, r: r, plan: b.plan(afterCollective), pivot: graph.None, ids: make([]graph.NodeID, b.len())}
}

func (r *reader) copyModule(m *module) error {
	for _, b := range m.entries() {
		if b != m.top && r.opts.Targets != nil {
			break
		}
		c, first, scope := r.newCopier(b, false), graph.NodeID(r.Len()), graph.ScopeID(0)
		if b != m.top {
			scope = r.AddScope(graph.Scope{Name: functionStem(b.funcName), Whole: true})
		} else if m.fetches() == nil && r.opts.Targets == nil && b.communicates {
			c.hazards = b.setUpHazards()
		}
		c.copyBody(scope)
		if c.err != nil {
			return c.err
		}
		if err := r.collectSteps(c, first); err != nil {
			return err
		}
	}
	var uncalled []string
	for _, fn := range m.functions {
		if fn.communicates && !fn.called && (!m.file.saved || r.opts.Targets != nil) {
			uncalled = append(uncalled, functionStem(fn.funcName))
		}
	}
	if uncalled != nil {
		r.notes.Add(finding.FunctionsUncalled{Functions: uncalled})
	}
	return nil
}

func (c *copier) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// copyBody adds the nodes and their edges, except for those into the arguments.
func (c *copier) copyBody(scope graph.ScopeID) {
	firstOp := len(c.r.groups.ops)
	switch {
	case c.flow != nil:
		c.copyRegion(c.flow.root, scope)
	case c.isPlain():
		c.copyPlain()
	default:
		for v := range c.len() {
			c.addNode(v, scope)
		}
		for v := range c.len() {
			c.addEdges(v, scope)
		}
	}
	if ops := c.r.groups.ops[firstOp:]; c.compiled && len(ops) > 0 {
		c.r.notes.Add(finding.CompiledByXLA{Function: functionStem(c.funcName)}, ops...)
	}
	c.noteFaults()
}

func (c *copier) placement(v int32) placement {
	if f := c.file; len(f.devices) == 1 {
		return placement{f.firstRank, 1}
	}
	return c.file.placement(c.device(v).within(c.on))
}

// rank returns the rank that runs node v, or NoRank if there is no telling.
func (c *copier) rank(v int32) int {
	if s := c.placement(v); s.candidates == 1 {
		return s.rank
	}
	return graph.NoRank
}

// add adds node v to the graph. The Node is made where it is passed, since
// copying one about costs as much as adding it.
func (c *copier) add(v int32, scope graph.ScopeID, rank int) graph.NodeID {
	var known value
	if !c.r.opts.SkipShapes {
		known = c.value(ref{node: v}, 0)
	}
	name, t, at := c.name(v), c.op(v), c.pos(v)
	effect, hazard := t.effect, t.hazard
	if c.hazards != nil && c.hazards[v] != graph.NoHazard {
		hazard = c.hazards[v]
	}
	if c.calls != nil && c.calls[v] != nil {
		_, copied := c.plan.copied[v]
		effect = effect || !copied && c.calls[v].changesState
		if !copied && c.calls[v].mayFail && hazard == graph.NoHazard {
			hazard = graph.MayFail
		}
	}
	return c.r.Add(graph.Node{
		Name: name, Type: t.name, Rank: rank, DType: known.dtype, Shape: known.shape,
		Scope: scope, Implicit: v < c.args, Effect: effect, Feed: t.feed, Hazard: hazard, Pos: at,
	})
}

// addImplicit adds a node that TensorFlow makes on behalf of node v, or that only
// the model needs, after the given nodes.
func (c *copier) addImplicit(v int32, scope graph.ScopeID, after ...graph.NodeID) graph.NodeID {
	id := c.r.Add(graph.Node{
		Name: c.name(v), Type: c.op(v).name, Rank: c.rank(v), Scope: scope, Implicit: true, Pos: c.pos(v),
	})
	for _, from := range after {
		c.r.edge(from, id, graph.Data)
	}
	return id
}

func (c *copier) addNode(v int32, scope graph.ScopeID) {
	t := c.op(v)
	if t.role == collectiveRole {
		c.addCollective(v, scope)
		return
	}
	id := c.add(v, scope, c.rank(v))
	c.record(v, id)
	switch call := c.calls[v]; {
	case call != nil:
		c.addCall(v, call, scope)
	case t.role == forwardRole && len(c.operands(v)) > 1:
		c.addForwarder(v, scope)
	case t.role == rankRole:
		c.addSource(v)
	case t.role == suspectRole:
		cause := finding.OpMayCommunicate{Type: t.name}
		if c.origins != nil && c.origins[v] != id+1 { // a later copy is no new site
			c.r.notes.Add(cause, id)
		} else {
			c.r.notes.AddAt(finding.Site{Place: c.pos(v), Node: c.name(v)}, cause, id)
		}
	}
}

// record notes that a node of the graph is a copy of node v.
func (c *copier) record(v int32, id graph.NodeID) {
	c.ids[v] = id
	c.r.sites.add(id, site{body: c.body, node: v})
	if c.funcName == "" && c.flow == nil {
		return
	}
	if c.origins == nil {
		c.origins = make([]graph.NodeID, c.len())
	}
	if c.origins[v] == 0 {
		c.origins[v] = id + 1
	} else {
		c.r.SetOrigin(id, c.origins[v]-1)
	}
}

func (c *copier) expand(v int32, s *expansion) {
	if c.expanded == nil {
		c.expanded = map[int32]*expansion{}
	}
	c.expanded[v] = s
}

// nodesOf returns the nodes that a fetch of node v runs.
func (c *copier) nodesOf(v int32) []graph.NodeID {
	switch s := c.expanded[v]; {
	case s == nil || s.forwards:
		return []graph.NodeID{c.ids[v]}
	case s.members != nil:
		return s.members
	default:
		return append([]graph.NodeID{s.exit}, s.outputs...)
	}
}

func (c *copier) addEdges(v int32, scope graph.ScopeID) {
	in, id := c.inputs(v), c.ids[v]
	if len(in) > 0 && c.op(v).role == feedRole && c.body == c.top {
		c.connectFed(v)
		return
	}
	if c.expanded == nil && c.flow == nil {
		c.connectAll(in, id)
		if len(in) == 0 {
			c.r.edge(c.pivot, id, graph.Control)
		}
		return
	}
	operands := c.operands(v)
	controls := in[len(operands):]
	switch s := c.expanded[v]; {
	case s != nil && s.members != nil:
		for i, member := range s.members {
			c.connectAll(s.operands[i], member)
			c.connectAll(controls, member)
			c.r.edge(c.pivot, member, graph.Control)
		}
		return
	case s != nil && s.forwards:
		c.connectForwarder(v, s)
		return
	case s != nil:
		c.copyCall(v, s, scope)
		operands = nil
	case c.op(v).role == mergeRole:
		c.merge(v, scope)
	default:
		c.connectAll(operands, id)
	}
	if len(operands) == 0 {
		c.r.edge(c.pivot, id, graph.Control)
	}
	for _, in := range controls {
		if !c.dropsControlEdge(in.node, v) {
			c.connect(in, id)
		}
	}
}

func (c *copier) connectAll(inputs []ref, to graph.NodeID) {
	for _, in := range inputs {
		c.connect(in, to)
	}
}

// connect makes a node of the graph wait for an input.
func (c *copier) connect(in ref, to graph.NodeID) { c.connectAs(in.kind(), in, to) }

func (c *copier) connectAs(kind graph.EdgeKind, in ref, to graph.NodeID) {
	switch s := c.expanded[in.node]; {
	case s == nil:
		c.r.edge(c.ids[in.node], to, kind)
	case s.members != nil:
		for _, member := range s.members {
			c.r.edge(member, to, kind)
		}
	case s.forwards:
		c.connectForwarded(kind, in, to)
	case in.isControl():
		c.r.edge(s.exit, to, kind)
	case int(in.port) < len(s.outputs):
		c.r.edge(s.outputs[in.port], to, kind)
	default:
		c.fail(c.errorf(in.node, "has %s, but another is asked for", text.Count(len(s.outputs), "output")))
	}
}

// producer returns a node of the graph that yields a tensor.
func (c *copier) producer(in ref) graph.NodeID {
	if s := c.expanded[in.node]; s != nil && int(in.port) < len(s.outputs) {
		return s.outputs[in.port]
	}
	return c.ids[in.node]
}

// edge adds an edge, unless it is from None.
func (r *reader) edge(from, to graph.NodeID, kind graph.EdgeKind) {
	if from == graph.None {
		return
	}
	if r.holding {
		r.held = append(r.held, edge{graph.Edge{From: from, To: to}, kind})
	} else {
		r.AddEdge(from, to, kind)
	}
	if r.predicates.tracked && kind != graph.Control {
		r.predicates.flows = append(r.predicates.flows, graph.Edge{From: from, To: to})
	}
}

// oneOf makes a node wait for one of several outcomes, with no telling which, as a Merge
// waits for whichever input comes first. Each outcome becomes a branch with a node at
// its end, to which outcome(i, end) connects what that outcome waits for.
func (c *copier) oneOf(
	v int32, scope graph.ScopeID, to graph.NodeID, outcomes int, outcome func(i int, to graph.NodeID),
) {
	choice := c.r.AddScope(graph.Scope{Kind: graph.Cond, Parent: scope, Name: c.name(v), Open: true})
	for i := range outcomes {
		branch := c.r.AddScope(graph.Scope{Kind: graph.Branch, Parent: choice, Name: c.name(v), Open: true})
		end := c.addImplicit(v, branch)
		outcome(i, end)
		c.r.edge(end, to, graph.Data)
	}
}
