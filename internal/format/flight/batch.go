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
	marker, retired bool
	nccl            bool // see [opInfo]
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

// lacksMarker reports whether a launch is surely a batch, and has no marker.
func (d *decoder) lacksMarker(r launch) bool {
	n := d.numbers[r.first]
	return r.marker == 0 && n.nccl && (r.members > 1 ||
		d.IsTransfer(d.Calls[r.first]) && (n.p2p == 0 || d.batchOrigins[d.Calls[r.first].Origin]))
}

// markerLeftOut reports whether a batch's marker is absent because it has finished.
func (d *decoder) markerLeftOut(r launch) bool {
	next := r.last + 1
	return d.Limits.FinishedLeftOut && (next == len(d.Calls) || d.numbers[next].record > d.numbers[r.last].record+1)
}

// joinBatches gives the members of each batch its state, and drops the markers.
func (d *decoder) joinBatches(launches []launch) {
	d.renumber(launches)
	terse := len(d.Calls) > 0 && !d.someFinished && !d.gloo
	if terse {
		d.settleLone(launches)
	}
	dropped, some := make([]bool, len(d.Calls)), false
	for _, r := range launches {
		first := d.Calls[r.first]
		state := first.State
		switch {
		case r.marker > 0:
			state, dropped[r.marker], some = d.Calls[r.marker].State, true, true
		case r.members > 1 && d.markerLeftOut(r):
			state = trace.Finished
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
	if terse {
		d.listGuesses()
	}
	if some {
		d.Drop(func(i int, _ trace.Call) bool { return dropped[i] })
	}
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
