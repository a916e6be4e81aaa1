package tf

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// predicates finds the branches and loops that ranks may take differently, as with
// tf.cond(hvd.rank_op() == 0, ...). It follows data edges from each op that gives the
// rank, and stops at a collective that gives all ranks one value.
type predicates struct {
	tracked   bool // some file has such an op
	sources   []source
	flows     []graph.Edge // the data edges
	uniform   map[graph.NodeID]bool
	decisions []decision
}

// A source is a node whose value derives from the rank.
type source struct {
	id   graph.NodeID
	from *finding.Node // the op that gives the rank, or a call that holds one and is not copied
}

// A decision is a branch or a loop that communicates.
type decision struct {
	predicate graph.NodeID
	node      finding.Node
	opType    string
}

// addSource records that the latest copy of node v gives the rank.
func (c *copier) addSource(v int32) {
	c.r.predicates.sources = append(c.r.predicates.sources, source{c.ids[v], new(c.describe(v))})
}

// addPredicate records a node whose value decides whether node v's collectives run.
func (c *copier) addPredicate(v int32, predicate graph.NodeID) {
	if ps := &c.r.predicates; ps.tracked && predicate != graph.None {
		ps.decisions = append(ps.decisions, decision{predicate, c.describe(v), c.op(v).name})
	}
}

// addUniform records a collective, if it gives all ranks the same value.
func (ps *predicates) addUniform(id graph.NodeID, kind graph.Kind) {
	if ps.tracked && (kind == graph.AllReduce || kind == graph.AllGather || kind == graph.Broadcast) {
		if ps.uniform == nil {
			ps.uniform = map[graph.NodeID]bool{}
		}
		ps.uniform[id] = true
	}
}

func (r *reader) doubtPredicates() {
	ps := &r.predicates
	if ps.decisions == nil {
		return
	}
	slices.SortFunc(ps.flows, func(a, b graph.Edge) int { return cmp.Compare(a.From, b.From) })
	derived, queue := map[graph.NodeID]source{}, slices.Clone(ps.sources)
	for ; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if _, seen := derived[s.id]; seen || ps.uniform[s.id] {
			continue
		}
		derived[s.id] = s
		i, _ := slices.BinarySearchFunc(ps.flows, s.id, func(e graph.Edge, id graph.NodeID) int {
			return cmp.Compare(e.From, id)
		})
		for ; i < len(ps.flows) && ps.flows[i].From == s.id; i++ {
			queue = append(queue, source{ps.flows[i].To, s.from})
		}
	}
	for _, d := range ps.decisions {
		if s, ok := derived[d.predicate]; ok {
			cause := finding.PredicateVaries{Under: d.node, UnderType: d.opType, From: *s.from, Varies: finding.OwnRank}
			r.notes.Add(cause, d.predicate)
		}
	}
}
