package trace

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A diagnosis finds the root causes of a hang, and the ranks that only wait behind each.
//
// A trace does not say which of a rank's unfinished calls its program waits for. So a rank
// counts as waiting behind a suspect if any of them leads there (stalls.go), unless it is surely
// in a deadlock. The ranks that are then left over are judged by their first call (cycles.go).
type diagnosis struct {
	*roster
	roots   []*root
	rootOf  map[int]*root      // for each rank that is accounted for
	groups  map[int][]*group   // those of each rank in which some member waits
	waiters map[*group][]*wait // each member's last wait in a collective
}

// A root is one root cause.
type root struct {
	ranks []int // the ranks at fault, or in the call that does not finish
	// cause makes the finding, once it is known who waits behind it.
	cause  func(finding.RootCause) finding.Cause
	nodes  []graph.NodeID
	behind blockedList
}

// diagnose notes the root causes, and returns the ranks that they accuse.
func (r *roster) diagnose() (accused map[int]bool) {
	d := &diagnosis{roster: r, rootOf: map[int]*root{}, groups: map[int][]*group{}, waiters: map[*group][]*wait{}}
	d.listWaiters()
	d.findLaggards()
	d.findIdle(false)
	d.findStopped(false)
	d.findDeadlocks()
	d.spread()
	d.findIdle(true)
	d.findStopped(true)
	d.spread()
	d.judgeFirstCalls()
	d.spread()

	accused = map[int]bool{}
	for _, root := range d.roots {
		cause := root.cause(finding.RootCause{Source: r.Source, Behind: root.behind.sorted()})
		r.notes.Add(cause, slices.DeleteFunc(root.nodes, func(id graph.NodeID) bool { return id == graph.None })...)
		if accuser, ok := cause.(finding.Accuser); ok {
			for _, s := range accuser.Suspects() {
				accused[s.Rank] = true
			}
		}
	}
	r.hung = d.roots != nil
	return accused
}

func (d *diagnosis) listWaiters() {
	for _, g := range d.roster.groups {
		for _, rank := range g.members {
			if waits := g.progress[rank].waits; len(waits) > 0 {
				d.waiters[g] = append(d.waiters[g], waits[len(waits)-1])
			}
		}
		if d.waiters[g] != nil {
			for _, rank := range g.everyone() {
				d.groups[rank] = append(d.groups[rank], g)
			}
		}
	}
}

// everyone returns a group's members in rising order, with a trace or not.
func (g *group) everyone() []int { return sortedSet(slices.Concat(g.slots, g.members)) }

func (d *diagnosis) addRoot(ranks []int, evidence []*wait, cause func(finding.RootCause) finding.Cause) {
	found := &root{ranks: ranks, cause: cause}
	for _, w := range evidence {
		found.nodes = append(found.nodes, w.node)
	}
	for _, rank := range ranks {
		d.rootOf[rank] = found
	}
	d.roots = append(d.roots, found)
}

// first returns the waits of the first launch that a rank has not finished.
func (r *rank) first() []*wait {
	n := 0
	for n < len(r.waits) && r.waits[n].launch == r.waits[0].launch {
		n++
	}
	return r.waits[:n]
}

func (w *wait) isFirst() bool { return len(w.waits) > 0 && w.launch == w.waits[0].launch }

// spread accounts for the ranks that wait, directly or not, for one that is accounted for.
// It follows first calls before later ones, so that a rank is shown in the call that most
// likely holds it up.
func (d *diagnosis) spread() {
	d.spreadAlong((*rank).first)
	d.spreadAlong(func(r *rank) []*wait { return r.waits })
}

