package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// Where any member of a collective lists its splits, the members' sizes may differ. Then
// what each sends to another must be what that one expects from it.

const unknownCount = -1

// A SplitFault is a member whose splits cannot be right. If Receiver is None, they do not
// fit its own group or shape. Otherwise it sends what the receiver does not expect.
type SplitFault struct {
	Sender, Receiver OpID
	From, To         int // their ranks, which the ops of an SPMD graph do not show
	Sent, Expected   int64
	Members          int // of the communicator
}

// A party is one rank's part in a collective with splits.
type party struct {
	op         OpID
	rank       int
	place, of  int // in its communicator, and that one's size
	kind       graph.Kind
	send, recv []int64
	count      int64 // of its shape
}

func (p *Program) party(id OpID, rank, place, of int) party {
	op := p.Graph.Op(p.Ops[id].Node)
	m := party{op: id, rank: rank, place: place, of: of, kind: op.Kind, count: unknownCount}
	if n, known := op.Shape.Count(); known {
		m.count = n
	}
	if op.Splits != nil {
		m.send, m.recv = op.Splits.Send, op.Splits.Recv
	}
	return m
}

func (m *party) listed() bool { return len(m.send)+len(m.recv) > 0 }

// divides reports whether its shape is of all its shares together, and not of one.
func (m *party) divides() bool { return m.kind == graph.AllToAll || m.kind == graph.ReduceScatter }

// share is what it exchanges with each member if it lists nothing.
func (m *party) share() int64 {
	if m.divides() && m.count > 0 {
		return m.count / int64(m.of)
	}
	return m.count
}

// sends returns how many elements go to the member at a place.
func (m *party) sends(to int) int64 {
	switch {
	case len(m.send) > 0:
		return m.send[to]
	case m.kind == graph.AllToAll && m.listed():
		return unknownCount
	case m.count == unknownCount && m.listed():
		return m.recv[m.place]
	}
	return m.share()
}

// expects returns how many elements should come from the member at a place.
func (m *party) expects(from int) int64 {
	switch {
	case len(m.recv) > 0:
		return m.recv[from]
	case m.kind == graph.ReduceScatter:
		return m.sends(m.place)
	case m.kind == graph.AllToAll && m.listed():
		return unknownCount
	}
	return m.share()
}

// fits reports whether its lists have a count for each member, and add up to its shape.
func (m *party) fits() bool {
	switch {
	case len(m.send) > 0 && len(m.send) != m.of, len(m.recv) > 0 && len(m.recv) != m.of:
		return false
	case !m.divides() || m.count == unknownCount || slices.Contains(m.send, unknownCount):
		return true
	case len(m.send) == 0:
		return m.listed() || m.count%int64(m.of) == 0
	}
	left := m.count
	for _, n := range m.send {
		left -= n
		if left < 0 {
			return false
		}
	}
	return left == 0
}

// hasSplits reports whether any member of an instance lists its splits.
func (p *Program) hasSplits(instance InstanceID) bool {
	return p.Graph.HasDetails() && slices.ContainsFunc(p.Members(instance), func(m OpID) bool {
		return p.Graph.Op(p.Ops[m].Node).Splits != nil
	})
}

// CompareSplits returns the first fault in the splits of an instance whose members are of
// one kind, or nil. It also reports whether every count is known.
func (p *Program) CompareSplits(instance InstanceID) (fault *SplitFault, sized bool) {
	members, root := p.Members(instance), graph.NoRank
	for _, m := range members {
		if op := p.Graph.Op(p.Ops[m].Node); op.Kind.Rooted() {
			root = max(root, op.Root)
		}
	}
	sized = true
	for _, ranks := range p.GroupOf(instance).Communicators() {
		ranks = slices.Sorted(slices.Values(ranks))
		var parties []party
		if p.Graph.Traits().SPMD {
			parties = p.copiesOf(members[0], ranks, root)
		} else {
			for _, m := range members {
				if place, ok := slices.BinarySearch(ranks, p.RankOf(m)); ok {
					parties = append(parties, p.party(m, ranks[place], place, len(ranks)))
				}
			}
		}
		fault, known := compareParties(parties, root)
		if fault != nil {
			return fault, false
		}
		sized = sized && known
	}
	return nil, sized
}

// copiesOf returns the ranks that run an op of an SPMD graph. Of ranks for which its lists
// hold the same counts, two stand for all.
func (p *Program) copiesOf(op OpID, ranks []int, root int) (parties []party) {
	m, seen := p.party(op, ranks[0], 0, len(ranks)), map[[2]int64]int{}
	if !m.fits() {
		return []party{m}
	}
	for m.place, m.rank = range ranks {
		counts := [2]int64{m.sends(m.place), m.expects(m.place)}
		seen[counts]++
		if seen[counts] <= 2 || m.rank == root {
			parties = append(parties, m)
		}
	}
	return parties
}

func compareParties(parties []party, root int) (fault *SplitFault, sized bool) {
	// Two that list nothing agree if their shapes do, so the first of those stands for all.
	var leads []*party
	plain := false
	for i := range parties {
		m := &parties[i]
		if !m.fits() {
			return &SplitFault{Sender: m.op, Receiver: None, From: m.rank, Members: m.of}, false
		}
		if m.listed() || m.rank == root || !plain && m.count != unknownCount {
			leads, plain = append(leads, m), plain || !m.listed()
		}
	}
	sized = root >= 0 || len(parties) > 0 && !parties[0].kind.Rooted()
	for _, lead := range leads {
		for i := range parties {
			for _, ends := range [2][2]*party{{lead, &parties[i]}, {&parties[i], lead}} {
				from, to := ends[0], ends[1]
				if from.kind == graph.Gather && to.rank != root || from.kind == graph.Scatter && from.rank != root {
					continue
				}
				sent, expected := from.sends(to.place), to.expects(from.place)
				if sent == unknownCount || expected == unknownCount {
					sized = false
				} else if sent != expected {
					return &SplitFault{from.op, to.op, from.rank, to.rank, sent, expected, from.of}, false
				}
			}
		}
	}
	return nil, sized
}
