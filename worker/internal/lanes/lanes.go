// Package lanes lets ranks that arrive in separate calls meet in collectives.
//
// Each device is a rank with one FIFO lane, and ops pair by position, as they do
// on a backend. Unlike a backend, a lane knows what each op is. It compares the
// heads before any data moves, so a swap is an error and never a wrong sum.
package lanes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// An Op is one rank's part in a collective.
type Op struct {
	Name       string
	Rank       int
	Group, Key int64
	Size       int64 // of the group; see CheckSize
	Kind       graph.Kind
	Reduce     tensor.Reduction
	Root       bool
	// Input gives only a type and a shape if the op receives a broadcast.
	Input *tensor.Tensor
	// Call, unless nil, identifies a call that holds all the op's peers. The op
	// meets no other call's.
	Call any
	// Step, unless 0, is shared by the parts of one call that a client has split.
	Step int64
	// Own means that those parts hold all the op's peers, so it meets no other step's.
	Own bool
	// Timeout, unless 0, replaces the Engine's.
	Timeout time.Duration
}

func (o *Op) describe() finding.DeviceOp {
	return finding.DeviceOp{
		Device: o.Rank, Name: o.Name, Group: o.Group, GroupSize: o.Size, Key: o.Key,
		Kind: o.Kind, Reduce: o.Reduce, Input: fmt.Sprint(o.Input),
	}
}

func describe(entries ...*entry) (ops []finding.DeviceOp) {
	for _, e := range entries {
		ops = append(ops, e.describe())
	}
	return ops
}

type entry struct {
	*Op
	met    bool // it has left its lane, and done will be closed
	done   chan struct{}
	result *tensor.Tensor
	err    error
}

// A group's members are the first ranks to use its key.
type group struct {
	size    int64
	members []int
	broken  error
}

// A Set is the lanes of one context. It is safe for concurrent use.
type Set struct {
	jobs jobs

	mu     sync.Mutex
	lanes  [][]*entry
	groups map[int64]*group
	steps  map[int64]*step
}

// New returns a lane for each of the engine's ranks.
func New(e *Engine, account *quota.Account) *Set {
	return &Set{
		jobs: jobs{Engine: e, account: account}, lanes: make([][]*entry, e.Ranks), groups: map[int64]*group{},
		steps: map[int64]*step{},
	}
}

// Close frees the backends. No call of Run may be in progress.
func (s *Set) Close() { s.jobs.close() }

// Run issues an op and returns its result, which is the caller's to keep.
func (s *Set) Run(ctx context.Context, op *Op) (*tensor.Tensor, error) {
	e := &entry{Op: op, done: make(chan struct{})}
	if err := s.issue(ctx, e); err != nil {
		return nil, err
	}
	timeout := cmp.Or(op.Timeout, s.jobs.Timeout)
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-e.done:
	case <-ctx.Done():
		s.withdraw(e, func() error { return wire.Cause(ctx) })
	case <-timer.C:
		s.withdraw(e, func() error {
			hang := finding.GroupTimedOut{Group: op.Group, Timeout: timeout, Ops: describe(s.heads()...)}
			return wire.Fault(codes.DeadlineExceeded, hang)
		})
	}
	<-e.done
	return e.result, e.err
}

// Break fails a group's ops, now and from now on. A member that misses an op is
// out of step: its next op with that key would meet its peers' previous one.
func (s *Set) Break(key int64, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// If the group cannot be recorded, it has had no op, and memory is short for its first.
	if _, err := s.group(key); err == nil {
		s.fail(key, cause, true)
		s.advance()
	}
}

func (s *Set) group(key int64) (*group, error) {
	if s.groups[key] == nil {
		if err := s.jobs.account.Charge(quota.Overhead); err != nil {
			return nil, err
		}
		s.groups[key] = new(group)
	}
	return s.groups[key], nil
}

