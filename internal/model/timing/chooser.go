package timing

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A chooser hands out lanes during a run. An instance starts once it is the most
// urgent on each of its lanes, and all are free. Urgency is one order for all
// lanes, so they never wait for each other in a ring.
type chooser struct {
	*Run
	usual       []int32              // by instance, as are the next five
	tail, held  []time.Duration      // the path after it; the time before which it may not start
	since       []time.Duration      // when it could first have started
	ahead       []program.InstanceID // the instance that left one of its lanes as it started, or -1
	tried       []int32              // the last turn in which it was considered
	turn        int32
	started     []program.InstanceID
	queues      []dag.Heap[bid] // by lane, as are the next two
	busy        []bool
	latest      []program.InstanceID
	laneChanges []program.LaneID
}

type bid struct {
	tail     time.Duration
	usual    int32
	instance program.InstanceID
}

func (m *Model) newChooser(usual []int32, tail, held []time.Duration) *chooser {
	n, lanes := len(usual), len(m.p.Lanes)
	c := &chooser{
		Run: m.newRun(), usual: usual, tail: tail, held: held,
		since: make([]time.Duration, n), tried: make([]int32, n),
		ahead: make([]program.InstanceID, n), started: make([]program.InstanceID, 0, n),
		queues: make([]dag.Heap[bid], lanes), busy: make([]bool, lanes),
		latest: dag.Filled[program.InstanceID](lanes, program.None),
	}
	for i := range c.queues {
		c.queues[i].Compare = func(a, b bid) int {
			if a.tail != b.tail {
				return cmp.Compare(b.tail, a.tail)
			}
			return cmp.Compare(a.usual, b.usual)
		}
	}
	c.lanes = c
	return c
}

func (c *chooser) arrive(i program.InstanceID) {
	if c.held[i] > c.Time {
		c.alarms.Push(alarm{c.held[i], ^c.m.taskOf(i)})
		return
	}
	c.since[i] = c.Time
	for _, op := range c.m.p.Members(i) {
		lane := c.m.laneOf(op)
		c.queues[lane].Push(bid{c.tail[i], c.usual[i], i})
		c.laneChanges = append(c.laneChanges, lane)
	}
}

func (c *chooser) vacate(i program.InstanceID) {
	for _, op := range c.m.p.Members(i) {
		lane := c.m.laneOf(op)
		c.busy[lane], c.laneChanges = false, append(c.laneChanges, lane)
	}
}

func (c *chooser) choose() {
	before := len(c.started)
	c.turn++
	for _, lane := range c.laneChanges {
		if c.busy[lane] || c.queues[lane].Len() == 0 {
			continue
		}
		if i := c.queues[lane].Min().instance; c.tried[i] != c.turn {
			c.tried[i] = c.turn
			c.try(i)
		}
	}
	c.laneChanges = c.laneChanges[:0]
	if now := c.started[before:]; len(now) > 1 {
		slices.SortFunc(now, func(i, j program.InstanceID) int { return cmp.Compare(c.usual[i], c.usual[j]) })
	}
}

func (c *chooser) try(i program.InstanceID) {
	m, members := c.m, c.m.p.Members(i)
	for _, op := range members {
		if lane := m.laneOf(op); c.busy[lane] || c.queues[lane].Min().instance != i {
			return
		}
	}
	ahead := program.InstanceID(program.None)
	for _, op := range members {
		lane := m.laneOf(op)
		j := c.latest[lane]
		if j >= 0 && j != i && c.end(m.taskOf(j)) == c.Time && (ahead < 0 || c.usual[j] < c.usual[ahead]) {
			ahead = j
		}
		c.queues[lane].Pop()
		c.busy[lane], c.latest[lane] = true, i
	}
	c.ahead[i], c.start[m.taskOf(i)], c.started = ahead, c.Time, append(c.started, i)
	c.alarms.Push(alarm{c.end(m.taskOf(i)), m.taskOf(i)})
}

// places puts last, in their usual order, the instances of branches not taken.
func (c *chooser) places() []int32 {
	n := int32(len(c.usual))
	places := make([]int32, n)
	for i, usual := range c.usual {
		places[i] = n + usual
	}
	for place, i := range c.started {
		places[i] = int32(place)
	}
	return places
}
