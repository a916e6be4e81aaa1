package runplan

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// share deals the steps out to the processes.
func (c *compiler) share() ([]*Plan, error) {
	plans := []*Plan{new(c.common)}
	for place := range c.common.Ranks {
		if c.Spread && place > 0 {
			plans = append(plans, new(c.common))
		}
		last := plans[len(plans)-1]
		last.Local = append(last.Local, place)
	}
	for _, s := range c.steps {
		d := &dealer{compiler: c, step: s, local: dag.Filled[int32](s.Graph.Len(), -1)}
		if err := d.checkEdges(); err != nil {
			return nil, err
		}
		// Nodes without a rank come last, and go to every process.
		owned := dag.Buckets(len(plans)+1, s.Graph.Len(), func(id graph.NodeID) int32 {
			switch rank := s.Graph.Rank(id); {
			case !s.runs.Has(id):
				return -1
			case !c.Spread:
				return 0
			case rank != graph.NoRank:
				return int32(c.dense[rank])
			}
			return int32(len(plans))
		})
		instances := 0
		for i := range program.InstanceID(len(s.Instances)) {
			instances += oneIf(s.runs.Has(s.Ops[s.Members(i)[0]].Node))
		}
		for i, plan := range plans {
			step := d.deal(slices.Concat(owned.Out(int32(i)), owned.Out(int32(len(plans)))))
			step.Instances = instances
			plan.Steps = append(plan.Steps, step)
		}
	}
	return plans, nil
}

type dealer struct {
	*compiler
	*step
	local []int32 // by node: its index in the share being dealt, or -1
}

// checkEdges refuses an edge between processes on which the order of ops may
// rest. No process can see another's node finish, so such edges are dropped.
func (d *dealer) checkEdges() error {
	if !d.Spread {
		return nil
	}
	const shared = -2
	g := d.Graph
	// follows[v] is the rank whose ops v waits for: NoRank if none, or shared.
	follows := dag.Filled[int32](g.Len(), graph.NoRank)
	for _, id := range d.Order {
		if !d.runs.Has(id) {
			continue
		}
		if err := d.checkInputs(id); err != nil {
			return err
		}
		if rank := int32(g.Rank(id)); rank != graph.NoRank && follows[id] != graph.NoRank && follows[id] != rank {
			follows[id] = shared
		}
		if g.Communicates(id) {
			if follows[id] == shared {
				return &graph.NodeError{Node: g.Node(id), Cause: fmt.Sprint(
					"it waits for an op through a node of another rank, and no edge can cross processes. ",
					"Run this graph in one process.")}
			}
			follows[id] = int32(g.Rank(id))
		}
		for _, w := range d.Next.Out(id) {
			if follows[w] == graph.NoRank {
				follows[w] = follows[id]
			} else if follows[id] != graph.NoRank && follows[id] != follows[w] {
				follows[w] = shared
			}
		}
	}
	return nil
}

// checkInputs refuses a node that would miss one of the caller's tensors.
func (d *dealer) checkInputs(id graph.NodeID) error {
	for from, kind := range d.Graph.Inputs(id) {
		rank := d.Graph.Rank(from)
		if d.Tensors && kind == graph.Data && rank != graph.NoRank && rank != d.Graph.Rank(id) {
			return &graph.NodeError{Node: d.Graph.Node(id), Cause: fmt.Sprintf(
				"it takes the value of %s from rank %d, "+
					"and no edge can cross processes. Send the value, or run this graph in one process.",
				text.Name(d.Graph.Name(from)), rank)}
		}
	}
	return nil
}

func (d *dealer) deal(nodes []graph.NodeID) Step {
	for i, id := range nodes {
		d.local[id] = int32(i)
	}
	out := Step{Name: d.part.Name, Nodes: make([]Node, len(nodes))}
	launches, lanes := map[program.LaunchID]int32{}, map[program.LaneID]int32{}
	for i, id := range nodes {
		out.Nodes[i] = d.node(id)
		l := d.LaunchOf(id)
		if l < 0 {
			continue
		}
		if _, ok := launches[l]; !ok {
			lane := d.Launches[l].Lane
			if _, ok := lanes[lane]; !ok {
				lanes[lane], out.Lanes = int32(len(out.Lanes)), append(out.Lanes, Lane{Rank: out.Nodes[i].Rank})
			}
			launches[l], out.Launches = int32(len(out.Launches)), append(out.Launches, d.launch(l, lanes[lane]))
		}
		out.Nodes[i].Launch = launches[l]
	}
	if d.scripts != nil {
		for lane, i := range lanes {
			for _, l := range d.scripts[lane] {
				out.Lanes[i].Script = append(out.Lanes[i].Script, launches[l])
			}
		}
	}
	for _, id := range nodes {
		d.local[id] = -1
	}
	return out
}

func (d *dealer) node(id graph.NodeID) Node {
	from, source := d.Graph.Node(id), d.Source(id)
	n := Node{ID: d.part.Node(source), Rank: graph.NoRank, Name: from.Name, Type: from.Type, Launch: -1}
	n.Cost, n.Passes = from.Cost, from.Implicit
	if from.Rank != graph.NoRank {
		n.Rank = d.dense[from.Rank]
	}
	if d.part.Graph.Communicates(source) && !d.Graph.Communicates(id) {
		n.Cost, n.Passes = 0, true // an op of a group that this rank is not in
	}
	for input, kind := range d.part.Graph.Inputs(source) {
		if copied, ok := d.CopyOn(n.Rank, input); ok && kind == graph.Data {
			n.Inputs = append(n.Inputs, d.local[copied])
		}
	}
	for _, next := range d.Next.Out(id) {
		if d.local[next] >= 0 {
			n.Next = append(n.Next, d.local[next])
		}
	}
	return n
}

func (d *dealer) launch(id program.LaunchID, lane int32) Launch {
	from := d.Launches[id]
	l := Launch{Node: d.local[from.Node], Lane: lane, Release: from.Release}
	l.Ops = slices.Clone(d.ops[from.First:from.End])
	for i, op := range d.OpsOf(id) {
		l.Ops[i].Node = d.local[op.Node]
	}
	for done := range d.Dones(id) {
		if d.local[done] >= 0 {
			l.Dones = append(l.Dones, d.local[done])
		}
	}
	return l
}
