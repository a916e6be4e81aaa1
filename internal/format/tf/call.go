package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// addCall adds the nodes by which others refer to a call, beside its own.
func (c *copier) addCall(v int32, call *call, scope graph.ScopeID) {
	if _, copied := c.plan.copied[v]; !copied {
		if slices.ContainsFunc(call.callees, func(fn *body) bool { return fn.ranked }) {
			c.addSource(v)
		}
		if call.communicates {
			c.r.notes.Add(finding.FunctionRunsUnseen{Node: c.describe(v), Type: c.op(v).name}, c.nodesOf(v)...)
		}
		return
	}
	s := &expansion{exit: c.addImplicit(v, scope, c.ids[v])}
	c.r.place(s.exit, site{body: c.body, node: v, part: exitPart})
	for range call.callees[len(call.callees)-1].results {
		s.outputs = append(s.outputs, c.addImplicit(v, scope))
	}
	c.expand(v, s)
	isSet := func(attr string) bool { return c.attr(v, attr).Bool() }
	if call.communicates && !call.callees[0].compiled && slices.ContainsFunc(compileAttrs, isSet) {
		c.r.notes.Add(finding.CompiledByXLA{Call: c.describe(v)}, c.nodesOf(v)...)
	}
}

// copyCall copies the functions that node v calls.
func (c *copier) copyCall(v int32, s *expansion, parent graph.ScopeID) {
	r, call, in := c.r, c.calls[v], c.operands(v)
	ports := graph.Ports{Enter: c.ids[v], Return: graph.None, Exit: s.exit}
	if call.role == callRole && (call.callees[0].noinline || c.attr(v, noinlineAttr).Bool()) {
		// It starts only once it has all its arguments, which may close a cycle of waits.
		for _, arg := range in {
			c.connectAs(graph.Weak, arg, c.ids[v])
		}
	}
	scope := graph.Scope{Parent: parent, Name: c.name(v), Whole: true}
	switch call.role {
	case callRole:
		id := r.AddScope(scope)
		ports.Return = c.copyBranch(v, call.callees[0], s, id, c.ids[v], in)
		r.SetPorts(id, ports)
	case whileRole:
		scope.Kind, scope.Key = graph.Loop, c.name(v)
		id := r.AddScope(scope)
		c.copyWhile(v, s, id)
		r.SetPorts(id, ports)
	default:
		if call.communicates {
			c.addPredicate(v, c.producer(in[0]))
		}
		scope.Kind = graph.Cond
		id := r.AddScope(scope)
		r.SetPorts(id, ports)
		for _, fn := range call.callees {
			branch := r.AddScope(graph.Scope{Kind: graph.Branch, Parent: id, Name: c.name(v), Whole: true})
			pivot := c.addImplicit(v, branch)
			r.edge(c.ids[v], pivot, graph.Control)
			c.connect(in[0], pivot)
			end := c.copyBranch(v, fn, s, branch, pivot, in[1:])
			r.SetPorts(branch, graph.Ports{Enter: graph.None, Return: end, Exit: graph.None})
		}
	}
}

// copyBranch copies a function whose results are the call's own, and returns
// the node that a control edge from the call waits for.
func (c *copier) copyBranch(
	v int32, fn *body, s *expansion, scope graph.ScopeID, pivot graph.NodeID, in []ref,
) graph.NodeID {
	callee := c.inline(v, fn, scope, pivot, in)
	for i, arg := range in {
		c.connect(arg, callee.ids[i])
	}
	for i, result := range fn.results {
		callee.connect(result, s.outputs[i])
	}
	if c.calls[v].direct { // TensorFlow then waits for the results, not for control_ret
		for _, output := range s.outputs {
			c.r.edge(output, s.exit, graph.Control)
		}
		return callee.resultNode()
	}
	end := c.addReturn(v, callee, scope)
	c.r.edge(end, s.exit, graph.Control)
	return end
}

// inline copies a function for node v, leaving its arguments to be connected.
func (c *copier) inline(v int32, fn *body, scope graph.ScopeID, pivot graph.NodeID, passed []ref) *copier {
	callee := c.r.newCopier(fn, c.plan.copied[v])
	callee.caller, callee.passed, callee.pivot, callee.on = c, passed, pivot, c.device(v).within(c.on)
	callee.copyBody(scope)
	c.fail(callee.err)
	return callee
}

