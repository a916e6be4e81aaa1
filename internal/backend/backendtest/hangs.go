package backendtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/tensor"
)

// hangTimeout is how long an op must stay unfinished to count as hung. A slow
// machine can only make these cases pass; it cannot make them fail.
const hangTimeout = 100 * time.Millisecond

func (r *rank) hangs(wait func(context.Context) error) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, hangTimeout)
	defer cancel()
	if err := wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
		r.Errorf("rank %d: the op ended with %v, and should hang", r.id, err)
	}
}

// RunHangs runs the cases that leave ops unfinished.
func (s Subject) RunHangs(t *testing.T) {
	s.each(t, "abort ends a hang", false, func(r *rank) {
		op := r.op(backend.AllReduce, all, 0, 8, 1)
		r.do(op)
		if r.id != 0 {
			time.Sleep(5 * hangTimeout) // stay, or real NCCL would report the peer lost
			return
		}
		wait := r.issue(op)
		r.hangs(wait)
		r.holds("a buffer written during the hang", r.op(backend.Send, all, 0, 8, 3), 3)
		cause := errors.New("enough")
		time.AfterFunc(time.Millisecond, func() { r.job.Abort(cause) })
		if err := wait(r.ctx); !errors.Is(err, cause) {
			r.Errorf("the wait ended with %v, want %v", err, cause)
		}
		r.job.Abort(errors.New("a later cause"))
		if _, err := r.job.Lane(0, all).Issue([]backend.Op{op}); !errors.Is(err, cause) {
			r.Errorf("issuing after the abort gave %v, want %v", err, cause)
		}
	})
	s.each(t, "closing ends work in several groups", false, func(r *rank) {
		a, b := r.op(backend.AllReduce, all, 0, 8, 1), r.op(backend.AllReduce, reversed, 0, 8, 1)
		r.do(a)
		r.do(b)
		if r.id != 0 {
			time.Sleep(5 * hangTimeout)
			return
		}
		r.issue(b)
		r.issue(a)
		r.hangs(r.issue(r.op(backend.Send, reversed, 1, 1, 1))) // on a channel that is not connected
	})
	s.each(t, "closing ends a batch that waits to connect its second group", false, func(r *rank) {
		a := r.op(backend.AllReduce, all, 0, 8, 1)
		r.do(a)
		if r.id != 0 {
			time.Sleep(5 * hangTimeout)
			return
		}
		r.hangs(r.issue(a, r.op(backend.Send, reversed, 1, 1, 1)))
	})
	s.each(t, "an op leaves while the next waits to connect", false, func(r *rank) {
		a := r.op(backend.AllReduce, all, 0, 8, 1)
		r.do(a)
		if r.id != 0 {
			time.Sleep(hangTimeout / 2) // for rank 0 to reach its send
			r.do(a)
			time.Sleep(2 * hangTimeout)
			return
		}
		wait := r.issue(a)
		r.issue(r.op(backend.Send, reversed, 1, 1, 1))
		r.must(wait(r.ctx))
		r.holds("the second sum", a, r.n*r.n)
	})
	if s.Hardware {
		return
	}
	for _, c := range []struct {
		name   string
		differ func(*backend.Op)
	}{
		{"kind", func(op *backend.Op) { op.Kind = backend.AllReduce }},
		{"count", func(op *backend.Op) { op.Count-- }},
		{"type", func(op *backend.Op) { op.DType = tensor.Float32 }},
		{"reduction", func(op *backend.Op) { op.Reduce = tensor.Max }},
		{"root", func(op *backend.Op) { op.Peer = 1 }},
	} {
		s.each(t, "a different "+c.name+" hangs", false, func(r *rank) {
			op := r.op(backend.Reduce, all, 0, 8, 1)
			if r.id == 1 {
				c.differ(&op)
			}
			r.hangs(r.issue(op))
		})
	}
	s.each(t, "groups in opposite orders hang", false, func(r *rank) {
		a, b := r.op(backend.AllReduce, all, 0, 8, 1), r.op(backend.AllReduce, reversed, 0, 8, 1)
		if r.id == 0 {
			a, b = b, a
		}
		wait := r.issue(a)
		r.issue(b)
		r.hangs(wait)
		// A rank that closed now could abort a first. Its b would then run, and end its peer's hang.
		if s.Meet != nil {
			r.must(s.Meet(r.ctx))
		}
	})
	s.each(t, "sends are not buffered", false, func(r *rank) {
		wait := r.issue(r.op(backend.Send, all, (r.id+1)%r.n, 1, 1))
		r.issue(r.op(backend.Recv, all, (r.id+r.n-1)%r.n, 1, 1))
		r.hangs(wait)
	})
	s.each(t, "a transfer of another size hangs", false, func(r *rank) {
		if r.id < 2 {
			r.hangs(r.issue(r.op(backend.Send+backend.Kind(r.id), all, 1-r.id, 4+r.id, 1)))
		}
	})
	s.each(t, "a root waits for its group", false, func(r *rank) {
		if r.id == 0 {
			r.hangs(r.issue(r.op(backend.Broadcast, all, 0, 1, 1)))
		}
	})
}
