package run

import (
	"errors"

	"github.com/lockstep-sched/lockstep/graph"
)

// issue appends a launch to its lane.
func (l *loop) issue(launch *launch) {
	lane := launch.lane
	lane.queue = append(lane.queue, launch)
	if len(lane.queue) == lane.left+1 {
		l.head(launch)
	}
	l.send(lane)
	l.release(launch.onIssue)
}

// head notes that a launch is now first in its lane.
func (l *loop) head(launch *launch) {
	launch.atHead = l.now()
	for i := range launch.ops {
		for k := range launch.ops[i].endpoints {
			use := &launch.ops[i].endpoints[k]
			*use.count++
			use.position = *use.count
		}
	}
}

// send gives the backend as much of a lane as it may have.
func (l *loop) send(lane *lane) {
	for ; lane.sent < len(lane.queue) && l.err == nil; lane.sent++ {
		if lane.sent > lane.left && (lane.mixed || lane.queue[lane.sent-1].alone) {
			return
		}
		launch := lane.queue[lane.sent]
		if l.err = l.launch(launch); l.err == nil {
			l.busy++
			lane.waiter <- launch
		}
	}
}

func (l *loop) launch(launch *launch) (err error) {
	j := l.job
	for i := range launch.parts {
		launch.parts[i].batch = launch.parts[i].batch[:0]
	}
	for i := range launch.ops {
		o := &launch.ops[i]
		if err := l.stage(o); err != nil {
			return err
		}
		launch.parts[o.part].batch = o.appendTo(launch.parts[o.part].batch)
	}
	for i := range launch.parts {
		if p := &launch.parts[i]; len(p.batch) > 0 {
			if p.ticket, err = p.lane.Issue(p.batch); err != nil {
				return j.errorAt(launch.ops[0].node, err)
			}
		}
	}
	return nil
}

// stage gives an op the caller's tensor, unless the job moves test data.
func (l *loop) stage(o *op) error {
	j := l.job
	input, err := l.step.use(o.node, 0)
	switch moved := o.contributes() && o.Kind != graph.Barrier; {
	case moved && input.hasValue() && !j.opts.Tensors:
		err = errors.New("a kernel has computed its input, but it would move test data: set Options.Tensors")
	case !j.opts.Tensors:
		return nil
	case err == nil || !moved:
		err = o.stage(j.engine, input)
	}
	if err != nil {
		return j.errorAt(o.node, err)
	}
	return j.checkMembers(o)
}

// await waits for a lane's launches in turn, and collects their results.
func (j *Job) await(lane *lane) {
	var scratch []byte
	for {
		select {
		case launch := <-lane.waiter:
			j.loop.report(event{launch: launch, err: j.collect(launch, &scratch)})
		case <-j.lifetime.Done():
			return
		}
	}
}

func (j *Job) collect(launch *launch, scratch *[]byte) error {
	for i := range launch.parts {
		if p := &launch.parts[i]; len(p.batch) > 0 {
			if err := p.lane.Wait(j.lifetime, p.ticket); err != nil {
				return j.errorAt(launch.ops[0].node, err)
			}
		}
		launch.partsDone.Add(1)
	}
	for i := range launch.ops {
		o := &launch.ops[i]
		if j.opts.OnDevice {
			continue
		}
		if j.opts.Tensors {
			if err := o.fetch(scratch); err != nil {
				return j.errorAt(o.node, err)
			}
			continue
		}
		wrong, err := o.check(scratch)
		if err != nil {
			return j.errorAt(o.node, err)
		}
		if wrong != nil {
			wrong.Rank, wrong.Op = j.rank(o.node.Rank), j.describe(o).withValues()
			return j.faultAt(*wrong, o)
		}
	}
	return nil
}

// finished takes the head off a lane, once its ops have also taken their cost.
func (l *loop) finished(launch *launch) {
	lane := launch.lane
	if !launch.finished {
		launch.finished = true
		if l.hold(launch) {
			return
		}
	}
	for i := range launch.ops {
		o := &launch.ops[i]
		o.node.value.content = o.value()
		if l.job.link != nil {
			l.job.checksum.add(o)
		}
		l.record(o.node, lane.number, launch.atHead)
	}
	l.left--
	lane.left++
	if lane.left < len(lane.queue) {
		l.head(lane.queue[lane.left])
	}
	l.send(lane)
	l.release(launch.onLeaving)
}

// hold sets an alarm if an op's cost, counted from when its instance met, has
// not run out yet.
func (l *loop) hold(launch *launch) bool {
	if !launch.alone {
		return false
	}
	now := l.now()
	end := now
	for i := range launch.ops {
		o := &launch.ops[i]
		met, members := launch.atHead, o.instance.launches
		if len(members) < o.Members {
			met = now // only the other processes know
		}
		for _, m := range members {
			met = max(met, m.atHead)
		}
		end = max(end, met+min(o.node.Cost, 1<<62))
	}
	if end > now {
		l.alarms.Push(alarm{event{launch: launch}, end})
	}
	return end > now
}
