package gpu

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// closeTimeout bounds the orderly end of a communicator, after which it is aborted.
const closeTimeout = 10 * time.Second

// groupAbortVersion is the first NCCL whose aborts can share a group call.
const groupAbortVersion = 22200

// run is the lane's thread, which ends with it. Some versions of NCCL tie a
// communicator to the thread that last called it, so this one makes, uses and
// closes the lane's. It tells joined how the making of each went.
func (l *lane) run(ctx context.Context, ids []nccl.ID, joined chan<- error) {
	runtime.LockOSThread()
	defer func() { l.endErr = l.endComms() }()
	for _, g := range l.groups {
		err := l.join(ctx, g, ids[g])
		joined <- err
		if err != nil {
			return
		}
	}
	l.serve()
}

// join makes a group's communicator, and sends a byte down each of its channels.
// NCCL connects a channel on first use, and holds back the whole batch until the
// peer comes; which that peer may do only after another of the batch's transfers.
func (l *lane) join(ctx context.Context, group int, id nccl.ID) error {
	r, layout := l.rank, l.rank.job.layout
	comm, err := r.device.NewComm(ctx, id, len(layout.Groups[group]), layout.Position(group, r.id))
	if err != nil {
		return err
	}
	r.comms[group], l.comms, l.latest = comm, append(l.comms, comm), comm
	err = nccl.Group(func() (err error) {
		for _, ch := range layout.Channels {
			switch {
			case err != nil || ch.Group != group || ch.From == ch.To:
			case ch.From == r.id:
				err = comm.Send(l.token, 1, tensor.Uint8, layout.Position(group, ch.To), l.stream)
			case ch.To == r.id:
				err = comm.Recv(l.token, 1, tensor.Uint8, layout.Position(group, ch.From), l.stream)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return poll.Until(ctx, func() (bool, error) {
		if ready, err := comm.Ready(); !ready {
			return false, err
		}
		return l.stream.Done()
	})
}

// endComms closes the communicators in turn while all is well, and aborts the rest.
func (l *lane) endComms() (err error) {
	j := l.rank.job
	if errors.Is(j.Err(), backend.ErrClosed) && backend.AllIdle(j.lanes) {
		for ; len(l.comms) > 0 && err == nil; l.comms = l.comms[1:] {
			ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
			err = l.comms[0].Close(ctx)
			cancel()
			j.commsClosed.Add(1)
		}
	}
	// A call that is still in progress holds the thread's state until it is aborted.
	if i := slices.Index(l.comms, l.latest); i > 0 {
		l.comms[0], l.comms[i] = l.comms[i], l.comms[0]
	}
	return errors.Join(err, abort(l.comms))
}

// abort ends communicators together, since each abort waits for all the GPU's work.
func abort(comms []*nccl.Comm) error {
	errs := make([]error, len(comms))
	if version, _ := nccl.Version(); version < groupAbortVersion && len(comms) > 1 {
		var aborting sync.WaitGroup
		for i, comm := range comms {
			aborting.Go(func() { errs[i] = comm.Abort() })
		}
		aborting.Wait()
		return errors.Join(errs...)
	}
	return nccl.Group(func() error {
		for i, comm := range comms {
			errs[i] = comm.Abort()
		}
		return errors.Join(errs...)
	})
}
