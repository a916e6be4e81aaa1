package gpu

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// closeTimeout bounds the orderly end of a communicator, after which it is aborted.
const closeTimeout = 10 * time.Second

// interruptAfter is how long a job that has ended waits for a lane's thread to come
// out of NCCL by itself. Most hangs are on the GPU, and leave the thread free.
const interruptAfter = 100 * time.Millisecond

// run is the lane's thread, which ends with it. Some versions of NCCL tie a
// communicator to the thread that last called it, so this one makes, uses and
// closes the lane's. It tells joined how the making of each went.
func (l *lane) run(ctx context.Context, ids []nccl.ID, joined chan<- error) {
	runtime.LockOSThread()
	stopped := make(chan struct{})
	var guard sync.WaitGroup
	guard.Go(func() { l.guard(stopped) })
	defer func() {
		close(stopped)
		guard.Wait()
		l.endErr = errors.Join(l.endErr, l.endComms())
	}()
	for _, g := range l.groups {
		err := l.join(ctx, g, ids[g])
		joined <- err
		if err != nil {
			return
		}
	}
	l.serve()
}

// guard frees the lane's thread if the job ends while a launch waits to connect to a peer.
func (l *lane) guard(stopped <-chan struct{}) {
	select {
	case <-stopped:
		return
	case <-l.rank.job.Done():
	}
	var interrupting sync.WaitGroup
	defer interrupting.Wait()
	for seen := 0; ; {
		select {
		case <-stopped:
			return
		case <-time.After(interruptAfter):
		}
		l.mu.Lock()
		for _, comm := range l.comms[seen:] {
			interrupting.Go(func() {
				err := comm.Interrupt()
				l.mu.Lock()
				defer l.mu.Unlock()
				l.endErr = errors.Join(l.endErr, err)
			})
		}
		seen = len(l.comms)
		l.mu.Unlock()
	}
}

// join makes a group's communicator, and sends a byte down each of its channels.
// NCCL connects a channel on first use, and holds back the whole batch until the
// peer comes; which that peer may do only after another of the batch's transfers.
func (l *lane) join(ctx context.Context, group int, id nccl.ID) error {
	r, layout := l.rank, l.rank.job.layout
	comm, err := r.device.NewBlockingComm(ctx, id, len(layout.Groups[group]), layout.Position(group, r.id))
	if err != nil {
		return err
	}
	l.mu.Lock()
	r.comms[group], l.comms = comm, append(l.comms, comm)
	l.mu.Unlock()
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
	return comm.Wait(ctx, l.stream)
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
	return errors.Join(err, nccl.AbortAll(l.comms...))
}
