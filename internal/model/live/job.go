package live

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A job is one start of a set of ranks. A restart is another job.
type job struct {
	*Judge
	name     string
	size     int
	ranks    map[int]*rank
	seen     int
	attempts map[string]string // by watcher
	// unwatched holds the ranks that are no longer waited for: their records never came, or have ended.
	unwatched map[int]bool
	groups    map[string][]*group // by name. There are several if ranks give one name different members.
	queues    map[*queue]bool     // those with unmatched calls
	disputes  []*queue
	reuses    map[answer][]reuse
	unmatched int
	reserved  int // its part of the judge's members
	clashes   int // how many are remembered

	causes    []finding.Cause // of the faults that traces do not show, with their notes
	incident  finding.Cause   // the crash or the failed call that ended it
	fallback  finding.Cause   // for the case of its hang
	stoppedIn *longWait       // when it was asked to stop
	doubted   []finding.Cause
	lost      map[string][]int // the ranks whose records end early, by reason
	reported  map[any]bool
	stirred   Time // when a rank was first heard to end or fail; or 0
	faulty    bool
	explained bool // a fault accounts for whatever else goes wrong
	hopeless  bool // it can never move again
	halted    bool // it is known that no rank can move, so nothing is left to wait for
	calmAt    Time // until when it is stopping, as it was asked to
	startLost bool
	restarted bool
	abandoned bool // it is not checked any further
}

// A rank is one process's part in a job.
type rank struct {
	*Process
	job    *job
	world  World
	number int
	groups map[*group]*Group
	// recent holds its calls that are unmatched or open, and the latest others, in the order of their making.
	recent []call
	tidyAt int // the length at which to forget some
	anyone int // how many of its receives from any rank are open

	ended        *End
	left, exited bool
	killed       bool
	goneAt       Time
	failed       *call // a copy of the first that failed
	failedAt     Time
}

// jobFor finds the job that a process joins. Ranks never say which start of a job they belong to, since
// launchers on different machines count restarts differently. It is the oldest that still has a place for this one.
func (j *Judge) jobFor(p *Process, w World) (*job, error) {
	var earlier []*job
	for _, job := range j.jobs {
		if job.name != w.Job || job.ranks == nil {
			continue
		}
		attempt, known := job.attempts[p.Watcher]
		hasPlace := job.size == w.Size && job.ranks[w.Rank] == nil
		if hasPlace && (!known || attempt == w.Attempt) && !job.brokeBefore(w.Time) {
			return job, nil
		}
		earlier = append(earlier, job)
	}
	job := &job{
		Judge: j, name: w.Job, size: w.Size, ranks: map[int]*rank{}, attempts: map[string]string{},
		unwatched: map[int]bool{}, groups: map[string][]*group{}, queues: map[*queue]bool{}, reported: map[any]bool{},
	}
	for _, old := range earlier {
		if twin := old.ranks[w.Rank]; old.size == w.Size && w.Size > 1 && twin != nil && !twin.isOut() && !twin.blind {
			old.abandoned = true
			job.abandon(finding.JobsConfused{Rank: w.Rank, Hosts: [2]string{twin.Host, p.Host}})
		}
		old.restarted = old.restarted || old.brokeBefore(w.Time)
	}
	j.jobs = append(j.jobs, job)
	return job, job.reserve(w.Size)
}

// brokeBefore reports whether a rank had crashed well before some time. A launcher takes a while to start another.
func (job *job) brokeBefore(t Time) bool {
	if job.stirred == 0 {
		return false
	}
	for _, r := range job.ranks {
		if r.crashed() && r.ended.Time < t-time.Second/4 {
			return true
		}
	}
	return false
}

func (job *job) add(p *Process, w World) *rank {
	r := &rank{Process: p, job: job, world: w, number: w.Rank, groups: map[*group]*Group{}}
	job.ranks[w.Rank], job.attempts[p.Watcher] = r, w.Attempt
	job.seen++
	job.startLost = job.startLost || p.calls > 0 && p.rank == nil
	if job.unwatched[w.Rank] {
		job.lose(r, "its records came too late")
	}
	p.active = w.Time
	return r
}

func (job *job) sharesWatcher(other *job) bool {
	for watcher := range job.attempts {
		if _, ok := other.attempts[watcher]; ok {
			return true
		}
	}
	return false
}

func (job *job) sorted() []*rank {
	return slices.SortedFunc(maps.Values(job.ranks), func(a, b *rank) int { return cmp.Compare(a.number, b.number) })
}

// watched returns a rank whose calls are known up to now, or nil.
func (job *job) watched(number int) *rank {
	if job.unwatched[number] {
		return nil
	}
	return job.ranks[number]
}

func (job *job) abandon(why finding.Cause) {
	job.abandoned, job.doubted = true, append(job.doubted, why)
}

// lose goes on without a rank.
func (job *job) lose(r *rank, reason string) {
	job.noteLost(r, reason)
	job.giveUpOn(r.number)
}

