package joblog

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// A log may hold several starts of a job, and few launchers say where one ends. So each stream is cut
// wherever it may, and the parts are put together again unless they cannot be of one run. A launcher's
// report of a failure ends nothing by itself: the ranks on other nodes time out ten minutes later.

// A run is events that can all be from one start of a job.
type run struct {
	events   []*event
	timeouts map[int][]*event // by rank
	calls    map[callOf]bool  // those that timed out
	checks   map[int]*event
	died     map[int]*event // the last error that ended each rank
	devices  map[device]*process
	// These are times, or 0: of the first timeout, of the first launcher to give up, and when the
	// first call that timed out was made.
	timedOut, gaveUp, began int64
	// restarted is set if it cannot go with the part before it in its stream.
	restarted bool
}

type callOf struct {
	seq   int
	op    string
	count int64
}

func (t *timeout) call() callOf { return callOf{t.seq, t.op, t.count} }

type device struct {
	host, bus string
	gpu       int
}

func newRun() *run {
	return &run{
		timeouts: map[int][]*event{}, calls: map[callOf]bool{}, checks: map[int]*event{}, died: map[int]*event{},
		devices: map[device]*process{},
	}
}

func (p *process) device() (d device, ok bool) {
	if len(p.handles) == 0 || p.handles[0].guessed {
		return d, false
	}
	return device{p.host, p.handles[0].bus, p.handles[0].gpu}, true
}

// began returns when a call that timed out was made, or 0.
func (e *event) began() int64 {
	if t := e.record.(*timeout); e.when.Seconds > 0 && t.ran >= 0 {
		return max(e.when.Seconds-t.ran/1000, 1)
	}
	return 0
}

// apart reports whether one of two calls was made after the other had timed out.
func apart(a, b *event) bool {
	return a.when.Seconds > 0 && b.when.Seconds > 0 && (a.began() > b.when.Seconds || b.began() > a.when.Seconds)
}

func earlier(a, b int64) int64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

func (r *run) add(e *event) {
	r.events = append(r.events, e)
	switch record := e.record.(type) {
	case *timeout:
		r.timeouts[e.rank], r.calls[record.call()] = append(r.timeouts[e.rank], e), true
		r.timedOut = earlier(r.timedOut, e.when.Seconds)
		if !record.fatal { // that line may come minutes after the timeout
			r.began = earlier(r.began, e.began())
		}
	case *mismatch:
		r.checks[e.rank] = e
	case *exception:
		if record.fatal && e.rank != graph.NoRank {
			r.died[e.rank] = e
		}
	case *exit:
		r.gaveUp = earlier(r.gaveUp, e.when.Seconds)
	case *process:
		if d, ok := record.device(); ok {
			r.devices[d] = record
		}
	}
}

// These are the seconds within which a job's other ranks have made their last call, after
// one has timed out, and after one has failed.
const afterTimeout, afterFailure = 60, 300

// excludes reports whether an event must be from a later run. If afterExit is set,
// a launcher has since said that its processes ended.
func (r *run) excludes(e *event, afterExit bool) bool {
	switch record := e.record.(type) {
	case *timeout:
		if r.excludesTimeout(e, record, afterExit) {
			return true
		}
	case *mismatch:
		if old := r.checks[e.rank]; old != nil && (afterExit || !e.guessed) {
			return old.record.(*mismatch).own.seq != record.own.seq
		}
	case *process:
		d, ok := record.device()
		old := r.devices[d]
		return ok && old != nil && (old.pid != record.pid || old.handles[0].id != record.handles[0].id)
	case *exception, *barrier:
	default:
		return false
	}
	dead := r.died[e.rank]
	return afterExit && dead != nil && dead.when.Stream == e.when.Stream && !e.guessed
}

