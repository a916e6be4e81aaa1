package joblog

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An exit is a launcher's word that a process ended, and was the first to.
type exit struct {
	code int
	// crashed is set if it was by a signal that neither a launcher nor the watchdog sends first.
	crashed bool
	// final is set if the launcher then ended all its other processes.
	final bool
	text  string
	event *event
	// alike holds the other ranks that had ended with its code by the time that the launcher looked.
	alike []int
}

// A listing is a process in the table with which torchrun ends.
type listing struct {
	stream     string
	rank, code int
}

// A restart is a launcher's word that the job starts again.
type restart struct{}

var (
	agentFailed = text.Pattern(`failed \(exitcode: (-?\d+)\) local_rank: (\d+) \(pid: (\d+)\)`)
	causeTime   = text.Pattern(`time +: \d{4}-(\d\d)-(\d\d)_(\d\d:\d\d:\d\d)`)
	causeRank   = text.Pattern(`rank +: (\d+) \(local_rank: (\d+)\)`)
	causeCode   = text.Pattern(`exitcode +: (-?\d+) \(pid: (\d+)\).*`)
	glooPeers   = text.Pattern(`is connected to (\d+) peer ranks`)
)

// crashes reports whether an exit code is that of SIGILL, SIGBUS, SIGFPE, SIGKILL or SIGSEGV.
func crashes(code int) bool {
	return code == -4 || code == -7 || code == -8 || code == -9 || code == -11
}

func (s *scanner) launcher(l *line) {
	body := l.body[:min(len(l.body), 2*keptBefore)]
	// The line is the launcher's, and the event is that of the process that it speaks of.
	about := *l
	about.rank, about.local, about.pid = graph.NoRank, -1, -1
	if m := agentFailed().FindStringSubmatch(body); m != nil {
		about.local, about.pid = rankOf(m[2]), number(m[3])
		s.add(&about, 0, &exit{code: number(m[1]), crashed: crashes(number(m[1])), final: true, text: excerpt(m[0])})
	} else if s.cause == nil {
		s.taskEnd(new(about), body)
	}
	switch {
	case strings.Contains(body, "will restart worker group"), strings.Contains(body, "DUE TO JOB REQUEUE"):
		s.add(l, 0, restart{})
	case strings.Contains(body, "Setting OMP_NUM_THREADS environment variable for each process"),
		strings.Contains(body, "] [launch.py:"): // DeepSpeed's
		s.add(&about, 0, agent{})
	case strings.Contains(body, "] Rank 0 is connected to"):
		if m := glooPeers().FindStringSubmatch(body); m != nil {
			about.rank = rankOf(m[1]) // the job has at least as many ranks as any group
		}
		s.addSign(&about)
	case strings.Contains(body, "Root Cause (first observed failure)"):
		s.cause = &exit{}
		s.cause.event = s.add(&about, 0, s.cause)
		s.follow(onLauncher)
	case s.cause != nil:
		s.rootCause(body)
	default:
		if m := causeRank().FindStringSubmatch(body); m != nil { // another that torchrun lists
			about.rank = rankOf(m[1])
			s.addSign(&about)
			s.listed = append(s.listed[:min(len(s.listed), maxTasks)], listing{about.stream, about.rank, 0})
		} else if m := causeCode().FindStringSubmatch(body); m != nil && s.listed != nil {
			s.listed[len(s.listed)-1].code = number(m[1])
		}
	}
}

// rootCause reads a line of the table with which torchrun ends.
func (s *scanner) rootCause(body string) {
	e := s.cause.event
	if m := causeTime().FindStringSubmatch(body); m != nil && e.when.Seconds == 0 {
		e.when.Seconds = secondsOf(m[1]+m[2], m[3])
	} else if m := causeRank().FindStringSubmatch(body); m != nil {
		e.rank, e.local = rankOf(m[1]), rankOf(m[2])
	} else if m := causeCode().FindStringSubmatch(body); m != nil {
		s.cause.code, s.cause.crashed = number(m[1]), crashes(number(m[1]))
		s.cause.text, e.pid, e.line = excerpt(strings.Join(strings.Fields(m[0]), " ")), number(m[2]), s.line
		for _, other := range s.listed {
			if other.stream == e.stream && other.code == s.cause.code && other.code > 0 && other.rank != graph.NoRank {
				s.cause.alike = append(s.cause.alike, other.rank)
			}
		}
		s.cause, s.listed = nil, nil
		s.rest(onLauncher)
	}
}
