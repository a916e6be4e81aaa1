package trace

// A queue is the calls of one lane, for a replay.
type queue struct {
	steps []step
	// The launch that heads it is steps[head:end], and all of that before waitsAt has met.
	head, waitsAt, end int32
	next               int32 // the next queue that waits for the same instance, plus one
}

// A step is a call's instance, or its complement if the call is batched with the one before it.
type step int32

func stepOf(id instanceID, batched bool) step {
	if batched {
		return step(^id)
	}
	return step(id)
}

func (s step) instance() instanceID { return instanceID(max(s, ^s)) }

// replay runs the queues as far as they go: an instance meets once all its members head their
// queues. It reports which instances met, and leaves each queue at the launch in which it is stuck.
func (t *tabulation) replay(queues []queue) (met []bool) {
	met = make([]bool, len(t.instances))
	type meeting struct{ arrived, waiting int32 }
	meetings, todo := make([]meeting, len(t.instances)), make([]int32, len(queues))
	for i := range todo {
		todo[i] = int32(len(queues) - 1 - i)
	}
	arrive := func(id instanceID) {
		m := &meetings[id]
		m.arrived++
		met[id] = m.arrived == t.instances[id].members
		for ; met[id] && m.waiting > 0; m.waiting = queues[m.waiting-1].next {
			todo = append(todo, m.waiting-1)
		}
	}
	for len(todo) > 0 {
		number := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		for q := &queues[number]; ; q.waitsAt++ {
			if q.waitsAt == q.end {
				for q.head = q.end; int(q.end) < len(q.steps) && (q.end == q.head || q.steps[q.end] < 0); q.end++ {
					arrive(q.steps[q.end].instance())
				}
			}
			if q.waitsAt == q.end {
				break
			}
			if id := q.steps[q.waitsAt].instance(); !met[id] {
				q.next, meetings[id].waiting = meetings[id].waiting, number+1
				break
			}
		}
	}
	return met
}

// deviceQueues gives each rank one queue, which is the strictest model.
func (t *tabulation) deviceQueues() []queue {
	queues := make([]queue, len(t.of))
	for i, steps := range t.of {
		queues[i].steps = steps
	}
	return queues
}

// backendQueues lines up the collectives that have not met as the backends do: an independent
// group has a queue of its own, and no transfer holds anything up. It reports false if a
// batch would join queues.
func (t *tabulation) backendQueues(ranks []*rank, met []bool) (queues []queue, ok bool) {
	const transfers = -1
	for i, r := range ranks {
		lanes, last, open := make([]queue, 1+len(r.joined)), 0, false
		for j, c := range r.Calls {
			lane := 0
			if r.IsTransfer(c) {
				lane = transfers
			} else if r.joined[c.Group].independent {
				lane = 1 + int(c.Group)
			}
			if c.Batched && j > 0 && lane != last {
				return nil, false
			}
			last, open = lane, open && c.Batched
			if id := t.of[i][j].instance(); lane != transfers && !met[id] {
				lanes[lane].steps, open = append(lanes[lane].steps, stepOf(id, open)), true
			}
		}
		queues = append(queues, lanes...)
	}
	return queues, true
}
