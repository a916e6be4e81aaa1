package joblog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// srun and mpirun report the ends of their tasks. A task is a rank only if they start the ranks
// themselves. Under `srun torchrun` it is a machine.

// An ending is how some tasks ended.
type ending uint8

const (
	followed    ending = iota // as they do after another failure
	exited                    // with a code of their own
	killed                    // by the kernel, or by the launcher once the job has failed
	crashed                   // by a signal that no launcher sends
	outOfMemory               // Slurm says so when a task ends, which may be long after the kill
	tornDown                  // the launcher has begun to end all that are left
)

// A taskEnd is a launcher's word on some tasks, or on a machine.
type taskEnd struct {
	how        ending
	tasks      []int
	host, text string
	mpi        bool
}

func (t *taskEnd) has(task int) bool {
	_, found := slices.BinarySearch(t.tasks, task)
	return found
}

// An agent is a sign of a launcher that starts the ranks of one machine, as torchrun does.
type agent struct{}

var (
	srunReport = text.Pattern(`srun: error: (\S+): tasks? ([\d,-]+): ([A-Z][\w ]*\w)`)
	nodeFailed = text.Pattern(`srun: error: Node failure on (\S+)`)
	oomKill    = text.Pattern(`Detected \d+ oom[-_]kill event(?:s|\(s\))? in (?:step )?\S*\w`)
	tearDown   = text.Pattern(`srun: (?:Terminating|Job step aborted|[Ff]orc)|` +
		`\*\*\* (?:STEP|JOB) \S+ (?:ON \S+ )?CANCELLED`)
	mpiReport = text.Pattern(`process rank (\d+) with PID \S+ on node (\S+) exited on\s*` +
		`(?:signal (\d+)(?: \([\w ]+\))?|$)`)
)

var srunEndings = map[string]ending{
	"Killed": killed, "Out Of Memory": outOfMemory, "Segmentation fault": crashed, "Bus error": crashed,
	"Illegal instruction": crashed, "Floating point exception": crashed,
}

func endingBy(signal int) ending {
	const sigkill = 9
	switch {
	case signal == sigkill:
		return killed
	case crashes(-signal):
		return crashed
	}
	return followed
}

func srunEnding(words string) ending {
	const bySignal = 128 // what a shell adds to the signal that ended its command
	digits, hasCode := strings.CutPrefix(words, "Exited with exit code ")
	switch code := number(digits); {
	case !hasCode:
		return srunEndings[words]
	case code > bySignal && code < bySignal+32:
		return endingBy(code - bySignal)
	}
	return exited
}

// tasksIn reads a list such as "0-2,5".
func tasksIn(list string) (tasks []int) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(span, "-")
		for task := rankOf(from); task >= 0 && task <= rankOf(cmp.Or(to, from)) && len(tasks) < maxTasks; task++ {
			tasks = append(tasks, task)
		}
	}
	slices.Sort(tasks)
	return tasks
}

// maxTasks bounds those of one report, which is on one machine.
const maxTasks = 1 << 10

// taskEnd reads a line of srun, slurmstepd or mpirun. The line has no process of the job as its source.
func (s *scanner) taskEnd(l *line, body string) {
	if s.mpiBegun != "" { // Open MPI 5 wraps its line
		body, s.mpiBegun = s.mpiBegun+" "+body, ""
		s.rest(onLauncher)
	}
	end := new(taskEnd)
	if host, ok := strings.CutPrefix(l.stream, "slurmstepd-"); ok {
		end.host, l.stream = host, ""
	}
	if m := srunReport().FindStringSubmatch(body); m != nil {
		end = &taskEnd{how: srunEnding(m[3]), tasks: tasksIn(m[2]), host: s.intern(m[1]), text: excerpt(m[0])}
	} else if m := nodeFailed().FindStringSubmatch(body); m != nil {
		end = &taskEnd{how: crashed, host: s.intern(m[1]), text: excerpt(m[0])}
	} else if text := oomKill().FindString(body); text != "" {
		end.how, end.text = outOfMemory, excerpt(text)
	} else if tearDown().MatchString(body) {
		end.how = tornDown
	} else if m := mpiReport().FindStringSubmatch(body); m == nil {
		return
	} else if m[3] == "" {
		s.mpiBegun = strings.Clone(m[0])
		s.follow(onLauncher)
		return
	} else {
		end = &taskEnd{endingBy(number(m[3])), tasksIn(m[1]), s.intern(m[2]), excerpt(m[0]), true}
	}
	l.label = -1
	s.add(l, 0, end)
}

