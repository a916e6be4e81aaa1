package joblog

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An exception is an error that a process printed.
type exception struct {
	text, kind string
	frames     *stack
	// victim is set if it only follows from another process's failure, and waited if from a long wait.
	victim, waited bool
	fatal, device  bool
}

// A traceback is one that has not come to its exception yet.
type traceback struct {
	frames *stack
	// margin is a logger's own prefix, which may stand before each line.
	margin string
	open   int // how many are, where processes without a prefix print at once
	skip   bool
}

type errorState struct {
	tracebacks map[source]*traceback
	ignored    map[source]int // the line that says that Python ignores the next exception
}

var (
	tracebackFrame = text.Pattern(`File "([^"]+)", line (\d+),? in (\S+)`)
	exceptionLine  = text.Pattern(
		`^((?:[A-Za-z_<][\w>]*\.)*[A-Z_]\w*|(?:\w+\.)+(?:\w*error|timeout))(?:\(\w+\))?(?:: |:?\s*$)`)
	exceptionName = text.Pattern(`\.|(Error|Exception|Interrupt|Exit|Iteration|Warning|Timeout|Failure|Group)$`)
	// bareError is what counts without a traceback. Programs also print such words when they mean to retry.
	bareError = text.Pattern(`[\w.]*(?:OutOfMemory|DistBackend)Error: |` +
		`(?:[\w.]*Error: |what\(\): +)(?:CUDA|HIP) (?:out of memory|error: )|` +
		`what\(\): +\[enforce fail at .*op\.preamble\.length|` +
		`Fatal Python error: (?:Segmentation fault|Bus error|Illegal instruction|Floating)`)
	handled = text.Pattern(`(?i)warn|retry|skipp|caught|ignor|recover|fall(ing)? ?back`)
	// warning matches a logger's prefix for a traceback that the program means to live through.
	warning = text.Pattern(`\bWARN(ING)?\b|\b[WIV]\d{4} \d\d:`)

	deviceError = text.Pattern(`(?i)out of memory|OutOfMemory|(CUDA|HIP) error: |\bECC\b|^MemoryError`)
	// victimError is from communicating. So is socketError, unless its frames show that it is about something else.
	socketError = text.Pattern(
		`Broken pipe|Socket Timeout|Connection (closed|reset) by (remote )?peer|Timed out waiting|Application timeout`)
	misfitError = text.Pattern(`op\.preamble\.length|message truncated|ollective mismatch|Mismatched collective`)
	victimError = text.Pattern(`Dist(Backend|Network|Store)Error|NCCL (communicator|[Ee]rror|operation)|` +
		`nccl[A-Z]\w+Error|WorkNCCL|ProcessGroupNCCL|ProcessGroupWrapper|ncclUniqueId|gloo/|Gloo connect|` +
		`monitoredBarrier|TCPStore|Detected mismatch between collectives|` +
		`Rendezvous\w+Error|Horovod(InternalError| has been shut down)`)
	// launcherError is a launcher's report on its processes, or the end that it gave one.
	launcherError = text.Pattern(`ChildFailedError|CalledProcessError|Process(Raised|Exited)Exception|` +
		`SignalException|KeyboardInterrupt|SystemExit|killed by signal: (Terminated|Aborted|Interrupt)|` +
		`ActorDiedError|RayActorError|TrainingFailedError|Horovod detected that one or more`)
)

func (s *scanner) errors(l *line) {
	const header = "Traceback (most recent call last)"
	body := l.body[:min(len(l.body), 2*keptBefore)]
	t := s.tracebacks[l.speaker()]
	if at := strings.Index(body, header); at >= 0 {
		s.openTraceback(l, body[:at])
		return
	}
	if t != nil && s.continueTraceback(l, t, body) {
		return
	}
	if topicsOf([]byte(l.all[:len(l.text)+len(body)]))&onErrors == 0 {
		return
	}
	if strings.Contains(body, "Exception ignored") || strings.Contains(body, "--- Logging error ---") {
		if s.ignored == nil || len(s.ignored) > maxRanks {
			s.ignored = map[source]int{}
		}
		s.ignored[l.speaker()] = s.line
	} else if at := bareError().FindStringIndex(body); at != nil && !handled().MatchString(body) {
		text := body[at[0]:]
		s.addError(l, text, "", nil, l.uncaught || strings.HasPrefix(text, "what") || strings.HasPrefix(text, "Fatal"))
	} else if m := exceptionLine().FindStringSubmatch(body); m != nil && l.uncaught && !handled().MatchString(body) {
		s.addError(l, body, m[1], nil, false) // its traceback is cut off, or the program printed it
	}
}

