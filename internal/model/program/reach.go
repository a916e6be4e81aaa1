package program

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Reach answers whether one node must run before another.
//
// Any path from a to b lies between them in topological order, so one pass over
// that span decides. The spans between a lane's neighbours do not overlap,
// which makes checking a whole lane linear.
type Reach struct {
	p    *Program
	next *dag.Graph
	pos  []int32

	// Added edges are a linked list for each node, numbered from 1.
	firstAdded []int32
	added      []addedEdge

	query int32
	seen  []int32 // the last query that reached a node
	todo  []int32

	known   []knownArm // by Cond
	joined  map[join]bool
	covered map[join]int32
}

type addedEdge struct{ to, next int32 }

type knownArm struct {
	query int32
	arm   graph.ScopeID
}

// A join is the way from an arm, or from all arms of a Cond, to a node.
type join struct {
	scope graph.ScopeID
	node  int32
}

// NewReach searches next, of which order is a topological order.
func (p *Program) NewReach(next *dag.Graph, order []int32) *Reach {
	r := &Reach{p: p, next: next, pos: dag.Positions(order, next.Len()), seen: make([]int32, next.Len())}
	if p.Branches {
		r.known = make([]knownArm, len(p.scopes))
	}
	return r
}

// Position returns a node's place in the order.
func (r *Reach) Position(node int32) int32 { return r.pos[node] }

// Add adds an edge. Searches may miss it if it runs against the order.
func (r *Reach) Add(from, to int32) {
	if r.firstAdded == nil {
		r.firstAdded, r.added = make([]int32, len(r.pos)), make([]addedEdge, 1)
	}
	r.added = append(r.added, addedEdge{to, r.firstAdded[from]})
	r.firstAdded[from] = int32(len(r.added) - 1)
}

// Precedes reports whether b waits for a in every run in which both run.
func (r *Reach) Precedes(a, b int32) bool { return r.PrecedesGiven(a, b, a, b) }

// PrecedesGiven reports whether b waits for a in every run in which x and y run.
func (r *Reach) PrecedesGiven(a, b, x, y int32) bool {
	r.query++
	if r.p.Branches {
		r.joined, r.covered = nil, nil
		for _, v := range [...]int32{x, y} {
			for arm := r.p.ArmOf(v); arm != 0; arm = r.p.Outer(arm) {
				r.known[r.p.Parent(arm)] = knownArm{r.query, arm}
			}
		}
	}
	r.todo = append(r.todo[:0], a)
	for len(r.todo) > 0 {
		v := r.todo[len(r.todo)-1]
		r.todo = r.todo[:len(r.todo)-1]
		for _, w := range r.next.Out(v) {
			if r.follow(v, w, b) {
				return true
			}
		}
		if r.firstAdded == nil {
			continue
		}
		for e := r.firstAdded[v]; e != 0; e = r.added[e].next {
			if r.follow(v, r.added[e].to, b) {
				return true
			}
		}
	}
	return false
}

// follow takes one edge, and reports whether it ends the search.
func (r *Reach) follow(from, to, goal int32) bool {
	if r.pos[to] > r.pos[goal] || r.seen[to] == r.query || r.p.Branches && !r.holds(from, to) {
		return false
	}
	r.seen[to], r.todo = r.query, append(r.todo, to)
	return to == goal
}

// holds reports whether an edge binds. One that leaves an arm does so if the
// arm is known to be taken, or once the search has come by every other arm too.
func (r *Reach) holds(from, to int32) bool {
	p, inside := r.p, r.p.ArmOf(to)
	for arm := p.ArmOf(from); !p.Within(inside, arm); arm = p.Outer(arm) {
		cond := p.Parent(arm)
		if known := r.known[cond]; known.query == r.query {
			if known.arm != arm {
				return false
			}
			continue
		}
		if r.joined == nil {
			r.joined, r.covered = map[join]bool{}, map[join]int32{}
		}
		if !r.joined[join{arm, to}] {
			r.joined[join{arm, to}] = true
			r.covered[join{cond, to}]++
		}
		if r.covered[join{cond, to}] < p.NumArms(cond) {
			return false
		}
	}
	return true
}
