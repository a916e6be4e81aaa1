package gpu

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
)

// reliefEvery is how often batches are retired for a thread that is held up in a launch.
const reliefEvery = time.Millisecond

// inFlight holds an event behind each batch that a lane has launched and that has not left.
//
// The lane's thread retires them. But a launch blocks it while NCCL connects to a peer,
// and that peer may be waiting for what follows from an earlier batch. So a timer does
// the same for as long as a launch lasts.
type inFlight struct {
	lane *lane

	mu               sync.Mutex
	events           backend.Queue[*nccl.Event]
	spare            []*nccl.Event
	relief           *time.Timer
	launching, armed bool
}

func (f *inFlight) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.events.Len()
}

// begin starts a launch, and returns an event for it.
func (f *inFlight) begin() (*nccl.Event, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.spare) == 0 {
		event, err := f.lane.rank.device.NewEvent()
		if err != nil {
			return nil, err
		}
		f.spare = append(f.spare, event)
	}
	event := f.spare[len(f.spare)-1]
	f.spare, f.launching = f.spare[:len(f.spare)-1], true
	f.arm()
	return event, nil
}

// end takes the event back. If the launch succeeded, it is now behind the batch.
func (f *inFlight) end(event *nccl.Event, launched bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.launching = false
	if launched {
		*f.events.Push() = event
	} else {
		f.spare = append(f.spare, event)
	}
}

// arm sets the timer. It is never stopped, so that a run of launches sets it only once.
func (f *inFlight) arm() {
	if f.armed || !f.launching || f.events.Len() == 0 {
		return
	}
	f.armed = true
	if f.relief == nil {
		f.relief = time.AfterFunc(reliefEvery, f.relieve)
	} else {
		f.relief.Reset(reliefEvery)
	}
}

func (f *inFlight) relieve() {
	j := f.lane.rank.job
	if _, err := f.retire(); err != nil {
		j.Abort(fmt.Errorf("rank %d: %w", f.lane.id.Rank, err))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.armed = false
	if j.Err() == nil {
		f.arm()
	}
}

// retire lets the batches that are done leave. A stream runs in order, so where
// many are done, asking after the newest answers for all.
func (f *inFlight) retire() (moved bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.events.Len() == 0 {
		return false, nil
	}
	if done, err := (*f.events.At(0)).Done(); !done {
		return false, err
	}
	n := 1
	if last := f.events.Len() - 1; last > 0 {
		if done, _ := (*f.events.At(last)).Done(); done { // an error shows in its turn
			n += last
		}
	}
	if f.lane.rank.job.Err() != nil {
		return false, nil // work that was aborted ends too, without its result
	}
	for range n {
		f.spare = append(f.spare, *f.events.At(0))
		f.events.Pop()
		f.lane.Leave()
	}
	return true, nil
}

func (f *inFlight) close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; f.events.Len() > 0; f.events.Pop() {
		f.spare = append(f.spare, *f.events.At(0))
	}
	var errs []error
	for _, event := range f.spare {
		errs = append(errs, event.Close())
	}
	return errors.Join(errs...)
}
