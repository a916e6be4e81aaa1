package cluster

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/tensor"
)

var kinds = [...]mpi.Kind{
	backend.AllReduce: mpi.AllReduce, backend.AllGather: mpi.AllGather, backend.ReduceScatter: mpi.ReduceScatter,
	backend.AllToAll: mpi.AllToAll, backend.Broadcast: mpi.Broadcast, backend.Reduce: mpi.Reduce,
	backend.Send: mpi.Send, backend.Recv: mpi.Recv,
}

type lane struct {
	*backend.Inbox
	job   *job
	id    backend.LaneID
	calls []call // for the batch at the head; the slots are reused
}

type phase int

const (
	queued phase = iota
	meeting
	moving
	stuck // met an op that differs
	done
)

type call struct {
	op      *backend.Op
	phase   phase
	request mpi.Request
	header  []byte // the signature, then its complement
}

const signatureBytes = 16

func (l *lane) Issue(batch []backend.Op) (backend.Ticket, error) {
	j := l.job
	if err := j.layout.Check(l.id, batch, j.owns); err != nil {
		return 0, err
	}
	for i := range batch {
		op := &batch[i]
		in, out := op.Sizes(l.id.Rank, len(j.layout.Groups[op.Group]))
		if max(in, out)/max(op.DType.Size(), 1) > mpi.MaxCount {
			return 0, fmt.Errorf("rank %d: %v: MPI takes at most %d elements in a buffer",
				l.id.Rank, op.Kind, mpi.MaxCount)
		}
	}
	if err := j.Err(); err != nil {
		return 0, err
	}
	return l.Put(batch), nil
}

func (l *lane) Wait(ctx context.Context, t backend.Ticket) error {
	return l.Progress.Wait(ctx, t, &l.job.Failure)
}

func (l *lane) serve() {
	for j := l.job; j.Err() == nil; {
		batch := l.Take()
		if batch == nil {
			l.Await(j.Done())
		} else if err := l.run(batch); err != nil {
			j.Abort(fmt.Errorf("rank %d: %w", l.id.Rank, err))
		} else {
			l.Leave()
		}
	}
}

func (l *lane) run(batch []backend.Op) error {
	for len(l.calls) < len(batch) {
		header, err := l.job.Alloc(l.id.Rank, 2*signatureBytes)
		if err != nil {
			return err
		}
		l.calls = append(l.calls, call{header: prefix(header, header.Len())})
	}
	calls := l.calls[:len(batch)]
	for i := range calls {
		calls[i].op, calls[i].phase = &batch[i], queued
	}
	for pace := (poll.Backoff{}); l.job.Err() == nil; {
		finished, moved, data := true, false, false
		for i := range calls {
			c := &calls[i]
			before := c.phase
			if c.phase == queued && slices.ContainsFunc(calls[:i], c.waitsFor) {
				finished = false
				continue
			}
			if err := l.advance(c); err != nil {
				return fmt.Errorf("%v in group %v: %w", c.op.Kind, l.job.layout.Groups[c.op.Group], err)
			}
			finished, moved, data = finished && c.phase == done, moved || c.phase != before, data || c.phase == moving
		}
		switch {
		case finished:
			return nil
		case moved:
			pace = poll.Backoff{}
		case data: // MPI moves data only while it is polled
			poll.Yield()
		default:
			pace.Pause()
		}
	}
	return l.job.Err()
}

// waitsFor reports whether an earlier call of the batch still holds c's channel.
func (c *call) waitsFor(earlier call) bool {
	a, b := c.op, earlier.op
	if earlier.phase == done || a.Group != b.Group {
		return false
	}
	if a.Kind.PointToPoint() || b.Kind.PointToPoint() {
		return a.Kind == b.Kind && a.Peer == b.Peer
	}
	return true
}

// advance takes a call to its next phase, if it is ready for it.
func (l *lane) advance(c *call) (err error) {
	world, layout, op := l.job.world, l.job.layout, c.op
	if c.phase == stuck || c.phase == done {
		return nil
	}
	if c.phase != queued {
		if ended, err := world.Test(c.request); !ended {
			return err
		}
	}
	n := len(layout.Groups[op.Group])
	in, out := op.Sizes(l.id.Rank, n)
	next := mpi.Call{Kind: kinds[op.Kind], Comm: l.job.comms[op.Group], Peer: layout.Position(op.Group, op.Peer)}
	header := signature(op)
	switch c.phase {
	case queued:
		// The maximum of the signatures and of their complements equals one's own
		// exactly when all are equal: of 3 and 5, the rank with 5 sees the maximum 5, but
		// ^3 in place of its own ^5. A receiver just compares the sender's.
		copy(c.header, header[:])
		if !op.Kind.PointToPoint() {
			next.Kind, next.Reduce = mpi.AllReduce, tensor.Max
		}
		next.In, next.Out, next.Count, next.DType = c.header, c.header, len(c.header)/8, tensor.Uint64
		c.phase = meeting
	case meeting:
		if !slices.Equal(c.header, header[:]) {
			c.phase = stuck
			return nil
		}
		if op.Kind == backend.Barrier {
			c.phase = done
			return nil
		}
		next.In, next.Out = prefix(op.In, in), prefix(op.Out, out)
		next.Count, next.DType, next.Reduce = op.Count, op.DType, op.Reduce
		if op.Kind == backend.Broadcast {
			copy(next.Out, next.In)
		}
		c.phase = moving
		if op.Count == 0 && !op.Kind.PointToPoint() {
			c.phase = done
			return nil
		}
	default:
		if op.Kind.Reduces() {
			kernel.For(op.DType, op.Reduce).Finish(prefix(op.Out, out), n)
		}
		c.phase = done
		return nil
	}
	c.request, err = world.Start(next)
	return err
}

// signature encodes what an op's members must agree on, and its complement.
func signature(op *backend.Op) (s [2 * signatureBytes]byte) {
	s[0] = byte(min(op.Kind, backend.Send))
	if op.Kind != backend.Barrier {
		s[1] = byte(slices.Index(kernel.Types, op.DType))
		binary.LittleEndian.PutUint64(s[8:], uint64(op.Count))
	}
	if op.Kind.Reduces() {
		s[2] = byte(slices.Index(kernel.Reductions, op.Reduce))
	}
	if op.Kind.Rooted() {
		binary.LittleEndian.PutUint32(s[4:], uint32(op.Peer))
	}
	for i := range signatureBytes {
		s[signatureBytes+i] = ^s[i]
	}
	return s
}
