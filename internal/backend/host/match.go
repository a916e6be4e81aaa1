package host

import (
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/tensor"
)

// inlineBytes is the most that an instance may touch and still be carried out by
// one rank under the lock. Sharing it out would take longer.
const inlineBytes = 64 << 10

// A signature is what the members of an instance must agree on.
type signature struct {
	kind   backend.Kind // Send, for both ends of a transfer
	dtype  tensor.DType
	reduce tensor.Reduction
	block  int // bytes in Count elements
	root   int // position in the group
}

// A member is an issued op.
type member struct {
	signature
	lane     *lane
	channel  *channel
	position int // in the channel
	in, out  []byte
}

// A channel pairs ops by position: the first of each queue form an instance. A
// transfer's sender has position 0 and its receiver position 1.
type channel struct {
	queues  []backend.Queue[*member]
	present int // queues that are not empty
	current instance
	work    workspace // for an instance carried out under the lock
}

func (j *job) member(l *lane, op *backend.Op) member {
	rank, size := l.id.Rank, len(j.layout.Groups[op.Group])
	m := member{lane: l, signature: signature{kind: op.Kind}}
	if op.Kind != backend.Barrier {
		m.dtype, m.block = op.DType, op.Count*op.DType.Size()
	}
	if op.Kind.Reduces() {
		m.reduce = op.Reduce
	}
	if op.Kind.Rooted() {
		m.root = j.layout.Position(op.Group, op.Peer)
	}
	in, out := op.Sizes(rank, size)
	m.in, m.out = prefix(op.In, in), prefix(op.Out, out)

	id := backend.Channel{Group: op.Group, From: -1, To: -1} // the group's collectives
	switch op.Kind {
	case backend.Send:
		id.From, id.To, size = rank, op.Peer, 2
	case backend.Recv:
		id.From, id.To, size = op.Peer, rank, 2
		m.kind, m.position = backend.Send, 1
	default:
		m.position = j.layout.Position(op.Group, rank)
	}
	m.channel = j.channels[id]
	if m.channel == nil {
		m.channel = &channel{queues: make([]backend.Queue[*member], size), current: make(instance, size)}
		j.channels[id] = m.channel
	}
	return m
}

func prefix(b backend.Buffer, n int) []byte {
	if n == 0 {
		return nil
	}
	return b.(*backend.Memory).Data[:n]
}

// arrive queues an op whose batch heads its lane.
func (j *job) arrive(m *member) {
	c := m.channel
	q := &c.queues[m.position]
	*q.Push() = m
	if q.Len() == 1 {
		c.present++
		if c.present == len(c.queues) {
			j.ready = append(j.ready, c)
		}
	}
}

// advance starts every instance that has met, and those that this lets meet.
func (j *job) advance() {
	for len(j.ready) > 0 && j.Err() == nil {
		c := j.ready[len(j.ready)-1]
		j.ready = j.ready[:len(j.ready)-1]
		agree, touched := true, 0
		for i := range c.queues {
			m := *c.queues[i].At(0)
			c.current[i] = m
			agree = agree && m.signature == c.current[0].signature
			touched += len(m.in) + len(m.out)
		}
		switch {
		case !agree: // the channel is never ready again: its members hang
		case touched <= inlineBytes:
			c.current.move(0, c.current[0].block, &c.work)
			j.finish(c)
		default:
			j.share(c)
		}
	}
}

// finish retires the channel's current instance.
func (j *job) finish(c *channel) {
	for i := range c.queues {
		q := &c.queues[i]
		q.Pop()
		if q.Len() == 0 {
			c.present--
		}
	}
	if c.present == len(c.queues) {
		j.ready = append(j.ready, c)
	}
	for _, m := range c.current {
		m.lane.finish()
	}
}

// A task is a large instance, cut into slices that can move at the same time.
type task struct {
	job     *job
	channel *channel
	slices  []slice
	left    atomic.Int32
}

// A slice is the bytes from lo to hi of each of an instance's blocks.
type slice struct {
	task   *task
	lo, hi int
	taken  atomic.Bool
}

func (j *job) share(c *channel) {
	n, block := len(c.current), c.current[0].block
	t := &task{job: j, channel: c, slices: make([]slice, n)}
	t.left.Store(int32(n))
	each := ((block+n-1)/n + 63) &^ 63 // whole cache lines, and so whole elements
	j.running.Add(1)
	for i, m := range c.current {
		s := &t.slices[i]
		s.task, s.lo, s.hi = t, min(i*each, block), min((i+1)*each, block)
		m.lane.slice.Store(s)
	}
	go t.sweep(0)
}

// sweep moves the first free slice from i on, and hands the rest to another
// goroutine, so that an instance finishes though none of its ranks waits for it.
func (t *task) sweep(i int) {
	for i < len(t.slices) && t.slices[i].taken.Load() {
		i++
	}
	if i+1 < len(t.slices) {
		go t.sweep(i + 1)
	}
	if i < len(t.slices) {
		t.slices[i].run()
	}
}

// run moves the slice, unless someone else has taken it.
func (s *slice) run() bool {
	if !s.taken.CompareAndSwap(false, true) {
		return false
	}
	t, j := s.task, s.task.job
	work := workspaces.Get().(*workspace)
	t.channel.current.move(s.lo, s.hi, work)
	workspaces.Put(work)
	if t.left.Add(-1) == 0 {
		j.lock()
		j.finish(t.channel)
		j.advance()
		j.mu.Unlock()
		j.running.Done()
	}
	return true
}
