package run

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/lockstep-sched/lockstep/internal/backend"
)

// A stream runs one rank's compute nodes, one at a time, as they become ready.
type stream struct {
	queue   backend.Queue[*node] // the first is running
	kernels chan *node
}

func (l *loop) stream(rank int, kernels bool) *stream {
	s := l.streams[rank]
	if s == nil {
		s = new(stream)
		l.streams[rank] = s
	}
	if kernels && s.kernels == nil {
		s.kernels = make(chan *node, 1)
		go l.serve(s)
	}
	return s
}

// compute starts a compute node that is ready. One that takes no time needs no stream.
func (l *loop) compute(n *node) {
	if n.stream == nil || n.value.fed {
		l.pass(n)
		return
	}
	*n.stream.queue.Push() = n
	if n.stream.queue.Len() == 1 {
		l.begin(n)
	}
}

func (l *loop) begin(n *node) {
	n.began = l.now()
	if !n.hasKernel() {
		l.alarms.Push(alarm{event{node: n}, n.began + min(n.Cost, 1<<62)})
		return
	}
	for i := range n.inputs {
		var err error
		if n.inputs[i], err = l.step.use(n, i); err != nil {
			l.err = l.job.errorAt(n, err)
			return
		}
	}
	l.busy++
	n.stream.kernels <- n
}

// computed ends the node that holds a stream.
func (l *loop) computed(n *node) {
	if d := n.device; d != nil {
		d.gpu.enqueued = append(d.gpu.enqueued, n)
	}
	l.record(n, -1, n.began)
	l.pass(n)
	queue := &n.stream.queue
	queue.Pop()
	if queue.Len() > 0 {
		l.begin(*queue.At(0))
	}
}

// pass gives a node its value, and releases those that follow it.
func (l *loop) pass(n *node) {
	if !n.value.fed {
		n.value.content = l.step.output(n)
	}
	l.left--
	l.release(n.Next)
}

func (l *loop) serve(s *stream) {
	if l.job.opts.OnDevice {
		runtime.LockOSThread() // the current device belongs to the thread
	}
	for {
		select {
		case n := <-s.kernels:
			l.call(n)
		case <-l.job.lifetime.Done():
			return
		}
	}
}

var errExited = errors.New("the kernel ended its goroutine")

func (l *loop) call(n *node) {
	err := errExited
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the kernel panicked: %v\n%s", p, debug.Stack())
		}
		if err != nil {
			err = l.job.errorAt(n, err)
		}
		l.report(event{node: n, err: err})
	}()
	if n.device != nil {
		err = n.device.run(l.job.lifetime, n)
	} else {
		err = n.runOnHost(l.job.lifetime)
	}
}

func (n *node) runOnHost(ctx context.Context) (err error) {
	if n.after != nil {
		if err := n.after.awaitFromKernel(); err != nil {
			return err
		}
	}
	for i, in := range n.inputs {
		if n.call.Inputs[i], err = n.crossings[i].toHost(in); err != nil {
			return err
		}
	}
	return n.kernel(ctx, &n.call)
}
