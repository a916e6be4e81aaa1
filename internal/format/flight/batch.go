package flight

import "github.com/lockstep-sched/lockstep/internal/model/trace"

// NCCL records each member of a batch, and then a marker named "coalesced", all with the same
// numbers. The members stay "scheduled" for ever: only the marker says how far the batch got.
//
//	PyTorch     a batch of transfers adds 1 to
//	2.4, 2.5    collective_seq_id, so its ranks number their later collectives differently
//	from 2.6    p2p_seq_id
//	nccl2       p2p_seq_id for each member. There is no marker, and each has its own state.

// The numbers of an entry.
type numbers struct {
	record, op      int64
	collective, p2p int32
	marker          bool
}

func (n numbers) same(other numbers) bool {
	return n.collective == other.collective && n.p2p == other.p2p
}

// A launch is the entries of one group that have the same numbers: a batch, or a single call.
type launch struct {
	first, last int // its members lie between these
	members     int
	marker      int // or 0 if it has none
}

// launches splits a dump's entries into launches, in the order in which they start.
func (d *decoder) launches() []launch {
	launches, open := d.launchBuffer[:0], make([]int, len(d.uses)) // each group's last launch, plus one
	for i, c := range d.Calls {
		if open[c.Group] > 0 {
			r := &launches[open[c.Group]-1]
			switch {
			case r.marker > 0 || !d.numbers[r.first].same(d.numbers[i]):
			case d.numbers[i].marker:
				r.marker = i
				continue
			case d.IsTransfer(d.Calls[r.first]) == d.IsTransfer(c):
				d.Calls[i].Batched = r.last == i-1
				r.last = i
				r.members++
				continue
			}
		}
		launches = append(launches, launch{first: i, last: i, members: 1})
		open[c.Group] = len(launches)
	}
	d.launchBuffer = launches
	return launches
}

// joinBatches gives the members of each batch its state, and drops the markers.
func (d *decoder) joinBatches() {
	launches := d.launches()
	d.renumber(launches)
	batching := d.groupsThatBatch(launches)
	dropped, some := make([]bool, len(d.Calls)), false
	for _, r := range launches {
		first := d.Calls[r.first]
		state := first.State
		switch {
		case r.marker > 0:
			state, dropped[r.marker], some = d.Calls[r.marker].State, true, true
		case d.Limits.FinishedLeftOut && (r.members > 1 || batching[first.Group] && d.mayBeBatch(r)):
			if next := r.last + 1; next == len(d.Calls) || d.numbers[next].record > d.numbers[r.last].record+1 {
				state = trace.Finished // its marker has finished, and so was left out
			}
		case !d.numbers[r.first].marker: // a marker that is alone stands for members that were not recorded
			continue
		}
		// The ring buffer may have lost the start of its first batch.
		cut := d.Limits.StartLost && r.first == 0 && state == trace.Finished
		for i := r.first; i <= r.last; i++ {
			if d.Calls[i].Group == first.Group {
				d.Calls[i].State, dropped[i], some = state, cut, some || cut
			}
		}
	}
	if some {
		d.Drop(func(i int, _ trace.Call) bool { return dropped[i] })
	}
}

// mayBeBatch reports whether a lone entry may be all that is left of a finished batch of one. A group
// may have other transfers too, and pg_status tells if its last one is unfinished.
func (d *decoder) mayBeBatch(r launch) bool {
	c, n := d.Calls[r.first], d.numbers[r.first]
	status := d.status[d.uses[c.Group].id]
	return d.IsTransfer(c) && (n.p2p == 0 || status.Issued != n.p2p || status.Finished == n.p2p)
}

// groupsThatBatch finds the groups whose transfers go in batches. In a dump without finished
// entries, a batch of one that has finished would otherwise look like a transfer that has not.
func (d *decoder) groupsThatBatch(launches []launch) []bool {
	batching := make([]bool, len(d.uses))
	for _, r := range launches {
		c, n := d.Calls[r.first], d.numbers[r.first]
		if !d.IsTransfer(c) {
			continue
		}
		// op_id counts each member, and the others each batch. A group's last call cannot be both
		// finished and unfinished either.
		status, known := d.status[d.uses[c.Group].id]
		finished := known && status.Issued == n.p2p && status.Finished == n.p2p
		if r.marker > 0 || r.members > 1 || n.p2p == 0 || n.op > int64(n.collective)+int64(n.p2p) || finished {
			batching[c.Group] = true
		}
	}
	return batching
}

// renumber takes the batches of transfers out of the collectives' numbers, where they were counted.
// That needs every entry from the first.
func (d *decoder) renumber(launches []launch) {
	type count struct{ lastP2P, batches int32 }
	counts := make([]count, len(d.uses))
	for _, r := range launches {
		c, n := d.Calls[r.first], d.numbers[r.first]
		seen := &counts[c.Group]
		counted := d.IsTransfer(c) && n.p2p == seen.lastP2P && n.collective > 0
		if counted {
			seen.batches++
			d.Group(c.Group).Misnumbered = d.Limits.StartLost || d.Limits.FinishedLeftOut
		}
		seen.lastP2P = n.p2p
		for i := r.first; i <= r.last && seen.batches > 0; i++ {
			switch member := &d.Calls[i]; {
			case member.Group != c.Group:
			case counted:
				member.Seq = n.collective
			case !d.IsTransfer(c) && !d.Group(c.Group).Misnumbered:
				member.Seq -= seen.batches
			}
		}
	}
}
