package tf

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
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

type source struct {
	id   graph.NodeID
	what string
}

type choice struct {
	predicate graph.NodeID
	where     string
}

// choice records a node whose value decides whether node v's collectives run.
func (c *copier) choice(v int32, predicate graph.NodeID) {
	if ch := &c.r.choices; ch.tracked && predicate != graph.None {
		ch.made = append(ch.made, choice{predicate, c.mention(v)})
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
	from, queue := map[graph.NodeID]string{}, slices.Clone(ch.sources)
	for ; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if from[s.id] != "" || ch.uniform[s.id] {
			continue
		}
		from[s.id] = s.what
		i, _ := slices.BinarySearchFunc(ch.flows, s.id, func(e graph.Edge, id graph.NodeID) int { return cmp.Compare(e.From, id) })
		for ; i < len(ch.flows) && ch.flows[i].From == s.id; i++ {
			queue = append(queue, source{ch.flows[i].To, s.what})
		}
	}
	for _, c := range ch.made {
		if what := from[c.predicate]; what != "" {
			r.note(graph.Doubt, []graph.NodeID{c.predicate},
				"the predicate of %s derives from %s, so ranks may differ in the collectives that they run", c.where, what)
		}
	}
}
