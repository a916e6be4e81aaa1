package run

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// errStalled ends a step that makes no progress, until the stall is explained.
var errStalled = errors.New("stalled")

// The loop starts whatever is ready, and waits for something to finish. It alone
// touches a step's state; lanes and kernels report to it through events.
type loop struct {
	job     *Job
	events  chan event
	timer   *time.Timer
	streams map[int]*stream // by rank
	epoch   time.Time

	step   *step // nil between steps
	ready  backend.Queue[int32]
	alarms dag.Heap[alarm]
	left   int // nodes and launches that have not finished
	busy   int // launches and kernels that will send an event
	err    error
}

// An event says that a kernel has returned, or that the backend has finished a launch.
type event struct {
	node   *node
	launch *launch
	err    error
}

// An alarm is an event that a cost puts off.
type alarm struct {
	event
	at time.Duration
}

func (l *loop) init(j *Job) {
	l.job, l.streams = j, map[int]*stream{}
	l.events, l.timer = make(chan event, 2*len(j.plan.Local)+64), time.NewTimer(time.Hour)
	l.alarms.Compare = func(a, b alarm) int { return cmp.Compare(a.at, b.at) }
}

func (l *loop) now() time.Duration { return time.Since(l.epoch) }

// run runs one step. If it fails, l.step stays set, to show where it stood.
func (l *loop) run(ctx context.Context, s *step) error {
	if l.epoch.IsZero() {
		l.epoch = time.Now()
	}
	if err := l.job.drainGPUs(ctx); err != nil { // of what the caller has enqueued
		return err
	}
	l.step, l.left = s, len(s.nodes)+len(s.launches)
	for i := range s.lanes {
		lane := &s.lanes[i]
		lane.queue, lane.left, lane.sent = lane.queue[:0], 0, 0
	}
	for i := range s.launches {
		s.launches[i].ready, s.launches[i].finished = false, false
		s.launches[i].partsDone.Store(0)
		for k := range s.launches[i].ops {
			o := &s.launches[i].ops[k]
			o.instance.first = nil
			if l.job.opts.Tensors {
				o.node.value.content = content{lacking: o.node} // and not the last step's result
			}
		}
	}
	copy(s.pending, s.needs)
	for id, needs := range s.needs {
		if needs == 0 {
			*l.ready.Push() = int32(id)
		}
	}
	for ctx.Err() == nil {
		for l.ready.Len() > 0 && l.err == nil {
			id := *l.ready.At(0)
			l.ready.Pop()
			l.start(id)
		}
		switch {
		case l.err != nil:
			return l.err
		case l.left == 0:
			if err := l.job.endOnGPUs(ctx); err != nil {
				return err
			}
			l.step = nil
			return nil
		case l.busy == 0 && l.alarms.Len() == 0:
			return errStalled // what is left waits for itself
		}
		switch e := l.wait(ctx); {
		case e.err != nil:
			return e.err
		case e.node != nil:
			l.computed(e.node)
		default:
			l.finished(e.launch)
		}
	}
	return context.Cause(ctx)
}

// coarse is the most by which the runtime's timers may be late on an idle machine.
const coarse = 1500 * time.Microsecond

// wait returns the next event or alarm.
func (l *loop) wait(ctx context.Context) event {
	deadline := l.now() + min(l.job.opts.Timeout, 1<<62)
	for {
		now := l.now()
		sleep := deadline - now
		if l.alarms.Len() > 0 {
			until := l.alarms.Min().at - now
			if until <= 0 {
				return l.alarms.Pop().event
			}
			if until < coarse && len(l.events) == 0 {
				poll.Nap(until)
				continue
			}
			sleep = min(sleep, until-coarse)
		}
		if len(l.events) > 0 {
			l.busy--
			return <-l.events
		}
		if now >= deadline {
			return event{err: errStalled}
		}
		l.timer.Reset(sleep)
		select {
		case e := <-l.events:
			l.busy--
			return e
		case <-l.timer.C:
		case <-ctx.Done():
			return event{err: context.Cause(ctx)}
		case <-l.job.lifetime.Done():
			return event{err: context.Cause(l.job.lifetime)}
		}
	}
}

// report hands an event to the loop, unless the job is over.
func (l *loop) report(e event) {
	select {
	case l.events <- e:
	case <-l.job.lifetime.Done():
	}
}

func (l *loop) start(id int32) {
	n := &l.step.nodes[id]
	if n.Launch < 0 {
		l.compute(n)
		return
	}
	l.left--
	launch := &l.step.launches[n.Launch]
	if launch.Node != id {
		return // the batch's first op stands for this one
	}
	launch.ready = true
	l.release(launch.onReady)
	lane := launch.lane
	if lane.Script == nil {
		l.issue(launch)
		return
	}
	for len(lane.queue) < len(lane.Script) && l.step.launches[lane.Script[len(lane.queue)]].ready {
		l.issue(&l.step.launches[lane.Script[len(lane.queue)]])
	}
}

func (l *loop) release(nodes []int32) {
	for _, id := range nodes {
		l.step.pending[id]--
		if l.step.pending[id] == 0 {
			*l.ready.Push() = id
		}
	}
}

// record adds an event to the trace.
func (l *loop) record(n *node, lane int, start time.Duration) {
	if j := l.job; j.opts.Trace {
		j.report.Events = append(j.report.Events, Event{
			n.ID, n.Name, j.rank(n.Rank), lane, j.report.Steps, start, l.now(),
		})
	}
}
