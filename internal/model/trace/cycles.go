package trace

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Where no rank has stalled, each is taken to wait in its first unfinished launch. Following
// those waits ends either at a call that all members are in, or on a cycle.

// A lane is a queue whose calls run one after another.
type lane struct {
	group *group
	peer  int
}

// lane returns the queue of a call. NCCL's collectives share one, as do its batches. Each pair of
// ranks has its own for other transfers, and so has each group of a backend such as gloo.
func (w *wait) lane() lane {
	switch {
	case w.isTransfer() && !w.inBatch():
		return lane{w.group, w.peer}
	case w.group.independent:
		return lane{w.group, graph.NoRank}
	}
	return lane{}
}

func (w *wait) inBatch() bool {
	i, _ := slices.BinarySearchFunc(w.waits, w.index, func(w *wait, index int) int { return w.index - index })
	return w.call.Batched || i+1 < len(w.waits) && w.waits[i+1].launch == w.launch
}

// firstHoldsAll reports whether all that a rank has not issued must wait for its first launch. If
// that is a receive that was posted early, the rank may well be held up by a later call.
func (r *rank) firstHoldsAll() bool {
	first := r.waits[0].lane()
	return r.Limits.WaitsKnown || first == lane{} && !r.waits[0].isTransfer() ||
		!slices.ContainsFunc(r.waits, func(w *wait) bool { return w.lane() != first })
}

// A vertex of the graph of first calls is a rank, or a call that some rank is in.
type vertex int32

// A link says that one vertex waits for another. It is firm if nothing else could explain the traces.
type link struct {
	from, to vertex
	firm     bool
}

type firstCallGraph struct {
	*diagnosis
	stuck    []*rank // those that nothing accounts for. They are the first vertices.
	calls    []*wait // one for each further vertex
	ofRank   map[int]vertex
	ofCall   map[callKey]vertex
	holdsAll []bool // of each rank
	links    []link
}

// firstCalls links the ranks that wait, and that nothing accounts for yet.
func (d *diagnosis) firstCalls() *firstCallGraph {
	f := &firstCallGraph{diagnosis: d, ofRank: map[int]vertex{}, ofCall: map[callKey]vertex{}}
	for _, r := range d.ranks {
		if len(r.waits) > 0 && d.rootOf[r.Rank] == nil {
			f.ofRank[r.Rank] = vertex(len(f.stuck))
			f.stuck, f.holdsAll = append(f.stuck, r), append(f.holdsAll, r.firstHoldsAll())
		}
	}
	f.link()
	return f
}

// findDeadlocks finds the cycles that hold whatever else their calls wait for. In a large job some
// dump is often missing, and its rank would otherwise take the blame for them. A transfer that
// cannot be paired may be a stale entry, so it is no part of one.
func (d *diagnosis) findDeadlocks() {
	if d.Glimpsed {
		return
	}
	f := d.firstCalls()
	f.links = slices.DeleteFunc(f.links, func(l link) bool {
		if f.isRank(l.from) {
			return false
		}
		w := f.calls[int(l.from)-len(f.stuck)]
		return !l.firm || w.isTransfer() && !w.paired
	})
	component, _ := f.components(func(link) bool { return true })
	f.links = slices.DeleteFunc(f.links, func(l link) bool { return component[l.from] != component[l.to] })
	for _, cycle := range f.ends() {
		f.addCycle(cycle)
	}
}

func (d *diagnosis) judgeFirstCalls() {
	f := d.firstCalls()
	if f.stuck == nil {
		return
	}
	f.unlinkMetParts()
	var full []*wait
	for _, end := range f.ends() {
		if len(end) == 1 {
			full = append(full, f.calls[int(end[0])-len(f.stuck)])
		} else {
			f.addCycle(end)
		}
	}
	f.judgeFull(full)
}

func (f *firstCallGraph) link() {
	earliest := map[*group]*wait{}
	for i, r := range f.stuck {
		for _, w := range r.first() {
			if _, ok := f.ofCall[w.key()]; !ok {
				f.ofCall[w.key()], f.calls = vertex(len(f.stuck)+len(f.calls)), append(f.calls, w)
			}
			f.links = append(f.links, link{vertex(i), f.ofCall[w.key()], true})
			if old := earliest[w.group]; !w.isTransfer() && (old == nil || w.seq < old.seq) {
				earliest[w.group] = w
			}
		}
	}
	for _, w := range f.calls {
		switch first := earliest[w.group]; {
		case w.isTransfer():
			f.linkMember(w, w.peer, w.theirs, w.other)
		case first.seq < w.seq && !w.group.independent: // one link says enough, however large the group
			f.links = append(f.links, link{f.ofCall[w.key()], f.ofRank[first.Rank], !w.group.misnumbered})
		default:
			for _, rank := range w.group.members {
				s, theirs := w.group.standingOf(rank, w.seq)
				f.linkMember(w, rank, s, theirs)
			}
		}
	}
}

