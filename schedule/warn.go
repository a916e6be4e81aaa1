package schedule

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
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

// doubtBetweenOps returns a node that may communicate unseen, if such nodes both
// follow and precede ops; or None. Say that it follows a on one rank and precedes
// b on another: an edge from b to a would then close a cycle of waits.
func (a *analysis) doubtBetweenOps() graph.NodeID {
	var doubted []graph.NodeID
	for _, n := range notes(a.Program, graph.Doubt) {
		doubted = append(doubted, n.Nodes...)
	}
	doubted = slices.DeleteFunc(doubted, func(id graph.NodeID) bool { return a.Graph.Communicates(id) || !a.Live.Has(id) })
	if len(doubted) == 0 || a.Graph.Traits().SPMD { // ranks with one graph have the same dependencies
		return graph.None
	}
	follows, precedes := make([]bool, a.Next.Len()), make([]bool, a.Next.Len())
	for _, v := range a.Order {
		for _, w := range a.Next.Out(v) {
			follows[w] = follows[w] || follows[v] || a.starts(v) >= 0
		}
	}
	for _, v := range slices.Backward(a.Order) {
		precedes[v] = slices.ContainsFunc(a.Next.Out(v), func(w int32) bool { return precedes[w] || a.starts(w) >= 0 })
	}
	i := slices.IndexFunc(doubted, func(id graph.NodeID) bool { return follows[id] })
	if i < 0 || !slices.ContainsFunc(doubted, func(id graph.NodeID) bool { return precedes[id] }) {
		return graph.None
	}
	return doubted[i]
}
