package joblog

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A process is one that NCCL_DEBUG=INFO shows.
type process struct {
	host    string
	pid     int
	event   *event
	handles []*handle
	live    map[string]*handle // by address
	last    *handle            // that of its last call
	// tape holds three varints for each call: its handle, its op, and how many lines it is after the one before.
	tape     []byte
	lastLine int
	ops      *[]*trace.Op
	firstGPU int // that of its first line
	// cut is set if a call's line was lost, so that the later ones are not on the tape. Another file
	// has the process too if copied is set, and may have its later calls if partial is.
	cut, copied, partial bool
}

// A handle is a process's part in a communicator.
type handle struct {
	index              int
	address            string
	slot, size, gpu    int
	bus                string
	id                 string // empty before NCCL 2.17, and for a split from 2.23 on
	parent             *handle
	colour, split      string
	calls              int
	destroyed, aborted bool
	startedAt          int // the line that says that it is being made, until one says that it is
	// guessed is set if its start was not logged, so that only its size is known.
	guessed bool
	// counts is set if NCCL's own count of its calls ever left 0. On one node, that of 2.27 does not.
	counts bool
}

type ncclState struct {
	processes map[string]*process // by "host:pid"
	byPID     map[int][]*process
	ops       *[]*trace.Op
	opIndex   map[string]int // by the text that gives its values
	opKey     []byte
	uncut     []*process // those that have started since a line of an unknown one was last lost
}

var (
	ncclInit = text.Pattern(`comm (\w+) rank (\d+) nranks (\d+) cudaDev (\d+)(?: nvmlDev \d+)?(?: busId (\w+))?` +
		`(?: parent (\w+)(?: (?:split|child)Count (\d+))? color (-?\d+) key -?\d+)?` +
		`(?: commId (\w+))? ?- (Init|Destroy|Abort)( START)?`)
	ncclProcess = text.Pattern(`:(\d+):\d+ \[\d+\]`)
)

const ncclInfo, ncclWarn, opCount = " NCCL INFO ", " NCCL WARN ", ": opCount "

// nccl reads the messages of one line.
func (s *scanner) nccl(text string) {
	if strings.IndexByte(text, '<') > 0 && strings.Count(text, "]<std") > 1 { // mpirun may put its tag in mid-line
		tag := mpiTag().FindString(text)
		text = tag + strings.ReplaceAll(text, tag, "")
	}
	for start, first := 0, true; ; first = false {
		at := strings.Index(text[start:], ncclInfo[1:])
		if at < 0 {
			if first {
				s.ncclWarning(text)
			}
			if isRestOfCall(text[start:]) {
				s.lose(nil, false)
			}
			return
		}
		head, rest := text[start:start+at], text[start+at+len(ncclInfo)-1:]
		p := s.processOf(head, rest, first)
		n, isCall := s.ncclCall(p, rest)
		if !isCall && p != nil {
			s.ncclMessage(p, rest)
		}
		if isRestOfCall(head) {
			s.lose(nil, false)
		}
		if start = len(text) - len(rest) + n; start == len(text) {
			return
		}
		if isCall && strings.Contains(text[start:min(len(text), start+keptStart)], foldMark) {
			s.lose(nil, true)
		}
	}
}

// isRestOfCall reports whether text that was not read as a call holds one, whose start other output has damaged.
func isRestOfCall(text string) bool {
	const shortest = len(" recvbuff 0 count 0 datatype ")
	return len(text) >= shortest && strings.Contains(text, " recvbuff ") && strings.Contains(text, " datatype ")
}

// ncclWarning takes a line without a message at level INFO.
func (s *scanner) ncclWarning(text string) {
	head, message, ok := strings.Cut(text, ncclWarn)
	if !ok {
		return
	}
	l, start := s.newLine(text), message[:min(len(message), keptBefore)]
	device := strings.Contains(start, "out of memory")
	if !device && !misfitError().MatchString(start) {
		s.addSign(l)
		return
	}
	if m := ncclProcess().FindStringSubmatch(head[max(0, len(head)-keptStart):]); m != nil {
		l.pid = number(m[1])
	}
	s.add(l, 0, &exception{text: excerpt("NCCL WARN " + message), kind: "NCCL WARN", device: device, victim: !device})
}