// spreadAlong is a breadth-first search against the direction of some waits.
func (d *diagnosis) spreadAlong(waitsOf func(*rank) []*wait) {
	if len(d.rootOf) == 0 {
		return
	}
	inGroup, onPeer := map[*group][]*wait{}, map[int][]*wait{}
	for _, rank := range d.ranks {
		if d.rootOf[rank.Rank] != nil {
			continue
		}
		for _, w := range waitsOf(rank) {
			if !w.isTransfer() {
				inGroup[w.group] = append(inGroup[w.group], w)
			} else if w.theirs != done {
				onPeer[w.peer] = append(onPeer[w.peer], w)
			}
		}
	}
	for _, waits := range inGroup {
		slices.SortFunc(waits, func(a, b *wait) int { return cmp.Compare(a.seq, b.seq) })
	}
	var queue []int
	for _, root := range d.roots {
		queue = append(append(queue, root.ranks...), root.behind.ranks...)
	}
	for ; len(queue) > 0; queue = queue[1:] {
		awaited, waits := queue[0], onPeer[queue[0]]
		for _, g := range d.groups[awaited] {
			// Each wait is taken once: by the first member that has not finished its call.
			all, finished := inGroup[g], int32(0)
			if m := g.progress[awaited]; m != nil {
				finished = m.finished
			}
			i, _ := slices.BinarySearchFunc(all, finished+1, func(w *wait, seq int32) int { return int(w.seq - seq) })
			inGroup[g], waits = all[:i], append(waits, all[i:]...)
		}
		slices.SortStableFunc(waits, func(a, b *wait) int { return cmp.Or(a.Rank-b.Rank, a.index-b.index) })
		for _, w := range waits {
			if root := d.rootOf[awaited]; d.rootOf[w.Rank] == nil {
				d.rootOf[w.Rank], queue = root, append(queue, w.Rank)
				root.behind.add(w, d.holdingUp(w, awaited, root)...)
			}
		}
	}
}

// holdingUp returns the ranks to show a wait as being for. That is the one through which it was
// reached or, if that is at fault, all of the root cause that have not finished the call.
func (d *diagnosis) holdingUp(w *wait, awaited int, root *root) (ranks []int) {
	if root.behind.has(w) {
		return nil
	}
	if w.isTransfer() || !contains(root.ranks, awaited) {
		return []int{awaited}
	}
	for _, rank := range w.group.everyone() {
		if s, _ := w.group.standingOf(rank, w.seq); rank == awaited || s != done && contains(root.ranks, rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// A callKey is equal for the waits of one collective, and for no two transfers.
type callKey struct {
	position
	transfer *wait
}

func (w *wait) key() callKey {
	if w.isTransfer() {
		return callKey{transfer: w}
	}
	return callKey{position: position{w.group, w.seq}}
}

// side describes a call, as made by some ranks.
func (w *wait) side(ranks ...int) finding.Side {
	return finding.Side{Ranks: ranks, Op: w.describe(w.call, w.node), Group: w.group.label, Values: w.values(w.call)}
}

// A blockedList folds ranks that wait in the same call.
type blockedList struct {
	list    []finding.Waiters
	ranks   []int
	indexOf map[callKey]int
}

func (b *blockedList) has(w *wait) bool {
	_, ok := b.indexOf[w.key()]
	return ok
}

func (b *blockedList) add(w *wait, awaited ...int) {
	if !b.has(w) {
		if b.indexOf == nil {
			b.indexOf = map[callKey]int{}
		}
		b.indexOf[w.key()] = len(b.list)
		b.list = append(b.list, finding.Waiters{Side: w.side(), Description: w.group.description})
	}
	entry := &b.list[b.indexOf[w.key()]]
	entry.Ranks, entry.For = append(entry.Ranks, w.Rank), append(entry.For, awaited...)
	b.ranks = append(b.ranks, w.Rank)
}

func (b *blockedList) sorted() []finding.Waiters {
	for i := range b.list {
		b.list[i].Ranks, b.list[i].For = sortedSet(b.list[i].Ranks), sortedSet(b.list[i].For)
	}
	return b.list
}

func ranksOf(waits []*wait) (ranks []int) {
	for _, w := range waits {
		ranks = append(ranks, w.Rank)
	}
	return sortedSet(ranks)
}

// byCall folds ranks whose evidence is the same call, and gives each such set to visit.
func byCall(evidence map[int]*wait, visit func(w *wait, ranks []int)) {
	var calls []*wait
	ranks := map[callKey][]int{}
	for _, rank := range slices.Sorted(maps.Keys(evidence)) {
		w := evidence[rank]
		if ranks[w.key()] == nil {
			calls = append(calls, w)
		}
		ranks[w.key()] = append(ranks[w.key()], rank)
	}
	for _, w := range calls {
		visit(w, ranks[w.key()])
	}
}
