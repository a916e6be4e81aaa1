package timing

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A Span is the time for which a node worked.
type Span struct {
	Node       graph.NodeID
	Lane       int // among its rank's, from 0; -1 for the compute stream
	Start, End time.Duration
	Critical   bool
}

// Spans lists, by their starts, the ops of a completed run and the compute
// nodes that took time. The critical ones follow each other without a pause
// from its start to its end; an instance among them is marked on one rank.
func (r *Run) Spans() []Span {
	m, g := r.m, r.m.p.Graph
	critical := make([]bool, m.nodes)
	for t, rank := r.last, graph.NoRank; t >= 0; t = r.cause[t] {
		switch {
		case m.cost[t] == 0:
		case t < m.nodes:
			critical[t], rank = true, g.Rank(graph.NodeID(t))
		default:
			members := m.p.Members(m.instanceOf(t))
			same := slices.IndexFunc(members, func(op program.OpID) bool { return m.p.RankOf(op) == rank })
			critical[m.p.Ops[members[max(same, 0)]].Node] = true
		}
	}
	numbers, counts := make([]int, len(m.p.Lanes)), map[int]int{}
	for i, lane := range m.p.Lanes {
		numbers[i] = counts[lane.Rank]
		counts[lane.Rank]++
	}
	var spans []Span
	for node := range m.nodes {
		if m.cost[node] > 0 {
			spans = append(spans, Span{graph.NodeID(node), -1, r.start[node], r.end(node), critical[node]})
		}
	}
	for i, op := range m.p.Ops {
		if m.runs.Has(op.Node) {
			t, lane := m.taskOf(op.Instance), numbers[m.laneOf(program.OpID(i))]
			spans = append(spans, Span{op.Node, lane, r.start[t], r.end(t), critical[op.Node]})
		}
	}
	slices.SortFunc(spans, func(a, b Span) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End), cmp.Compare(a.Node, b.Node))
	})
	return spans
}

// Exposed returns the longest that any rank spends communicating while it does
// not compute. The spans must be sorted by their starts.
func Exposed(g *graph.Graph, spans []Span) time.Duration {
	type tally struct{ until, busy, computing time.Duration }
	ranks := map[int]tally{}
	for _, s := range spans {
		t := ranks[g.Rank(s.Node)]
		t.busy += max(s.End-max(s.Start, t.until), 0)
		t.until = max(t.until, s.End)
		if s.Lane < 0 {
			t.computing += s.End - s.Start
		}
		ranks[g.Rank(s.Node)] = t
	}
	var exposed time.Duration
	for _, t := range ranks {
		exposed = max(exposed, t.busy-t.computing)
	}
	return exposed
}
