package worker

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/worker/internal/lanes"
	"github.com/lockstep-sched/lockstep/worker/internal/ops"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A session is what the protocol calls a context: all that one client has here.
type session struct {
	id       uint64
	env      *ops.Env
	peers    *peers
	lifetime context.Context
	abort    context.CancelCauseFunc

	// Guarded by service.mu.
	master    bool
	view      uint64
	keepAlive time.Duration
	seen      time.Time
	holders   int // its calls, and the service until it is evicted

	mu         sync.Mutex
	handles    map[handleID]*handle
	unfinished map[*task]bool
	tails      map[int]*task // by device: its latest stateful task, until that ends
}

func newSession(s *service, id uint64) *session {
	account := s.memory.Open()
	c := &session{
		id: id, peers: &peers{opts: &s.Options, account: account.Open()}, seen: time.Now(), holders: 1,
		handles: map[handleID]*handle{}, unfinished: map[*task]bool{}, tails: map[int]*task{},
	}
	c.lifetime, c.abort = context.WithCancelCause(s.lifetime)
	c.env = &ops.Env{
		Task: s.task, Account: account, Lanes: lanes.New(s.engine, account),
		Rendezvous: &s.rendezvous, Timeout: s.Timeout, Fetch: c.peers.fetch, ForCommand: s.ForCommand,
		Warn: func(function string, f schedule.Finding) {
			s.Log.Warn("order not proved", "function", function, "code", f.Code, "cause", f.Message)
		},
	}
	return c
}

func (c *session) free() {
	c.env.Rendezvous.Forget(c.env)
	c.env.Lanes.Close()
	c.peers.close()
	c.env.Account.Close()
}

type handleID struct {
	op     int64
	output int32
}

// A handle is an output of a task, and has its value once that has ended well.
type handle struct {
	task  *task // nil once it has the value
	value ops.Value

	holders int       // the table, tasks that read it, and packs
	parts   []*handle // that a pack holds
	charged int64
}

// The methods below need c.mu.

// hold finds a handle, which the caller must drop.
func (c *session) hold(m *wire.Handle) (*handle, error) {
	if m == nil {
		return nil, status.Error(codes.InvalidArgument, "an input is neither a tensor nor a handle")
	}
	h := c.handles[handleID{m.Op, m.Output}]
	if h == nil {
		return nil, unknownHandle(m)
	}
	h.holders++
	return h, nil
}

func unknownHandle(m *wire.Handle) error {
	return status.Errorf(codes.InvalidArgument, "there is no handle for output %d of op %d", m.GetOutput(), m.GetOp())
}

func (c *session) drop(handles ...*handle) {
	for _, h := range handles {
		h.holders--
		if h.holders > 0 {
			continue
		}
		if h.value.Variable != nil {
			h.value.Variable.Drop()
		}
		c.env.Account.Refund(h.charged)
		c.drop(h.parts...)
	}
}

// reserve enters handles for a task's outputs, which the task holds too.
func (c *session) reserve(t *task) error {
	for _, number := range t.numbers {
		id := handleID{t.op, number}
		if c.handles[id] != nil {
			return status.Errorf(codes.InvalidArgument, "output %d of op %d exists already", id.output, id.op)
		}
		if err := c.env.Account.Charge(quota.Overhead); err != nil {
			return err
		}
		c.handles[id] = &handle{task: t, holders: 2, charged: quota.Overhead}
		t.ids, t.outputs = append(t.ids, id), append(t.outputs, c.handles[id])
	}
	return nil
}

// fill gives a task's outputs their values.
func (c *session) fill(t *task, values []ops.Value) error {
	var total int64
	for _, v := range values {
		total += v.Bytes()
	}
	if err := c.env.Account.Charge(total); err != nil {
		return err
	}
	for i, h := range t.outputs {
		h.task, h.value = nil, values[i]
		h.charged += h.value.Bytes()
		if h.value.Variable != nil {
			h.value.Variable.Hold()
		}
		if h.value.Parts != nil { // which came from the task's inputs
			h.parts = t.inputs
			for _, part := range h.parts {
				part.holders++
			}
		}
	}
	return nil
}

// forget takes a handle out of the table, and reports whether it was there.
func (c *session) forget(id handleID) bool {
	h := c.handles[id]
	if h != nil {
		delete(c.handles, id)
		c.drop(h)
	}
	return h != nil
}
