package joblog

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A groupTag is PyTorch's prefix for a process group.
type groupTag struct {
	name, description string
	slot              int
	// local is set if the name counts the groups of one process, as in PyTorch 2.3.
	local bool
}

func (g *groupTag) isWorld() bool { return g.description == "default_pg" || g.name == world }

// world is the name of the group of all ranks.
const world = "0"

// A timeout is a call that the watchdog gave up on.
type timeout struct {
	slot   int // from 2.4 on it may be the rank in another group
	seq    int // or -1
	op     string
	count  int64 // of its input's elements, or -1
	out    int64 // of its output's, or 0
	ran    int64 // in milliseconds, or -1
	group  *groupTag
	fatal  bool // the line says that the process ends
	frames *stack
}

// A status is how far a rank got in a group.
type status struct {
	group               groupTag
	seq                 int // of the call that failed, or -1 if it answers a signal to dump
	enqueued, completed int
}

// A remark is a sign of trouble that counts only if there is no other.
type remark string

type watchdogState struct {
	wrapped      *line // a record that its line cut short
	wrappedStart int
	calledFrom   map[source]*stack
}

// A calledFrom is the stack of the call on which a rank last timed out.
type calledFrom struct{ *stack }

// A terminal may wrap a line anywhere, so these match text without its spaces. A number counts
// only if something follows it.
var (
	glogHead = text.Pattern(`(?:\[?rank(\d+)\]:)?\[?[EWIF][\d :.]* ProcessGroupNCCL\.cpp:\d+\]`)
	mpiTag   = text.Pattern(`\[(?:\d+,)?\d+\]<std(?:out|err)>:`)

	tagPattern     = text.Pattern(`\[PG(?:ID\d+PGGUID)?([^\[\]()]{1,100}?)(?:\(([^\[\]]{1,200})\))?Rank(\d+)\]`)
	timeoutPattern = text.Pattern(`\[Rank(\d+)\](?:Watchdogcaughtcollectiveoperationtimeout:|Work)WorkNCCL\(` +
		`(?:SeqNum=(\d+),)?OpType=(\w+),(?:NumelIn=(\d+),(?:NumelOut=(\d+),)?|TensorShape=\[([\d,]*)\],)?` +
		`(?:[^()]*\(ms\)=\d+\)(?:ranfor(\d+)m|(timedout))?)?`)
	statusPattern = text.Pattern(`:(\d+)(?:,|PGstatus:)lastenqueued(?:NCCL)?work:(-?\d+),`)
	signalPattern = text.Pattern(`LastenqueuedNCCLwork:(-?\d+),lastcompletedNCCLwork:(-?\d+)\.`)
	endPattern    = text.Pattern(`completed(?:NCCL)?work:-?\d+(?:\.|$)`)

	asyncError   = text.Pattern(`async exception(?: when checking for NCCL errors)?: (\S.*)`)
	framePattern = text.Pattern(`#\d+ (\S+) from (.+):(\d+)\s*$`)
)

func squeeze(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
}

// maxWrapped is how many lines one record may be wrapped over.
const maxWrapped = 6

func (s *scanner) watchdog(l *line) {
	if !s.unwrap(l) && !s.watchdogFrame(l) && topicsOf([]byte(l.body))&onWatchdog != 0 {
		s.watchdogRecords(l)
	}
	if s.wrapped == nil && len(s.calledFrom) == 0 {
		s.rest(onWatchdog)
	}
}

// watchdogRecords splits a line into the messages that were glued together in it.
func (s *scanner) watchdogRecords(l *line) {
	heads := headsIn(l.body)
	if len(heads) == 0 || heads[0].start > 0 {
		heads = append([]head{{rank: graph.NoRank}}, heads...)
	}
	for i, head := range heads {
		part := *l
		part.body = l.body[head.start:]
		if i+1 < len(heads) {
			part.body = l.body[head.start:heads[i+1].start]
		}
		if head.rank != graph.NoRank {
			part.rank = head.rank
		} else if i > 0 && heads[i-1].end > 0 { // another process's, so the prefixes are not its own
			part.rank, part.local = graph.NoRank, -1
		}
		if text := squeeze(part.body); i+1 == len(heads) && mayGoOn(text) {
			part.all, part.text, part.body = "", "", strings.Clone(part.body)
			s.wrapped, s.wrappedStart = &part, s.line
			s.follow(onWatchdog)
		} else {
			s.watchdogRecord(&part, text)
		}
	}
}

// A head is what glog puts before a message.
type head struct{ start, end, rank int }

// headsIn finds the heads in a line. A pattern is slow, so it sees only what may be one.
func headsIn(text string) (heads []head) {
	const file, before, after = "ProcessGroupNCCL.cpp:", 48, 8
	for from := 0; ; {
		at := strings.Index(text[from:], file)
		if at < 0 {
			return heads
		}
		start, end := max(from, from+at-before), from+at+len(file)
		near := text[start:min(end+after, len(text))]
		if m := glogHead().FindStringSubmatchIndex(near); m != nil {
			rank := rankOf(near[max(m[2], 0):max(m[3], 0)])
			heads, end = append(heads, head{start + m[0], start + m[1], rank}), start+m[1]
		}
		from = end
	}
}

// mayGoOn reports whether a message may be the start of a record that goes on in the next line.
func mayGoOn(text string) bool {
	const longest = 500
	if len(text) > longest || strings.Contains(text, "Stacktraceofthefailed") || strings.Contains(text, "NCCLversion") {
		return false
	}
	if strings.Contains(text, "Received") {
		return !signalPattern().MatchString(text)
	}
	return !strings.HasSuffix(text, ".") && !strings.Contains(text, "milliseconds") && !endPattern().MatchString(text)
}

