package joblog

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A dump is the stacks of one process, from py-spy or faulthandler.
type dump struct {
	threads []*stack
	main    *stack
	spy     bool
}

type stackState struct {
	dumps map[source]*dump
	// recent is the lines before the one at hand, in which py-spy has named the process.
	recent []byte
}

var (
	// A script that dumps each rank may put a title such as "=== rank 3 ===" before it.
	spyProcess  = text.Pattern(`(?:(?im:^[^\w\n]*rank[ =:_]*(\d+)\b).*\s+)?Process (\d+): `)
	spyVersion  = text.Pattern(`^\s*Python v[23]\.\d+`)
	spyThread   = text.Pattern(`^\s*Thread (\w+) \([\w+]+\)(?:: "(.*)")?\s*$`)
	spyFrame    = text.Pattern(`^\s+(\S+) \((.+\.py|<[^<>]+>):(\d+)\)\s*$`)
	faultThread = text.Pattern(`(?:[Tt]hread 0x[0-9a-f]+(?: \[[^\]]*\])?|Stack) \(most recent call first\):`)
)

// maxRecent allows for a long command line.
const maxRecent = 8 << 10

// maxThreads bounds the stacks that are kept of one process, beside that of its main thread.
const maxThreads = 64

func (s *scanner) stacks(l *line) {
	body := l.body[:min(len(l.body), keptBefore)]
	d := s.dumps[l.source]
	switch {
	case spyVersion().MatchString(body):
		own := *l
		if all := spyProcess().FindAllSubmatch(s.recent, -1); all != nil {
			m := all[len(all)-1]
			if own.pid = number(string(m[2])); own.rank == graph.NoRank {
				own.rank = rankOf(string(m[1]))
			}
		}
		s.openDump(l.source, &own).spy = true
	case faultThread().MatchString(body):
		if d == nil || d.spy {
			d = s.openDump(l.source, l)
		}
		d.main = d.addThread() // faulthandler lists the main thread last
	case d == nil:
		return
	case d.spy && spyThread().MatchString(body):
		d.addSpied(strings.Contains(body, `"MainThread"`))
	case d.threads == nil:
		return
	case d.addFrame(body):
	default:
		// Only an empty line comes between the threads of one faulthandler's dump.
		if !d.spy && (strings.HasPrefix(body, "Timeout (") || strings.HasPrefix(body, "Fatal Python error")) {
			delete(s.dumps, l.source)
		}
		return
	}
	s.follow(onStacks)
}

func (s *scanner) openDump(key source, l *line) *dump {
	if s.dumps == nil || len(s.dumps) > maxRanks {
		s.dumps = map[source]*dump{}
	}
	s.dumps[key] = new(dump)
	s.add(l, 0, s.dumps[key])
	return s.dumps[key]
}

func (d *dump) addThread() *stack {
	d.threads = append(d.threads[:min(len(d.threads), maxThreads)], new(stack))
	return d.threads[len(d.threads)-1]
}

// addSpied adds a thread of py-spy's. Unless one is named so, the first is taken for the main one.
func (d *dump) addSpied(isMain bool) *stack {
	thread := d.addThread()
	if d.main == nil || isMain {
		d.main = thread
	}
	return thread
}

func (d *dump) addFrame(body string) bool {
	thread := d.threads[len(d.threads)-1]
	if d.spy {
		m := spyFrame().FindStringSubmatch(body)
		if m != nil {
			thread.add(m[2], m[3], m[1])
		}
		return m != nil
	}
	// A traceback has a comma after its number, and faulthandler none.
	m := tracebackFrame().FindStringSubmatch(body)
	if m == nil || strings.Contains(body, m[2]+", in ") {
		return false
	}
	thread.add(m[1], m[2], m[3])
	return true
}

// telling returns the thread that says where a rank is. It is nil for a process that is no rank.
func (d *dump) telling() *stack {
	if d.main == nil || len(d.main.frames) == 0 ||
		d.main.has("launch_agent", "_worker_loop", "_process_worker", "multi_gpu_launcher", "deepspeed_launcher") ||
		strings.Contains(d.main.frames[0].file, "resource_tracker") ||
		strings.Contains(d.main.frames[0].file, "compile_worker") {
		return nil
	}
	if d.main.call() == "" {
		for _, thread := range d.threads { // a backward pass runs in a thread of its own
			if thread.call() != "" {
				return thread
			}
		}
	}
	return d.main
}
