package flight

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A dump of unfinished calls alone keeps the members of a finished batch, and leaves out its marker. So a
// transfer that stands alone is either unbatched and unfinished, or all that is left of a finished batch of one.
// Its own dump mostly proves which. If not, the job's other transfers decide, and the verdict admits the guess.

// A habit is the ways in which some transfers are seen to be made.
type habit uint8

const (
	batched habit = 1 << iota
	unbatched
)

// A site is what the repeats of one transfer have in common.
type site struct {
	group  trace.GroupID
	op     trace.OpID
	origin trace.OriginID
}

func siteOf(c trace.Call) site { return site{c.Group, c.Op, c.Origin} }

// A guess is what a dump shows of a transfer whose state is [trace.Presumed].
type guess struct {
	age int64 // how many records are seen to follow it
	// vouched is set if pg_status says that it finished, unless the group's next collective did.
	vouched bool
}

// A survey is what is known of a group while its launches are read.
type survey struct {
	previous, last numbers // of the launch before this one, and of the group's last
	stuck          bool    // an earlier launch is unfinished, and every batch is queued behind it
	// oldNumbers is set if its batches are seen to count as collectives.
	oldNumbers bool
}

// settleLone sets the state of each transfer that stands alone, in a dump that has nothing finished.
func (d *decoder) settleLone(launches []launch) {
	surveys := make([]survey, len(d.uses))
	for _, r := range launches {
		s, n := &surveys[d.Calls[r.first].Group], d.numbers[r.first]
		s.oldNumbers = s.oldNumbers || d.IsTransfer(d.Calls[r.first]) && n.p2p == s.last.p2p
		s.last = n
	}
	d.habits, d.batchable = map[site]habit{}, map[site]bool{}
	for _, r := range launches {
		c, n := &d.Calls[r.first], d.numbers[r.first]
		s, u, way := &surveys[c.Group], &d.uses[c.Group], batched
		if d.IsTransfer(*c) && n.nccl && r.members == 1 && r.marker == 0 {
			if way = d.provenWay(r.first, s); way == 0 {
				c.State = trace.Presumed
			} else if way == batched && d.markerLeftOut(r) {
				c.State = trace.Finished
			}
		}
		s.previous, s.stuck = n, s.stuck || r.marker > 0 || !d.IsTransfer(*c) && r.members == 1
		if !d.IsTransfer(*c) || !n.nccl {
			continue
		}
		// op_id counts each member of a batch, and the other numbers each batch.
		if u.habit |= way; n.op > int64(n.collective)+int64(n.p2p) {
			u.habit |= batched
		}
		for _, member := range d.Calls[r.first : r.last+1] {
			if member.Group == c.Group {
				d.habits[siteOf(member)] |= way
			}
		}
	}
}

// provenWay says how a transfer that stands alone was made, or returns 0 if its dump does not show that.
func (d *decoder) provenWay(i int, s *survey) habit {
	c, n := d.Calls[i], d.numbers[i]
	status := d.status[d.uses[c.Group].id]
	switch {
	case c.State == trace.Started, n.retired: // no member of a batch is ever either
		return unbatched
	case n.p2p == s.previous.p2p, d.batchOrigins[c.Origin]:
		return batched
	case s.oldNumbers && n.collective == s.previous.collective, s.stuck, d.roomAfter(i) <= 0,
		!d.Limits.FinishedLeftOut:
		return unbatched
	}
	// pg_status mixes the numbers of transfers with those of collectives, which may be equal.
	mayBeCollective := func(after, upTo int32) bool { return after < status.Finished && status.Finished <= upTo }
	switch {
	case status.Issued != s.last.p2p || s.oldNumbers:
	case status.Finished == n.p2p && n == s.last && !mayBeCollective(n.collective-1, n.collective+1):
		return batched
	case status.Finished < n.p2p && !mayBeCollective(n.collective, s.last.collective):
		return unbatched
	}
	return 0
}

