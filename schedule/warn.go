package schedule

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// warnOfGaps reports the pairs of a step that no edge may order.
func (s *serializer) warnOfGaps(a *analysis, step program.Step, gaps []pair) {
	s.plan.Proved = false
	var lines []string
	for _, gap := range gaps {
		first, then := a.Launches[gap.first].Node, a.Launches[gap.then].Node
		line := fmt.Sprintf("rank %d: %s and %s", a.Graph.Rank(graph.NodeID(first)), a.label(graph.NodeID(first)), a.label(graph.NodeID(then)))
		if i := s.demand.objector(s.demand.class(first), s.demand.class(then)); i >= 0 {
			line += ", since step " + text.Name(s.demand.steps[i].Name) + " needs only the second"
		}
		lines = append(lines, line)
	}
	head := fmt.Sprintf("step %s keeps %s unordered, because an edge would make another step run more:",
		text.Name(step.Name), text.Count(len(gaps), "pair"))
	s.warn(newFinding(Unknown, nil, append([]string{head}, indent(lines)...)...).Message)
}

// tiedOutputs returns a warning if an edge of a graph without steps makes one output depend
// on an op that only other outputs needed.
func (b *bridger) tiedOutputs(order []int32) string {
	if len(b.spans) == 0 {
		return ""
	}
	// Outputs share 64 bits. A bit that only the later op has proves a tie; with
	// more outputs than bits, a tie can hide.
	g, outputs := b.Graph, 0
	feeds := make([]uint64, len(order))
	isOutput := func(node int32) bool {
		id := graph.NodeID(node)
		return len(b.Next.Out(node)) == 0 && b.Vertex(id) == node && g.ScopeOf(id) == 0 && !g.Implicit(id)
	}
	for _, node := range slices.Backward(order) {
		if isOutput(node) {
			feeds[node] = 1 << (outputs % 64)
			outputs++
		}
		for _, next := range b.Next.Out(node) {
			feeds[node] |= feeds[next]
		}
	}
	for _, span := range b.spans {
		first, then := b.Launches[span.first].Node, b.Launches[span.then].Node
		extra := feeds[then] &^ feeds[first]
		if extra == 0 || feeds[first] == 0 {
			continue
		}
		output := func(node int32, bits uint64) string {
			for !isOutput(node) {
				next := b.Next.Out(node)
				node = next[slices.IndexFunc(next, func(w int32) bool { return feeds[w]&bits != 0 })]
			}
			return text.Name(g.Name(graph.NodeID(node)))
		}
		own := feeds[first] &^ feeds[then]
		if own == 0 {
			own = feeds[first]
		}
		return fmt.Sprintf("the whole graph was ordered as one step, which ties outputs together: fetching %s now also runs %s, "+
			"which only outputs such as %s needed. If they are fetched apart, give one --target for each step.",
			output(then, extra), b.label(graph.NodeID(first)), output(first, own))
	}
	return ""
}
