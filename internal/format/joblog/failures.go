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
	b.addExits(failures, victims[graph.NoRank])
}

// addExits takes a launcher's word for which process failed first, unless that one only waited.
func (b *builder) addExits(failures map[int]int, nameless bool) {
	waited := map[int]bool{}
	for _, w := range b.Waits {
		waited[w.Rank] = true
	}
	for e, x := range records[*exit](b.events) {
		known := e.rank != graph.NoRank
		i, failed := failures[e.rank]
		unnamed := slices.IndexFunc(b.Failures, func(f evidence.Failure) bool {
			return f.Rank == graph.NoRank && f.When.Stream == e.when.Stream
		})
		switch {
		case x.text == "" || known && waited[e.rank] || !x.crashed && (x.code <= 0 || !known || nameless):
		case known && failed:
			b.Failures[i].Fatal = true
		case unnamed >= 0 && !x.crashed:
			b.Failures[unnamed].Rank, b.Failures[unnamed].Fatal, failures[e.rank] = e.rank, true, unnamed
		default:
			failures[e.rank] = len(b.Failures)
			b.Failures = append(b.Failures, evidence.Failure{
				Quote: e.quote(x.text), When: e.when, Type: "exit", Fatal: true,
			})
		}
	}
}
