package rehearse

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend/relay"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// A hub is the other end of every connection. It carries the ranks' calls, and knows when none can move.
type hub struct {
	listener *net.UnixListener
	serving  sync.WaitGroup

	mu        sync.Mutex
	conns     []net.Conn
	stage     net.Conn
	dismissed bool
	relay     *relay.Relay
	ranks     []rank
	halt      haltSearch
	moves     int // counts all that could let a rank go on

	started, ended      int
	startedAt, failedAt time.Time // of the latest rank to do so
	memory              int64
	reads, offline      []finding.LineOfRanks // that read a made-up value; that were refused the network
	absences            []finding.AbsentModule
	hollowFrom          string
	detoured            bool // some rank has left the path that it would take on a cluster
	// Any of these ends the rehearsal.
	unguarded, unfit, broken string
	exceeded                 *finding.MemoryCapPassed
}

// A rank is what the hub knows of one.
type rank struct {
	out          *outbox // nil until it has started
	joined       bool    // it has made a process group
	claim        *claim  // its first
	calls, steps int
	unfinished   int
	activeAt     time.Time // when it started, or a call of its last finished
	stand        stand
	hasRead      bool // a made-up value
	failure      *failure
	detours      []*failure
	ended        bool
	code         int
}

func listen(socket string, ranks int) (*hub, error) {
	h := &hub{ranks: make([]rank, ranks)}
	h.relay = relay.New(h.deliver)
	if err := byShortName(socket, func(name string) (err error) {
		h.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: name})
		return err
	}); err != nil {
		return nil, err
	}
	h.listener.SetUnlinkOnClose(false) // that name is no longer its own
	h.serving.Go(h.accept)
	return h, nil
}

func (h *hub) accept() {
	for {
		conn, err := h.listener.Accept()
		h.mu.Lock()
		if err == nil {
			h.conns = append(h.conns, conn)
			h.serving.Go(func() { h.serve(conn) })
		} else if !h.dismissed {
			h.broken = err.Error()
		}
		h.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// dismiss has the stage end every process. What becomes of the ranks from now on is not the script's doing.
func (h *hub) dismiss() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.dismissed = true; h.stage != nil {
		_ = h.stage.(*net.UnixConn).CloseWrite()
	}
}

// close hears the last of what was sent. After it, the hub's fields may be read without its lock.
func (h *hub) close() {
	h.dismiss()
	_ = h.listener.SetDeadline(time.Now().Add(20 * time.Millisecond))
	giveUp := time.AfterFunc(2*time.Second, h.hangUp)
	defer giveUp.Stop()
	h.serving.Wait()
	_ = h.listener.Close()
	h.hangUp()
}

func (h *hub) hangUp() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, conn := range h.conns {
		_ = conn.Close()
	}
}

