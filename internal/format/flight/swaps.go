package flight

import (
	"fmt"
	"path"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A sighting is one rank's member of a collective.
type sighting struct {
	dump   *dump
	record record
	node   graph.NodeID
}

func (s sighting) stack() *stack { return s.dump.stacks[s.record.stack] }

// A fork is a collective that two ranks call from different places.
type fork struct {
	lead, other sighting
	places      [2]frame
}

// A swapFinder finds the swaps that sizes cannot show. Ranks may well make one
// collective from different lines, as in the arms of "if rank == 0". It is a
// swap only if each rank also calls from the other's line, at another turn.
type swapFinder struct {
	leads map[turn]sighting
	forks []fork // of the rank at hand
	found []*swap
}

type turn struct {
	group *group
	seq   int32
}

type swap struct {
	first, second fork
	ranks         []int
}

// see takes the collectives of one rank after another.
func (f *swapFinder) see(s sighting) {
	at := turn{s.dump.groups[s.record.group].group, s.record.seq}
	lead, ok := f.leads[at]
	if !ok {
		f.leads[at] = s
		return
	}
	a, b := lead.stack().frames, s.stack().frames
	for i := range min(len(a), len(b)) {
		if !a[i].same(b[i]) {
			if alike(&lead.dump.calls[lead.record.call].op, &s.dump.calls[s.record.call].op) {
				f.forks = append(f.forks, fork{lead, s, [2]frame{a[i], b[i]}})
			}
			break
		}
	}
}

// alike reports whether two ops would pass for each other.
func alike(a, b *graph.Op) bool {
	m, _ := a.Shape.Count()
	n, _ := b.Shape.Count()
	return a.Kind == b.Kind && a.DType == b.DType && m == n
}

// endRank looks among a rank's forks for the first swap in each group.
func (f *swapFinder) endRank() {
	type use struct {
		group int32
		side  int
		place frame
	}
	useOf := func(k fork, side, place int) use {
		p := k.places[place]
		p.file = path.Base(p.file)
		return use{k.other.record.group, side, p}
	}
	uses, swapped := map[use]fork{}, map[int32]bool{}
	for _, k := range slices.Backward(f.forks) {
		uses[useOf(k, 0, 0)], uses[useOf(k, 1, 1)] = k, k
	}
	for _, k := range f.forks {
		second, ok := uses[useOf(k, 0, 1)]
		if _, also := uses[useOf(k, 1, 0)]; !ok || !also || swapped[k.other.record.group] {
			continue
		}
		swapped[k.other.record.group] = true
		i := slices.IndexFunc(f.found, func(s *swap) bool { return s.first.lead.node == k.lead.node && s.first.places[1].same(k.places[1]) })
		if i < 0 {
			i, f.found = len(f.found), append(f.found, &swap{first: k, second: second})
		}
		f.found[i].ranks = append(f.found[i].ranks, k.other.dump.rank)
	}
	f.forks = f.forks[:0]
}

func (j *job) noteSwaps(f *swapFinder) {
	for _, s := range f.found[:min(len(f.found), 8)] {
		lead := s.first.lead
		kind, verdict := graph.Mismatch, "the sizes are equal, so this corrupts data and does not hang"
		if lead.dump.calls[lead.record.call].op.Kind.Rooted() {
			kind, verdict = graph.Doubt, "this corrupts data, unless the lines differ only because the root changes"
		}
		line := func(k fork, ranks []int) string {
			return fmt.Sprintf("\n  %s: rank %d calls from %s, but %s from %s", k.lead.dump.describe(k.lead.record),
				k.lead.dump.rank, text.Name(k.places[0].String()), text.Ranks(ranks), text.Name(k.places[1].String()))
		}
		j.AddNote(kind, "ranks make the same calls in different orders; "+verdict+line(s.first, s.ranks)+line(s.second, s.ranks[:1]),
			lead.node, s.first.other.node)
	}
}
