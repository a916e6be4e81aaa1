package evidence

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Query is one answer of ncclras.
type Query struct {
	Place         graph.Pos
	Communicators []*Communicator
	Trouble       string // see [finding.CountsAgree]
	// Unreachable, if not nil, is the processes that did not answer.
	Unreachable *finding.RanksUnreachable
}

// A Communicator is the counts of one that a query shows.
type Communicator struct {
	Name    string
	Place   graph.Pos
	Members map[int]*Member // by slot; only those whose counts are known
	// Unlisted holds counts that some members have, of which it is not known which.
	Unlisted []finding.OpCount
}

// A Member is one rank of a communicator.
type Member struct {
	Rank    int // in the job, or graph.NoRank
	Process string
	Counts  map[string]int64 // by kind of collective
}

func (r *Run) readQueries() *reading {
	if r.Queries == nil {
		return nil
	}
	last, before := r.Queries[len(r.Queries)-1], map[string]*Communicator{}
	if last.Unreachable != nil {
		return readingOf(*last.Unreachable)
	}
	if n := len(r.Queries); n > 1 {
		for _, c := range r.Queries[n-2].Communicators {
			before[c.Name] = c
		}
	}
	var crossed, differ []finding.Cause
	var stuck []finding.Tallies
	for _, c := range last.Communicators {
		t, earlier := c.tally(), before[c.Name]
		switch {
		case len(t.Parties) < 2:
		case cross(t.Parties):
			t.Accused = outnumbered(t.Parties)
			crossed = append(crossed, finding.CountsCross{Tallies: t})
		case earlier != nil && reflect.DeepEqual(earlier.tally().Parties, t.Parties):
			stuck = append(stuck, t)
		default:
			differ = append(differ, finding.CountsDiffer{Tallies: t, Moving: earlier != nil})
		}
	}
	for _, found := range [][]finding.Cause{crossed, blameStuck(stuck), differ} {
		if found != nil {
			return readingOf(found[:min(len(found), maxCommunicators)]...)
		}
	}
	return readingOf(finding.CountsAgree{Place: last.Place, Trouble: last.Trouble})
}

const maxCommunicators = 8

// tally folds the members with equal counts, of the kinds in which any differ.
func (c *Communicator) tally() finding.Tallies {
	seen, differs := map[string]int64{}, map[string]bool{}
	for _, m := range c.Members {
		for op, n := range m.Counts {
			if first, ok := seen[op]; ok && first != n {
				differs[op] = true
			}
			seen[op] = n
		}
	}
	t := finding.Tallies{Communicator: c.Name, Place: c.Place}
	for _, count := range c.Unlisted {
		differs[count.Op] = true
	}
	ops, index := slices.Sorted(maps.Keys(differs)), map[string]int{}
	for _, slot := range slices.Sorted(maps.Keys(c.Members)) {
		m, key := c.Members[slot], ""
		var counts []finding.OpCount
		for _, op := range ops {
			if n, ok := m.Counts[op]; ok {
				counts, key = append(counts, finding.OpCount{Op: op, Count: n}), fmt.Sprint(key, op, n)
			}
		}
		if _, ok := index[key]; !ok {
			index[key], t.Parties = len(t.Parties), append(t.Parties, finding.Party{Process: m.Process, Counts: counts})
		}
		p := &t.Parties[index[key]]
		p.Slots = append(p.Slots, slot)
		if m.Rank != graph.NoRank {
			p.Ranks = append(p.Ranks, m.Rank)
		}
	}
	t.Parties = slices.DeleteFunc(t.Parties, func(p finding.Party) bool { return p.Counts == nil })
	slices.SortStableFunc(t.Parties, func(a, b finding.Party) int { return len(b.Slots) - len(a.Slots) })
	for _, count := range c.Unlisted {
		t.Parties = append(t.Parties, finding.Party{Counts: []finding.OpCount{count}})
	}
	return t
}

// ahead reports whether one party has launched more of some kind than another.
func ahead(a, b finding.Party) bool {
	return slices.ContainsFunc(a.Counts, func(mine finding.OpCount) bool {
		return slices.ContainsFunc(b.Counts, func(c finding.OpCount) bool {
			return c.Op == mine.Op && c.Count < mine.Count
		})
	})
}

// cross reports whether no one sequence has every party's counts at some point of it. In one
// that does, each party is at least as far in every kind as the one with the next lower total.
func cross(parties []finding.Party) bool {
	total := func(p finding.Party) (n int64) {
		for _, c := range p.Counts {
			n += c.Count
		}
		return n
	}
	parties = slices.SortedFunc(slices.Values(parties), func(a, b finding.Party) int {
		return cmp.Compare(total(a), total(b))
	})
	for i := range len(parties) - 1 {
		if ahead(parties[i], parties[i+1]) && ahead(parties[i+1], parties[i]) {
			return true
		}
	}
	return false
}

// outnumbered returns the ranks whose counts cross those of the largest party, and that party too in a tie.
func outnumbered(parties []finding.Party) (ranks []int) {
	most := parties[0]
	for _, p := range parties[1:] {
		if ahead(p, most) && ahead(most, p) {
			ranks = append(ranks, p.Ranks...)
			if len(p.Slots) == len(most.Slots) {
				ranks = append(ranks, most.Ranks...)
			}
		}
	}
	return sortedSet(ranks)
}

// blameStuck accuses the few ranks that are furthest behind, unless they are ahead in another
// communicator, and so wait there. If most are behind, the few may as well have made a call too many.
func blameStuck(stuck []finding.Tallies) (found []finding.Cause) {
	waiting := map[int]bool{}
	for i, t := range stuck {
		least, size := t.Parties[0], 0
		for _, p := range t.Parties {
			if size += len(p.Slots); ahead(least, p) {
				least = p
			}
		}
		for _, p := range t.Parties {
			if ahead(p, least) {
				for _, rank := range p.Ranks {
					waiting[rank] = true
				}
			}
		}
		if 2*len(least.Slots) <= size {
			stuck[i].Accused = slices.Clone(least.Ranks)
		}
	}
	var excused []finding.Cause
	for _, t := range stuck {
		if t.Accused = slices.DeleteFunc(t.Accused, func(rank int) bool { return waiting[rank] }); len(t.Accused) > 0 {
			found = append(found, finding.CountsStuck{Tallies: t})
		} else {
			excused = append(excused, finding.CountsStuck{Tallies: t})
		}
	}
	return append(found, excused...)
}
