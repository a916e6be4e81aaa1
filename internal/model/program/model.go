package program

import (
	"cmp"
	"iter"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Model says which launches share a lane, and what orders them there.
type Model string

// The models. Package schedule documents them.
const (
	Device    Model = "device"
	Exclusive Model = "exclusive"
	Group     Model = "group"
	// Backend is for calls that were seen to finish. It is Device, but each independent group has a
	// lane of its own, and so has each launch of transfers, since a send may have been buffered.
	Backend Model = "backend"
)

// For returns the model under which g is judged when m is asked for, or none.
func (m Model) For(g *graph.Graph) Model {
	switch traits := g.Traits(); {
	case m == "" && traits.Exclusive:
		return Exclusive
	case m == "", m == Exclusive && traits.Prefix:
		// A trace shows no done nodes, so only its order of starts can be judged.
		return Device
	}
	return m
}

// A Release is the moment at which a launch lets the nodes that follow it run.
// Its done nodes always wait until it has left its lane.
//
// A batch is one launch. It starts once the inputs of all its ops have run, and
// leaves once all its ops have met. So an edge out of any of them waits for the
// whole batch, also if it leads to another rank.
type Release uint8

// The moments of release.
const (
	// OnLeaving is for a blocking launch.
	OnLeaving Release = iota
	// OnIssue is for an asynchronous launch, which has then taken its place in its lane.
	OnIssue
	// OnReady is for an asynchronous launch under Exclusive. It releases as soon as its
	// inputs have run, and may take its place in its lane at any time after that.
	OnReady
)

// release is the rule that proving, planning, timing and running all follow.
func (m Model) release(async bool) Release {
	switch {
	case !async:
		return OnLeaving
	case m == Exclusive:
		return OnReady
	}
	return OnIssue
}

// Dones yields the nodes that wait for an asynchronous launch.
func (p *Program) Dones(launch LaunchID) iter.Seq[NodeID] {
	return func(yield func(NodeID) bool) {
		for _, op := range p.OpsOf(launch) {
			for done := range p.Graph.Dones(op.Node) {
				if !yield(done) {
					return
				}
			}
		}
	}
}

// FirstDone returns the earliest of the nodes that wait for an op, or None. Those
// that the step runs come first.
func (p *Program) FirstDone(op Op) NodeID {
	first := graph.None
	for done := range p.Graph.Dones(op.Node) {
		if first == None || p.earlier(done, first) {
			first = done
		}
	}
	return first
}

func (p *Program) earlier(a, b NodeID) bool {
	if p.Live.Has(a) != p.Live.Has(b) {
		return p.Live.Has(a)
	}
	if p.depths == nil {
		p.depths = p.Next.Depths(p.Order)
	}
	return cmp.Or(cmp.Compare(p.depths[a], p.depths[b]), text.Compare(p.Graph.Name(a), p.Graph.Name(b))) < 0
}

// Tail returns the node that a later launch must follow to be behind this one in
// its lane. It is None for a launch that releases when ready and has no done node.
func (p *Program) Tail(launch LaunchID) NodeID {
	if p.Launches[launch].Release != OnReady {
		return p.Launches[launch].Node
	}
	for _, op := range p.OpsOf(launch) {
		if done := p.FirstDone(op); done != None {
			return done
		}
	}
	return None
}
