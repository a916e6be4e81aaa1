// Package joblog reads what a job printed: PyTorch's watchdog and its debug checks, NCCL's log,
// ncclras, Horovod's stall warning, stacks, tracebacks and launchers' reports.
//
// [Scan] streams one file into events. [Runs] sorts the events of all files into the runs that
// they are from, and turns them into traces and the other evidence that package evidence judges.
package joblog

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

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
		if _, ok := e.record.(*exception); !ok {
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
	w := evidence.Wait{Quote: e.quote(text), When: e.when, Timeout: timeout, Misfit: misfitError.MatchString(text)}
	w.Source = frames.origin().Source
	b.Waits = append(b.Waits, w)
}

// addErrors sorts errors into a rank's own, and those that follow from another's.
func (b *builder) addErrors() {
	failures, victims := map[int]int{}, map[int]bool{} // the first holds indexes; both are by rank
	for e, x := range records[*exception](b.events) {
		if x.victim {
			victims[e.rank] = true
			// One without a rank may be one of the others again.
			if e.rank != graph.NoRank || b.Waits == nil || misfitError.MatchString(x.text) {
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

var lastNumber = regexp.MustCompile(`(\d+)\D*$`)

// addStacks takes each process's last dump, or else the traceback of the call that failed on it.
func (b *builder) addStacks() {
	type identity struct {
		log              *Log
		stream           string
		rank, pid, place int // the last is a task, or without a pid a line
	}
	index := map[identity]int{}
	add := func(e *event, thread *stack) {
		who, name := identity{rank: e.rank}, ""
		switch {
		case e.rank != graph.NoRank:
		case e.pid >= 0:
			who, name = identity{e.log, e.stream, e.rank, e.pid, e.label}, "process "+strconv.Itoa(e.pid)
			if e.stream != "" {
				name += " of " + excerpt(e.stream)
			}
		default:
			who, name = identity{e.log, e.stream, e.rank, -1, e.line}, "the process at "+e.place().String()
		}
		s := evidence.Stack{Rank: e.rank, Name: name, Call: thread.call(), Syncing: thread.syncing(), Place: e.place()}
		if o := thread.origin(); o.Stack != nil {
			s.Source, s.Key = o.Source, o.Stack[0].Key+sourceKey(o.Source)
		}
		if _, ok := index[who]; !ok {
			index[who], b.Stacks = len(b.Stacks), append(b.Stacks, s)
		}
		b.Stacks[index[who]] = s
	}
	for e, x := range records[*exception](b.events) {
		if x.waited && x.frames.call() != "" && e.rank != graph.NoRank {
			add(e, x.frames)
		}
	}
	dumps := b.numberDumps()
	if dumps == nil && len(b.Stacks) < 2 {
		b.Stacks = nil
	}
	for _, e := range dumps {
		add(e, e.record.(*dump).telling())
	}
}

// sourceKey leaves the directories out of the first frame of a source.
func sourceKey(source string) string {
	own, _, _ := strings.Cut(source, ", via ")
	return path.Base(own)
}

// numberDumps returns the dumps of ranks. If none has a rank, and their files, their tasks or
// their local ranks number them from 0 up, each with a number of its own, those are taken for ranks.
func (b *builder) numberDumps() (dumps []*event) {
	for e, d := range records[*dump](b.events) {
		if d.telling() != nil {
			dumps = append(dumps, e)
		}
	}
	for _, numberOf := range []func(*event) int{
		func(e *event) int { return e.label },
		func(e *event) int { return e.local },
		func(e *event) int {
			if m := lastNumber.FindStringSubmatch(filepath.Base(e.log.name)); m != nil {
				return number(m[1])
			}
			return -1
		},
	} {
		byNumber := make([]*event, len(dumps))
		for _, e := range dumps {
			if n := numberOf(e); 0 <= n && n < len(dumps) && e.rank == graph.NoRank {
				byNumber[n] = e
			}
		}
		if !slices.Contains(byNumber, nil) {
			for rank, e := range byNumber {
				e.rank = rank
			}
		}
	}
	return dumps
}
