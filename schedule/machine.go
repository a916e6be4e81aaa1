package schedule

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A machine runs the model. Its only move is to issue a ready launch; all that
// follows from one (meetings, leavings, compute) happens at once, since doing
// those early never takes a choice away.
//
// Ops that would pair with the wrong partner just never meet, so that every
// failing run ends stuck.
type machine struct {
	*analysis
	runs program.Mask

	pending  []int32 // by node: the edges that it still waits for
	arrived  []int32 // by instance: the members that head their lanes
	unmet    []int32 // by launch
	follower []int32 // by op: the inverse of After
	slot     []int32 // by launch: its index in ready, waiting or issued

	// A lane owns the part of queue and of ready that starts at its base.
	lanes        []laneState
	queue, ready []int32
	remaining    int32 // launches that have not left

	// hash identifies the state: which launches have left, and where the other
	// issued ones stand. It is wide enough for collisions not to matter.
	hash      [2]uint64
	trail     []change // kept only while recording
	recording bool
	work      int

	nodes, meetings []int32 // work lists
	touched         []int32 // lanes that have changed since this was emptied
}

const (
	waiting = -1
	issued  = -2
)

type laneState struct{ base, head, tail, readyEnd int32 }

type change struct {
	at  *int32
	old int32
}

func (a *analysis) newMachine(runs program.Mask) *machine {
	n := len(a.Launches)
	m := &machine{
		analysis: a, runs: runs, pending: make([]int32, a.Next.Len()), arrived: make([]int32, len(a.Instances)),
		unmet: make([]int32, n), slot: dag.Filled(n, waiting), follower: dag.Filled(len(a.Ops), -1),
		lanes: make([]laneState, len(a.Lanes)), queue: make([]int32, n), ready: make([]int32, n),
	}
	for i, op := range a.Ops {
		if op.After >= 0 {
			m.follower[op.After] = int32(i)
		}
	}
	sizes := make([]int32, len(a.Lanes))
	for i, l := range a.Launches {
		if !runs.Has(graph.NodeID(l.Node)) {
			continue
		}
		sizes[l.Lane]++
		m.unmet[i] = l.End - l.First
		if a.mode(int32(i)) != blocking {
			a.Dones(int32(i), func(done int32) { m.pending[done]++ })
		}
	}
	for lane, size := range sizes {
		m.lanes[lane] = laneState{m.remaining, m.remaining, m.remaining, m.remaining}
		m.remaining += size
	}
	a.Next.Edges(func(from, to int32) {
		if runs.Has(graph.NodeID(from)) {
			m.pending[to]++
		}
	})
	for node, edges := range m.pending {
		if edges == 0 {
			m.nodes = append(m.nodes, int32(node))
		}
	}
	m.work = a.Next.Len()
	m.settle()
	return m
}

func (m *machine) set(at *int32, v int32) {
	if m.recording {
		m.trail = append(m.trail, change{at, *at})
	}
	*at = v
	m.work++
}

// undo takes back the changes after the first n.
func (m *machine) undo(n int) {
	for i := len(m.trail) - 1; i >= n; i-- {
		*m.trail[i].at = m.trail[i].old
	}
	m.trail = m.trail[:n]
}

// toggle adds the fact that a launch stands at a place to the hash, or removes it.
func (m *machine) toggle(launch, place int32) {
	for i, seed := range [...]uint64{0x9e3779b97f4a7c15, 0xd1b54a32d192ed03} {
		x := (uint64(launch)<<32 | uint64(uint32(place))) + seed
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		m.hash[i] ^= x ^ x>>31
	}
}

func (m *machine) readyOn(lane int32) []int32 {
	return m.ready[m.lanes[lane].base:m.lanes[lane].readyEnd]
}

func (m *machine) issuedOn(lane int32) []int32 {
	return m.queue[m.lanes[lane].base:m.lanes[lane].tail]
}

