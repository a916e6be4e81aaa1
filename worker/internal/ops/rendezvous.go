package ops

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A Rendezvous holds each tensor from its _Send until it is received. A worker
// has one for all its contexts, since RecvTensor names only a step. The zero
// Rendezvous is ready to use.
type Rendezvous struct {
	mu    sync.Mutex
	steps map[int64]map[string]*slot
}

// A slot lasts while it has a value or a receiver.
type slot struct {
	ready   chan struct{}
	awaited bool
	sender  *Env // set with value
	value   Value
	err     error
}

// slot returns a key's slot, and makes it if need be.
func (r *Rendezvous) slot(step int64, key string) *slot {
	if r.steps == nil {
		r.steps = map[int64]map[string]*slot{}
	}
	if r.steps[step] == nil {
		r.steps[step] = map[string]*slot{}
	}
	if r.steps[step][key] == nil {
		r.steps[step][key] = &slot{ready: make(chan struct{})}
	}
	return r.steps[step][key]
}

func (r *Rendezvous) remove(step int64, key string, s *slot) {
	if r.steps[step][key] != s {
		return
	}
	if s.sender != nil {
		s.sender.Account.Refund(s.value.Bytes() + int64(len(key)))
	}
	delete(r.steps[step], key)
	if len(r.steps[step]) == 0 {
		delete(r.steps, step)
	}
}

func (r *Rendezvous) send(sender *Env, step int64, key string, v Value) error {
	size := v.Bytes() + int64(len(key))
	if err := sender.Account.Charge(size); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.slot(step, key)
	if s.sender != nil {
		sender.Account.Refund(size)
		return status.Errorf(codes.Aborted, "%q is sent twice", key)
	}
	s.sender, s.value = sender, v
	close(s.ready)
	return nil
}

// Receive waits for a tensor, and takes it.
func (r *Rendezvous) Receive(ctx context.Context, step int64, key string) (Value, error) {
	if strings.Count(key, ";") != 4 {
		return Value{}, invalid("%q is no rendezvous key", key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.slot(step, key)
	if s.awaited {
		return Value{}, status.Errorf(codes.Aborted, "%q is received twice", key)
	}
	s.awaited = true
	r.mu.Unlock()
	select {
	case <-s.ready:
	case <-ctx.Done():
	}
	r.mu.Lock()
	r.remove(step, key, s)
	if s.sender == nil {
		return Value{}, cmp.Or(s.err, wire.Cause(ctx))
	}
	return s.value, nil
}

// EndStep drops what was sent in a step, and fails those who wait in it.
func (r *Rendezvous) EndStep(step int64, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, s := range r.steps[step] {
		r.remove(step, key, s)
		if s.sender == nil {
			s.err = cause
			close(s.ready)
		}
	}
}

// Forget drops what a context has sent, in any step.
func (r *Rendezvous) Forget(sender *Env) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for step, slots := range r.steps {
		for key, s := range slots {
			if s.sender == sender {
				r.remove(step, key, s)
			}
		}
	}
}

// rendezvousKey returns the sender's device, and the key that both ends derive.
func rendezvousKey(n *node) (sender, key string, err error) {
	from, errFrom := attr[wire.Attr_S](n, "send_device")
	incarnation, errIncarnation := attr[wire.Attr_I](n, "send_device_incarnation")
	to, errTo := attr[wire.Attr_S](n, "recv_device")
	name, errName := attr[wire.Attr_S](n, "tensor_name")
	key = fmt.Sprintf("%s;%016x;%s;%s;0:0", from.S, uint64(incarnation.I), to.S, name.S)
	return string(from.S), key, cmp.Or(errFrom, errIncarnation, errTo, errName)
}

func send(in *invocation) (Value, error) {
	_, key, err := rendezvousKey(in.node)
	if err != nil {
		return Value{}, err
	}
	if _, err := in.in[0].Encode(); err != nil {
		return Value{}, err
	}
	return Value{}, in.env.Rendezvous.send(in.env, in.step, key, in.in[0])
}

func receive(in *invocation) (Value, error) {
	sender, key, err := rendezvousKey(in.node)
	if err != nil {
		return Value{}, err
	}
	late := wire.Fault(codes.DeadlineExceeded, finding.TensorTimedOut{Sender: sender, Timeout: in.env.Timeout})
	ctx, cancel := context.WithTimeoutCause(in.ctx, in.env.Timeout, late)
	defer cancel()
	in.park()
	if _, err := in.env.Device(sender, 0); err == nil {
		return in.env.Rendezvous.Receive(ctx, in.step, key)
	}
	m, err := in.env.Fetch(ctx, sender, &wire.RecvTensorRequest{Step: in.step, Key: key})
	if err != nil {
		return Value{}, cmp.Or(wire.Cause(ctx), err)
	}
	t, err := Decode(m, in.account)
	return Value{Tensor: t}, err
}
