package pipeline

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// A replica is one goroutine of a stage. Nothing else touches it while it runs.
type replica struct {
	*runner
	stage, gpu int
	in, out    *queue     // the last stage has no out
	free       chan *slot // nil without output
	call       Call

	// What the request in hand holds, to be given up if it goes no further.
	inHand           bool
	reading, writing *slot

	abandoned               int
	last                    time.Duration // when it last finished a request
	latency, service, total histogram
	cleanupErr              error
}

var errExited = errors.New("it ended its goroutine")

// guard calls f and then, however f ends, done.
func (p *replica) guard(f func() error, done func(error)) {
	err := errExited
	defer func() {
		if v := recover(); v != nil {
			cause, ok := v.(error)
			if !ok {
				cause = errors.New(fmt.Sprint(v))
			}
			err = fmt.Errorf("panic: %w\n%s", cause, debug.Stack())
		}
		if err != nil {
			place := p.label(p.stage)
			if len(p.Stages[p.stage].replicas()) > 1 {
				place += fmt.Sprint(", replica ", p.call.Replica)
			}
			if p.inHand {
				place += fmt.Sprint(", request ", p.call.Request)
			}
			err = fmt.Errorf("%s: %w", place, err)
		}
		done(err)
	}()
	err = f()
}

func (p *replica) run(ctx context.Context) {
	var cleanup func() error
	ready := false
	p.guard(func() (err error) {
		if setup := p.Stages[p.stage].Setup; setup != nil {
			if cleanup, err = setup(ctx, p.call.Replica); err != nil {
				return err
			}
		}
		ready = true
		p.ready.Done()
		return p.serve(ctx)
	}, func(err error) {
		if err != nil {
			p.stop(err)
		}
		if !ready {
			p.ready.Done()
		}
		p.drain()
		p.drained.Done()
		p.drained.Wait()
		if ready && cleanup != nil {
			p.guard(cleanup, func(err error) { p.cleanupErr = err })
		}
	})
}

// serve handles requests until there are no more, or the run stops.
func (p *replica) serve(ctx context.Context) error {
	do, wait := p.Stages[p.stage].Do, !p.StopWhenFull
	for s := range p.in.signals {
		p.inHand, p.reading, p.call.Request = true, s.slot, s.request
		if p.free != nil {
			if !wait && len(p.free) == 0 {
				return fmt.Errorf("%w: all %d slots wait for %s", ErrQueueFull, cap(p.free), p.label(p.stage+1))
			}
			p.writing = <-p.free
		}
		if ctx.Err() != nil {
			return nil
		}
		p.call.In, p.call.Out = p.reading.buffers(), p.writing.buffers()
		start := p.now()
		if err := do(ctx, &p.call); err != nil {
			return err
		}
		p.last = p.now()
		p.reading.release()
		p.reading = nil
		p.service.add(p.last - start)
		p.latency.add(p.last - s.queued)

		s.slot, s.queued = p.writing, p.last
		if p.out == nil {
			p.total.add(p.last - s.arrived)
			p.writing.release()
		} else if !p.out.put(s, wait) {
			return fmt.Errorf("%w: %s fell behind", ErrQueueFull, p.label(p.stage+1))
		}
		p.inHand, p.writing = false, nil
	}
	return nil
}

// drain abandons the request in hand, if any, and all that are still to come.
func (p *replica) drain() {
	p.out.leave()
	if p.inHand {
		p.inHand = false
		p.abandoned++
		p.reading.release()
		p.writing.release()
	}
	for s := range p.in.signals {
		p.abandoned++
		s.slot.release()
	}
}