func (job *job) noteLost(r *rank, reason string) {
	if job.lost == nil {
		job.lost = map[string][]int{}
	}
	job.lost[reason] = append(job.lost[reason], r.number)
}

func (job *job) giveUpOn(ranks ...int) {
	for _, number := range ranks {
		job.unwatched[number] = true
	}
	for q := range job.queues {
		q.advance()
	}
}

func (job *job) absent(among []int) []int {
	return slices.DeleteFunc(slices.Clone(among), func(n int) bool { return job.ranks[n] != nil || job.unwatched[n] })
}

func (job *job) everyone() []int {
	all := make([]int, job.size)
	for i := range all {
		all[i] = i
	}
	return all
}

func (job *job) check(last bool) {
	if job.ranks == nil {
		return
	}
	// A job is over once another has taken its place, so that a week of restarts takes no more memory than a day.
	over := job != job.jobs[len(job.jobs)-1] && (job.seen == job.size || job.restarted) &&
		job.stirred != 0 && job.hasSettled() && job.allGone()
	if last = last || over; !job.abandoned {
		job.giveUpOnAbsent(last)
		job.judgeDisputes(last || job.halted)
		job.judgeHalt()
		job.judgeEnds(last || job.halted)
	}
	if !last && !job.abandoned {
		job.judgeWaits()
	}
	if over && !job.isFirstFaulty() {
		job.doubted, job.incident, job.stoppedIn = job.closing(), nil, nil
		job.ranks, job.groups, job.queues, job.lost, job.causes, job.reuses = nil, nil, nil, nil, nil, nil
		job.members, job.reserved = job.members-job.reserved, 0
	}
}

// isFirstFaulty reports whether this is the job of its run that [Judge.Whole] would show.
func (job *job) isFirstFaulty() bool {
	first := slices.IndexFunc(job.jobs, job.isFaultyInRun)
	return first >= 0 && job.jobs[first] == job
}

func (job *job) isFaultyInRun(other *job) bool { return other.faulty && other.sharesWatcher(job) }

// reserve counts the members of a job or a group, since a few bytes of a record may declare a million.
func (job *job) reserve(members int) error {
	const most = 1 << 24
	job.members, job.reserved = job.members+members, job.reserved+members
	if job.members > most {
		job.abandoned = true
		return fmt.Errorf("the jobs and groups have more than %d members in all", most)
	}
	return nil
}

func (job *job) allGone() bool {
	for _, r := range job.ranks {
		if !r.gone && r.rank == r { // or it has joined another job
			return false
		}
	}
	return true
}

// giveUpOnAbsent stops waiting for the records of ranks that must be running, since a call with them has returned.
func (job *job) giveUpOnAbsent(last bool) {
	if job.seen == job.size {
		return
	}
	if last {
		job.giveUpOn(job.absent(job.everyone())...)
	}
	for q := range job.queues {
		if q.returned != 0 && job.now-q.returned >= job.Absence {
			if absent := job.absent(q.members); len(absent) > 0 {
				job.giveUpOn(absent...)
			}
			q.returned = 0
		}
	}
}

// closing returns all that is said of the job but its faults.
func (job *job) closing() []finding.Cause {
	causes := slices.Clone(job.doubted)
	switch c := job.incident.(type) {
	case finding.RankCrashed:
		c.Harmless = job.restarted || job.failedAlike()
		causes = append(causes, c)
	case finding.CallFailed:
		c.Harmless = job.restarted
		causes = append(causes, c)
	}
	if w := job.stoppedIn; w != nil && !w.hasEnded() && !job.explained {
		causes = append(causes, finding.StoppedWhileWaiting{Wait: w.RanksLate})
	}
	for _, reason := range slices.Sorted(maps.Keys(job.lost)) {
		causes = append(causes, finding.RecordingStopped{Ranks: job.lost[reason], Reason: reason})
	}
	if job.ranks != nil && job.seen < job.size && !job.abandoned {
		absent := slices.DeleteFunc(job.everyone(), func(n int) bool { return job.ranks[n] != nil })
		causes = append(causes, finding.RanksUnwatched{Ranks: absent, Size: job.size, Harmless: job.restarted})
	}
	return causes
}

// fault makes news of a case, with the causes that its calls do not show.
func (job *job) fault(c *Case, causes ...finding.Cause) {
	c.Fault, c.causes = true, causes
	job.faulty, job.causes = true, append(job.causes, causes...)
	job.news.Cases = append(job.news.Cases, c)
}

// once reports whether something is new. One mistake shows on every rank and in every step.
func (job *job) once(key any) bool {
	const most = 16
	if job.reported[key] || len(job.reported) >= most {
		return false
	}
	job.reported[key] = true
	return true
}

// race reports a fault of one rank, unless it has been seen at the same place.
func (job *job) race(cause finding.Cause, place uint64, sides ...sighting) {
	type key struct {
		finding.Class
		place uint64
	}
	if !job.abandoned && job.once(key{cause.Class(), place}) {
		job.fault(&Case{}, cause, finding.FaultStacks{Stacks: spell(sides)})
	}
}
