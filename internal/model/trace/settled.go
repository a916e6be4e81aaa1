package trace

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Nearly all of a large job's calls are settled: their members agree, and no order holds them
// up. With [Job.SkipSettled] those get no nodes. The verdict on the rest is that on the whole,
// since package schedule asks just two things of the graph of a run:
//
//   - Do the members of each instance agree? That concerns no other instance.
//   - If they do and the job does not hang, does the order have a cycle? None passes
//     through an instance that met when the calls were replayed.

// maxConflicts bounds the nodes for instances that disagree, past the first of each group.
// No report lists so many, and a fault in every step would else keep every step. Tests change it.
var maxConflicts = 1 << 19

// A selection is the instances that get nodes.
type selection struct {
	*tabulation
	kept []bool // by instance
}

// has reports whether a call of the ith rank gets a node. A nil selection has all.
func (s *selection) has(rank, call int) bool { return s == nil || s.kept[s.of[rank][call].instance()] }

// size returns how many of all the calls get nodes.
func (s *selection) size(all int) (n int) {
	if s == nil {
		return all
	}
	for i, in := range s.instances {
		if s.kept[i] {
			n += int(in.members)
		}
	}
	return n
}

// selectUnsettled returns what must have nodes, given the notes so far. It may be nil.
func (r *roster) selectUnsettled(notes *heldNotes) *selection {
	t := r.tabulate()
	s := &selection{t, make([]bool, len(t.instances))}
	hung := slices.ContainsFunc(notes.list, func(n heldNote) bool { return finding.IsHang(n.cause) })
	// A member that is absent without a hang to explain it is judged by all that is queued behind it.
	if t.irregular || !hung && slices.ContainsFunc(t.instances, func(in instance) bool { return in.absent != 0 }) {
		return nil
	}
	for _, n := range notes.list {
		for _, id := range n.nodes {
			rank, call := r.callOf(id)
			s.kept[t.of[rank][call].instance()] = true
		}
	}
	s.keepExamples(r)
	conflicts, omitted := s.keepDisagreements(r)
	if omitted > 0 {
		notes.Add(finding.FindingsOmitted{Count: omitted})
	}
	if !hung && conflicts == 0 {
		s.keepCycles(r)
	}
	return s
}

// callOf returns the rank and the index of the call that has a node, if all have.
func (r *roster) callOf(id graph.NodeID) (rank, call int) {
	after, _ := slices.BinarySearchFunc(r.ranks, id+1, startsAt)
	return after - 1, int(id - r.ranks[after-1].firstNode)
}

func startsAt(r *rank, id graph.NodeID) int { return int(r.firstNode - id) }

// keepExamples keeps an instance of each sort that a report's assumptions speak of.
func (s *selection) keepExamples(r *roster) {
	for _, g := range r.groups {
		if first := s.collectives[g].values; len(first) > 0 {
			s.kept[first[0]] = true
		}
	}
	for _, way := range s.transfers {
		s.kept[way.values[0]] = true
	}
	for _, is := range []func(instance) bool{
		func(in instance) bool { return in.transfer },
		func(in instance) bool { return !s.distinct[in.values].sized() },
	} {
		if i := slices.IndexFunc(s.instances, is); i >= 0 {
			s.kept[i] = true
		}
	}
	for _, steps := range s.of {
		if i := slices.IndexFunc(steps, func(s step) bool { return s < 0 }); i > 0 {
			s.kept[steps[i-1].instance()], s.kept[steps[i].instance()] = true, true
			return
		}
	}
}

// keepDisagreements keeps the instances whose members may disagree. It returns how many surely
// do, and how many of those it left out.
func (s *selection) keepDisagreements(r *roster) (conflicts, omitted int) {
	for i, in := range s.instances {
		s.kept[i] = s.kept[i] || in.agreement == unsure
		if in.agreement == conflicting {
			conflicts++
		}
	}
	if conflicts == 0 {
		return 0, 0
	}
	// Each group gets an equal share, so that none loses its first fault to another's later ones.
	later := make([]bool, len(s.instances))
	faulty := slices.DeleteFunc(slices.Clone(r.groups), func(g *group) bool {
		return !slices.ContainsFunc(s.collectives[g].values, func(id instanceID) bool {
			return s.instances[id].agreement == conflicting
		})
	})
	for _, g := range faulty {
		room := maxConflicts / len(faulty)
		for _, id := range s.collectives[g].values {
			if in := s.instances[id]; in.agreement == conflicting {
				later[id], room = room < 0, room-int(in.members)
			}
		}
	}
	for i, in := range s.instances {
		if in.agreement == conflicting && later[i] && !s.kept[i] {
			omitted++
		} else if in.agreement == conflicting {
			s.kept[i] = true
		}
	}
	return conflicts, omitted
}

// keepCycles keeps what never meets. Calls that finished often have an order which only another
// backend would hang on. A report shows just one such cycle, so the first ones are enough.
func (s *selection) keepCycles(r *roster) {
	queues := s.deviceQueues()
	met := s.replay(queues)
	if !slices.Contains(met, false) {
		return
	}
	for _, q := range queues {
		for _, stuck := range q.steps[q.head:q.end] {
			s.kept[stuck.instance()] = true
		}
	}
	queues, ok := s.backendQueues(r.ranks, met)
	metLater := s.replay(queues)
	for i, in := range s.instances {
		s.kept[i] = s.kept[i] || !met[i] && !metLater[i] && (!ok || !in.transfer)
	}
}

// heldNotes are notes that wait until it is known which calls get nodes.
type heldNotes struct{ list []heldNote }

type heldNote struct {
	cause finding.Cause
	nodes []graph.NodeID
}

func (h *heldNotes) Add(c finding.Cause, nodes ...graph.NodeID) {
	h.list = append(h.list, heldNote{c, slices.Clone(nodes)})
}

// release passes the notes on. kept lists the nodes that the calls which were kept would
// have had if all were, and the first of them has the given ID.
func (h *heldNotes) release(to Notes, first graph.NodeID, kept []graph.NodeID) {
	for _, n := range h.list {
		for i := 0; kept != nil && i < len(n.nodes); i++ {
			place, _ := slices.BinarySearch(kept, n.nodes[i])
			n.nodes[i] = first + graph.NodeID(place)
		}
		to.Add(n.cause, n.nodes...)
	}
}
