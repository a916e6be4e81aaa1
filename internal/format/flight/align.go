package flight

import (
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// align drops the records whose counterparts a wrapped ring may have lost.
// Rings wrap at different points, so collectives are lined up by number.
func (j *job) align() {
	pending := map[*group]int32{} // the first collective that some rank has not finished
	for _, d := range j.dumps {
		j.dropEarlierLives(d)
		seen := make([]bool, len(d.groups))
		for _, r := range d.records {
			if r.dropped || d.transfer(r) {
				continue
			}
			g := d.groups[r.group].group
			if !seen[r.group] && d.wrapped {
				g.from = max(g.from, r.seq)
			}
			if seen[r.group] = true; !r.finished {
				if first, ok := pending[g]; !ok || r.seq < first {
					pending[g] = r.seq
				}
			}
		}
		for i, logged := range d.groups {
			if seen[i] {
				logged.holders++
			}
		}
	}
	if !slices.ContainsFunc(j.dumps, func(d *dump) bool { return d.wrapped }) {
		return
	}
	j.AddNote(graph.Assumption, "the ranks agreed on whatever a ring buffer has lost; raise TORCH_FR_BUFFER_SIZE to see further back")
	for _, g := range j.groups {
		// A ring that holds nothing of a group may have lost all that finished.
		if g.holders < len(g.ranks) && slices.ContainsFunc(g.ranks, func(rank int) bool { return j.byRank[rank].forgot(g) }) {
			first, ok := pending[g]
			if g.from = max(g.from, first); !ok {
				g.from = math.MaxInt32
			}
		}
	}
	for _, d := range j.dumps {
		for i, r := range d.records {
			if g := d.groups[r.group]; !d.transfer(r) && r.seq < g.from {
				if d.records[i].dropped = true; !r.dropped && !r.finished {
					j.doubt("behind", "rank %d has not finished %s, which its peers' ring buffers have lost", d.rank, d.describe(r))
				}
			}
		}
	}
}

func (d *dump) transfer(r record) bool { return d.calls[r.call].op.Kind.PointToPoint() }

// forgot reports whether a ring has wrapped and holds no collective of a group.
func (d *dump) forgot(g *group) bool {
	return d.wrapped && !slices.ContainsFunc(d.records, func(r record) bool {
		return !r.dropped && d.groups[r.group].group == g && !d.transfer(r)
	})
}

// dropEarlierLives keeps the last use of a name that a new group took over, as
// after destroy_process_group, when its numbers start again.
func (j *job) dropEarlierLives(d *dump) {
	first := make([]bool, len(d.groups)) // a later record is the group's first
	for i, r := range slices.Backward(d.records) {
		switch {
		case r.dropped:
		case first[r.group] && r.seq > 0 && !d.transfer(r):
			d.records[i].dropped = true
			j.doubt("restart", "the sequence numbers of group %q start again in %s, and only its last life was compared", d.groups[r.group].name, d.file.Name)
		case r.seq == 1 && !r.joined && !d.transfer(r):
			first[r.group] = true
		}
	}
}

// peerOf returns the global rank at the other end of a transfer, and reports
// whether the transfer can be compared with that rank's.
//
// Transfers have no number that both ends share, so they are counted from the
// start or, if either ring has wrapped, from the first that has not finished.
func (j *job) peerOf(d *dump, r record) (int, bool) {
	c, g := &d.calls[r.call], d.groups[r.group]
	if c.self < 0 || c.peer < 0 || max(c.self, c.peer) >= len(g.listed) || g.listed[c.self] != d.rank {
		j.doubt("peer", "the peer of %s on rank %d is not known; list the group's members with --group", d.describe(r), d.rank)
		return 0, false
	}
	peer := j.byRank[g.listed[c.peer]]
	if peer == nil {
		return 0, false
	}
	if d.wrapped || peer.wrapped {
		j.recounted = true
		return peer.rank, !r.finished
	}
	return peer.rank, true
}
