// Package timing predicts how long a program takes, bounds how short any order
// could make it, and proposes orders that come close.
//
// Each rank has one compute stream, which takes nodes as they become ready. An
// instance starts when all its members head their lanes. Time is in whole
// nanoseconds and no tie falls to a node's ID, so results are the same on every
// machine, however the nodes are listed.
//
// The transfers of a batch run side by side, lanes share no bandwidth, and a loop makes only the iterations that
// the graph spells out. In an SPMD graph one rank stands for all, and its transfers wait for no peer. The lower
// bound is the time of the busiest lane or stream, if it could interrupt its work and nothing else queued.
package timing

import (
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/work"
)

// A task is something that takes time, or a moment. The tasks are the nodes, then
// the instances, then the moments at which batches leave their lanes. An op's own
// node stands for the moment at which it is issued.
type task int32

// A Model is a program as a graph of tasks with costs.
type Model struct {
	// Bases says where each node's cost comes from, and Counts how many of the
	// nodes that run have each basis.
	Bases  []Basis
	Counts [Unknown + 1]int

	hardware Hardware
	p        *program.Program
	paired   *program.Program // what p was before it was unpaired, or nil
	runs     program.Mask
	nodes    task // how many tasks are nodes
	next     *dag.Graph[task]
	cost     []time.Duration // by task
	leave    []task          // by launch: the task whose end takes it off its lane
	stream   []int32         // by node that takes time
	streams  int
}

// New costs an acyclic program whose ops all match. Each conditional takes its
// first branch, as it does in a run.
func New(p *program.Program, h Hardware) *Model {
	m := &Model{p: p, runs: p.Running(p.Taken(nil)), nodes: task(p.Graph.Len()), leave: make([]task, len(p.Launches))}
	m.hardware = h
	if p.Graph.Traits().SPMD && p.PointToPoint {
		p, m.paired = p.Unpaired(), p
		m.p = p
	}
	tasks := m.nodes + task(len(p.Instances))
	for i, l := range p.Launches {
		m.leave[i] = m.taskOf(p.Ops[l.First].Instance)
		if l.End-l.First > 1 {
			m.leave[i] = tasks
			tasks++
		}
	}
	m.cost, m.Bases = make([]time.Duration, tasks), make([]Basis, m.nodes)
	m.costCompute(h)
	m.costInstances(h)
	m.next = dag.Build(int(tasks), m.edges)
	return m
}

// Informed reports whether any cost is given or estimated.
func (m *Model) Informed() bool { return m.Counts[Given]+m.Counts[Estimated] > 0 }

// Costs says which of the costs were given, and from what the others were estimated.
func (m *Model) Costs() finding.Costs {
	h := m.hardware
	return finding.Costs{
		Given: m.Counts[Given], Estimated: m.Counts[Estimated], Unknown: m.Counts[Unknown],
		Latency: h.Latency, Bandwidth: h.Bandwidth, MemoryBandwidth: h.MemoryBandwidth, FLOPS: h.FLOPS,
	}
}

// Size returns the number of tasks and edges, to which the work of a run is proportional.
func (m *Model) Size() int { return m.next.Len() + m.next.NumEdges() }

func (m *Model) taskOf(i program.InstanceID) task     { return m.nodes + task(i) }
func (m *Model) instanceOf(t task) program.InstanceID { return program.InstanceID(t - m.nodes) }

// release returns the task for which the nodes after a node wait. The lanes keep a
// given order here, so a launch that releases early does so as it is issued.
func (m *Model) release(node program.NodeID) task {
	if l := m.p.LaunchOf(node); l != program.None && m.p.Launches[l].Release == program.OnLeaving {
		return m.leave[l]
	}
	return task(node)
}

func (m *Model) edges(add func(from, to task)) {
	for from := range program.NodeID(m.nodes) {
		if !m.runs.Has(from) {
			continue
		}
		release := m.release(from)
		for _, to := range m.p.Next.Out(from) {
			if m.runs.Has(to) {
				add(release, task(to))
			}
		}
	}
	for launch := range program.LaunchID(len(m.p.Launches)) {
		node, leave := m.p.Launches[launch].Node, m.leave[launch]
		if !m.runs.Has(node) {
			continue
		}
		for _, op := range m.p.OpsOf(launch) {
			add(task(node), m.taskOf(op.Instance))
			if leave != m.taskOf(op.Instance) {
				add(m.taskOf(op.Instance), leave)
			}
		}
		for done := range m.p.Dones(launch) {
			if m.runs.Has(done) {
				add(leave, task(done))
			}
		}
	}
}

func (m *Model) costCompute(h Hardware) {
	g, works, streams := m.p.Graph, map[string]work.Kind{}, map[int]int32{}
	m.stream = make([]int32, m.nodes)
	for id := range graph.NodeID(m.nodes) {
		if !m.runs.Has(id) || g.Communicates(id) {
			continue
		}
		n := g.Node(id)
		cost, basis := min(n.Cost, Forever), Given
		if !n.HasCost {
			w, ok := works[n.Type]
			if !ok {
				w = work.Of(n.Type)
				works[n.Type] = w
			}
			cost, basis = h.compute(g, id, &n, w)
		}
		m.cost[id], m.Bases[id] = cost, basis
		m.Counts[basis]++
		if cost > 0 {
			stream, ok := streams[n.Rank]
			if !ok {
				stream = int32(len(streams))
				streams[n.Rank] = stream
			}
			m.stream[id] = stream
		}
	}
	m.streams = len(streams)
}

// costInstances gives each instance the best-founded cost among its members',
// and of those the longest.
func (m *Model) costInstances(h Hardware) {
	g := m.p.Graph
	sizes := make([]int, len(g.Groups()))
	for i, group := range g.Groups() {
		for _, part := range group.Communicators() {
			sizes[i] = max(sizes[i], len(part))
		}
	}
	for i := range program.InstanceID(len(m.p.Instances)) {
		if !m.instanceRuns(i) {
			continue
		}
		members, longest, best := m.p.Members(i), time.Duration(0), Unknown
		for _, member := range members {
			id := m.p.Ops[member].Node
			n := g.Node(id)
			cost, basis := min(n.Cost, Forever), Given
			if !n.HasCost {
				op := g.Op(id)
				cost, basis = h.transfer(op, sizes[op.Group])
			}
			if basis < best || basis == best && cost > longest {
				longest, best = cost, basis
			}
		}
		m.cost[m.taskOf(i)] = longest
		m.Counts[best] += len(members)
		for _, member := range members {
			m.Bases[m.p.Ops[member].Node] = best
		}
	}
}

func (m *Model) instanceRuns(instance program.InstanceID) bool {
	return m.runs == nil || m.runs[m.p.Ops[m.p.Members(instance)[0]].Node]
}

func (m *Model) laneOf(op program.OpID) program.LaneID { return m.p.LaunchFor(op).Lane }