// roomAfter returns how many of the records that are left out after an entry could be its marker.
func (d *decoder) roomAfter(i int) int64 {
	if i+1 == len(d.Calls) {
		return 1
	}
	n, next := d.numbers[i], d.numbers[i+1]
	room := next.record - n.record - 1
	if d.Calls[i+1].Group == d.Calls[i].Group { // each launch between the two took a record
		room -= max(0, int64(next.collective-n.collective)+int64(next.p2p-n.p2p)-1)
	}
	return room
}

// listGuesses keeps what settleGuesses needs of the entries.
func (d *decoder) listGuesses() {
	last := d.numbers[len(d.numbers)-1].record
	d.span = last - d.numbers[0].record
	for i, c := range d.Calls {
		if d.IsTransfer(c) && (c.State == trace.Presumed || d.habits[siteOf(c)]&batched != 0) {
			d.batchable[siteOf(c)] = true
		}
		if n, status := d.numbers[i], d.status[d.uses[c.Group].id]; c.State == trace.Presumed {
			vouched := status.Issued == n.p2p && status.Finished == n.p2p && n.p2p > n.collective
			d.guesses = append(d.guesses, guess{age: last - n.record, vouched: vouched})
		}
	}
}

// An end is one rank's sends to a peer in a group, or its receives.
type end struct {
	group      string
	kind       graph.Kind
	self, peer trace.Slot
}

func (d *dump) endOf(s site) end {
	op := d.Op(trace.Call{Op: s.op})
	return end{d.uses[s.group].name, op.Kind, op.Self, op.Peer}
}

func (e end) facing() end {
	if e.kind == graph.Send {
		return end{e.group, graph.Recv, e.peer, e.self}
	}
	return end{e.group, graph.Send, e.peer, e.self}
}

// settleGuesses weighs each transfer that its own dump leaves open against the rest of the job. A dump may be nil.
func settleGuesses(dumps []*dump) {
	dumps = slices.DeleteFunc(slices.Clone(dumps), func(d *dump) bool { return d == nil })
	byRank, habits, batchable := map[int]*dump{}, map[string]habit{}, map[end]bool{}
	for _, d := range dumps {
		byRank[d.Rank] = d
		for _, u := range d.uses {
			habits[u.name] |= u.habit
		}
		for s := range d.batchable {
			batchable[d.endOf(s)] = true
		}
	}
	for _, d := range dumps {
		if len(d.guesses) == 0 {
			continue
		}
		calls, guesses := slices.Clone(d.Calls), d.guesses // other dumps may share the calls
		for i, c := range calls {
			if c.State != trace.Presumed {
				continue
			}
			g, at := guesses[0], d.endOf(siteOf(c))
			own, inGroup, peer := d.habits[siteOf(c)], habits[at.group], byRank[d.peerAt(at)]
			// The other end of a batch is one too, and stays in the peer's dump until its ring has moved on.
			alone := peer != nil && !peer.someFinished && !batchable[at.facing()] &&
				(inGroup&batched == 0 || 2*g.age <= peer.span)
			switch guesses = guesses[1:]; {
			case g.vouched && batchable[at.facing()]:
				calls[i].State = trace.Finished
			case own == batched:
			case own == unbatched, alone, inGroup == unbatched, inGroup == 0 && len(d.status) == 0,
				c.Origin != 0: // its stack would show batch_isend_irecv
				calls[i].State = trace.Issued
			}
		}
		d.ShareCalls(calls)
		d.guesses = nil
	}
}

// peerAt returns the rank at the other end, or graph.NoRank.
func (d *dump) peerAt(e end) int {
	switch members := d.Listed[e.group]; {
	case 0 <= e.peer && int(e.peer) < len(members):
		return members[e.peer]
	case e.peer >= 0 && e.group == world:
		return int(e.peer)
	}
	return graph.NoRank
}
