package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/poll"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// maxInFlight keeps a lane well below the depth at which CUDA's launch queue
// makes a call block, where no abort could reach it.
const maxInFlight = 128

// Waking a thread takes as long as a small collective. So where there are cores to
// spare, a waiter and an idle lane poll for spinFor before they sleep, and a lane
// with work in flight for watchFor, after which a sleep adds 2% at most.
const (
	spinFor  = 300 * time.Microsecond
	watchFor = 50 * time.Millisecond
)

// A lane is a stream, and the thread that feeds and watches it. Issue only hands
// a batch over, since a first launch waits while NCCL connects to the peers.
type lane struct {
	rank     *rank
	id       backend.LaneID
	groups   []int // in the order in which their communicators are made
	stream   *nccl.Stream
	token    nccl.Buffer // what a barrier reduces
	progress backend.Progress
	inbox    *backend.Inbox

	// The rest belongs to the thread.
	comms    []*nccl.Comm
	inFlight backend.Queue[*nccl.Event] // one behind each launched batch
	spare    []*nccl.Event
	endErr   error
}

func newLane(r *rank, id backend.LaneID) (*lane, error) {
	token, err := r.job.Alloc(r.id, 1)
	if err != nil {
		return nil, err
	}
	stream, err := r.device.NewStream()
	return &lane{rank: r, id: id, stream: stream, token: memory(token), inbox: backend.NewInbox()}, err
}

func (l *lane) Issue(batch []backend.Op) (backend.Ticket, error) {
	j := l.rank.job
	if err := j.layout.Check(l.id, batch, j.owns); err != nil {
		return 0, err
	}
	j.issuing.RLock()
	defer j.issuing.RUnlock()
	if err := j.Err(); err != nil {
		return 0, err
	}
	return l.inbox.Put(batch, &l.progress), nil
}

func (l *lane) Wait(ctx context.Context, t backend.Ticket) error {
	if l.rank.job.spin && !l.progress.Left(t) {
		runtime.Gosched() // whoever the caller has just woken is queued behind it
		poll.Spin(spinFor, func() bool { return l.progress.Left(t) })
	}
	return l.progress.Wait(ctx, t, &l.rank.job.Failure)
}

// run is the lane's thread, which ends with it. Some versions of NCCL tie a
// communicator to the thread that last called it, so this one makes, uses and
// closes the lane's. It tells joined how the making of each went.
func (l *lane) run(ctx context.Context, ids []nccl.ID, joined chan<- error) {
	runtime.LockOSThread()
	defer l.endComms()
	r, layout := l.rank, l.rank.job.layout
	for _, g := range l.groups {
		comm, err := r.device.NewComm(ctx, ids[g], len(layout.Groups[g]), layout.Position(g, r.id))
		if joined <- err; err != nil {
			return
		}
		r.comms[g], l.comms = comm, append(l.comms, comm)
	}
	l.serve()
}

// serve runs the lane until the job ends.
func (l *lane) serve() {
	j := l.rank.job
	for pace := j.pace(); j.Err() == nil; {
		moved, err := l.step()
		switch {
		case err != nil:
			j.Abort(fmt.Errorf("rank %d: %w", l.id.Rank, err))
		case moved:
			pace = j.pace()
		case l.inFlight.Len() > 0:
			pace.Pause()
		case !j.spin || !poll.Spin(spinFor, l.inbox.Waiting):
			l.inbox.Await(j.Done())
		}
	}
}

func (j *job) pace() poll.Backoff {
	if j.spin {
		return poll.Backoff{Eager: watchFor}
	}
	return poll.Backoff{}
}

// step launches the next batch or, if there is none, retires those that are done.
func (l *lane) step() (moved bool, err error) {
	if l.inFlight.Len() < maxInFlight {
		if batch := l.inbox.Take(); batch != nil {
			if err := l.launch(batch); err != nil {
				return false, err
			}
			return true, nil
		}
	}
	if moved, err = l.retire(); moved || err != nil || l.inFlight.Len() == 0 {
		return moved, err
	}
	for _, comm := range l.comms { // a lost peer shows only here
		if _, err := comm.Ready(); err != nil {
			return false, err
		}
	}
	return false, nil
}

