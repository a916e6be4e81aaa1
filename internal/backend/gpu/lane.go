package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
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
// with work in flight for watchFor, after which a sleep adds 2% at most. With cores
// for the caller's own work too, a waiter polls for as long as the lane does.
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

	// These belong to the thread.
	batchGroups []int          // of the batch being launched
	streams     []*nccl.Stream // one for each of those, the lane's own first

	inFlight inFlight

	mu     sync.Mutex // for the guard, which reads comms and adds to endErr
	comms  []*nccl.Comm
	endErr error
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
	l := &lane{
		Inbox: backend.NewInbox(), rank: r, id: id, stream: stream, streams: []*nccl.Stream{stream},
		token: Memory(token),
	}
	l.inFlight.lane = l
	return l, nil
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
	j := l.rank.job
	if j.spin && !l.Left(t) {
		runtime.Gosched() // whoever the caller has just woken is queued behind it
		poll.Spin(j.waiterSpin, func() bool { return l.Left(t) || j.Err() != nil || ctx.Err() != nil })
	}
	return l.Progress.Wait(ctx, t, &j.Failure)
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
		case l.inFlight.count() > 0:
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
	if l.inFlight.count() < maxInFlight {
		if batch := l.Take(); batch != nil {
			if err := l.launch(batch); err != nil {
				return false, err
			}
			return true, nil
		}
	}
	moved, err = l.inFlight.retire()
	if moved || err != nil || l.inFlight.count() == 0 {
		return moved, err
	}
	for _, comm := range l.comms { // a lost peer shows only here
		if _, err := comm.Ready(); err != nil {
			return false, err
		}
	}
	return false, nil
}

func (l *lane) close() error {
	errs := []error{l.endErr}
	for _, stream := range l.streams {
		errs = append(errs, stream.Close())
	}
	return errors.Join(append(errs, l.inFlight.close())...)
}