func (m *machine) idle(lane int32) bool { return m.lanes[lane].head == m.lanes[lane].tail }

// movable reports whether issuing on a lane can change anything now. Behind a
// busy head only an async launch has an effect, though others may go ahead of it.
func (m *machine) movable(lane int32) bool {
	return len(m.readyOn(lane)) > 0 && (m.idle(lane) || m.eager(lane))
}

// issue appends a ready launch to its lane.
func (m *machine) issue(launch int32) {
	l := m.Launches[launch]
	lane := &m.lanes[l.Lane]
	last, slot := m.ready[lane.readyEnd-1], m.slot[launch]
	m.set(&m.ready[slot], last)
	m.set(&m.slot[last], slot)
	m.set(&m.slot[launch], issued)
	m.set(&lane.readyEnd, lane.readyEnd-1)

	m.toggle(launch, lane.tail)
	m.set(&m.queue[lane.tail], launch)
	m.set(&lane.tail, lane.tail+1)
	if m.mode(launch) == async {
		m.release(l.Node)
	}
	if lane.tail == lane.head+1 {
		m.arrive(launch)
	}
	m.settle()
}

func (m *machine) settle() {
	for {
		if n := len(m.nodes); n > 0 {
			node := m.nodes[n-1]
			m.nodes = m.nodes[:n-1]
			m.start(node)
		} else if n := len(m.meetings); n > 0 {
			instance := m.meetings[n-1]
			m.meetings = m.meetings[:n-1]
			m.meet(instance)
		} else {
			return
		}
	}
}

func (m *machine) start(node int32) {
	if !m.runs.Has(graph.NodeID(node)) {
		return
	}
	launch := m.starts(node)
	if launch < 0 || m.mode(launch) == floating {
		m.release(node)
	}
	if launch >= 0 {
		lane := &m.lanes[m.Launches[launch].Lane]
		m.set(&m.ready[lane.readyEnd], launch)
		m.set(&m.slot[launch], lane.readyEnd)
		m.set(&lane.readyEnd, lane.readyEnd+1)
		m.touched = append(m.touched, m.Launches[launch].Lane)
	}
}

func (m *machine) release(node int32) {
	for _, next := range m.Next.Out(node) {
		m.satisfy(next)
	}
}

func (m *machine) satisfy(node int32) {
	if m.set(&m.pending[node], m.pending[node]-1); m.pending[node] == 0 {
		m.nodes = append(m.nodes, node)
	}
}

// arrive presents the ops of a launch that has come to head its lane.
func (m *machine) arrive(launch int32) {
	for _, op := range m.OpsOf(launch) {
		if op.After < 0 {
			m.present(op.Instance)
		}
	}
}

func (m *machine) present(instance int32) {
	if m.set(&m.arrived[instance], m.arrived[instance]+1); int(m.arrived[instance]) == len(m.Members(instance)) {
		m.meetings = append(m.meetings, instance)
	}
}

func (m *machine) meet(instance int32) {
	for _, op := range m.Members(instance) {
		if next := m.follower[op]; next >= 0 {
			m.present(m.Ops[next].Instance)
		}
		launch := m.Ops[op].Launch
		if m.set(&m.unmet[launch], m.unmet[launch]-1); m.unmet[launch] == 0 {
			m.leave(launch)
		}
	}
}

func (m *machine) leave(launch int32) {
	l := m.Launches[launch]
	lane := &m.lanes[l.Lane]
	m.toggle(launch, lane.head)
	m.toggle(launch, -1)
	m.set(&lane.head, lane.head+1)
	m.set(&m.remaining, m.remaining-1)
	m.touched = append(m.touched, l.Lane)
	if m.mode(launch) == blocking {
		m.release(l.Node)
	} else {
		m.Dones(launch, m.satisfy)
	}
	if lane.head < lane.tail {
		m.arrive(m.queue[lane.head])
	}
}