func (l *lane) retire() (moved bool, err error) {
	for l.inFlight.Len() > 0 {
		event := *l.inFlight.At(0)
		if done, err := event.Done(); !done {
			return moved, err
		}
		l.inFlight.Pop()
		l.spare = append(l.spare, event)
		l.progress.Leave()
		moved = true
	}
	return moved, nil
}

func (l *lane) launch(batch []backend.Op) error {
	if err := l.enqueueAll(batch); err != nil {
		return err
	}
	for i := range batch {
		if err := l.settle(l.rank.comms[batch[i].Group]); err != nil {
			return err
		}
	}
	if len(l.spare) == 0 {
		event, err := l.rank.device.NewEvent()
		if err != nil {
			return err
		}
		l.spare = append(l.spare, event)
	}
	event := l.spare[len(l.spare)-1]
	l.spare = l.spare[:len(l.spare)-1]
	*l.inFlight.Push() = event
	return l.stream.Record(event)
}

// settle waits until a launch has reached the stream. Earlier batches retire
// meanwhile: a peer may be waiting for what follows from them.
func (l *lane) settle(comm *nccl.Comm) error {
	for pace := l.rank.job.pace(); ; pace.Pause() {
		if ready, err := comm.Ready(); ready || err != nil {
			return err
		}
		if _, err := l.retire(); err != nil {
			return err
		}
		if err := l.rank.job.Err(); err != nil {
			return err
		}
	}
}

func (l *lane) enqueueAll(batch []backend.Op) error {
	if len(batch) == 1 {
		return l.enqueue(&batch[0])
	}
	return nccl.Group(func() error {
		for i := range batch {
			if err := l.enqueue(&batch[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *lane) enqueue(op *backend.Op) error {
	comm, in, out := l.rank.comms[op.Group], memory(op.In), memory(op.Out)
	peer := l.rank.job.layout.Position(op.Group, op.Peer)
	switch op.Kind {
	case backend.AllReduce:
		return comm.AllReduce(in, out, op.Count, op.DType, op.Reduce, l.stream)
	case backend.AllGather:
		return comm.AllGather(in, out, op.Count, op.DType, l.stream)
	case backend.ReduceScatter:
		return comm.ReduceScatter(in, out, op.Count, op.DType, op.Reduce, l.stream)
	case backend.AllToAll:
		return comm.AllToAll(in, out, op.Count, op.DType, l.stream)
	case backend.Broadcast:
		return comm.Broadcast(in, out, op.Count, op.DType, peer, l.stream)
	case backend.Reduce:
		return comm.Reduce(in, out, op.Count, op.DType, op.Reduce, peer, l.stream)
	case backend.Send:
		return comm.Send(in, op.Count, op.DType, peer, l.stream)
	case backend.Recv:
		return comm.Recv(out, op.Count, op.DType, peer, l.stream)
	default: // NCCL has no barrier
		return comm.AllReduce(l.token, l.token, 1, tensor.Uint8, tensor.Max, l.stream)
	}
}

// endComms closes the communicators in turn if all is well. Otherwise it aborts
// them together, since one may wait for work that is queued behind another's.
func (l *lane) endComms() {
	j := l.rank.job
	errs := make([]error, len(l.comms))
	if errors.Is(j.Err(), backend.ErrClosed) && j.idle() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		for i, comm := range l.comms {
			errs[i] = comm.Close(ctx)
		}
	} else {
		var aborting sync.WaitGroup
		for i, comm := range l.comms {
			aborting.Go(func() { errs[i] = comm.Abort() })
		}
		aborting.Wait()
	}
	l.endErr = errors.Join(errs...)
}

func (l *lane) close() error {
	errs := []error{l.endErr, l.stream.Close()}
	for ; l.inFlight.Len() > 0; l.inFlight.Pop() {
		l.spare = append(l.spare, *l.inFlight.At(0))
	}
	for _, event := range l.spare {
		errs = append(errs, event.Close())
	}
	return errors.Join(errs...)
}