// linkMember makes a call wait for a member that is not in it.
func (f *firstCallGraph) linkMember(w *wait, rank int, s standing, theirs *wait) {
	to, stuck := f.ofRank[rank]
	if !stuck || s == done || s == joined {
		return
	}
	firm := s == never && f.holdsAll[to] || f.Glimpsed && w.mirrors(f.stuck[to].waits[0])
	if s == pending {
		first := theirs.waits[0]
		if theirs.launch == first.launch || theirs.call.State == Started || w.group.independent && !w.isTransfer() {
			return
		}
		// An unfinished send cannot be for a receive that has finished. The reverse is usual.
		sure := !w.group.misnumbered && (!w.isTransfer() || w.paired || w.op().Kind == graph.Send)
		firm = sure && theirs.lane() == first.lane()
	}
	f.links = append(f.links, link{f.ofCall[w.key()], to, firm})
}

// mirrors reports whether two ranks both send to each other, or both receive. Each call
// then holds up the one that the other needs, since they share a lane.
func (w *wait) mirrors(other *wait) bool {
	return w.isTransfer() && w.op().Kind == other.op().Kind && w.group == other.group && other.peer == w.Rank &&
		!w.inBatch() && !other.inBatch()
}

// unlinkMetParts drops the parts of a batch that wait for nobody, if another part does. They
// may have finished, which a trace shows only of the whole batch.
func (f *firstCallGraph) unlinkMetParts() {
	waits := make([]bool, len(f.stuck)+len(f.calls))
	for _, l := range f.links {
		waits[l.from] = waits[l.from] || !f.isRank(l.from)
	}
	for _, l := range f.links {
		waits[l.from] = waits[l.from] || f.isRank(l.from) && waits[l.to]
	}
	f.links = slices.DeleteFunc(f.links, func(l link) bool { return f.isRank(l.from) && waits[l.from] && !waits[l.to] })
}

func (f *firstCallGraph) isRank(v vertex) bool { return int(v) < len(f.stuck) }

func (f *firstCallGraph) components(keep func(link) bool) (component []dag.Vertex, n int) {
	return dag.Build(len(f.stuck)+len(f.calls), func(add func(from, to vertex)) {
		for _, l := range f.links {
			if keep(l) {
				add(l.from, l.to)
			}
		}
	}).Components()
}

// ends returns the strongly connected components that wait for no other. It leaves in the
// graph only their links and, where a component has a cycle of firm links, only those.
func (f *firstCallGraph) ends() (ends [][]vertex) {
	component, n := f.components(func(link) bool { return true })
	waits, awaited := make([]bool, n), make([]bool, n)
	for _, l := range f.links {
		awaited[component[l.to]] = true
		waits[component[l.from]] = waits[component[l.from]] || component[l.from] != component[l.to]
	}
	firm, _ := f.components(func(l link) bool { return l.firm })
	onFirmCycle := func(l link) bool { return l.firm && firm[l.from] == firm[l.to] }
	certain := make([]bool, n)
	for _, l := range f.links {
		certain[component[l.from]] = certain[component[l.from]] || onFirmCycle(l)
	}
	f.links = slices.DeleteFunc(f.links, func(l link) bool {
		return waits[component[l.from]] || certain[component[l.from]] && !onFirmCycle(l)
	})
	slices.SortStableFunc(f.links, func(a, b link) int { return cmp.Compare(a.from, b.from) })
	index := map[dag.Vertex]int{}
	for v, c := range component {
		if waits[c] || !awaited[c] || certain[c] && len(f.linksFrom(vertex(v))) == 0 {
			continue
		}
		if _, ok := index[c]; !ok {
			index[c], ends = len(ends), append(ends, nil)
		}
		ends[index[c]] = append(ends[index[c]], vertex(v))
	}
	return ends
}

func (f *firstCallGraph) linksFrom(v vertex) []link {
	search := func(v vertex) int {
		i, _ := slices.BinarySearchFunc(f.links, v, func(l link, v vertex) int { return cmp.Compare(l.from, v) })
		return i
	}
	return f.links[search(v):search(v+1)]
}