// processOf reads the end of a head such as "host:1200:1207 [3] ". It returns nil if that is damaged.
func (s *scanner) processOf(head, message string, startsLine bool) *process {
	prefixes := head[:min(len(head), keptStart)]
	head = head[max(0, len(head)-keptStart):]
	end := strings.LastIndexByte(head, ':')
	middle := strings.LastIndexByte(head[:max(end, 0)], ':')
	if middle < 0 {
		return nil
	}
	start := middle
	for start > 0 && inHostName[head[start-1]] {
		start--
	}
	key := head[start:end]
	if p := s.processes[key]; p != nil {
		return p
	}
	pid := number(head[middle+1 : end])
	if pid < 0 || start == middle || !strings.HasSuffix(head, "] ") {
		return nil
	}
	if p, damaged := s.processByAddress(head[start:middle], pid, message); damaged {
		return p
	}
	l := &line{prefix: prefix{source: nobody}}
	if startsLine {
		l = s.newLine(colours().ReplaceAllString(prefixes, ""))
	}
	p := s.newProcess(l, s.intern(head[start:middle]), pid)
	p.firstGPU = number(head[strings.LastIndexByte(head, '[')+1 : len(head)-len("] ")])
	return p
}

// processByAddress reports whether a message is on a communicator of a known process, though the name of its host
// is another. Other output may be glued to that, as in "step 5node7", or cut it in two. It returns nil if several fit.
func (s *scanner) processByAddress(host string, pid int, message string) (found *process, damaged bool) {
	message = message[:min(len(message), keptStart)]
	_, rest, _ := strings.Cut(message, "comm ")
	address, _, _ := cutByte(rest, ' ')
	if address == "" || strings.Contains(message, "- Init") {
		return nil, false
	}
	holders := 0
	for _, p := range s.byPID[pid] {
		if h := p.live[address]; h != nil && !h.guessed {
			if strings.HasSuffix(host, p.host) {
				return p, true
			}
			found, holders = p, holders+1
		}
	}
	if holders > 1 {
		return nil, true
	}
	return found, holders == 1
}

var inHostName = func() (table [256]bool) {
	for _, c := range "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_." {
		table[c] = true
	}
	return table
}()

func (s *scanner) newProcess(l *line, host string, pid int) *process {
	if s.processes == nil {
		s.processes, s.ops, s.opIndex = map[string]*process{}, new([]*trace.Op), map[string]int{}
		s.byPID = map[int][]*process{}
	}
	p := &process{host: host, pid: pid, live: map[string]*handle{}, ops: s.ops}
	l.pid, s.byPID[pid], s.uncut = pid, append(s.byPID[pid], p), append(s.uncut, p)
	s.processes[host+":"+strconv.Itoa(pid)], p.event = p, s.add(l, s.count, p)
	return p
}

// ncclMessage reads the start or the end of a communicator.
func (s *scanner) ncclMessage(p *process, text string) {
	text = text[:min(len(text), keptBefore)]
	if !strings.Contains(text, " nranks ") || !strings.Contains(text, " cudaDev ") {
		return
	}
	text, _, _ = strings.Cut(text, ncclInfo)
	m := ncclInit().FindStringSubmatch(text)
	if m == nil {
		return
	}
	if strings.Contains(text, foldMark) {
		s.fold()
	}
	old := p.live[m[1]]
	if m[10] != "Init" {
		if old != nil && m[11] == "" {
			old.destroyed, old.aborted = m[10] == "Destroy", m[10] == "Abort"
		}
		return
	}
	h := &handle{
		address: s.intern(m[1]), slot: rankOf(m[2]), size: rankOf(m[3]), gpu: number(m[4]), bus: s.intern(m[5]),
		parent: p.live[m[6]], split: s.intern(m[7]), colour: s.intern(m[8]), id: s.intern(m[9]),
	}
	switch {
	case h.slot < 0 || h.slot >= h.size:
		return
	case old != nil && old.calls == 0 && !old.destroyed && old.id == h.id && old.split == h.split:
		if m[11] == "" {
			old.startedAt = 0
		}
		return
	case old != nil && old.index == 0 && !old.destroyed && !old.aborted &&
		old.id != h.id: // a new container has the same pids
		p = s.newProcess(&line{prefix: prefix{source: p.event.source}}, p.host, p.pid)
	}
	if m[11] != "" {
		h.startedAt = s.line
	}
	p.add(h)
}

func (p *process) add(h *handle) {
	h.index, p.last = len(p.handles), nil
	p.handles, p.live[h.address] = append(p.handles, h), h
}
