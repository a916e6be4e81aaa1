// Package timing predicts how long a program takes, bounds how short any order
// could make it, and proposes orders that come close.
//
// Each rank has one compute stream, which takes nodes as they become ready. An
// instance starts when all its members head their lanes. Time is in whole
// nanoseconds and no tie falls to a node's ID, so results are the same on every
// machine, however the nodes are listed.
package timing

import (
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A Model is a program as a graph of tasks with costs. The tasks are the nodes,
// then the instances, then the moments at which batches leave their lanes. An
// op's own node stands for the moment at which it is issued.
type Model struct {
	// Bases says where each node's cost comes from, and Counts how many of the
	// nodes that run have each basis.
	Bases  []Basis
	Counts [Unknown + 1]int

	p       *program.Program
	paired  *program.Program // what p was before it was unpaired, or nil
	runs    program.Mask
	nodes   int32
	next    *dag.Graph
	cost    []time.Duration // by task
	leave   []int32         // by launch: the task whose end takes it off its lane
	stream  []int32         // by node that takes time
	streams int
}

// New costs an acyclic program whose ops all match. Each conditional takes its
// first arm, as it does in a run.
func New(p *program.Program, h Hardware) *Model {
	m := &Model{p: p, runs: p.Running(p.Taken(nil)), nodes: int32(p.Graph.Len()), leave: make([]int32, len(p.Launches))}
	if p.Graph.Traits().SPMD && p.PointToPoint {
		p, m.paired = p.Unpaired(), p
		m.p = p
	}
	tasks := m.nodes + int32(len(p.Instances))
	for i, l := range p.Launches {
		if m.leave[i] = m.task(p.Ops[l.First]); l.End-l.First > 1 {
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

// Size returns the number of tasks and edges, to which the work of a run is proportional.
func (m *Model) Size() int { return m.next.Len() + m.next.NumEdges() }

// task returns the task of an op's instance.
func (m *Model) task(op program.Op) int32 { return m.nodes + op.Instance }

func (m *Model) running(node int32) bool { return m.runs.Has(graph.NodeID(node)) }

// release returns the task for which the nodes after a node wait.
func (m *Model) release(node int32) int32 {
	if l := m.p.LaunchOf(node); l >= 0 && !m.p.Launches[l].Async {
		return m.leave[l]
	}
	return node
}

func (m *Model) edges(add func(from, to int32)) {
	for from := range m.nodes {
		if !m.running(from) {
			continue
		}
		release := m.release(from)
		for _, to := range m.p.Next.Out(from) {
			if m.running(to) {
				add(release, to)
			}
		}
	}
	for i, l := range m.p.Launches {
		if !m.running(l.Node) {
			continue
		}
		for _, op := range m.p.OpsOf(int32(i)) {
			if add(l.Node, m.task(op)); m.leave[i] != m.task(op) {
				add(m.task(op), m.leave[i])
			}
		}
		if l.Async {
			m.p.Dones(int32(i), func(done int32) {
				if m.running(done) {
					add(m.leave[i], done)
				}
			})
		}
	}
}

func (m *Model) costCompute(h Hardware) {
	g, works, streams := m.p.Graph, map[string]work{}, map[int]int32{}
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
				w = workOf(n.Type)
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
	for i := range int32(len(m.p.Instances)) {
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
		m.cost[m.nodes+i] = longest
		m.Counts[best] += len(members)
		for _, member := range members {
			m.Bases[m.p.Ops[member].Node] = best
		}
	}
}

func (m *Model) instanceRuns(instance int32) bool {
	return m.runs == nil || m.runs[m.p.Ops[m.p.Members(instance)[0]].Node]
}

func (m *Model) laneOf(op int32) int32 { return m.p.Launches[m.p.Ops[op].Launch].Lane }
