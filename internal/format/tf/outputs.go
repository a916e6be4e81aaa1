package tf

import (
	pathpkg "path"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
)

// sinks lists the nodes that nothing uses and that can be fetched. A control edge
// into a collective is no use, since an earlier rewrite may have added it.
func (b *body) sinks() (sinks []int32) {
	used := make([]bool, b.len())
	use := func(inputs []ref) {
		for _, in := range inputs {
			used[in.node] = true
		}
	}
	var done int32
	for _, v := range b.ops {
		end := b.nodes[v].end
		use(b.refs[done : end-int32(len(b.inputs(v))-len(b.operands(v)))])
		done = end
	}
	use(b.refs[done:])
	for v := range b.len() {
		if !used[v] && (b.flow == nil || b.flow.regions[v] == b.flow.root) {
			sinks = append(sinks, v)
		}
	}
	return sinks
}

// addOutputs declares that each sink may be fetched by itself.
//
// A branch or a loop leaves a sink for each result that is not used, such as the
// counter. Those stand for all its results, which are taken to be fetched together.
func (c *copier) addOutputs(sinks []int32) {
	var of map[int32]string
	var results map[string][]graph.NodeID
	for _, v := range sinks {
		if of == nil && !c.isFlat() && c.isFlowResult(v) {
			of, results = c.flowResults()
		}
		if name, ok := of[v]; !ok {
			c.r.AddOutput(c.name(v), c.nodesOf(v)...)
		} else if results[name] != nil {
			c.r.AddOutput(name, results[name]...)
			delete(results, name)
		}
	}
}

// isFlowResult reports whether TensorFlow made a node to hand on a result of a
// branch or a loop: an Exit, a Merge, or an Identity such as "while/Identity_2".
func (b *body) isFlowResult(v int32) bool {
	t, in := b.op(v), b.operands(v)
	if t.name == "Identity" && len(in) == 1 {
		from := b.op(in[0].node).role
		return (from == ifRole || from == caseRole || from == whileRole) &&
			strings.HasPrefix(b.name(v), b.name(in[0].node)+"/")
	}
	return (t.role == exitRole || t.role == mergeRole) && b.flow.regions[v] == b.flow.root
}

// flowResults returns the branch or loop of each result, and the results of each.
func (c *copier) flowResults() (of map[int32]string, results map[string][]graph.NodeID) {
	of, results = map[int32]string{}, map[string][]graph.NodeID{}
	if c.flow != nil {
		for _, l := range c.flow.root.loops {
			for _, exit := range l.exits {
				of[exit] = l.name
			}
		}
	}
	for v := range c.len() {
		if !c.isFlowResult(v) {
			continue
		}
		if of[v] == "" {
			of[v] = pathpkg.Dir(c.name(v))
		}
		results[of[v]] = append(results[of[v]], c.nodesOf(v)...)
	}
	return of, results
}