func (s *Set) issue(ctx context.Context, e *entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return wire.Cause(ctx)
	}
	g, err := s.group(e.Group)
	if err != nil {
		return err
	}
	member := slices.Contains(g.members, e.Rank)
	g.size = cmp.Or(g.size, e.Size)
	switch {
	case g.broken != nil:
		return wire.At(fmt.Sprintf("group %d is out of step, so use a new group key; it failed with", e.Group),
			g.broken)
	case g.size != e.Size:
		return wire.Fault(codes.InvalidArgument, finding.GroupSizeDiffers{Op: e.describe(), Size: g.size})
	case !member && len(g.members) == int(g.size):
		return wire.Fault(codes.InvalidArgument, finding.GroupFull{Op: e.describe(), Members: g.members})
	case !member:
		g.members = append(g.members, e.Rank)
		slices.Sort(g.members)
	}
	twin := s.twin(e)
	s.lanes[e.Rank] = append(s.lanes[e.Rank], e)
	if twin != nil {
		s.fail(e.Group, wire.Fault(codes.FailedPrecondition, finding.KeyIssuedTwice{Ops: describe(twin, e)}), true)
	}
	s.advance()
	return nil
}

// CheckSize refuses a group that a worker with that many devices cannot fill.
func CheckSize(size int64, devices int) error {
	if size < 1 || size > int64(devices) {
		return status.Errorf(codes.InvalidArgument,
			"a group of size %d does not fit a worker with %s; groups cannot span workers",
			size, text.Count(devices, "device"))
	}
	return nil
}

func (s *Set) withdraw(e *entry, why func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.met {
		return
	}
	cause := why()
	if e.Call == nil {
		s.fail(e.Group, cause, true)
	} else {
		s.finish(e, cause) // its peers end with its call, so the group stays in step
	}
	s.advance()
}

func (s *Set) heads() (heads []*entry) {
	for _, lane := range s.lanes {
		if len(lane) > 0 {
			heads = append(heads, lane[0])
		}
	}
	return heads
}

// advance starts the instances that have met, and fails those that never can.
func (s *Set) advance() {
	for moved := true; moved; {
		heads := s.heads()
		moved = slices.ContainsFunc(heads, func(e *entry) bool { return s.meet(e.Group, heads) })
		if !moved && len(heads) == len(s.lanes) {
			err := wire.Fault(codes.FailedPrecondition, finding.DevicesDeadlocked{Ops: describe(heads...)})
			for _, e := range heads {
				s.fail(e.Group, err, e.Call == nil)
			}
			moved = true
		}
	}
}

// meet reports whether a group's ops have left the heads of their lanes.
func (s *Set) meet(key int64, heads []*entry) bool {
	members := slices.DeleteFunc(slices.Clone(heads), func(e *entry) bool { return e.Group != key })
	if err := compare(members); err != nil {
		s.fail(key, err, slices.ContainsFunc(members, func(e *entry) bool { return e.Call == nil }))
		return true
	}
	met := len(members) == int(members[0].Size)
	if err := s.checkSteps(members, met); err != nil {
		s.fail(key, err, true)
		return true
	}
	if !met {
		return false
	}
	for _, e := range members {
		s.leave(e)
	}
	go s.jobs.run(members)
	return true
}

func compare(members []*entry) error {
	first, roots := members[0], 0
	for _, e := range members {
		switch {
		case e.Key != first.Key || e.Call != first.Call:
			return wire.Fault(codes.FailedPrecondition, finding.DevicesSwapped{Ops: describe(first, e)})
		case e.Kind != first.Kind || e.Reduce != first.Reduce || e.Input.DType() != first.Input.DType() ||
			!slices.Equal(e.Input.Shape(), first.Input.Shape()):
			return wire.Fault(codes.InvalidArgument, finding.DevicesDisagree{Ops: describe(first, e)})
		case e.Root:
			roots++
		}
	}
	if first.Kind == graph.Broadcast && len(members) == int(first.Size) && roots != 1 {
		return wire.Fault(codes.InvalidArgument, finding.SendersMiscounted{Senders: roots, Ops: describe(members...)})
	}
	return nil
}

// fail ends the group's waiting ops and, if forGood, its later ones.
func (s *Set) fail(key int64, cause error, forGood bool) {
	if g := s.groups[key]; forGood && g.broken == nil {
		g.broken = cause
	}
	for _, e := range slices.Concat(s.lanes...) {
		if e.Group == key {
			s.finish(e, cause)
		}
	}
}

func (s *Set) leave(e *entry) {
	e.met = true
	s.lanes[e.Rank] = slices.DeleteFunc(s.lanes[e.Rank], func(other *entry) bool { return other == e })
}

func (s *Set) finish(e *entry, err error) {
	s.leave(e)
	e.err = err
	close(e.done)
}