func (r *run) excludesTimeout(e *event, t *timeout, afterExit bool) bool {
	began, own := e.began(), r.timeouts[e.rank]
	for _, old := range own {
		if o := old.record.(*timeout); o.seq == t.seq && o.op == t.op && (o.ran == t.ran || o.ran < 0 || t.ran < 0) {
			// It is the same line again, unless it was made anew.
			return !t.fatal && !o.fatal && apart(e, old)
		}
	}
	if t.fatal && t.group != nil { // each group's watchdog ends the process with a line of its own
		return false
	}
	if began > 0 && r.timedOut+r.gaveUp > 0 {
		switch {
		case len(own) > 0:
			return apart(e, own[0])
		case r.calls[t.call()]:
			return false
		}
		return r.timedOut > 0 && began > r.timedOut+afterTimeout || r.gaveUp > 0 && began > r.gaveUp+afterFailure
	}
	return slices.ContainsFunc(own, func(old *event) bool {
		return afterExit || old.log != e.log || old.record.(*timeout).fatal && !t.fatal
	})
}

// conflicts reports whether a part of a stream cannot be of this run.
func (r *run) conflicts(part *run) bool {
	if part.timedOut > 0 && r.began > part.timedOut+afterTimeout && !r.sharesCall(part) ||
		part.gaveUp > 0 && r.began > part.gaveUp+afterFailure {
		return true // it is from before
	}
	if end := max(r.timedOut, r.gaveUp); len(r.calls) > 0 && end > 0 && part.timedOut == 0 &&
		part.gaveUp > end+afterFailure && (len(part.died) > 0 || len(part.calls) > 0) && !r.sharesCall(part) {
		return true // only its launcher's line has a time, which shows it to be from after
	}
	return slices.ContainsFunc(part.events, func(e *event) bool { return r.excludes(e, true) })
}

func (r *run) sharesCall(part *run) bool {
	for call := range part.calls {
		if r.calls[call] {
			return true
		}
	}
	return false
}

// cut splits the events of one stream wherever a run may end.
func cut(events []*event) (parts []*run) {
	part, ended, restarted := newRun(), false, false
	for _, e := range events {
		left, isExit := e.record.(*exit)
		if _, ok := e.record.(restart); ok {
			restarted = len(part.events) > 0
			continue
		}
		if hard := restarted && !isExit || !ended && part.excludes(e, false); hard || ended && !isExit {
			parts, part = append(parts, part), newRun()
			part.restarted, ended, restarted = hard, false, false
		}
		part.add(e)
		ended = ended || isExit && left.final
	}
	return append(parts, part)
}

// maxRuns bounds the runs that are told apart. Later ones are left out.
const maxRuns = 100

// splitRuns returns the runs in some logs, the earliest first. There is at least one.
func splitRuns(logs []*Log) []*run {
	runs, streamCount := []*run{newRun()}, 0
	for _, l := range logs {
		for _, events := range l.streams(&streamCount) {
			at := 0
			if m := torchrunPath().FindStringSubmatch(l.name); m != nil {
				at = max(number(m[1]), 0)
			}
			for _, part := range cut(events) {
				if part.restarted {
					at++
				}
				for at < len(runs) && runs[at].conflicts(part) {
					at++
				}
				if at >= maxRuns {
					break
				}
				for at >= len(runs) {
					runs = append(runs, newRun())
				}
				for _, e := range part.events {
					runs[at].add(e)
				}
			}
		}
	}
	if runs = slices.DeleteFunc(runs, func(r *run) bool { return r.events == nil }); len(runs) == 0 {
		return []*run{newRun()}
	}
	ended := func(r *run) int64 { return earlier(r.timedOut, r.gaveUp) }
	if !slices.ContainsFunc(runs, func(r *run) bool { return ended(r) == 0 }) {
		slices.SortStableFunc(runs, func(a, b *run) int { return cmp.Compare(ended(a), ended(b)) })
	}
	return runs
}

// streams sorts a log's events by the pod or host that printed them, and numbers those from next on.
func (l *Log) streams(next *int) (streams [][]*event) {
	index := map[string]int{}
	for _, e := range l.events {
		if _, ok := index[e.stream]; !ok {
			index[e.stream], streams = len(streams), append(streams, nil)
		}
		i := index[e.stream]
		streams[i], e.when.Stream = append(streams[i], e), *next+i
	}
	*next += len(streams)
	return streams
}
