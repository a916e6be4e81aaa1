package program

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// lower makes a program's launches, lanes and edges.
func lower(g *graph.Graph, model Model, live Mask) (*Program, error) {
	p := &Program{Graph: g, Model: model, Live: live, Scopes: newScopes(g)}
	if err := p.collectLaunches(); err != nil {
		return nil, err
	}
	p.placeOps()
	p.splitTurns()
	p.assignLanes()
	p.link()
	return p, p.checkBatches()
}

// collectLaunches fills Launches, and leaves in each one's End the number of its ops.
func (p *Program) collectLaunches() error {
	g, n := p.Graph, 0
	p.launchOf = dag.Filled[LaunchID](g.Len(), None)
	for id := range NodeID(g.Len()) {
		if g.Communicates(id) && p.Live.Has(id) {
			n++
		}
	}
	p.Ops, p.Launches = make([]Op, n), make([]Launch, 0, n)
	batches := map[batchID]LaunchID{}
	for id := range NodeID(g.Len()) {
		if !g.Communicates(id) || !p.Live.Has(id) {
			continue
		}
		op := g.Op(id)
		launch, joins, release := LaunchID(0), false, p.Model.release(op.Async)
		if op.Batch != 0 {
			launch, joins = batches[batchOf(g, id, op)]
		}
		if !joins {
			launch, p.Launches = LaunchID(len(p.Launches)), append(p.Launches, Launch{Node: id, Release: release})
			if op.Batch != 0 {
				batches[batchOf(g, id, op)] = launch
			}
		}
		l := &p.Launches[launch]
		if l.Release != release {
			return p.errorAt(id, "its batch mixes blocking and asynchronous ops, such as %q", g.Name(l.Node))
		}
		p.launchOf[id] = launch
		l.End++
		p.Batched, p.Async = p.Batched || joins, p.Async || op.Async
		p.PointToPoint = p.PointToPoint || op.Kind.PointToPoint()
	}
	return nil
}

// placeOps fills Ops, launch by launch.
func (p *Program) placeOps() {
	var first OpID
	for i := range p.Launches {
		l := &p.Launches[i]
		l.First, l.End, first = first, first, first+l.End
	}
	for id, launch := range p.launchOf {
		if launch != None {
			l := &p.Launches[launch]
			p.Ops[l.End] = Op{Node: NodeID(id), Launch: launch, After: None}
			l.End++
		}
	}
}

// A batchID names a batch. Each copy of a body has batches of its own.
type batchID struct {
	rank, batch int32
	scope       graph.ScopeID
}

func batchOf(g *graph.Graph, id NodeID, op graph.Op) batchID {
	return batchID{int32(g.Rank(id)), int32(op.Batch), g.ScopeOf(id)}
}

// assignLanes gives each rank a lane or, under Group, one for each of its groups.
// A batch joins the lanes of its ops.
func (p *Program) assignLanes() {
	type place struct {
		rank  int
		group graph.GroupID // plus one
		alone LaunchID      // plus one
	}
	ids, last, lane := map[place]LaneID{}, place{rank: -1}, LaneID(0)
	var joined dag.Sets[LaneID]
	for i, op := range p.Ops {
		at := place{rank: p.Graph.Rank(op.Node)}
		if p.Model == Group || p.Model == Backend {
			switch called := p.Graph.Op(op.Node); {
			case p.Model == Backend && called.Kind.PointToPoint():
				at.alone = op.Launch + 1
			case p.Model == Group || p.Graph.Groups()[called.Group].Independent:
				at.group = called.Group + 1
			}
		}
		if at != last {
			if _, ok := ids[at]; !ok {
				ids[at], joined = LaneID(len(joined)), append(joined, LaneID(len(joined)))
			}
			last, lane = at, ids[at]
		}
		if l := &p.Launches[op.Launch]; l.First == OpID(i) {
			l.Lane = lane
		} else if joined.Union(l.Lane, lane) {
			p.JoinedLanes = true
		}
	}
	class, n := joined.Number()
	p.Lanes = make([]Lane, n)
	for i := range p.Launches {
		l := &p.Launches[i]
		l.Lane = LaneID(class[l.Lane])
		p.Lanes[l.Lane].Rank = p.Graph.Rank(l.Node)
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
	seenFrom := dag.Filled(g.Len(), graph.None)
	for _, op := range p.Ops {
		if len(p.OpsOf(op.Launch)) == 1 {
			continue
		}
		for todo := []NodeID{op.Node}; len(todo) > 0; todo = todo[1:] {
			for from, kind := range g.Inputs(todo[0]) {
				switch {
				case kind == graph.Recorded || seenFrom[from] == op.Node:
				case from != op.Node && p.launchOf[from] == op.Launch:
					const cause = "it depends on %q, but the two are launched together in one batch"
					return p.errorAt(op.Node, cause, g.Name(from))
				case component[p.Holder(from)] == component[p.Holder(op.Node)]:
					seenFrom[from], todo = op.Node, append(todo, from)
				}
			}
		}
	}
	return nil
}

func (p *Program) errorAt(id NodeID, cause string, args ...any) error {
	return &graph.NodeError{Node: p.Graph.Node(id), Cause: fmt.Sprintf(cause, args...)}
}
