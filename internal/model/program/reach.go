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
	next *dag.Graph[NodeID]
	pos  []int32

	// Added edges are a linked list for each node, numbered from 1.
	firstAdded []int32
	added      []addedEdge

	// Work counts the nodes that the searches have gone through.
	Work int

	query int32
	seen  []int32 // the last query that reached a node
	todo  []NodeID

	known    []knownBranch // by Cond
	joined   map[join]bool
	arrivals map[join]int32 // by how many of a Cond's branches the search has come to a node
}

type addedEdge struct {
	to   NodeID
	next int32
}

type knownBranch struct {
	query  int32
	branch graph.ScopeID
}

// A join is the way from a branch, or from all branches of a Cond, to a node.
type join struct {
	scope graph.ScopeID
	node  NodeID
}

// NewReach searches next, of which order is a topological order.
func (p *Program) NewReach(next *dag.Graph[NodeID], order []NodeID) *Reach {
	r := &Reach{p: p, next: next, pos: dag.Positions(order, next.Len()), seen: make([]int32, next.Len())}
	if p.Branches {
		r.known = make([]knownBranch, len(p.scopes))
	}
	return r
}

// Position returns a node's place in the order.
func (r *Reach) Position(node NodeID) int32 { return r.pos[node] }

// Add adds an edge. Searches may miss it if it runs against the order.
func (r *Reach) Add(from, to NodeID) {
	if r.firstAdded == nil {
		r.firstAdded, r.added = make([]int32, len(r.pos)), make([]addedEdge, 1, 1+len(r.p.Launches))
	}
	r.added = append(r.added, addedEdge{to, r.firstAdded[from]})
	r.firstAdded[from] = int32(len(r.added) - 1)
}

// Added reports whether an edge has been added.
func (r *Reach) Added(from, to NodeID) bool {
	if r.firstAdded == nil {
		return false
	}
	e := r.firstAdded[from]
	for e != 0 && r.added[e].to != to {
		e = r.added[e].next
	}
	return e != 0
}

// Precedes reports whether b waits for a in every run in which both run.
func (r *Reach) Precedes(a, b NodeID) bool { return r.PrecedesGiven(a, b, a, b) }

// PrecedesGiven reports whether b waits for a in every run in which x and y run.
func (r *Reach) PrecedesGiven(a, b, x, y NodeID) bool { return r.search(a, b, x, y) }

// Followers returns the nodes that wait for a in every run in which they and x run.
func (r *Reach) Followers(a, x NodeID) map[NodeID]bool {
	r.search(a, None, x, x)
	followers := map[NodeID]bool{}
	for v, query := range r.seen {
		if query == r.query {
			followers[NodeID(v)] = true
		}
	}
	return followers
}

// search marks what follows a as seen, and stops at b unless that is None.
func (r *Reach) search(a, b, x, y NodeID) bool {
	r.query++
	if r.p.Branches {
		r.joined, r.arrivals = nil, nil
		for _, v := range [...]NodeID{x, y} {
			for branch := r.p.BranchOf(v); branch != 0; branch = r.p.Outer(branch) {
				r.known[r.p.Parent(branch)] = knownBranch{r.query, branch}
			}
		}
	}
	r.todo = append(r.todo[:0], a)
	for len(r.todo) > 0 {
		v := r.todo[len(r.todo)-1]
		r.todo = r.todo[:len(r.todo)-1]
		r.Work++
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
func (r *Reach) follow(from, to, goal NodeID) bool {
	if goal != None && r.pos[to] > r.pos[goal] || r.seen[to] == r.query || r.p.Branches && !r.holds(from, to) {
		return false
	}
	r.seen[to], r.todo = r.query, append(r.todo, to)
	return to == goal
}

// holds reports whether an edge binds. One that leaves a branch does so if the
// branch is known to be taken, or once the search has come by all the others too.
func (r *Reach) holds(from, to NodeID) bool {
	p, inside := r.p, r.p.BranchOf(to)
	for branch := p.BranchOf(from); !p.Within(inside, branch); branch = p.Outer(branch) {
		cond := p.Parent(branch)
		if known := r.known[cond]; known.query == r.query {
			if known.branch != branch {
				return false
			}
			continue
		}
		if r.joined == nil {
			r.joined, r.arrivals = map[join]bool{}, map[join]int32{}
		}
		if !r.joined[join{branch, to}] {
			r.joined[join{branch, to}] = true
			r.arrivals[join{cond, to}]++
		}
		if r.arrivals[join{cond, to}] < p.NumBranches(cond) {
			return false
		}
	}
	return true
}