func (h *hub) serve(conn net.Conn) {
	reader, number := bufio.NewReader(conn), -1
	for {
		m, err := readMessage(reader)
		h.mu.Lock()
		switch {
		case err != nil:
		case m.Hello != nil:
			number, err = *m.Hello, h.greet(*m.Hello, conn)
		case m.ChildOf != nil && *m.ChildOf >= 0 && *m.ChildOf < len(h.ranks):
			err = h.hearRank(*m.ChildOf, m)
		case number >= 0:
			err = h.hearRank(number, m)
		default:
			err = h.hearOther(conn, m)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			h.broken = cmp.Or(h.broken, err.Error())
		}
		h.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (h *hub) greet(number int, conn net.Conn) error {
	if number < 0 || number >= len(h.ranks) || h.ranks[number].out != nil {
		return fmt.Errorf("a process calls itself rank %d", number)
	}
	h.started, h.startedAt = h.started+1, time.Now()
	h.ranks[number].out, h.ranks[number].activeAt = &outbox{conn: conn}, h.startedAt
	return nil
}

func (h *hub) hearRank(number int, m message) error {
	switch r := &h.ranks[number]; {
	case m.Issue != nil:
		h.moves++
		r.steps, r.unfinished = m.Issue.Steps, r.unfinished+len(m.Issue.Ops)
		if !m.Issue.Makes {
			r.calls += len(m.Issue.Ops)
		}
		return h.relay.Issue(number, m.Issue.Lane, m.Issue.Ops)
	case m.Joined:
		r.joined = true
	case m.Claim != nil:
		r.claim = cmp.Or(r.claim, m.Claim)
	case m.Stand != nil:
		r.stand, r.steps = *m.Stand, m.Stand.Steps
	case m.Failure != nil:
		r.failure, h.failedAt = m.Failure, time.Now()
	case m.Detour != nil && m.Detour.Lacks == finding.LacksNetwork:
		// A cluster's network fails too, so what the script does next is worth judging.
		h.offline = noteLine(h.offline, number, m.Detour.Place)
	case m.Detour != nil:
		if !slices.ContainsFunc(r.detours, func(f *failure) bool { return f.Place == m.Detour.Place }) {
			r.detours, h.detoured, h.failedAt = append(r.detours, m.Detour), true, time.Now()
		}
	case m.Absent != nil:
		h.noteAbsence(*m.Absent)
	case m.Read != nil:
		r.hasRead = true
		h.reads = noteLine(h.reads, number, *m.Read)
	case m.Hollow != nil:
		h.hollowFrom = cmp.Or(h.hollowFrom, *m.Hollow)
	case m.Broken != "":
		return errors.New(m.Broken)
	}
	return nil
}

// noteLine adds a rank to those of a line.
func noteLine(lines []finding.LineOfRanks, rank int, place string) []finding.LineOfRanks {
	i := slices.IndexFunc(lines, func(line finding.LineOfRanks) bool { return line.Place == place })
	if i < 0 {
		i, lines = len(lines), append(lines, finding.LineOfRanks{Place: place})
	}
	if at, ok := slices.BinarySearch(lines[i].Ranks, rank); !ok {
		lines[i].Ranks = slices.Insert(lines[i].Ranks, at, rank)
	}
	return lines
}

func (h *hub) noteAbsence(a absence) {
	if module := (finding.AbsentModule{Name: a.Module, Place: a.Place}); !slices.Contains(h.absences, module) {
		h.absences = append(h.absences, module)
	}
}

func (h *hub) hearOther(conn net.Conn, m message) error {
	if m.Stage {
		if h.stage = conn; h.dismissed {
			_ = conn.(*net.UnixConn).CloseWrite()
		}
	}
	h.unguarded, h.unfit = cmp.Or(h.unguarded, m.Unguarded), cmp.Or(h.unfit, m.Unfit)
	h.memory, h.exceeded = max(h.memory, m.Memory), cmp.Or(h.exceeded, m.Exceeded)
	if m.Exit == nil {
		return nil
	}
	if m.Exit.Rank < 0 || m.Exit.Rank >= len(h.ranks) {
		return fmt.Errorf("a parent has ended rank %d", m.Exit.Rank)
	}
	r := &h.ranks[m.Exit.Rank]
	r.ended, r.code = true, m.Exit.Code
	if h.moves, h.ended = h.moves+1, h.ended+1; r.code != 0 {
		h.failedAt = time.Now()
	}
	return nil
}

func (h *hub) deliver(number int, result relay.Result) {
	r := &h.ranks[number]
	r.unfinished, r.activeAt = r.unfinished-1, time.Now()
	r.out.result(result)
}

// A state is the hub's at one moment.
type state struct {
	report.Progress
	startedAt, failedAt time.Time
	halted, over        bool
	detoured            bool
}

// look also takes the search for a halt a step further.
func (h *hub) look() state {
	h.mu.Lock()
	defer h.mu.Unlock()
	return state{
		Progress: h.progress(), startedAt: h.startedAt, failedAt: h.failedAt, halted: h.isHalted(time.Now()),
		detoured: h.detoured,
		over:     h.unguarded != "" || h.unfit != "" || h.broken != "" || h.exceeded != nil,
	}
}

func (h *hub) progress() report.Progress {
	p := report.Progress{Ranks: len(h.ranks), Started: h.started, Ended: h.ended, Memory: h.memory}
	p.Steps = h.ranks[0].steps
	for i := range h.ranks {
		p.Calls, p.Steps = p.Calls+h.ranks[i].calls, min(p.Steps, h.ranks[i].steps)
	}
	return p
}
