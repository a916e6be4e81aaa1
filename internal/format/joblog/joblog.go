// Package joblog reads what a job printed: PyTorch's watchdog and its debug checks, NCCL's log,
// ncclras, Horovod's stall warning, stacks, tracebacks and launchers' reports.
//
// [Scan] streams one file into events. [Runs] sorts the events of all files into the runs that
// they are from, and turns them into traces and the other evidence that package evidence judges.
package joblog

import (
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Runs returns the evidence of each run in some logs, the earliest first. There is at least one.
// Given holds the members that the user gives for groups. It also returns the groups' names.
func Runs(logs []*Log, given map[string][]int) (runs []*evidence.Run, groups []string) {
	names := map[string]bool{world: true}
	for _, r := range splitRuns(logs) {
		b := &builder{Run: &evidence.Run{Size: len(given[world])}, events: r.events, given: given, names: names}
		b.Stalled = r.began
		b.build()
		runs = append(runs, b.Run)
	}
	return runs, slices.Collect(maps.Keys(names))
}

// A builder turns the events of a run into evidence.
type builder struct {
	*evidence.Run
	events []*event
	given  map[string][]int
	names  map[string]bool // of groups
	// communicators holds the ranks of those that NCCL logged with an ID, by that and then by slot.
	communicators map[string]map[int]int
}

// records yields the events whose records have one type.
func records[R any](events []*event) func(yield func(*event, R) bool) {
	return func(yield func(*event, R) bool) {
		for _, e := range events {
			if r, ok := e.record.(R); ok && !yield(e, r) {
				return
			}
		}
	}
}

func (b *builder) build() {
	if len(b.events) > 0 {
		b.Start = b.events[0].place()
	}
	b.addLaunches()
	rankByProcess(b.events)
	b.addQueries()
	ranks := map[int]bool{}
	for _, e := range b.events {
		b.Folded = b.Folded || e.log.foldedAt > 0
		if e.rank != graph.NoRank {
			ranks[e.rank] = true
		}
		switch r := e.record.(type) {
		case *exception:
		case *taskEnd:
			b.SignOfJob = b.SignOfJob || r.how != tornDown && r.how != exited && r.how != followed
		default:
			b.SignOfJob = true
		}
	}
	if b.Ranks = slices.Sorted(maps.Keys(ranks)); len(ranks) > 0 && b.Ranks[len(ranks)-1] >= b.Size {
		b.Size = 0 // what was taken for the world is not
	}
	b.addTimeouts()
	b.addChecks()
	b.addBarriers()
	b.addErrors()
	for e, r := range records[remark](b.events) {
		if b.Waits == nil && b.Failures == nil {
			b.addWait(e, string(r), nil, false)
		}
	}
	b.addStacks()
	for e, last := range records[*stall](b.events) {
		if missing := last.unsubmitted(max(b.Size, slices.Max(append(slices.Clip(b.Ranks), 0))+1)); missing != nil {
			b.Stall = &finding.TensorsStalled{Place: e.place(), Missing: missing}
		}
	}
}

func (b *builder) addWait(e *event, text string, frames *stack, timeout bool) {
	w := evidence.Wait{Quote: e.quote(text), When: e.when, Timeout: timeout, Misfit: misfitError().MatchString(text)}
	w.Source = frames.origin().Source
	b.Waits = append(b.Waits, w)
}
