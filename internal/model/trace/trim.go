package trace

import (
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// These passes drop the calls whose counterparts the other traces may lack. Each would
// otherwise look like a call that a member skipped.

// settleEnded takes a call that ended to have finished, unless it is a rank's last:
// an error would have stopped the rank.
func (r *roster) settleEnded() {
	for _, t := range r.Traces {
		for i := range len(t.Calls) - 1 {
			if t.Calls[i].State == Ended {
				t.Calls[i].State = Finished
			}
		}
	}
}

// dropEarlierGroups keeps only the last group of each name. A job that destroys a group
// and makes another may use the name again, and the numbers then start again from 1.
func (r *roster) dropEarlierGroups() {
	restarted := map[*group][]*rank{}
	for _, rank := range r.ranks {
		starts, restarts := make([]int, len(rank.joined)), false
		for i, c := range rank.Calls {
			if c.Seq == 1 && !c.Batched && !rank.IsTransfer(c) {
				starts[c.Group] = i
			}
		}
		earlier := func(i int, c Call) bool { return i < starts[c.Group] && c.Seq > 0 && !rank.IsTransfer(c) }
		for i, c := range rank.Calls[:slices.Max(append(starts, 0))] {
			g := rank.joined[c.Group]
			if earlier(i, c) && !endsWith(restarted[g], rank) {
				restarted[g], restarts = append(restarted[g], rank), true
			}
		}
		if restarts {
			rank.Drop(earlier)
		}
	}
	var uses []finding.GroupUse
	for _, g := range r.groups {
		if restarted[g] != nil {
			uses = append(uses, useOf(g, restarted[g]...))
		}
	}
	if uses != nil {
		r.notes.Add(finding.GroupsRestarted{Uses: uses})
	}
}

func endsWith(ranks []*rank, last *rank) bool { return len(ranks) > 0 && ranks[len(ranks)-1] == last }

// dropLostStarts starts each group at the first collective that all members still hold.
// If one rank's trace starts at 7 and another's at 9, the first loses its 7 and 8.
func (r *roster) dropLostStarts() {
	if !slices.ContainsFunc(r.Traces, func(t *Trace) bool { return t.Limits.StartLost }) {
		return
	}
	windows := make(map[*group]*window, len(r.groups))
	for _, g := range r.groups {
		windows[g] = &window{unfinished: math.MaxInt32}
		for _, member := range g.members {
			if r.byRank[member].Limits.StartLost {
				windows[g].empty++
			}
		}
	}
	for _, rank := range r.ranks {
		seen := make([]bool, len(rank.joined))
		for _, c := range rank.Calls {
			if rank.IsTransfer(c) {
				continue
			}
			if !seen[c.Group] && rank.Limits.StartLost {
				w := windows[rank.joined[c.Group]]
				w.held, w.empty = max(w.held, c.Seq), w.empty-1
			}
			if c.State == Issued {
				w := windows[rank.joined[c.Group]]
				w.unfinished = min(w.unfinished, c.Seq)
			}
			seen[c.Group] = true
		}
	}
	for _, g := range r.groups {
		g.start = windows[g].start()
	}
	r.dropCollectives(func(at position) bool { return at.seq < at.group.start })
}

// A window is what the traces that have lost their start still hold of one group.
type window struct {
	held       int32 // the latest collective at which one of them starts
	empty      int   // how many of them hold no collective of the group
	unfinished int32 // the first collective that any member has not finished
}

func (w *window) start() int32 {
	if w.empty > 0 { // such a trace may have lost all that finished
		return max(w.held, w.unfinished)
	}
	return w.held
}

// dropLeftOut drops a collective unless it is in the trace of every member that leaves
// finished calls out. Such a member may have finished it, or may never have issued it.
func (r *roster) dropLeftOut() {
	terse, holders := map[*group]int{}, map[position]int{}
	for _, g := range r.groups {
		for _, member := range g.members {
			if r.byRank[member].Limits.FinishedLeftOut {
				terse[g]++
			}
		}
	}
	if len(terse) == 0 {
		return
	}
	for _, rank := range r.ranks {
		for _, c := range rank.Calls {
			if rank.Limits.FinishedLeftOut && !c.Batched && !rank.IsTransfer(c) {
				holders[rank.position(c)]++
			}
		}
	}
	r.dropCollectives(func(at position) bool { return holders[at] < terse[at.group] })
}

// dropCollectives drops those that some member has lost, and doubts any that is unfinished.
func (r *roster) dropCollectives(lost func(position) bool) {
	var unfinished firstCalls
	for _, rank := range r.ranks {
		rank.Drop(func(_ int, c Call) bool {
			if rank.IsTransfer(c) || !lost(rank.position(c)) {
				return false
			}
			if c.State == Issued {
				unfinished.add(rank, c, graph.None)
			}
			return true
		})
	}
	if unfinished.sides != nil {
		r.notes.Add(finding.PeersLostCall{Calls: unfinished.sides})
	}
}

// dropUnpairedTransfers keeps the transfers that can be paired with their peers'. The two
// ends share no number, so they are counted from the first. If either trace may lack
// some, they are counted from the first that has not finished.
func (r *roster) dropUnpairedTransfers() {
	var unknown firstCalls
	recounted := false
	for _, rank := range r.ranks {
		if !slices.ContainsFunc(rank.ops, func(op Op) bool { return op.Kind.PointToPoint() }) {
			continue
		}
		rank.Drop(func(_ int, c Call) bool {
			if !rank.IsTransfer(c) {
				return false
			}
			number, known := rank.peerOf(c)
			peer := r.byRank[number]
			switch {
			case !known:
				unknown.add(rank, c, graph.None)
			case peer == nil: // its trace is missing, which is a doubt already
			case rank.partial() || peer.partial():
				recounted = true
				return c.State != Issued
			default:
				return false
			}
			return true
		})
	}
	if unknown.sides != nil {
		r.notes.Add(finding.PeerUnknown{Calls: unknown.sides})
	}
	if recounted {
		r.notes.Add(finding.TransfersRecounted{})
	}
}

// peerOf returns the rank at the other end of a transfer. The group's list of members is
// trusted only if it has this rank in the slot that the transfer says.
func (r *rank) peerOf(c Call) (peer int, known bool) {
	op, g := r.Op(c), r.joined[c.Group]
	self, selfKnown := g.rankIn(op.Self)
	peer, known = g.rankIn(op.Peer)
	return peer, known && selfKnown && self == r.Rank
}

func (g *group) rankIn(s Slot) (rank int, known bool) {
	if s < 0 || int(s) >= len(g.slots) {
		return graph.NoRank, false
	}
	return g.slots[s], true
}
