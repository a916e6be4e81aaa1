package timing

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Run is one simulated step.
type Run struct {
	// Time is when the last task ended. It means nothing unless Completed.
	Time      time.Duration
	Completed bool

	m     *Model
	extra *dag.Graph // edges beyond the model's, or nil
	lanes *chooser   // nil if extra holds the lanes' order

	waits []int32         // by task: the edges still to wait for
	start []time.Duration // by task
	cause []int32         // by task: the task at whose end it started, or -1
	last  int32           // a task that ended at Time
	ended int

	due     []int32 // tasks that end now
	arrived []int32 // nodes that became ready now, and need their stream
	newest  []int32 // by stream: the last node queued on it, or -1
	alarms  dag.Heap[alarm]
}

// An alarm ends a task. The complement of an instance's task wakes it instead.
type alarm struct {
	at   time.Duration
	task int32
}

// Follow simulates the program with a patch's edges, and each lane in the order
// in which these launches are listed.
func (m *Model) Follow(launches []int32, patch graph.Patch) *Run {
	p := m.p
	extra := dag.Build(m.next.Len(), func(add func(from, to int32)) {
		ahead := dag.Filled(len(p.Lanes), -1)
		for _, launch := range launches {
			l := &p.Launches[launch]
			if !m.running(l.Node) {
				continue
			}
			if ahead[l.Lane] >= 0 {
				for _, op := range p.OpsOf(launch) {
					add(ahead[l.Lane], m.task(op))
				}
			}
			ahead[l.Lane] = m.leave[launch]
		}
		for _, written := range patch {
			for e := range p.Graph.Copies(written) {
				if m.runs.Has(e.From) && m.runs.Has(e.To) {
					add(m.release(p.Vertex(e.From)), p.Vertex(e.To))
				}
			}
		}
	})
	r := m.newRun()
	r.extra = extra
	extra.Edges(func(_, to int32) { r.waits[to]++ })
	r.play()
	return r
}

func (m *Model) newRun() *Run {
	return &Run{
		m: m, waits: m.next.Indegrees(), start: make([]time.Duration, m.next.Len()), cause: make([]int32, m.next.Len()),
		last: -1, newest: dag.Filled(m.streams, -1),
		alarms: dag.Heap[alarm]{Compare: func(a, b alarm) int { return cmp.Compare(a.at, b.at) }},
	}
}

func (r *Run) end(task int32) time.Duration { return add(r.start[task], r.m.cost[task]) }

// play takes in all that happens at one moment before it hands out a stream or
// a lane, so the order in which it meets those events does not matter.
func (r *Run) play() {
	for task, n := range r.waits {
		if n == 0 {
			r.ready(int32(task))
		}
	}
	for {
		for len(r.due) > 0 {
			task := r.due[len(r.due)-1]
			r.due = r.due[:len(r.due)-1]
			r.finish(task)
		}
		r.queueArrivals()
		if r.lanes != nil {
			r.lanes.choose()
		}
		if r.alarms.Len() == 0 {
			r.Completed = r.ended == len(r.waits)
			return
		}
		for r.Time = r.alarms.Min().at; r.alarms.Len() > 0 && r.alarms.Min().at == r.Time; {
			if task := r.alarms.Pop().task; task < 0 {
				r.lanes.arrive(^task)
			} else if r.due = append(r.due, task); r.lanes != nil && task >= r.m.nodes {
				r.lanes.vacate(task)
			}
		}
	}
}

func (r *Run) finish(task int32) {
	r.ended, r.last = r.ended+1, task
	r.satisfy(r.m.next.Out(task))
	if r.extra != nil {
		r.satisfy(r.extra.Out(task))
	}
}

func (r *Run) satisfy(tasks []int32) {
	for _, task := range tasks {
		if r.waits[task]--; r.waits[task] == 0 {
			r.ready(task)
		}
	}
}

func (r *Run) ready(task int32) {
	r.start[task], r.cause[task] = r.Time, r.last
	switch m := r.m; {
	case r.lanes != nil && task >= m.nodes && int(task-m.nodes) < len(m.p.Instances) && m.instanceRuns(task-m.nodes):
		r.lanes.arrive(task)
	case m.cost[task] == 0:
		r.due = append(r.due, task)
	case task < m.nodes:
		r.arrived = append(r.arrived, task)
	default:
		r.alarms.Push(alarm{r.end(task), task})
	}
}

// queueArrivals appends the nodes that became ready to their streams, by name.
func (r *Run) queueArrivals() {
	m := r.m
	if len(r.arrived) > 1 {
		slices.SortFunc(r.arrived, func(u, v int32) int {
			if m.stream[u] != m.stream[v] {
				return cmp.Compare(m.stream[u], m.stream[v])
			}
			x, y := graph.NodeID(u), graph.NodeID(v)
			if c := text.Compare(m.p.Graph.Name(x), m.p.Graph.Name(y)); c != 0 {
				return c
			}
			return cmp.Or(text.Compare(m.p.Path(x), m.p.Path(y)), cmp.Compare(m.cost[u], m.cost[v]), cmp.Compare(u, v))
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