// addReturn adds the node that stands for a function's control outputs.
func (c *copier) addReturn(v int32, callee *copier, scope graph.ScopeID) graph.NodeID {
	end := c.addImplicit(v, scope)
	c.r.place(end, site{body: callee.body, part: returnPart})
	c.r.edge(callee.pivot, end, graph.Control)
	for _, control := range callee.controls {
		callee.connect(ref{control, controlPort}, end)
	}
	return end
}

// resultNode returns a node that gives a result and can take a control edge, or None.
func (c *copier) resultNode() graph.NodeID {
	for _, result := range c.results {
		if v := result.node; v >= c.args && c.expanded[v] == nil && c.op(v).role != mergeRole {
			return c.ids[v]
		}
	}
	return graph.None
}

// copyWhile copies a While as TensorFlow lowers it: each variable waits only
// for its own last value, the predicate and the body's control outputs, and the
// first variable holds back the nodes that have no input.
func (c *copier) copyWhile(v int32, s *expansion, scope graph.ScopeID) {
	r, call, in := c.r, c.calls[v], c.operands(v)
	test, loopBody, types := call.callees[0], call.callees[1], c.attr(v, "T").Types()
	passed, vars := make([]ref, len(in)), make([]graph.NodeID, len(in))
	var carried []int // all variables but the resources that go around the loop
	for i := range in {
		vars[i], passed[i] = c.addImplicit(v, scope), ref{node: -1}
		c.connect(in[i], vars[i])
		r.edge(c.ids[v], vars[i], graph.Control)
		if loopBody.returnsArgument(i) {
			passed[i] = in[i]
		}
		if i > 0 && i < len(types) && types[i] == pb.Resource && passed[i].node >= 0 {
			c.connect(in[i], s.outputs[i])
		} else {
			carried = append(carried, i)
		}
	}
	run := func(fn *body, scope graph.ScopeID, predicate graph.NodeID) *copier {
		pivot := c.addImplicit(v, scope)
		r.edge(vars[0], pivot, graph.Control)
		r.edge(predicate, pivot, graph.Control)
		callee := c.inline(v, fn, scope, pivot, passed)
		for i, value := range vars {
			r.edge(value, callee.ids[i], graph.Data)
		}
		return callee
	}
	parallel, _ := c.attr(v, "parallel_iterations").Int()
	unconverged := loopBody.unconvergedArguments()
	u := unroller{
		copier: c, node: v, name: c.name(v), whole: true, serial: parallel == 1, communicates: call.communicates,
	}
	for _, i := range carried {
		u.unconverged = append(u.unconverged, unconverged[i])
	}
	u.test = func(scope graph.ScopeID) loopTest {
		callee := run(test, scope, graph.None)
		t := loopTest{predicate: c.addImplicit(v, scope), end: callee.resultNode()}
		callee.connect(test.results[0], t.predicate)
		for _, i := range carried {
			t.values = append(t.values, vars[i])
		}
		return t
	}
	u.iterate = func(scope graph.ScopeID, predicate graph.NodeID) graph.NodeID {
		callee := run(loopBody, scope, predicate)
		end := c.addReturn(v, callee, scope)
		for _, i := range carried {
			vars[i] = c.addImplicit(v, scope)
			callee.connect(loopBody.results[i], vars[i])
			r.edge(end, vars[i], graph.Control)
		}
		return end
	}
	for k, end := range u.unroll(scope, 0) {
		r.edge(end, s.outputs[carried[k]], graph.Data)
		r.edge(end, s.exit, graph.Control)
	}
}

// returnsArgument reports whether a loop's body leaves a variable as it is.
func (b *body) returnsArgument(i int) bool {
	v := b.results[i].node
	for hops := 0; hops < maxHops && b.op(v).name == "Identity" && len(b.operands(v)) > 0; hops++ {
		v = b.operands(v)[0].node
	}
	return int(v) == i && v < b.args
}

func (b *body) unconvergedArguments() []bool {
	if b.unconverged == nil {
		s := newSearch(b)
		b.unconverged = unconverged(int(b.args), func(i int) (vars []int) {
			s.from([]int32{b.results[i].node}, func(v int32) {
				s.pushInputs(b, v)
				if v < b.args {
					vars = append(vars, int(v))
				}
			})
			return vars
		})
	}
	return b.unconverged
}
