package timing

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Run is one simulated step.
type Run struct {
	// Time is when the last task ended. It means nothing unless Completed.
	Time      time.Duration
	Completed bool

	m     *Model
	extra *dag.Graph[task] // edges beyond the model's, or nil
	lanes *chooser         // nil if extra holds the lanes' order

	waits []int32         // by task: the edges still to wait for
	start []time.Duration // by task
	cause []task          // by task: the task at whose end it started, or -1
	last  task            // a task that ended at Time
	ended int

	due     []task // tasks that end now
	arrived []task // nodes that became ready now, and need their stream
	newest  []task // by stream: the last node queued on it, or -1
	alarms  dag.Heap[alarm]
}

// An alarm ends a task. The complement of an instance's task wakes it instead.
type alarm struct {
	at   time.Duration
	task task
}

// Follow simulates the program with a patch's edges, and each lane in the order
// in which these launches are listed.
func (m *Model) Follow(launches []program.LaunchID, patch graph.Patch) *Run {
	p := m.p
	extra := dag.Build(m.next.Len(), func(add func(from, to task)) {
		ahead := dag.Filled[task](len(p.Lanes), -1)
		for _, launch := range launches {
			l := &p.Launches[launch]
			if !m.runs.Has(l.Node) {
				continue
			}
			if ahead[l.Lane] >= 0 {
				for _, op := range p.OpsOf(launch) {
					add(ahead[l.Lane], m.taskOf(op.Instance))
				}
			}
			ahead[l.Lane] = m.leave[launch]
		}
		for _, written := range patch {
			for e := range p.Graph.Copies(written) {
				if m.runs.Has(e.From) && m.runs.Has(e.To) {
					add(m.release(p.Holder(e.From)), task(p.Holder(e.To)))
				}
			}
		}
	})
	r := m.newRun()
	r.extra = extra
	extra.Edges(func(_, to task) { r.waits[to]++ })
	r.play()
	return r
}

func (m *Model) newRun() *Run {
	return &Run{
		m: m, waits: m.next.Indegrees(), start: make([]time.Duration, m.next.Len()),
		cause: make([]task, m.next.Len()), last: -1, newest: dag.Filled[task](m.streams, -1),
		alarms: dag.Heap[alarm]{Compare: func(a, b alarm) int { return cmp.Compare(a.at, b.at) }},
	}
}

func (r *Run) end(t task) time.Duration { return add(r.start[t], r.m.cost[t]) }

// play takes in all that happens at one moment before it hands out a stream or
// a lane, so the order in which it meets those events does not matter.
func (r *Run) play() {
	for t, n := range r.waits {
		if n == 0 {
			r.ready(task(t))
		}
	}
	for {
		for len(r.due) > 0 {
			t := r.due[len(r.due)-1]
			r.due = r.due[:len(r.due)-1]
			r.finish(t)
		}
		r.queueArrivals()
		if r.lanes != nil {
			r.lanes.choose()
		}
		if r.alarms.Len() == 0 {
			r.Completed = r.ended == len(r.waits)
			return
		}
		r.Time = r.alarms.Min().at
		for r.alarms.Len() > 0 && r.alarms.Min().at == r.Time {
			r.ring(r.alarms.Pop().task)
		}
	}
}

func (r *Run) ring(t task) {
	if t < 0 {
		r.lanes.arrive(r.m.instanceOf(^t))
		return
	}
	r.due = append(r.due, t)
	if r.lanes != nil && t >= r.m.nodes {
		r.lanes.vacate(r.m.instanceOf(t))
	}
}

func (r *Run) finish(t task) {
	r.ended, r.last = r.ended+1, t
	r.satisfy(r.m.next.Out(t))
	if r.extra != nil {
		r.satisfy(r.extra.Out(t))
	}
}

func (r *Run) satisfy(tasks []task) {
	for _, t := range tasks {
		r.waits[t]--
		if r.waits[t] == 0 {
			r.ready(t)
		}
	}
}

func (r *Run) ready(t task) {
	r.start[t], r.cause[t] = r.Time, r.last
	m, i := r.m, r.m.instanceOf(t)
	switch {
	case r.lanes != nil && i >= 0 && int(i) < len(m.p.Instances) && m.instanceRuns(i):
		r.lanes.arrive(i)
	case m.cost[t] == 0:
		r.due = append(r.due, t)
	case t < m.nodes:
		r.arrived = append(r.arrived, t)
	default:
		r.alarms.Push(alarm{r.end(t), t})
	}
}

// queueArrivals appends the nodes that became ready to their streams, by name.
func (r *Run) queueArrivals() {
	m := r.m
	if len(r.arrived) > 1 {
		slices.SortFunc(r.arrived, func(u, v task) int {
			if m.stream[u] != m.stream[v] {
				return cmp.Compare(m.stream[u], m.stream[v])
			}
			x, y := graph.NodeID(u), graph.NodeID(v)
			if c := text.Compare(m.p.Graph.Name(x), m.p.Graph.Name(y)); c != 0 {
				return c
			}
			byPath := text.Compare(m.p.Path(x), m.p.Path(y))
			return cmp.Or(byPath, cmp.Compare(m.cost[u], m.cost[v]), cmp.Compare(u, v))
		})
	}
	for _, node := range r.arrived {
		newest := &r.newest[m.stream[node]]
		if *newest >= 0 && r.end(*newest) > r.Time {
			r.start[node], r.cause[node] = r.end(*newest), *newest
		}
		*newest = node
		r.alarms.Push(alarm{r.end(node), node})
	}
	r.arrived = r.arrived[:0]
}
