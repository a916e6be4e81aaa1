package prove

import (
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
	*program.Program
	runs     program.Mask
	eager    []bool         // by lane
	follower []program.OpID // by op: the inverse of After

	pending []int32 // by node: the edges that it still waits for
	arrived []int32 // by instance: the members that head their lanes
	unmet   []int32 // by launch
	slot    []int32 // by launch: its index in ready, or waiting, or issued

	// A lane owns the part of queue and of ready that starts at its base.
	lanes        []laneState
	queue, ready []program.LaunchID
	remaining    int32 // launches that have not left

	// hash identifies the state: which launches have left, and where the other
	// issued ones stand. It is wide enough for collisions not to matter.
	hash      [2]uint64
	trail     []change // kept only while recording
	recording bool
	work      int

	startable []program.NodeID
	meetings  []program.InstanceID
	touched   []program.LaneID // those that have changed since this was emptied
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

func newMachine(p *program.Program, runs program.Mask) *machine {
	n := len(p.Launches)
	m := &machine{
		Program: p, runs: runs, eager: eagerLanes(p), follower: dag.Filled[program.OpID](len(p.Ops), program.None),
		pending: make([]int32, p.Next.Len()), arrived: make([]int32, len(p.Instances)),
		unmet: make([]int32, n), slot: dag.Filled[int32](n, waiting),
		lanes: make([]laneState, len(p.Lanes)), queue: make([]program.LaunchID, n), ready: make([]program.LaunchID, n),
	}
	for i, op := range p.Ops {
		if op.After != program.None {
			m.follower[op.After] = program.OpID(i)
		}
	}
	sizes := make([]int32, len(p.Lanes))
	for launch := range program.LaunchID(n) {
		l := p.Launches[launch]
		if !runs.Has(l.Node) {
			continue
		}
		sizes[l.Lane]++
		m.unmet[launch] = int32(l.End - l.First)
		if release(p, launch) != program.OnLeaving {
			for done := range p.Dones(launch) {
				m.pending[done]++
			}
		}
	}
	for lane, size := range sizes {
		m.lanes[lane] = laneState{m.remaining, m.remaining, m.remaining, m.remaining}
		m.remaining += size
	}
	p.Next.Edges(func(from, to program.NodeID) {
		if runs.Has(from) {
			m.pending[to]++
		}
	})
	for node, edges := range m.pending {
		if edges == 0 {
			m.startable = append(m.startable, program.NodeID(node))
		}
	}
	m.work = p.Next.Len()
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

func (m *machine) setLaunch(at *program.LaunchID, l program.LaunchID) { m.set((*int32)(at), int32(l)) }

// add changes a count, and returns its new value.
func (m *machine) add(at *int32, n int32) int32 {
	m.set(at, *at+n)
	return *at
}

// undo takes back the changes after the first n.
func (m *machine) undo(n int) {
	for i := len(m.trail) - 1; i >= n; i-- {
		*m.trail[i].at = m.trail[i].old
	}
	m.trail = m.trail[:n]
}

// toggle adds the fact that a launch stands at a place to the hash, or removes it.
func (m *machine) toggle(launch program.LaunchID, place int32) {
	for i, seed := range [...]uint64{0x9e3779b97f4a7c15, 0xd1b54a32d192ed03} {
		x := (uint64(launch)<<32 | uint64(uint32(place))) + seed
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		m.hash[i] ^= x ^ x>>31
	}
}

func (m *machine) readyOn(lane program.LaneID) []program.LaunchID {
	return m.ready[m.lanes[lane].base:m.lanes[lane].readyEnd]
}

func (m *machine) issuedOn(lane program.LaneID) []program.LaunchID {
	return m.queue[m.lanes[lane].base:m.lanes[lane].tail]
}

// toIssue reports whether a launch runs, and has not been issued yet.
func (m *machine) toIssue(launch program.LaunchID) bool {
	return m.slot[launch] != issued && m.runs.Has(m.Launches[launch].Node)
}

// movable reports whether issuing on a lane can change anything now. Behind a busy
// head only a launch that releases on issue has an effect, though others may go ahead of it.
func (m *machine) movable(lane program.LaneID) bool {
	idle := m.lanes[lane].head == m.lanes[lane].tail
	return len(m.readyOn(lane)) > 0 && (idle || m.eager[lane])
}

// issue appends a ready launch to its lane.
func (m *machine) issue(launch program.LaunchID) {
	l := m.Launches[launch]
	lane := &m.lanes[l.Lane]
	last, slot := m.ready[lane.readyEnd-1], m.slot[launch]
	m.setLaunch(&m.ready[slot], last)
	m.set(&m.slot[last], slot)
	m.set(&m.slot[launch], issued)
	m.add(&lane.readyEnd, -1)

	m.toggle(launch, lane.tail)
	m.setLaunch(&m.queue[lane.tail], launch)
	m.add(&lane.tail, 1)
	if release(m.Program, launch) == program.OnIssue {
		m.releaseAfter(l.Node)
	}
	if lane.tail == lane.head+1 {
		m.arrive(launch)
	}
	m.settle()
}

func (m *machine) settle() {
	for {
		if n := len(m.startable); n > 0 {
			node := m.startable[n-1]
			m.startable = m.startable[:n-1]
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

func (m *machine) start(node program.NodeID) {
	if !m.runs.Has(node) {
		return
	}
	launch := m.Starts(node)
	if launch == program.None || m.Launches[launch].Release == program.OnReady {
		m.releaseAfter(node)
	}
	if launch != program.None {
		lane := &m.lanes[m.Launches[launch].Lane]
		m.setLaunch(&m.ready[lane.readyEnd], launch)
		m.set(&m.slot[launch], lane.readyEnd)
		m.add(&lane.readyEnd, 1)
		m.touched = append(m.touched, m.Launches[launch].Lane)
	}
}

func (m *machine) releaseAfter(node program.NodeID) {
	for _, next := range m.Next.Out(node) {
		m.satisfy(next)
	}
}

func (m *machine) satisfy(node program.NodeID) {
	if m.add(&m.pending[node], -1) == 0 {
		m.startable = append(m.startable, node)
	}
}

// arrive presents the ops of a launch that has come to head its lane.
func (m *machine) arrive(launch program.LaunchID) { m.startTurn(m.Launches[launch].First) }

func (m *machine) startTurn(first program.OpID) {
	for _, op := range m.Ops[first:m.TurnEnd(first)] {
		if op.After == program.None {
			m.present(op.Instance)
		}
	}
}

func (m *machine) present(instance program.InstanceID) {
	if int(m.add(&m.arrived[instance], 1)) == len(m.Members(instance)) {
		m.meetings = append(m.meetings, instance)
	}
}

func (m *machine) meet(instance program.InstanceID) {
	for _, op := range m.Members(instance) {
		if next := m.follower[op]; next != program.None {
			m.present(m.Ops[next].Instance)
		}
		launch := m.Ops[op].Launch
		unmet := m.add(&m.unmet[launch], -1)
		if unmet == 0 {
			m.leave(launch)
		} else if next := m.Launches[launch].End - program.OpID(unmet); m.TurnOf(next) == next {
			m.startTurn(next) // as many have met as there are before it
		}
	}
}

func (m *machine) leave(launch program.LaunchID) {
	l := m.Launches[launch]
	lane := &m.lanes[l.Lane]
	m.toggle(launch, lane.head)
	m.toggle(launch, -1)
	m.add(&lane.head, 1)
	m.add(&m.remaining, -1)
	m.touched = append(m.touched, l.Lane)
	if release(m.Program, launch) == program.OnLeaving {
		m.releaseAfter(l.Node)
	} else {
		for done := range m.Dones(launch) {
			m.satisfy(done)
		}
	}
	if lane.head < lane.tail {
		m.arrive(m.queue[lane.head])
	}
}
