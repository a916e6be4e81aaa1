package worker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/worker/internal/lanes"
	"github.com/lockstep-sched/lockstep/worker/internal/ops"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

const sweepPeriod = time.Second

// A service keeps the contexts, and answers the calls that concern them as wholes.
type service struct {
	Options
	task       ops.Task
	devices    []*wire.Device
	engine     *lanes.Engine
	memory     *quota.Account
	rendezvous ops.Rendezvous

	lifetime context.Context
	end      context.CancelCauseFunc
	running  sync.WaitGroup // the sweeper, and each session until it is freed

	mu       sync.Mutex
	sessions map[uint64]*session
	calls    int           // that hold a session
	drained  chan struct{} // made when draining starts, and closed when calls is 0
}

func errStopping() error { return status.Error(codes.Unavailable, "the worker is shutting down") }

func newService(opts Options) (*service, error) {
	s := &service{
		Options: opts, task: ops.Task{Job: opts.Job, Index: opts.Task, CPUs: opts.CPUs},
		engine: &lanes.Engine{Backend: opts.Backend, Ranks: opts.CPUs, Timeout: opts.Timeout},
		memory: quota.New(opts.MaxBytes), sessions: map[uint64]*session{},
	}
	if err := s.engine.Probe(); err != nil {
		return nil, err
	}
	for i := range opts.CPUs {
		// An incarnation tells a client that the worker has restarted. It is never 0.
		s.devices = append(s.devices, &wire.Device{
			Name: s.task.Name(i), Type: "CPU", Memory: opts.MaxBytes, Incarnation: rand.Uint64() | 1,
		})
	}
	s.lifetime, s.end = context.WithCancelCause(context.Background())
	s.running.Go(func() {
		for tick := time.Tick(sweepPeriod); ; {
			select {
			case <-tick:
				s.sweep()
			case <-s.lifetime.Done():
				return
			}
		}
	})
	return s, nil
}

// sweep evicts the contexts whose clients have gone quiet. A call that computes
// counts as a sign of life. One that waits for a peer does not, or a client that
// vanished in a collective would keep its context.
func (s *service) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, c := range s.sessions {
		if c.env.Busy() {
			c.seen = now
		} else if c.keepAlive > 0 && now.Sub(c.seen) > c.keepAlive {
			s.Log.Info("context expired", "context", c.id, "keep_alive", c.keepAlive)
			s.evict(c, fmt.Sprintf("expired after %v without a call", c.keepAlive))
		}
	}
}

// evict aborts a context's calls. It is freed when the last has returned.
func (s *service) evict(c *session, why string) {
	cause := status.Errorf(codes.Aborted, "context %d %s", c.id, why)
	delete(s.sessions, c.id)
	c.abort(cause)
	s.rendezvous.EndStep(int64(c.id), cause)
	s.drop(c)
}

func (s *service) drop(c *session) {
	c.holders--
	if c.holders == 0 {
		go func() { // closing a backend is too slow to do under the lock
			defer s.running.Done()
			c.free()
		}()
	}
}

// acquire returns a context, which the caller must release.
func (s *service) acquire(id uint64) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(id)
	if err == nil {
		c.holders++
		s.calls++
	}
	return c, err
}

func (s *service) release(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.seen = time.Now()
	s.drop(c)
	s.calls--
	if s.calls == 0 && s.drained != nil {
		close(s.drained)
	}
}

func (s *service) find(id uint64) (*session, error) {
	c := s.sessions[id]
	switch {
	case s.drained != nil:
		return nil, errStopping()
	case c == nil:
		return nil, status.Errorf(codes.Aborted,
			"there is no context %d: it has expired or been closed, or the worker has restarted", id)
	}
	c.seen = time.Now()
	return c, nil
}

// drain refuses new calls, and waits for the others.
func (s *service) drain(ctx context.Context) error {
	s.mu.Lock()
	if s.drained == nil {
		s.drained = make(chan struct{})
		if s.calls == 0 {
			close(s.drained)
		}
	}
	idle := s.calls == 0
	s.mu.Unlock()
	if idle {
		return nil
	}
	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("aborted the calls in progress: %w", context.Cause(ctx))
	}
}

