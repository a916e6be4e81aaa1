// Package program lowers one step of a graph to the model that is proved and
// run: ops grouped into launches, launches queued on lanes, and the instances
// in which ops meet. Everything is a slice indexed by a dense int32.
package program

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// A Model says which launches share a lane, and what orders them there.
type Model string

// The models. Package schedule documents them.
const (
	Device    Model = "device"
	Exclusive Model = "exclusive"
	Group     Model = "group"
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

// A Program is one step of a graph under one model.
type Program struct {
	Graph *graph.Graph
	Model Model
	Live  Mask

	Ops       []Op // a launch's ops are adjacent, in their listed order
	Launches  []Launch
	Lanes     []Lane
	Instances []Instance
	members   *dag.Graph
	launchOf  []int32 // by node, or -1
	kinds     kinds   // of the edges that there are

	// Next holds the graph's edges. All the edges of a batch are moved to the
	// node of its first op, which leaves the others with none.
	Next *dag.Graph
	// Firm is Next without the weak edges. Proofs of order rest on it alone.
	Firm *dag.Graph
	// Order sorts the nodes topologically. If Next has a cycle, Acyclic is
	// false, and Order lacks the nodes on and after it.
	Order   []int32
	Acyclic bool

	Scopes
	Matching
	Batched, Async, PointToPoint bool // whether any op is
	JoinedLanes                  bool // a batch spans what would be separate lanes

	// An expansion copies this outline of this graph for each rank.
	outline Outline
	source  *graph.Graph
}

// An Op is a node that communicates.
type Op struct {
	Node     graph.NodeID
	Launch   int32
	Instance int32
	// After is the op of the same batch that comes just before this one on its
	// channel and so must meet first, or -1.
	After int32
}

// A Launch is what a rank issues at once: one op, or a batch.
type Launch struct {
	Node       int32 // of its first op
	Lane       int32
	First, End int32 // its ops
	Async      bool
}

// A Lane is a FIFO queue of launches.
type Lane struct {
	Rank  int
	Async bool // whether any of its launches is
}

// An Instance is one collective, or one send with its receive.
type Instance struct {
	Key     string // the key, or else the name by which it was matched
	Channel int32
}

// New lowers the nodes of g that are live. Faults in matching do not fail it.
func New(g *graph.Graph, model Model, live Mask) (*Program, error) {
	p := &Program{Graph: g, Model: model.For(g), Live: live, Scopes: newScopes(g)}
	groups, err := p.collectLaunches()
	if err != nil {
		return nil, err
	}
	p.assignLanes(groups)
	p.link()
	if err := p.checkBatches(); err != nil {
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

// LaunchOf returns the launch that a node is an op of, or -1.
func (p *Program) LaunchOf(node int32) int32 { return p.launchOf[node] }

// Vertex returns the node that has this node's edges in Next.
func (p *Program) Vertex(id graph.NodeID) int32 {
	if p.Batched && p.launchOf[id] >= 0 {
		return p.Launches[p.launchOf[id]].Node
	}
	return int32(id)
}

// OpsOf returns the ops of a launch.
func (p *Program) OpsOf(launch int32) []Op {
	return p.Ops[p.Launches[launch].First:p.Launches[launch].End]
}

// Members returns the ops of an instance.
func (p *Program) Members(instance int32) []int32 { return p.members.Out(instance) }

// RankOf returns the rank of an op.
func (p *Program) RankOf(op int32) int { return p.Graph.Rank(p.Ops[op].Node) }

// Dones calls visit with each node that waits for an asynchronous launch.
func (p *Program) Dones(launch int32, visit func(node int32)) {
	for _, op := range p.OpsOf(launch) {
		if done := p.Graph.Done(op.Node); done != graph.None {
			visit(int32(done))
		}
	}
}

// collectLaunches fills Ops and Launches, and returns each op's group.
func (p *Program) collectLaunches() ([]graph.GroupID, error) {
	g := p.Graph
	p.launchOf = dag.Filled(g.Len(), -1)
	n := 0
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) && p.Live.Has(id) {
			n++
		}
	}
	p.Ops, p.Launches = make([]Op, n), make([]Launch, 0, n)
	batches := map[batchID]int32{}
	for id := range graph.NodeID(g.Len()) {
		if !g.Communicates(id) || !p.Live.Has(id) {
			continue
		}
		op := g.Op(id)
		launch, joins := int32(0), false
		if op.Batch != 0 {
			if launch, joins = batches[batchOf(g, id, op)]; !joins {
				batches[batchOf(g, id, op)] = int32(len(p.Launches))
			}
		}
		if !joins {
			launch, p.Launches = int32(len(p.Launches)), append(p.Launches, Launch{Node: int32(id), Async: op.Async})
		}
		l := &p.Launches[launch]
		if l.Async != op.Async {
			return nil, p.errorAt(id, "its batch mixes blocking and asynchronous ops, such as %q", g.Name(graph.NodeID(l.Node)))
		}
		p.launchOf[id] = launch
		l.End++
		p.Batched, p.Async, p.PointToPoint = p.Batched || joins, p.Async || op.Async, p.PointToPoint || op.Kind.PointToPoint()
	}
	var first int32
	for i := range p.Launches {
		l := &p.Launches[i]
		l.First, l.End, first = first, first, first+l.End
	}
	var groups []graph.GroupID
	if p.Model == Group {
		groups = make([]graph.GroupID, n)
	}
	for id, launch := range p.launchOf {
		if launch >= 0 {
			l := &p.Launches[launch]
			p.Ops[l.End] = Op{Node: graph.NodeID(id), Launch: launch, After: -1}
			if groups != nil {
				groups[l.End] = g.Op(graph.NodeID(id)).Group
			}
			l.End++
		}
	}
	return groups, nil
}

// A batchID names a batch. Each copy of a body has batches of its own.
type batchID struct {
	rank, batch int32
	scope       graph.ScopeID
}

func batchOf(g *graph.Graph, id graph.NodeID, op graph.Op) batchID {
	return batchID{int32(g.Rank(id)), int32(op.Batch), g.ScopeOf(id)}
}

// assignLanes gives each rank a lane, or one for each of its groups if the
// ops' groups are given. A batch joins the lanes of its ops.
func (p *Program) assignLanes(groups []graph.GroupID) {
	type place struct {
		rank  int
		group graph.GroupID
	}
	ids, last, lane := map[place]int32{}, place{rank: -1}, int32(0)
	var joined dag.Sets
	for i, op := range p.Ops {
		at := place{rank: p.Graph.Rank(op.Node)}
		if groups != nil {
			at.group = groups[i]
		}
		if at != last {
			var ok bool
			if lane, ok = ids[at]; !ok {
				lane = int32(len(joined))
				ids[at], joined = lane, append(joined, lane)
			}
			last = at
		}
		if l := &p.Launches[op.Launch]; l.First == int32(i) {
			l.Lane = lane
		} else if joined.Union(l.Lane, lane) {
			p.JoinedLanes = true
		}
	}
	class, n := joined.Number()
	p.Lanes = make([]Lane, n)
	for i := range p.Launches {
		l := &p.Launches[i]
		l.Lane = class[l.Lane]
		p.Lanes[l.Lane] = Lane{p.Graph.Rank(graph.NodeID(l.Node)), l.Async || p.Lanes[l.Lane].Async}
	}
}

// checkBatches refuses a batch whose members depend on each other. Such a
// batch makes a cycle, so acyclic programs pay nothing for the check.
func (p *Program) checkBatches() error {
	if p.Acyclic || !p.Batched {
		return nil
	}
	g := p.Graph
	component, _ := p.Next.Components()
	seen := make([]int32, g.Len())
	for _, op := range p.Ops {
		if len(p.OpsOf(op.Launch)) == 1 {
			continue
		}
		for todo := []graph.NodeID{op.Node}; len(todo) > 0; todo = todo[1:] {
			for from, kind := range g.Inputs(todo[0]) {
				switch {
				case kind == graph.Recorded || seen[from] == int32(op.Node)+1:
				case from != op.Node && p.launchOf[from] == op.Launch:
					return p.errorAt(op.Node, "it depends on %q, but the two are launched together in one batch", g.Name(from))
				case component[p.Vertex(from)] == component[p.Vertex(op.Node)]:
					seen[from], todo = int32(op.Node)+1, append(todo, from)
				}
			}
		}
	}
	return nil
}

func (p *Program) errorAt(id graph.NodeID, cause string, args ...any) error {
	return &graph.NodeError{Node: p.Graph.Node(id), Cause: fmt.Sprintf(cause, args...)}
}

// Isolated reports for each lane whether no chain of edges, followed in either
// direction, ties it to another. What such a lane may launch next depends only
// on what it has launched.
func (p *Program) Isolated() []bool {
	connected := dag.NewSets(p.Next.Len())
	p.Next.Edges(func(from, to int32) {
		if p.Live.Has(graph.NodeID(to)) {
			connected.Union(from, to)
		}
	})
	isolated, owner := make([]bool, len(p.Lanes)), dag.Filled(p.Next.Len(), -1)
	for lane := range isolated {
		isolated[lane] = true
	}
	for _, l := range p.Launches {
		if o := &owner[connected.Find(l.Node)]; *o < 0 {
			*o = l.Lane
		} else if *o != l.Lane {
			isolated[*o], isolated[l.Lane] = false, false
		}
	}
	return isolated
}
