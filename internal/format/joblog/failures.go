package joblog

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
)

// addErrors sorts errors into a rank's own, and those that follow from another's.
func (b *builder) addErrors() {
	failures, victims := map[int]int{}, map[int]bool{} // the first holds indexes; both are by rank
	for e, x := range records[*exception](b.events) {
		if x.victim {
			victims[e.rank] = true
			// One without a rank may be one of the others again.
			if e.rank != graph.NoRank || b.Waits == nil || misfitError().MatchString(x.text) {
				b.addWait(e, x.text, x.frames, x.waited)
			}
			continue
		}
		f := evidence.Failure{Quote: e.quote(x.text), When: e.when, Type: x.kind, Fatal: x.fatal, Device: x.device}
		f.Source = x.frames.origin().Source
		// Of a rank's errors the last counts, since it lived through the others. But what it
		// raises while it cleans up after one that ends it says little.
		switch i, again := failures[e.rank]; {
		case victims[e.rank] && !x.device:
		case !again || e.rank == graph.NoRank:
			failures[e.rank], b.Failures = len(b.Failures), append(b.Failures, f)
		case b.Failures[i].Device && (b.Failures[i].Fatal || !f.Fatal):
		default:
			b.Failures[i] = f
		}
	}
	waited, own := map[int]bool{}, map[int]bool{}
	for rank := range failures {
		own[rank] = true
	}
	for _, w := range b.Waits {
		waited[w.Rank] = true
	}
	// A launcher's word for which process failed first is taken, unless that one only waited.
	for e, x := range records[*exit](b.events) {
		known, explained := e.rank != graph.NoRank, own[e.rank] && e.rank != graph.NoRank
		if x.text != "" && (!known || !waited[e.rank]) && (x.crashed || x.code > 0 && known && !victims[graph.NoRank]) {
			f := evidence.Failure{Quote: e.quote(x.text), When: e.when, Type: "exit", Fatal: true}
			b.addExit(f, failures, x.crashed)
			// torchrun leads with the lowest rank of those that it finds to have ended at once.
			for _, f.Rank = range x.alike {
				if !waited[f.Rank] && !explained {
					b.addExit(f, failures, false)
				}
			}
		}
	}
	b.addTaskEnds(failures, waited)
}

// addExit adds the end of a process, unless an error of its own explains it. Failures holds the index of each rank's.
func (b *builder) addExit(end evidence.Failure, failures map[int]int, bySignal bool) {
	i, failed := failures[end.Rank]
	unnamed := slices.IndexFunc(b.Failures, func(f evidence.Failure) bool {
		return f.Rank == graph.NoRank && f.When.Stream == end.When.Stream
	})
	switch {
	case failed && end.Rank != graph.NoRank:
		b.Failures[i].Fatal = true
	case unnamed >= 0 && !bySignal:
		f := &b.Failures[unnamed]
		f.Rank, f.Fatal, f.Numbering, failures[end.Rank] = end.Rank, true, end.Numbering, unnamed
	default:
		failures[end.Rank], b.Failures = len(b.Failures), append(b.Failures, end)
	}
}