func (s *scanner) openTraceback(l *line, margin string) {
	if s.tracebacks == nil || len(s.tracebacks) > maxRanks {
		s.tracebacks = map[source]*traceback{}
	}
	t := &traceback{frames: &stack{outermost: true}, margin: strings.Clone(margin), open: 1}
	if old := s.tracebacks[l.speaker()]; old != nil && l.rank == graph.NoRank {
		t.open += old.open
	}
	t.skip = warning().MatchString(margin)
	if at, ok := s.ignored[l.speaker()]; ok {
		t.skip = t.skip || s.line-at < patience
		delete(s.ignored, l.speaker())
	}
	s.tracebacks[l.speaker()] = t
	s.follow(onErrors)
}

// continueTraceback reports whether a line is a frame of a traceback, or its exception.
func (s *scanner) continueTraceback(l *line, t *traceback, body string) bool {
	if len(body) >= len(t.margin) && sameButForDigits(body[:len(t.margin)], t.margin) {
		body = body[len(t.margin):]
	} else if strings.HasSuffix(t.margin, "+ Exception Group ") {
		body = strings.TrimPrefix(body, "  | ")
	}
	if strings.Contains(body, `File "`) {
		if m := tracebackFrame().FindStringSubmatch(body); m != nil {
			t.frames.add(m[1], m[2], m[3])
			s.follow(onErrors)
			return true
		}
	}
	m := exceptionLine().FindStringSubmatch(body)
	if m == nil || !exceptionName().MatchString(m[1]) && (!l.uncaught || len(t.frames.frames) == 0) {
		return false
	}
	if !t.skip {
		s.addError(l, body, m[1], t.frames, l.uncaught)
	}
	if t.open--; t.open == 0 {
		delete(s.tracebacks, l.speaker())
	}
	if len(s.tracebacks) == 0 {
		s.rest(onErrors)
	}
	return true
}

func sameButForDigits(a, b string) bool {
	for i := range len(a) {
		if a[i] != b[i] && (a[i]-'0' > 9 || b[i]-'0' > 9) {
			return false
		}
	}
	return true
}

// addError records an exception. Its kind may be left to its text.
func (s *scanner) addError(l *line, text, kind string, frames *stack, fatal bool) {
	text = text[:min(len(text), 2*keptBefore)]
	e := &exception{frames: frames, fatal: fatal, device: deviceError().MatchString(text)}
	ownChild := l.uncaught && strings.Contains(kind, "CalledProcessError")
	if !e.device && !ownChild && launcherError().MatchString(text) || frames.has("launch_agent") {
		s.addSign(l)
		return
	}
	text, _, _ = strings.Cut(text, " [repeated ")
	// PyTorch raises none of Python's own errors for sockets.
	elsewhere := frames != nil && len(frames.frames) > 0 && !strings.Contains(kind, "RuntimeError") &&
		!frames.isIn("torch/distributed/", "multiprocessing/")
	e.victim = !e.device && (victimError().MatchString(text) || socketError().MatchString(text) && !elsewhere)
	e.waited = e.victim && strings.Contains(text, "Timed out waiting")
	if e.victim && strings.Contains(text, "Detected mismatch") { // what it says of a peer may be garbage
		text, _, _ = strings.Cut(text, ". ")
	}
	if kind == "" {
		kind, _, _ = strings.Cut(text, ":")
	}
	e.text, e.kind = excerpt(text), excerpt(kind)
	s.add(l, 0, e)
}
