package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/nccl"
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
	*backend.Inbox
	rank   *rank
	id     backend.LaneID
	groups []int // in the order in which their communicators are made
	stream *nccl.Stream
	token  nccl.Buffer // a byte to move where the data does not matter

	// The rest belongs to the thread.
	comms       []*nccl.Comm
	latest      *nccl.Comm                 // the last to be called
	batchGroups []int                      // of the batch being launched
	streams     []*nccl.Stream             // one for each of those, the lane's own first
	inFlight    backend.Queue[*nccl.Event] // one behind each launched batch
	spare       []*nccl.Event
	endErr      error
}

func newLane(r *rank, id backend.LaneID) (*lane, error) {
	token, err := r.job.Alloc(r.id, 1)
	if err != nil {
		return nil, err
	}
	stream, err := r.device.NewStream()
	if err != nil {
		return nil, err
	}
	return &lane{
		Inbox: backend.NewInbox(), rank: r, id: id, stream: stream, streams: []*nccl.Stream{stream},
		token: memory(token),
	}, nil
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
	return l.Put(batch), nil
}

func (l *lane) Wait(ctx context.Context, t backend.Ticket) error {
	if l.rank.job.spin && !l.Left(t) {
		runtime.Gosched() // whoever the caller has just woken is queued behind it
		poll.Spin(spinFor, func() bool { return l.Left(t) })
	}
	return l.Progress.Wait(ctx, t, &l.rank.job.Failure)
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
		case !j.spin || !poll.Spin(spinFor, l.Waiting):
			l.Await(j.Done())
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
		if batch := l.Take(); batch != nil {
			if err := l.launch(batch); err != nil {
				return false, err
			}
			return true, nil
		}
	}
	moved, err = l.retire()
	if moved || err != nil || l.inFlight.Len() == 0 {
		return moved, err
	}
	for _, comm := range l.comms { // a lost peer shows only here
		if _, err := comm.Ready(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// retire lets the batches that are done leave. A stream runs in order, so where
// many are done, asking after the newest answers for all.
func (l *lane) retire() (moved bool, err error) {
	if l.inFlight.Len() == 0 {
		return false, nil
	}
	if done, err := (*l.inFlight.At(0)).Done(); !done {
		return false, err
	}
	n := 1
	if last := l.inFlight.Len() - 1; last > 0 {
		if done, _ := (*l.inFlight.At(last)).Done(); done { // an error shows in its turn
			n += last
		}
	}
	for range n {
		l.spare = append(l.spare, *l.inFlight.At(0))
		l.inFlight.Pop()
		l.Leave()
	}
	return true, nil
}

func (l *lane) close() error {
	errs := []error{l.endErr}
	for _, stream := range l.streams {
		errs = append(errs, stream.Close())
	}
	for ; l.inFlight.Len() > 0; l.inFlight.Pop() {
		l.spare = append(l.spare, *l.inFlight.At(0))
	}
	for _, event := range l.spare {
		errs = append(errs, event.Close())
	}
	return errors.Join(errs...)
}
