package tf

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// choices finds the predicates that may differ between ranks, because they
// derive from an op that gives the rank.
type choices struct {
	tracked bool // some file has such an op
	sources []source
	flows   []graph.Edge // the data edges
	uniform map[graph.NodeID]bool
	made    []choice
}

// A source is a node whose value derives from the rank. That first came from an op of
// some type, or out of a call that is not copied.
type source struct {
	id           graph.NodeID
	opType, call string
}

type choice struct {
	predicate graph.NodeID
	node      finding.Node // the branch or loop
}

// choice records a node whose value decides whether node v's collectives run.
func (c *copier) choice(v int32, predicate graph.NodeID) {
	if ch := &c.r.choices; ch.tracked && predicate != graph.None {
		ch.made = append(ch.made, choice{predicate, c.describe(v)})
	}
}

// agree records a collective, if it gives all ranks the same value.
func (ch *choices) agree(id graph.NodeID, kind graph.Kind) {
	if ch.tracked && (kind == graph.AllReduce || kind == graph.AllGather || kind == graph.Broadcast) {
		if ch.uniform == nil {
			ch.uniform = map[graph.NodeID]bool{}
		}
		ch.uniform[id] = true
	}
}

func (r *reader) doubtChoices() {
	ch := &r.choices
	if ch.made == nil {
		return
	}
	slices.SortFunc(ch.flows, func(a, b graph.Edge) int { return cmp.Compare(a.From, b.From) })
	derived, queue := map[graph.NodeID]source{}, slices.Clone(ch.sources)
	for ; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if _, seen := derived[s.id]; seen || ch.uniform[s.id] {
			continue
		}
		derived[s.id] = s
		i, _ := slices.BinarySearchFunc(ch.flows, s.id, func(e graph.Edge, id graph.NodeID) int {
			return cmp.Compare(e.From, id)
		})
		for ; i < len(ch.flows) && ch.flows[i].From == s.id; i++ {
			queue = append(queue, source{ch.flows[i].To, s.opType, s.call})
		}
	}
	for _, c := range ch.made {
		if s, ok := derived[c.predicate]; ok {
			r.notes.Add(finding.PredicateFromRank{Node: c.node, Type: s.opType, Call: s.call}, c.predicate)
		}
	}
}
