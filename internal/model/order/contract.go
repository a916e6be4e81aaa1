package order

import (
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A Contraction is a program's graph with some sets of nodes each made one vertex.
// It has no cycle.
type Contraction struct {
	*dag.Graph[dag.Vertex]
	VertexOf []dag.Vertex // by node
	Sorted   []dag.Vertex
}

// Contract merges each set of nodes, and then whatever cycles that makes. It uses
// up the sets.
func Contract(p *program.Program, sets dag.Sets[program.NodeID]) *Contraction {
	vertexOf, n := sets.Number()
	if n == len(vertexOf) {
		return &Contraction{p.Next.Same(), vertexOf, dag.Retype[dag.Vertex](p.Order)}
	}
	return condense(p.Next.Quotient(vertexOf, n), vertexOf)
}

// condense merges the cycles of g, and updates the map into it.
func condense(g *dag.Graph[dag.Vertex], vertexOf []dag.Vertex) *Contraction {
	sorted, ok := g.Sort()
	if !ok {
		component, n := g.Components()
		for i, v := range vertexOf {
			vertexOf[i] = component[v]
		}
		g = g.Quotient(component, n)
		sorted, _ = g.Sort()
	}
	return &Contraction{g, vertexOf, sorted}
}

// contractInstances merges the members of each instance that join accepts, and
// with dones, the nodes that wait for them too. A cycle that this makes need not
// be a deadlock: a batch that sends and receives runs fine against a peer that
// does one and then the other.
func contractInstances(p *program.Program, join func(program.InstanceID) bool, dones bool) *Contraction {
	sets := dag.NewSets[program.NodeID](p.Next.Len())
	for i := range program.InstanceID(len(p.Instances)) {
		if !join(i) {
			continue
		}
		first := nodeOf(p, i)
		for _, op := range p.Members(i) {
			sets.Union(first, p.LaunchFor(op).Node)
			if !dones {
				continue
			}
			if done := p.FirstDone(p.Ops[op]); done != program.None {
				sets.Union(first, done)
			}
		}
	}
	return Contract(p, sets)
}

func every(program.InstanceID) bool { return true }

// nodeOf returns a node that is in an instance's vertex.
func nodeOf(p *program.Program, i program.InstanceID) program.NodeID {
	return p.LaunchFor(p.Members(i)[0]).Node
}
