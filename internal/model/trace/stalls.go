package trace

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// These find the ranks that others wait for, and that wait for nobody.

// An attendance sorts the members of a call by how far they got with it.
type attendance struct {
	ranks [silent + 1][]int
	waits []*wait // of those that are pending
}

func (d *diagnosis) attendance(w *wait) (a attendance) {
	if w.isTransfer() {
		a.ranks[pending], a.waits = []int{w.Rank}, []*wait{w}
		if w.peer >= 0 {
			a.ranks[w.theirs] = append(a.ranks[w.theirs], w.peer)
		}
		if w.other != nil {
			a.waits = append(a.waits, w.other)
		}
		return a
	}
	for _, rank := range w.group.everyone() {
		s, theirs := w.group.standingOf(rank, w.seq)
		a.ranks[s] = append(a.ranks[s], rank)
		if theirs != nil {
			a.waits = append(a.waits, theirs)
		}
	}
	return a
}

// makers returns the ranks that are known to have issued the call.
func (a attendance) makers() []int {
	return sortedSet(slices.Concat(a.ranks[done], a.ranks[pending], a.ranks[joined]))
}

// findLaggards finds the ranks whose devices have stopped reporting, as after a CUDA error.
//
// Say that rank 2 shows collectives 7 and 8 of a group as unfinished, and rank 3 has finished
// both. Rank 2 must have taken part in 8, and so it has run 7, whatever its trace says. Its
// other unfinished calls then mean nothing either, and it waits for nobody.
func (d *diagnosis) findLaggards() {
	evidence := map[int]*wait{}
	for _, g := range d.roster.groups {
		if d.waiters[g] == nil || g.independent || d.Glimpsed { // an independent one finishes calls in any order
			continue
		}
		furthest := g.finishedByOne
		for _, last := range d.waiters[g] {
			waits := g.progress[last.Rank].waits
			proves := func(w *wait) bool { return w.seq <= furthest && needsAll(w.op().Kind) }
			if old := evidence[last.Rank]; slices.ContainsFunc(waits[1:], proves) &&
				(old == nil || waits[0].index < old.index) {
				evidence[last.Rank] = waits[0]
			}
		}
	}
	byCall(evidence, func(w *wait, ranks []int) {
		d.addLaggards(w, ranks, d.attendance(w).ranks[done], int(w.group.finishedByOne-w.seq))
	})
}

func (d *diagnosis) addLaggards(w *wait, ranks, finishers []int, later int) {
	d.addRoot(ranks, []*wait{w}, func(h finding.RootCause) finding.Cause {
		return finding.RankLags{RootCause: h, Call: w.side(ranks...), Finishers: finishers, Later: later}
	})
}

// An absence is a call that others have made, and that a rank is not seen in.
type absence struct {
	*wait
	standing standing
}

// better reports whether one absence is better evidence than another: one that is certain, in
// the call that its rank waits in first, and in the smallest group.
func (a absence) better(b absence) bool {
	return cmp.Or(int(a.standing)-int(b.standing), a.place()-b.place(), len(a.group.slots)-len(b.group.slots)) < 0
}

// place is 0 for a rank's first launch, and rises for its later calls.
func (w *wait) place() int {
	if w.isFirst() {
		return 0
	}
	return 1 + w.index
}

// absences calls visit for each rank that a call lacks. Of a group's collectives it takes only
// the first that the rank lacks. Ranks that are accounted for wait for nobody.
func (d *diagnosis) absences(visit func(rank int, a absence)) {
	made := map[*group]map[int32]*wait{} // for each collective, the wait that its rank comes to soonest
	for _, rank := range d.ranks {
		if d.rootOf[rank.Rank] != nil {
			continue
		}
		for _, w := range slices.Concat(rank.waits, rank.passed) {
			if !w.isTransfer() {
				if made[w.group] == nil {
					made[w.group] = map[int32]*wait{}
				}
				if best := made[w.group][w.seq]; best == nil || w.place() < best.place() {
					made[w.group][w.seq] = w
				}
			} else if w.theirs >= never {
				visit(w.peer, absence{w, w.theirs})
			}
		}
	}
	for _, g := range d.roster.groups {
		waits := slices.SortedFunc(maps.Values(made[g]), func(a, b *wait) int { return cmp.Compare(a.seq, b.seq) })
		if waits == nil {
			continue
		}
		for _, rank := range g.everyone() {
			issued := int32(0)
			if m := g.progress[rank]; m != nil {
				issued = m.issued
			}
			i, _ := slices.BinarySearchFunc(waits, issued+1, func(w *wait, seq int32) int { return int(w.seq - seq) })
			if i == len(waits) {
				continue
			}
			if s, _ := g.standingOf(rank, waits[i].seq); s >= never {
				visit(rank, absence{waits[i], s})
			}
		}
	}
}

