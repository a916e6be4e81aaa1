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
				t.ownCalls()
				t.Calls[i].State = Finished
			}
		}
	}
}

// settlePresumed takes transfers to have finished that may not have, and remembers that it did.
func (r *roster) settlePresumed() {
	for _, rank := range r.ranks {
		for i, c := range slices.Backward(rank.Calls) {
			if c.State == Presumed {
				r.presumed.add(rank, c, graph.None)
				rank.ownCalls()
				rank.Calls[i].State = Finished
			}
		}
	}
}

// dropEarlierGroups keeps only the last group of each name. A job that destroys a group
// and makes another may use the name again, and the numbers then start again from 1.
func (r *roster) dropEarlierGroups() {
	restarted, awaited := map[*group][]*rank{}, map[*group]int{}
	for _, rank := range r.ranks {
		starts, counts := rank.groupStarts()
		for id, g := range rank.joined {
			if counts[id] > 1 && rank.groups[id].World && rank.Calls[starts[id]].State.unfinished() {
				awaited[g] = max(awaited[g], counts[id])
			}
		}
	}
	for _, rank := range r.ranks {
		starts, counts := rank.groupStarts()
		for id, g := range rank.joined {
			// If others wait in the first call of a later world, this rank has finished that of an earlier one.
			if 0 < counts[id] && counts[id] < awaited[g] && !rank.Calls[starts[id]].State.unfinished() &&
				!rank.partial() && !r.Glimpsed {
				starts[id] = len(rank.Calls)
			}
		}
		restarts := false
		earlier := func(i int, c Call) bool { return i < starts[c.Group] && c.Seq > 0 && !rank.IsTransfer(c) }
		for i, c := range rank.Calls[:slices.Max(append(starts, 0))] {
			g := rank.joined[c.Group]
			restarts = restarts || earlier(i, c)
			if earlier(i, c) && starts[c.Group] < len(rank.Calls) && !endsWith(restarted[g], rank) {
				restarted[g] = append(restarted[g], rank)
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

// groupStarts returns, by GroupID, the index of the last collective numbered 1, and how many there are.
func (r *rank) groupStarts() (last, counts []int) {
	last, counts = make([]int, len(r.joined)), make([]int, len(r.joined))
	for i, c := range r.Calls {
		if c.Seq == 1 && !c.Batched && !r.IsTransfer(c) {
			last[c.Group] = i
			counts[c.Group]++
		}
	}
	return last, counts
}

func endsWith(ranks []*rank, last *rank) bool { return len(ranks) > 0 && ranks[len(ranks)-1] == last }

// trim drops the finished calls that cannot be compared, and numbers the nodes that the others
// will be. It returns each rank's first transfer whose peer is not known.
func (r *roster) trim(next graph.NodeID) (unknownPeers []finding.Side) {
	starts, held := r.commonStarts(), r.heldByAll()
	r.compareEarly(starts)
	var unknown firstCalls
	uncompared := finding.Uncompared{}
	for _, rank := range r.ranks {
		rank.firstNode = next
		waits := slices.Concat(rank.waits, rank.passed)
		slices.SortFunc(waits, func(a, b *wait) int { return a.index - b.index })
		rank.Drop(func(i int, c Call) (drop bool) {
			var w *wait
			if len(waits) > 0 && waits[0].index == i {
				w, waits = waits[0], waits[1:]
			}
			if g := rank.joined[c.Group]; !rank.IsTransfer(c) {
				drop = g.misnumbered || w == nil && (c.Seq < starts[g] || !held(rank.position(c)))
				uncompared.Misnumbered = uncompared.Misnumbered || g.misnumbered
			} else if peer, known := rank.peerOf(c); !known {
				unknown.add(rank, c, graph.None)
				drop = true
			} else if !r.canPair(rank, peer) {
				// A peer's missing trace is a doubt already.
				drop, uncompared.Transfers = w == nil || r.byRank[peer] == nil, true
			}
			if !drop {
				if w != nil {
					w.node = next
				}
				next++
			}
			return drop
		})
	}
	if uncompared != (finding.Uncompared{}) {
		r.notes.Add(uncompared)
	}
	return unknown.sides
}

// commonStarts returns the first collective of each group that all members still hold.
// If one rank's trace starts at 7 and another's at 9, that is 9.
func (r *roster) commonStarts() map[*group]int32 {
	if !slices.ContainsFunc(r.Traces, func(t *Trace) bool { return t.Limits.StartLost }) {
		return nil
	}
	starts, holders := map[*group]int32{}, map[*group]int{}
	for _, rank := range r.ranks {
		if !rank.Limits.StartLost {
			continue
		}
		seen := make([]bool, len(rank.joined))
		for _, c := range rank.Calls {
			if g := rank.joined[c.Group]; !seen[c.Group] && !rank.IsTransfer(c) {
				seen[c.Group], starts[g] = true, max(starts[g], c.Seq)
				holders[g]++
			}
		}
	}
	for _, g := range r.groups {
		if holders[g] < r.count(g, func(l Limits) bool { return l.StartLost }) { // one may have lost them all
			starts[g] = math.MaxInt32
		}
	}
	return starts
}

// count returns how many members of a group have traces with some limit.
func (r *roster) count(g *group, has func(Limits) bool) (n int) {
	for _, member := range g.members {
		if has(r.byRank[member].Limits) {
			n++
		}
	}
	return n
}

// heldByAll returns a test of whether a collective is in the trace of every member that
// leaves finished calls out.
func (r *roster) heldByAll() func(position) bool {
	terse, holders := map[*group]int{}, map[position]int{}
	for _, g := range r.groups {
		if n := r.count(g, func(l Limits) bool { return l.FinishedLeftOut }); n > 0 {
			terse[g] = n
		}
	}
	if len(terse) == 0 {
		return func(position) bool { return true }
	}
	for _, rank := range r.ranks {
		for _, c := range rank.Calls {
			if rank.Limits.FinishedLeftOut && !c.Batched && !rank.IsTransfer(c) {
				holders[rank.position(c)]++
			}
		}
	}
	return func(at position) bool { return holders[at] >= terse[at.group] }
}