// A layout is what a run shows of its tasks.
type layout struct {
	// nested is set if a task is seen to start ranks, and direct if one is seen to be a rank.
	nested, direct bool
	// numerous is set if there are too many to be machines.
	numerous bool
}

func (b *builder) layout() (l layout) {
	hosts, last := map[string]int{}, -1
	for _, e := range b.events {
		switch r := e.record.(type) {
		case agent, *exit:
			l.nested = true
		case *taskEnd:
			for _, task := range r.tasks {
				other, again := hosts[r.host]
				l.numerous = l.numerous || again && other != task && !strings.ContainsAny(r.host, "[,")
				hosts[r.host], last = task, max(last, task)
			}
		default:
			labelled := e.label >= 0 && e.rank != graph.NoRank && !e.isHearsay()
			l.nested = l.nested || e.local >= 0 || labelled && e.label != e.rank
			l.direct = l.direct || labelled && e.label > 0
		}
	}
	l.numerous = l.numerous || len(b.Ranks) > 1 && last == max(b.Size-1, slices.Max(b.Ranks))
	return l
}

// ranksOf returns the ranks that a report is on, if the run shows them, and whether that rests on an inference.
func (b *builder) ranksOf(end *taskEnd, l layout, waited map[int]bool) (ranks []int, inferred bool) {
	if !l.nested && end.tasks != nil {
		if l.direct || end.mpi {
			return end.tasks, false
		}
		// A machine that ended would have left more ranks silent, and others than these.
		others := 0
		for rank := range slices.Max(slices.Concat(b.Ranks, end.tasks, []int{b.Size - 1})) + 1 {
			if waited[rank] == end.has(rank) {
				others++
			}
		}
		if l.numerous || others == 0 && len(waited) > 0 {
			return end.tasks, true
		}
	}
	if !l.nested && (end.how == outOfMemory || end.tasks != nil) { // any one process there may be meant
		return nil, false
	}
	for _, e := range b.events {
		p, _ := e.record.(*process)
		if e.rank != graph.NoRank && !e.guessed && !e.isHearsay() &&
			(p != nil && p.host == end.host || !end.mpi && end.has(e.label)) {
			ranks = append(ranks, e.rank)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ranks))), false
}

// maxTaskEnds bounds the reports that may be causes. A machine's tasks seldom have more than one.
const maxTaskEnds = 16

// addTaskEnds adds the tasks that ended by themselves. Failures holds the index of each rank's own.
func (b *builder) addTaskEnds(failures map[int]int, waited map[int]bool) {
	l, taken := b.layout(), 0
	// These hold the logs in which a launcher has said that a task failed, and that it ends the rest.
	failing, ending := map[*Log]bool{}, map[*Log]bool{}
	for _, e := range b.events {
		end, ok := e.record.(*taskEnd)
		if _, isExit := e.record.(*exit); isExit { // it knows the rank, where srun knows only the machine
			ending[e.log] = true
		}
		if !ok {
			continue
		}
		follows := ending[e.log] || failing[e.log] && end.how != crashed
		failing[e.log], ending[e.log] = failing[e.log] || end.tasks != nil, ending[e.log] || end.how == tornDown
		if end.how == followed || end.how == tornDown || follows && end.how != outOfMemory || taken == maxTaskEnds {
			continue
		}
		taken++
		ranks, inferred := b.ranksOf(end, l, waited)
		f := evidence.Failure{Quote: e.quote(end.text), When: e.when, Type: "exit", Fatal: true, Host: end.host}
		if end.how == outOfMemory {
			f.Type, f.Undated = "memory", true
		}
		switch alive := slices.ContainsFunc(ranks, func(rank int) bool { return waited[rank] }); {
		case end.how == outOfMemory && (follows || alive):
			b.Hints = append(b.Hints, f.Quote)
		case alive, end.how == exited && (ranks == nil || l.nested || waited[graph.NoRank]):
		case ranks == nil:
			b.Failures = append(b.Failures, f)
		default:
			if inferred {
				f.Numbering = finding.ByTask
			}
			for _, f.Rank = range ranks {
				b.addExit(f, failures, end.how != exited)
			}
		}
	}
}