func (f *firstCallGraph) addCycle(vertices []vertex) {
	var cycle blockedList
	var evidence, all []*wait
	certain := true
	for _, v := range vertices {
		if !f.isRank(v) {
			break
		}
		call, first := f.linksFrom(v)[0].to, f.stuck[v].first()
		w := first[slices.IndexFunc(first, func(w *wait) bool { return f.ofCall[w.key()] == call })]
		var awaited []int
		if !cycle.has(w) {
			evidence = append(evidence, w)
			for _, l := range f.linksFrom(call) {
				awaited, certain = append(awaited, f.stuck[l.to].Rank), certain && l.firm
			}
		}
		cycle.add(w, awaited...)
		all = append(all, w)
	}
	waits := cycle.sorted()
	slices.SortStableFunc(waits, func(a, b finding.Waiters) int { return len(a.Ranks) - len(b.Ranks) })
	f.addRoot(cycle.ranks, evidence, func(h finding.RootCause) finding.Cause {
		if certain {
			return finding.HangCycle{RootCause: h, Waits: waits}
		}
		overtaken := ranksOf(slices.DeleteFunc(all, func(w *wait) bool { return !w.overtaken() }))
		return finding.PossibleHangCycle{RootCause: h, Waits: waits, Overtaken: overtaken}
	})
}

// overtaken reports whether a rank is in a call, while another member, whose trace does not
// show that call, has made one that the rank made later. If the two issue their calls in one order,
// that member has finished the first, and this rank lags. If not, this rank is in a deadlock.
func (w *wait) overtaken() bool {
	if w.isTransfer() || w.group.independent || w.group.misnumbered {
		return false
	}
	var others []int
	for _, rank := range w.group.members {
		if s, _ := w.group.standingOf(rank, w.seq); s == unseen {
			others = append(others, rank)
		} else if rank != w.Rank && !needsAll(w.op().Kind) { // it may only wait for that other rank
			return false
		}
	}
	return slices.ContainsFunc(w.waits, func(later *wait) bool {
		return later.index > w.index && !later.isTransfer() && !later.group.misnumbered &&
			slices.ContainsFunc(others, func(rank int) bool {
				s, _ := later.group.standingOf(rank, later.seq)
				return s < never
			})
	})
}

// judgeFull judges the calls that wait for no member. A few members that have got less
// far than the others are suspects. If there are none, the traces do not show the cause.
func (d *diagnosis) judgeFull(calls []*wait) {
	var unexplained, evidence []*wait
	var sides []finding.Side
	for _, w := range calls {
		a := d.attendance(w)
		a.waits = slices.DeleteFunc(a.waits, func(w *wait) bool { return d.rootOf[w.Rank] != nil })
		if len(a.waits) == 0 || w.other != nil && slices.Contains(evidence, w.other) || d.findSlowest(w, a) {
			continue
		}
		unexplained, evidence = append(unexplained, a.waits...), append(evidence, w)
		if w.other != nil {
			sides = append(sides, w.side(w.Rank), w.other.side(w.peer))
		} else {
			sides = append(sides, w.side(ranksOf(a.waits)...))
		}
	}
	if sides == nil {
		return
	}
	d.addRoot(ranksOf(unexplained), evidence, func(h finding.RootCause) finding.Cause {
		cause := finding.WorkUnfinished{RootCause: h, Calls: sides}
		if g := evidence[0].group; g.inferred {
			cause.Unlisted = g.given
		}
		return cause
	})
}

func (d *diagnosis) findSlowest(w *wait, a attendance) (found bool) {
	if w.group.independent { // its calls may look finished because they failed
		return false
	}
	if d.Glimpsed && w.call.State != Started { // numbers that differ may come of calls that were paired wrongly
		return false
	}
	meetsPeer := func(part *wait) bool { return part.other != nil }
	if w.isTransfer() && w.other == nil && slices.ContainsFunc(w.first(), meetsPeer) {
		return false // another part of its batch may hold it up
	}
	var started, queued []*wait
	for _, w := range a.waits {
		if w.call.State == Started || w.waits[0].call.State == Started {
			started = append(started, w)
		} else {
			queued = append(queued, w)
		}
	}
	finishers := sortedSet(slices.Concat(a.ranks[done], a.ranks[unseen]))
	switch {
	case len(started) > 0 && len(queued) > 0 && len(queued) <= len(started)+len(finishers):
		d.addRoot(ranksOf(queued), queued[:1], func(h finding.RootCause) finding.Cause {
			call := queued[0].side(ranksOf(queued)...)
			return finding.CallNeverStarted{RootCause: h, Call: call, Starters: ranksOf(started)}
		})
	// One rank that is stuck in a broadcast holds up those that get the data through it.
	case len(a.waits) <= len(finishers) && (len(a.waits) == 1 || needsAll(w.op().Kind)):
		d.addLaggards(a.waits[0], ranksOf(a.waits), finishers, 0)
	default:
		return false
	}
	return true
}