// unwrap adds a line to a record that was cut short, and reports whether it belongs there.
func (s *scanner) unwrap(l *line) bool {
	w := s.wrapped
	if w == nil {
		return false
	}
	if s.line-s.wrappedStart >= maxWrapped || l.stream != w.stream || len(l.body) > keptBefore ||
		l.rank != graph.NoRank && l.rank != w.rank || strings.Contains(l.all, "ProcessGroupNCCL.cpp") ||
		strings.Contains(l.body, "what():") {
		s.flushWrapped()
		return false
	}
	if l.label >= 0 && w.label < 0 { // "5: " may be the end of "work 5: "
		w.body += l.all
	} else {
		w.body += l.body
	}
	if !mayGoOn(squeeze(w.body)) {
		s.flushWrapped()
	}
	return true
}

func (s *scanner) flushWrapped() {
	if w := s.wrapped; w != nil {
		now := s.line
		s.wrapped, s.line = nil, s.wrappedStart
		s.watchdogRecord(w, squeeze(w.body))
		s.line = now
	}
}

func (s *scanner) watchdogRecord(l *line, text string) {
	if strings.Contains(text, "<std") {
		text = mpiTag().ReplaceAllString(text, "")
	}
	before, group := s.count, s.groupTag(l, text)
	if m := statusPattern().FindStringSubmatch(text); m != nil && group != nil {
		s.add(l, group.slot, &status{group: *group, seq: number(m[1]), enqueued: number(m[2])})
	} else if m := signalPattern().FindStringSubmatch(text); m != nil && group != nil {
		if enqueued := number(m[1]); enqueued >= 0 || m[1] == "-1" {
			s.add(l, group.slot, &status{group: *group, seq: -1, enqueued: max(enqueued, 0), completed: number(m[2])})
		}
	}
	for _, message := range strings.Split(text, "what():") { // several may be glued together
		s.timeouts(l, message, len(message) < len(text))
	}
	switch _, cause, dies := strings.Cut(l.body, "watchdog thread terminated with exception: "); {
	case s.count > before:
	case dies:
		s.addError(l, cause, "", nil, true)
	case strings.Contains(text, "asyncexception") && asyncError().MatchString(l.body):
		s.addError(l, asyncError().FindStringSubmatch(l.body)[1], "", nil, false)
	case strings.Contains(text, "SomeNCCLoperationshavefailed"):
		s.add(l, 0, remark("some NCCL operations have failed or timed out"))
	case strings.Contains(text, "Stacktraceofthefailedcollective:"):
		frames := new(stack)
		if s.calledFrom == nil {
			s.calledFrom = map[source]*stack{}
		}
		s.calledFrom[l.outer()] = frames
		s.add(l, 0, calledFrom{frames})
		s.follow(onWatchdog)
	case strings.Contains(text, "watchdoggotstuck"):
		s.add(l, 0, remark("the watchdog got stuck, which says nothing of the order of calls"))
	case strings.Contains(text, "ProcessGroupNCCL.cpp"):
		s.addSign(l)
	}
}

func (s *scanner) groupTag(l *line, text string) *groupTag {
	m := tagPattern().FindStringSubmatch(text)
	if m == nil || rankOf(m[3]) == graph.NoRank {
		return nil
	}
	g := &groupTag{name: s.intern(m[1]), description: s.intern(m[2]), slot: rankOf(m[3])}
	if g.description == "undefined" {
		g.description = ""
	}
	g.local = strings.Contains(l.body, "[E ProcessGroupNCCL")
	return g
}

func (s *scanner) timeouts(l *line, text string, fatal bool) {
	if !strings.Contains(text, "WorkNCCL(") {
		return
	}
	for i, m := range timeoutPattern().FindAllStringSubmatch(text, -1) {
		if rankOf(m[1]) == graph.NoRank || !strings.Contains(m[0], "Watchdog") && m[8] == "" {
			continue
		}
		t := &timeout{slot: rankOf(m[1]), seq: number(m[2]), op: s.intern(m[3]), count: -1, ran: -1}
		if n, err := strconv.ParseInt(m[4], 10, 64); err == nil {
			t.count = n
		} else if n, ok := shapeOf(m[6]).Count(); ok && m[6] != "" { // the output's, which must agree as well
			t.count = n
		}
		if n, err := strconv.ParseInt(m[5], 10, 64); err == nil {
			t.out = n
		}
		if n, err := strconv.ParseInt(m[7], 10, 64); err == nil {
			t.ran = n
		}
		t.fatal = fatal || strings.Contains(text, "terminatedwithexception")
		own := *l
		if i == 0 {
			before, _, _ := strings.Cut(text, m[0])
			t.group = s.groupTag(l, before)
		} else {
			own.rank = graph.NoRank
		}
		s.add(&own, t.slot, t)
	}
}

// watchdogFrame reads a line of the stack of a failed collective.
func (s *scanner) watchdogFrame(l *line) bool {
	frames := s.calledFrom[l.outer()]
	if frames == nil {
		return false
	}
	if m := framePattern().FindStringSubmatch(l.body[:min(len(l.body), keptBefore)]); m != nil {
		frames.add(m[2], m[3], m[1])
		s.follow(onWatchdog)
		return true
	}
	if strings.TrimSpace(l.body) == "" {
		delete(s.calledFrom, l.outer())
	}
	return false
}
