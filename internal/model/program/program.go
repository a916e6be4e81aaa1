// Package program holds the first two passes over one step of a graph. Lowering
// groups its ops into launches, and queues those on lanes. Matching sorts the ops
// into the instances in which they meet. The result is what is proved, planned,
// timed and run.
package program

import (
	"cmp"
	"math"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Each kind of index has a type of its own, so that the compiler catches a mix-up.
type (
	// A NodeID is a node of the graph.
	NodeID = graph.NodeID
	// An OpID indexes [Program.Ops].
	OpID int32
	// A LaunchID indexes [Program.Launches].
	LaunchID int32
	// A LaneID indexes [Program.Lanes].
	LaneID int32
	// An InstanceID indexes [Matching.Instances].
	InstanceID int32
	// A ChannelID indexes [Matching.Channels].
	ChannelID int32
)

// None stands for no index of any kind.
const None = -1

// A Program is one step of a graph under one model.
type Program struct {
	Graph *graph.Graph
	Model Model
	Live  Mask

	Ops      []Op // a launch's ops are adjacent, in their listed order within each turn
	Launches []Launch
	Lanes    []Lane
	launchOf []LaunchID // by node, or None
	turnOf   []OpID     // by op, if any batch has several turns

	// Next holds the graph's edges. All the edges of a batch are moved to the
	// node of its first op, which leaves the others with none.
	Next *dag.Graph[NodeID]
	// Firm is Next without the weak edges. Proofs of order rest on it alone.
	Firm *dag.Graph[NodeID]
	// Order sorts the nodes topologically. If Next has a cycle, Acyclic is
	// false, and Order lacks the nodes on and after it.
	Order    []NodeID
	Acyclic  bool
	kinds    kinds   // of the edges that there are
	isolated []bool  // see Isolated
	depths   []int32 // by node, once FirstDone has needed them

	Scopes
	Matching
	Batched, Async, PointToPoint bool // whether any op is
	JoinedLanes                  bool // a batch spans what would be separate lanes

	expansion
}

// An Op is a node that communicates.
type Op struct {
	Node     NodeID
	Launch   LaunchID
	Instance InstanceID
	// After is the op of the same batch that comes just before this one on its
	// channel and so must meet first, or None.
	After OpID
}

// A Launch is what a rank issues at once: one op, or a batch.
type Launch struct {
	Node       NodeID // of its first op
	Lane       LaneID
	First, End OpID // its ops
	Release    Release
}

// A Lane is a FIFO queue of launches.
type Lane struct{ Rank int }

// New lowers the nodes of g that are live, and matches their ops. Faults in
// matching do not fail it.
func New(g *graph.Graph, model Model, live Mask) (*Program, error) {
	p, err := lower(g, model.For(g), live)
	if err != nil {
		return nil, err
	}
	p.match()
	return p, nil
}

// With returns the program for a graph that is p's with more edges. The ops
// stay matched as they are.
func (p *Program) With(g *graph.Graph) *Program {
	q := *p
	q.Graph = g
	q.link()
	return &q
}

// LaunchOf returns the launch that a node is an op of, or None.
func (p *Program) LaunchOf(node NodeID) LaunchID { return p.launchOf[node] }

// Starts returns the launch whose edges a node holds, or None.
func (p *Program) Starts(node NodeID) LaunchID {
	if l := p.launchOf[node]; l != None && p.Launches[l].Node == node {
		return l
	}
	return None
}

// Holder returns the node that has this node's edges in Next: itself, or the
// first op of its batch.
func (p *Program) Holder(node NodeID) NodeID {
	if p.Batched && p.launchOf[node] != None {
		return p.Launches[p.launchOf[node]].Node
	}
	return node
}

// LaunchesIn lists the launches in an order of the nodes.
func (p *Program) LaunchesIn(nodes []NodeID) []LaunchID {
	launches := make([]LaunchID, 0, len(p.Launches))
	for _, node := range nodes {
		if launch := p.Starts(node); launch != None {
			launches = append(launches, launch)
		}
	}
	return launches
}

// OpsOf returns the ops of a launch.
func (p *Program) OpsOf(launch LaunchID) []Op {
	return p.Ops[p.Launches[launch].First:p.Launches[launch].End]
}

// LaunchFor returns the launch that holds an op.
func (p *Program) LaunchFor(op OpID) *Launch { return &p.Launches[p.Ops[op].Launch] }

// RankOf returns the rank of an op.
func (p *Program) RankOf(op OpID) int { return p.Graph.Rank(p.Ops[op].Node) }

// ChannelOf returns the channel of an op.
func (p *Program) ChannelOf(op OpID) ChannelID { return p.Instances[p.Ops[op].Instance].Channel }

// GroupOf returns the group of an instance.
func (p *Program) GroupOf(instance InstanceID) graph.Group {
	return p.Graph.Groups()[p.Channels[p.Instances[instance].Channel].Group]
}

// LowestMember returns the op of an instance's lowest rank.
func (p *Program) LowestMember(instance InstanceID) OpID {
	members := p.Members(instance)
	lowest := members[0]
	for _, op := range members[1:] {
		if p.RankOf(op) < p.RankOf(lowest) {
			lowest = op
		}
	}
	return lowest
}

// ByKey is the last tie-break between instances. It looks only at what all ranks
// share, since node IDs differ with the order in which a file lists its nodes.
func (p *Program) ByKey(i, j InstanceID) int {
	if i == j {
		return 0
	}
	x, y := p.Instances[i], p.Instances[j]
	if c := text.Compare(x.Key, y.Key); c != 0 {
		return c
	}
	if x.Channel != y.Channel {
		cx, cy := p.Channels[x.Channel], p.Channels[y.Channel]
		return cmp.Or(text.Compare(p.GroupOf(i).Name, p.GroupOf(j).Name),
			cmp.Compare(cx.Sender, cy.Sender), cmp.Compare(cx.Receiver, cy.Receiver), cmp.Compare(cx.Group, cy.Group))
	}
	path := func(instance InstanceID) string { return p.Path(p.Ops[p.LowestMember(instance)].Node) }
	return cmp.Or(text.Compare(path(i), path(j)), cmp.Compare(i, j))
}

// ByDepth returns a comparison that puts first the instances which a run would
// reach first: those with the fewest launches on any path to them.
func (p *Program) ByDepth() func(i, j InstanceID) int {
	ahead := make([]int32, p.Next.Len())
	for _, v := range p.Order {
		ahead[v] += int32(p.Graph.Omitted(v))
		n := ahead[v]
		if p.Starts(v) != None {
			n++
		}
		for _, w := range p.Next.Out(v) {
			ahead[w] = max(ahead[w], n)
		}
	}
	depth := dag.Filled[int32](len(p.Instances), math.MaxInt32)
	for _, op := range p.Ops {
		depth[op.Instance] = min(depth[op.Instance], ahead[p.Launches[op.Launch].Node])
	}
	return func(i, j InstanceID) int {
		if depth[i] != depth[j] {
			return cmp.Compare(depth[i], depth[j])
		}
		return p.ByKey(i, j)
	}
}
