package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/nccl"
)

// Run sends the requests, and returns once it has freed all that it made.
//
// The error is nil if every request finished, and otherwise the first cause to
// stop the run: a stage's, the context's, [ErrInputFull] or [ErrQueueFull]. The
// report is nil only if the run never started, as with a bad config.
func Run(ctx context.Context, c Config) (*Report, error) {
	r, err := newRunner(c)
	if err != nil {
		return nil, err
	}
	var report *Report
	if err = r.allocate(); err == nil {
		report, err = r.run(ctx)
	}
	return report, cmp.Or(err, r.memory.close())
}

// A signal is all that a queue carries. Times count from the runner's epoch.
type signal struct {
	request int
	slot    *slot
	arrived time.Duration // at the pipeline
	queued  time.Duration // for this stage
}

// A queue closes when the last of its producers has ended.
//
// Its consumers read until then, even once the run has stopped, when they only
// release what they read. So every wait for a signal, for a full queue or for a slot ends
// without watching the context, and nothing is left behind.
type queue struct {
	signals   chan signal
	producers atomic.Int32
}

func (q *queue) leave() {
	if q != nil && q.producers.Add(-1) == 0 {
		close(q.signals)
	}
}

// put reports whether the signal is in the queue.
func (q *queue) put(s signal, wait bool) bool {
	if wait {
		q.signals <- s
		return true
	}
	select {
	case q.signals <- s:
		return true
	default:
		return false
	}
}

type runner struct {
	Config
	graphs   []*graphStage
	input    *queue
	replicas []*replica
	memory   memory

	stop  context.CancelCauseFunc // which keeps the first cause
	epoch time.Time
	// These keep setting up and cleaning up out of the measured time.
	ready, drained sync.WaitGroup

	sent, refused int
}

// newRunner checks the config and lays out the queues. It starts nothing.
func newRunner(c Config) (*runner, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	c.Stages = slices.Clone(c.Stages)
	r := &runner{Config: c, memory: memory{devices: map[int]*nccl.Device{}}}
	var before []*replica
	gpuTurn := new(sync.Mutex)
	for i := range r.Stages {
		s := &r.Stages[i]
		if s.Graph != nil {
			g, err := newGraphStage(&r.Config, i, gpuTurn)
			if err != nil {
				return nil, fmt.Errorf("pipeline[%d].%w", i, err)
			}
			s.Setup, s.Do, r.graphs = g.setup, g.step, append(r.graphs, g)
		}
		queues := map[int]*queue{}
		queueOf := func(gpu int) *queue {
			if !r.perGPU(i) {
				gpu = Host
			}
			if queues[gpu] == nil {
				queues[gpu] = &queue{signals: make(chan signal, r.queueSize())}
			}
			return queues[gpu]
		}
		for _, p := range before {
			p.out = queueOf(p.gpu)
			p.out.producers.Add(1)
		}
		before = nil
		for k, gpu := range s.replicas() {
			before = append(before, &replica{runner: r, stage: i, gpu: gpu, in: queueOf(gpu), call: Call{Replica: k}})
		}
		r.replicas = append(r.replicas, before...)
	}
	r.input = r.replicas[0].in
	r.input.producers.Add(1)
	return r, nil
}

func (r *runner) allocate() (err error) {
	for _, p := range r.replicas {
		gpu := p.gpu
		if r.HostOnly {
			gpu = Host
		}
		if p.free, err = r.memory.slots(gpu, r.slots(p.stage), r.Stages[p.stage].Output); err != nil {
			return fmt.Errorf("pipeline[%d].gpus[%d]: %w", p.stage, p.call.Replica, err)
		}
	}
	return nil
}

func (r *runner) run(ctx context.Context) (*Report, error) {
	ctx, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	var all sync.WaitGroup
	r.ready.Add(len(r.replicas))
	r.drained.Add(len(r.replicas))
	for _, p := range r.replicas {
		all.Go(func() { p.run(ctx) })
	}
	r.ready.Wait()
	unready := context.Cause(ctx)
	r.epoch = time.Now()
	r.feed(ctx)
	r.drained.Wait()
	elapsed, cause := r.now(), context.Cause(ctx)
	all.Wait()
	if unready != nil {
		return nil, unready
	}
	report := r.report(elapsed)
	if report.Finished == r.Requests {
		cause = nil // the target was reached first
	}
	for _, p := range r.replicas {
		cause = cmp.Or(cause, p.cleanupErr)
	}
	return report, cause
}

func (r *runner) now() time.Duration { return time.Since(r.epoch) }

// feed sends the requests. Each counts as arriving when it was due, so that time
// spent behind a full queue shows in its latency.
func (r *runner) feed(ctx context.Context) {
	defer r.input.leave()
	rng, timer := rand.New(rand.NewPCG(r.Seed, 0)), time.NewTimer(0)
	defer timer.Stop()
	// In bulk all requests are waiting from the start, which is no overload.
	wait := !r.StopWhenFull || r.MeanInterval == 0
	for due := time.Duration(0); r.sent < r.Requests; {
		if r.MeanInterval > 0 && r.sent > 0 {
			due += time.Duration(rng.ExpFloat64() * float64(r.MeanInterval))
			sleepUntil(ctx, timer, r.epoch.Add(due))
		}
		if ctx.Err() != nil {
			return
		}
		if !r.input.put(signal{request: r.sent, arrived: due, queued: due}, wait) {
			r.refused++
			r.stop(fmt.Errorf("%w: %s fell behind", ErrInputFull, r.label(0)))
		}
		r.sent++
	}
}

// sleepUntil returns on time, or when the context ends. The runtime's timers alone
// may be a millisecond late, which would pass for latency.
func sleepUntil(ctx context.Context, timer *time.Timer, end time.Time) {
	const coarse = 1500 * time.Microsecond
	for left := time.Until(end); left > 0 && ctx.Err() == nil; left = time.Until(end) {
		if left <= coarse {
			poll.Nap(left)
			continue
		}
		timer.Reset(left - coarse)
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}