// findIdle finds the ranks that a call lacks, and that have nothing unfinished or left no trace.
// A healthy rank's trace may get lost too. So one that only later calls lack is judged at last, if
// nothing else accounts for those who wait.
func (d *diagnosis) findIdle(atLast bool) {
	best, attendances := map[int]absence{}, map[callKey]attendance{}
	attendanceOf := func(w *wait) attendance {
		if _, ok := attendances[w.key()]; !ok {
			attendances[w.key()] = d.attendance(w)
		}
		return attendances[w.key()]
	}
	d.absences(func(rank int, a absence) {
		if r := d.byRank[rank]; r != nil && !r.idle() || d.rootOf[rank] != nil ||
			a.standing == silent && !atLast && !a.isFirst() || d.Glimpsed && a.standing != never {
			return
		}
		if a.standing != never {
			// If few wait and most are not seen, then most have finished, or most files were not given.
			all := attendanceOf(a.wait).ranks
			if a.call.State == Finished || len(all[a.standing]) > len(all[pending])+len(all[never])+len(all[joined]) {
				return
			}
		}
		if old, ok := best[rank]; !ok || a.better(old) {
			best[rank] = a
		}
	})
	for _, s := range []standing{never, unseen, silent} {
		evidence := map[int]*wait{}
		for rank, a := range best {
			if a.standing == s {
				evidence[rank] = a.wait
			}
		}
		byCall(evidence, func(w *wait, ranks []int) { d.addIdle(w, attendanceOf(w).makers(), ranks, s) })
	}
}

// idle reports whether a rank has nothing left to finish. gloo marks a call as finished just after its
// caller wakes, so one that needs all members, and that another has finished, does not count.
func (r *rank) idle() bool {
	return !slices.ContainsFunc(r.waits, func(w *wait) bool {
		return !w.group.independent || !needsAll(w.op().Kind) || w.seq > w.group.finishedByOne || r.Limits.WaitsKnown
	})
}

func (d *diagnosis) addIdle(w *wait, makers, ranks []int, s standing) {
	call := w.side(makers...)
	d.addRoot(ranks, []*wait{w}, func(h finding.RootCause) finding.Cause {
		if s == silent {
			return finding.AwaitedTraceMissing{RootCause: h, Ranks: ranks, Call: call}
		}
		idle := finding.IdleRanks{RootCause: h, Ranks: ranks, Call: call, MayConnect: !w.group.independent}
		if first := d.byRank[ranks[0]]; first.last != nil && !first.Limits.FinishedLeftOut {
			idle.Last = new(first.last.side(first.Rank))
		}
		if d.Glimpsed {
			idle.Issued = new(int(w.group.progress[ranks[0]].issued))
		}
		if s == unseen {
			return finding.RankIdle{IdleRanks: idle}
		}
		return finding.CallNeverIssued{IdleRanks: idle}
	})
}

// findStopped finds the ranks that stalled with transfers in flight, as a pipeline's stage
// always has. They are not idle, and yet they wait for nobody: a twin, which has the same
// transfers unfinished, went on to a collective that they never issued.
//
// A group's first rank often does more than its twins, such as logging a value, for which it
// does wait. So it is judged only at last, if nothing else accounts for it.
func (d *diagnosis) findStopped(atLast bool) {
	evidence, twins, attendances := map[int]*wait{}, map[int]int{}, map[callKey]attendance{}
	d.absences(func(number int, a absence) {
		r := d.byRank[number]
		if r == nil || d.rootOf[number] != nil || evidence[number] != nil || a.isTransfer() || d.Glimpsed ||
			(number == a.group.members[0]) != atLast ||
			slices.ContainsFunc(r.waits, func(w *wait) bool { return !w.isTransfer() }) {
			return
		}
		if _, ok := attendances[a.key()]; !ok {
			attendances[a.key()] = d.attendance(a.wait)
		}
		all := attendances[a.key()]
		if len(all.ranks[a.standing]) > len(all.waits) {
			return
		}
		isTwin := func(w *wait) bool { return d.rootOf[w.Rank] == nil && w.passes(r.waits) }
		if i := slices.IndexFunc(all.waits, isTwin); i >= 0 {
			evidence[number], twins[number] = a.wait, all.waits[i].Rank
		}
	})
	byCall(evidence, func(w *wait, ranks []int) {
		call := w.side(attendances[w.key()].makers()...)
		d.addRoot(ranks, []*wait{w}, func(h finding.RootCause) finding.Cause {
			return finding.RankStopped{RootCause: h, Ranks: ranks, Call: call, Twin: twins[ranks[0]]}
		})
	})
}

// passes reports whether a rank issued a call with the likes of some transfers unfinished.
func (w *wait) passes(transfers []*wait) bool {
	mine := w.waits
	for _, theirs := range transfers {
		i := slices.IndexFunc(mine, func(m *wait) bool { return m.index < w.index && m.isLike(theirs) })
		if i < 0 {
			return false
		}
		mine = mine[i+1:]
	}
	return len(transfers) > 0 && w.waits[0].isTransfer() // a twin that is stuck earlier may be the one that lags
}

// isLike reports whether two ranks' transfers play the same part, as on two copies of a pipeline's stage.
func (w *wait) isLike(other *wait) bool {
	a, b := w.op(), other.op()
	return a.Kind == b.Kind && w.call.Seq == other.call.Seq && a.Peer-a.Self == b.Peer-b.Self &&
		(w.group == other.group || w.group.description == other.group.description && a.Self == b.Self)
}
