package rehearse

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/backend/relay"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// ErrParentFailed is what [Stage] returns if a parent has. The hub's side says so.
var ErrParentFailed = errors.New("a parent of the ranks has failed")

// A message comes to the hub as a line of JSON. The data of the ops that it issues follows, one after another.
type message struct {
	// From a rank. Hello, with its number, is its first.
	Hello   *int     `json:"hello,omitempty"`
	Joined  bool     `json:"joined,omitempty"`
	Claim   *claim   `json:"claim,omitempty"`
	Issue   *issue   `json:"issue,omitempty"`
	Stand   *stand   `json:"stand,omitempty"`
	Failure *failure `json:"failure,omitempty"`
	Detour  *failure `json:"detour,omitempty"` // an error that a cluster would not raise, and that the script may catch
	Absent  *absence `json:"absent,omitempty"`
	Read    *string  `json:"read,omitempty"`   // the line at which it has read a made-up value
	Hollow  *string  `json:"hollow,omitempty"` // the line from which on its large tensors are hollow
	Broken  string   `json:"broken,omitempty"` // a failure of lockstep's own

	// From a process that a rank has forked, with a Detour or an Absent.
	ChildOf *int `json:"childOf,omitempty"`

	// From a parent.
	Exit  *exit  `json:"exit,omitempty"`
	Unfit string `json:"unfit,omitempty"` // why this Python will not do

	// From the stage. Stage is its first.
	Stage     bool                     `json:"stage,omitempty"`
	Unguarded string                   `json:"unguarded,omitempty"`
	Memory    int64                    `json:"memory,omitempty"`
	Exceeded  *finding.MemoryCapPassed `json:"exceeded,omitempty"`
}

// A claim is the rank that a process gives itself in init_process_group.
type claim struct {
	Rank  int    `json:"rank"`
	Place string `json:"place"`
}

type issue struct {
	Lane  string      `json:"lane"`
	Ops   []*relay.Op `json:"ops"`
	Steps int         `json:"steps"`
	Makes bool        `json:"makes"` // its group, and so is no call of the script's
}

// A stand answers the question of a round: whether all the rank's threads wait for its calls.
type stand struct {
	Round   int    `json:"round"`
	Blocked bool   `json:"blocked"`
	Place   string `json:"place"`
	Steps   int    `json:"steps"`
}

type failure struct {
	Code      int          `json:"code"`
	Error     string       `json:"error"`
	Place     string       `json:"place"`
	Traceback []string     `json:"traceback"`
	Lacks     finding.Lack `json:"lacks"`
}

// An absence is a module that the script looked for, and that is not installed.
type absence struct {
	Module string `json:"module"`
	Place  string `json:"place"`
}

type exit struct {
	Rank int `json:"rank"`
	Code int `json:"code"` // negative for a signal
}

// mostBytes bounds the data of one op.
const mostBytes = 1<<31 - 1

func readMessage(r *bufio.Reader) (m message, err error) {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return m, io.EOF // its process has ended, at whatever point
	}
	if err := json.Unmarshal(line, &m); err != nil || m.Issue == nil {
		return m, err
	}
	for _, op := range m.Issue.Ops {
		switch {
		case op == nil || op.Gives < 0:
			return m, errors.New("a rank has sent an op that makes no sense")
		case op.Hollow:
			continue
		case op.Gives > mostBytes:
			return m, fmt.Errorf("a call moves %d bytes of real data, and a rehearsal carries at most 2 GiB", op.Gives)
		}
		op.Data = kernel.Alloc(op.Gives)
		if _, err := io.ReadFull(r, op.Data); err != nil {
			return m, io.EOF
		}
	}
	return m, nil
}

// An outbox sends to one rank, so that one that is slow to read holds up no other.
type outbox struct {
	conn    net.Conn
	mu      sync.Mutex
	queued  net.Buffers
	sending bool
}

func (o *outbox) result(r relay.Result) {
	header := struct {
		relay.Result
		Bytes int `json:"bytes"`
	}{Result: r}
	for _, piece := range r.Data {
		header.Bytes += len(piece)
	}
	line, _ := json.Marshal(header)
	o.send(append(line, '\n'), r.Data...)
}

func (o *outbox) ask(round int) { o.send(fmt.Appendf(nil, "{\"round\":%d}\n", round)) }

func (o *outbox) send(line []byte, data ...[]byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queued = append(append(o.queued, line), data...); !o.sending {
		o.sending = true
		go o.drain()
	}
}

func (o *outbox) drain() {
	for {
		o.mu.Lock()
		queued := o.queued
		o.queued, o.sending = nil, queued != nil
		o.mu.Unlock()
		if queued == nil {
			return
		}
		_, _ = queued.WriteTo(o.conn) // if the rank has ended, its parent says so
	}
}

// byShortName calls a function with a name for a socket that fits an address, however long its path is.
func byShortName(path string, use func(name string) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
