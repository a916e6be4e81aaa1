package timing

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// tails returns the longest path after each task, not counting its own cost.
func (m *Model) tails() []time.Duration {
	order, _ := m.next.Sort()
	tails := make([]time.Duration, m.next.Len())
	for _, t := range slices.Backward(order) {
		for _, to := range m.next.Out(t) {
			tails[t] = max(tails[t], add(m.cost[to], tails[to]))
		}
	}
	return tails
}

// A job is a task as one stream or lane sees it: it cannot start before its
// head, and the step cannot end until its tail has passed.
type job struct{ head, cost, tail time.Duration }

// Bound returns a time that no order of the lanes or of the streams can beat.
//
// It is the worst, over all streams and lanes, of the best that one could do if
// it might interrupt its tasks and nothing else ever had to queue. The longest
// path is among the things that this counts.
func (m *Model) Bound() time.Duration {
	order, _ := m.next.Sort()
	heads, tails := make([]time.Duration, m.next.Len()), m.tails()
	for _, t := range order {
		for _, to := range m.next.Out(t) {
			heads[to] = max(heads[to], add(heads[t], m.cost[t]))
		}
	}
	var bound time.Duration
	for t, cost := range m.cost {
		bound = max(bound, add(heads[t], cost))
	}
	jobs := make([][]job, m.streams+len(m.p.Lanes))
	list := func(resource int, t task) {
		if m.cost[t] > 0 {
			jobs[resource] = append(jobs[resource], job{heads[t], m.cost[t], tails[t]})
		}
	}
	for node := range m.nodes {
		list(int(m.stream[node]), node)
	}
	for i, l := range m.p.Launches {
		// A batch's transfers overlap, so only its longest surely holds the lane.
		longest := m.taskOf(m.p.Ops[l.First].Instance)
		for _, op := range m.p.OpsOf(program.LaunchID(i)) {
			if m.cost[m.taskOf(op.Instance)] > m.cost[longest] {
				longest = m.taskOf(op.Instance)
			}
		}
		list(m.streams+int(l.Lane), longest)
	}
	for _, jobs := range jobs {
		bound = max(bound, preemptive(jobs))
	}
	return bound
}

// preemptive is Jackson's rule: always work on the job with the longest tail.
func preemptive(jobs []job) time.Duration {
	slices.SortFunc(jobs, func(a, b job) int { return cmp.Compare(a.head, b.head) })
	waiting := dag.Heap[job]{Compare: func(a, b job) int { return cmp.Compare(b.tail, a.tail) }}
	var now, end time.Duration
	for len(jobs) > 0 || waiting.Len() > 0 {
		if waiting.Len() == 0 {
			now = max(now, jobs[0].head)
		}
		for ; len(jobs) > 0 && jobs[0].head <= now; jobs = jobs[1:] {
			waiting.Push(jobs[0])
		}
		j := waiting.Pop()
		if len(jobs) > 0 && now+j.cost > jobs[0].head {
			j.cost, now = now+j.cost-jobs[0].head, jobs[0].head
			waiting.Push(j)
			continue
		}
		now = add(now, j.cost)
		end = max(end, add(now, j.tail))
	}
	return end
}