// stop aborts every call, and waits until every context is freed.
func (s *service) stop() {
	s.end(errStopping())
	s.mu.Lock()
	for _, c := range s.sessions {
		s.evict(c, "ended with the worker")
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *service) create(id uint64) (*session, error) {
	switch {
	case s.drained != nil:
		return nil, errStopping()
	case len(s.sessions) >= s.MaxContexts:
		return nil, status.Errorf(codes.ResourceExhausted, "the worker has %d contexts, which is its limit",
			len(s.sessions))
	}
	s.running.Add(1)
	s.sessions[id] = newSession(s, id)
	return s.sessions[id], nil
}

func (s *service) createMaster(id uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[id] != nil {
		return status.Errorf(codes.InvalidArgument, "context %d exists already", id)
	}
	c, err := s.create(id)
	if err == nil {
		c.master = true
	}
	return err
}

func (s *service) CreateContext(
	_ context.Context, req *wire.CreateContextRequest,
) (*wire.CreateContextResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch old := s.sessions[req.Context]; {
	case s.drained != nil:
		return nil, errStopping()
	case old == nil:
	case old.master:
		return nil, status.Errorf(codes.InvalidArgument, "context %d belongs to the worker's own process", old.id)
	case req.View < old.view:
		return nil, status.Errorf(codes.InvalidArgument, "context %d exists with view %d, which is later than %d",
			old.id, old.view, req.View)
	default:
		s.evict(old, "was replaced")
	}
	if req.ClearExisting {
		for _, c := range s.sessions {
			if !c.master {
				s.evict(c, "was cleared by a new one")
			}
		}
	}
	c, err := s.create(req.Context)
	if err != nil {
		return nil, err
	}
	if err := c.peers.update(req.Server); err != nil {
		s.evict(c, "could not be made")
		return nil, err
	}
	c.view, c.keepAlive = req.View, time.Duration(max(0, min(req.KeepAliveSecs, 1<<32)))*time.Second
	return &wire.CreateContextResponse{Devices: s.devices}, nil
}

func (s *service) UpdateContext(_ context.Context, req *wire.UpdateContextRequest) (*wire.Devices, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(req.Context)
	if err != nil {
		return nil, err
	}
	if req.View != c.view+1 {
		return nil, status.Errorf(codes.InvalidArgument, "context %d has view %d, so the next is %d, not %d",
			c.id, c.view, c.view+1, req.View)
	}
	answer := new(wire.Devices)
	if len(req.Devices) > 0 { // otherwise the cluster has not changed
		if err := c.peers.update(req.Server); err != nil {
			return nil, err
		}
		answer.Devices = s.devices
	}
	c.view++
	return answer, nil
}

func (s *service) KeepAlive(_ context.Context, req *wire.KeepAliveRequest) (*wire.KeepAliveResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(req.Context)
	if err != nil {
		return nil, err
	}
	return &wire.KeepAliveResponse{View: c.view}, nil
}

func (s *service) CloseContext(_ context.Context, req *wire.CloseContextRequest) (*wire.Empty, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.sessions[req.Context]; c != nil && !c.master && req.View >= c.view {
		s.evict(c, "was closed")
	}
	return new(wire.Empty), nil
}

func (s *service) GetStatus(context.Context, *wire.Empty) (*wire.Devices, error) {
	return &wire.Devices{Devices: s.devices}, nil
}

func (s *service) RecvTensor(ctx context.Context, req *wire.RecvTensorRequest) (*wire.RecvTensorResponse, error) {
	ctx, cancel := join(ctx, s.lifetime)
	defer cancel()
	v, err := s.rendezvous.Receive(ctx, req.Step, req.Key)
	if err != nil {
		return nil, err
	}
	t, err := v.Encode()
	return &wire.RecvTensorResponse{Tensor: t}, err
}

// join returns a context that ends with either of two, for the same cause.
func join(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(a)
	stop := context.AfterFunc(b, func() { cancel(context.Cause(b)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
