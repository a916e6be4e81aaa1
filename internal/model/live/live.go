// Package live follows the calls of a job as they are made. It is told what each process does,
// and needs no clock and no I/O, so the same records give the same findings during a run and after it.
//
// It only decides whether and when something is wrong, at a few map lookups a call, and forgets what
// has matched. Then it hands the few calls that show the fault to package trace, as a [Case].
//
//	process.go  what a process can tell
//	job.go      which processes are ranks of one job
//	group.go    communicators, and whether ranks make them alike
//	origin.go   where calls come from
//	queue.go    matching calls by position
//	agree.go    whether matched calls fit each other
//	executions.go  whether calls that run whole modules do
//	swaps.go    calls that look alike, in different orders
//	stuck.go    who can never move again, and who is only late
//	ends.go     crashes, failed calls, and ranks that leave too soon
//	stops.go    jobs that are asked to stop
//	window.go   cases, as traces
//	stacks.go   the stacks of a fault, and where the ranks parted
package live

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Time is a moment, as the nanoseconds since 1970.
type Time = time.Duration

// Options tune a Judge. The zero Options suit the processes of one machine.
type Options struct {
	// Stall is how long ranks wait before the one that is late is named. It defaults to a minute.
	Stall time.Duration
	// Delay bounds how much later one process's news may arrive than another's. It defaults to half a second.
	Delay time.Duration
	// Settle is how long ranks must have stood still for a hang to be a fault, and Grace how long for
	// them to be ended. They default to one second and four.
	Settle, Grace time.Duration
	// Absence is how long a rank may go unseen, once a call has shown that it runs, before it is taken to
	// be on a machine that is not watched. It defaults to two seconds.
	Absence time.Duration
	// History is how many of each rank's matched calls are kept, for [Judge.Whole]. It defaults to 32.
	History int
}

// MaxUnmatched bounds the calls that some member has yet to make, over all ranks of a job.
const MaxUnmatched = 4 << 20

// A Judge follows any number of jobs, such as the attempts of a launcher that restarts its ranks.
// It is not safe for concurrent use.
type Judge struct {
	Options
	start     Time          // of the first check
	now       time.Duration // from then until the latest
	processes []*Process
	jobs      []*job
	news      News
	calls     int
	members   int // of all jobs and groups
	unseen    []string
	doubts    []finding.Cause
}

// News is what a check has found since the last.
type News struct {
	Cases []*Case
	// Notes are to be shown at once. They are no faults.
	Notes []finding.Cause
	// Stuck holds the processes of jobs that can never move again.
	Stuck []*Process
}

// New returns a Judge that knows of no process.
func New(o Options) *Judge {
	o.Stall, o.Delay = cmp.Or(o.Stall, time.Minute), cmp.Or(o.Delay, time.Second/2)
	o.Settle, o.Grace = cmp.Or(o.Settle, time.Second), cmp.Or(o.Grace, 4*time.Second)
	o.Absence, o.History = cmp.Or(o.Absence, 2*time.Second), cmp.Or(o.History, 32)
	return &Judge{Options: o}
}

// Check judges what the processes have told so far. Call it several times a second, each time after
// all have been heard. The times of checks need not be by the clock of any process.
func (j *Judge) Check(now Time) News {
	j.start = cmp.Or(j.start, now)
	j.now = now - j.start + 1
	j.processes = slices.DeleteFunc(j.processes, func(p *Process) bool { return p.gone })
	for _, p := range j.processes {
		p.checked()
	}
	for _, job := range j.jobs {
		job.check(false)
	}
	return j.takeNews()
}

// Finish is the last check, once no process has more to tell.
func (j *Judge) Finish() News {
	for _, p := range j.processes {
		p.flush()
	}
	for _, job := range j.jobs {
		job.check(true)
	}
	return j.takeNews()
}

func (j *Judge) takeNews() News {
	news := j.news
	j.news = News{}
	return news
}

// Doubt keeps the job from passing for safe, as when some of its records could not be read.
func (j *Judge) Doubt(c finding.Cause) { j.doubts = append(j.doubts, c) }

// Calls counts the calls of all processes.
func (j *Judge) Calls() int { return j.calls }

// Ranks counts the ranks that were seen, in the job that had the most.
func (j *Judge) Ranks() (most int) {
	for _, job := range j.jobs {
		most = max(most, job.seen)
	}
	return most
}

// SawAll reports whether the latest job had records of all its ranks.
func (j *Judge) SawAll() bool {
	n := len(j.jobs)
	return n == 0 || j.jobs[n-1].seen == j.jobs[n-1].size
}

// Running returns the processes that are ranks, and have not ended.
func (j *Judge) Running() []*Process {
	return slices.DeleteFunc(slices.Clone(j.processes), func(p *Process) bool { return p.gone || p.Rank() < 0 })
}

// Closing returns what is left to say after [Judge.Finish]: all but the faults, which have been news.
func (j *Judge) Closing() *Case {
	c := &Case{}
	if n := len(j.jobs); n > 0 && !j.jobs[n-1].faulty {
		c = j.jobs[n-1].window(wholeHistory)
	}
	c.causes = j.closing(j.jobs)
	return c
}

func (j *Judge) closing(jobs []*job) []finding.Cause {
	causes := slices.Clone(j.doubts)
	for _, job := range jobs {
		causes = append(causes, job.closing()...)
	}
	if j.unseen != nil {
		causes = append(causes, finding.CallsUnseen{Ways: j.unseen})
	}
	if j.calls == 0 && !slices.ContainsFunc(causes, isDoubt) {
		causes = append(causes, finding.NothingRecorded{})
	}
	return causes
}

func isDoubt(c finding.Cause) bool { return c.Class().Kind >= finding.Doubt }

// Whole returns one job with its faults and its history, in place of [Judge.Closing] and the news.
// Records may hold several runs. It takes the last and, of the jobs in that, the first with a fault or else the last.
func (j *Judge) Whole() *Case {
	if len(j.jobs) == 0 {
		return &Case{causes: j.closing(nil)}
	}
	last := j.jobs[len(j.jobs)-1]
	run := slices.DeleteFunc(slices.Clone(j.jobs), func(job *job) bool { return !job.sharesWatcher(last) })
	chosen := last
	if i := slices.IndexFunc(run, func(job *job) bool { return job.faulty && job.ranks != nil }); i >= 0 {
		chosen = run[i]
	}
	c := chosen.window(wholeHistory)
	c.causes = slices.Concat(chosen.causes, j.closing(run))
	if len(j.jobs) > 1 {
		c.causes = append(c.causes, finding.OtherRunsLeftOut{Runs: len(j.jobs) - 1})
	}
	if chosen.startLost {
		c.causes = append(c.causes, finding.EarlierCallsAgree{Source: finding.Records})
	}
	return c
}
