package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Scopes holds what is derived from a graph's scopes, indexed by ScopeID.
type Scopes struct {
	scopes []graph.Scope
	arm    []graph.ScopeID // the nearest arm at or above a scope, or 0
	number []int32         // of an arm, its number; of a Cond, how many arms it has
	shape  []int32         // equal for scopes that may correspond
	depth  []int32
	repeat []bool
	// classes joins the scopes of different ranks that do correspond.
	classes dag.Sets

	Branches, Loops bool // whether there is any Cond, any Loop
}

func newScopes(g *graph.Graph) Scopes {
	scopes := g.Scopes()
	n := len(scopes)
	s := Scopes{
		scopes: scopes, classes: dag.NewSets(n), arm: make([]graph.ScopeID, n),
		number: make([]int32, n), shape: make([]int32, n), depth: make([]int32, n), repeat: make([]bool, n),
	}
	for id := 1; id < n; id++ {
		scope, parent := scopes[id], scopes[id].Parent
		s.arm[id], s.depth[id], s.repeat[id] = s.arm[parent], s.depth[parent]+1, scope.Repeat || s.repeat[parent]
		if scope.Kind == graph.Arm {
			s.arm[id], s.number[id] = graph.ScopeID(id), s.number[parent]
			s.number[parent]++
		}
		s.Branches, s.Loops = s.Branches || scope.Kind == graph.Cond, s.Loops || scope.Kind == graph.Loop
	}
	// Conds of one shape have as many arms, or one index could pick unlike arms.
	type shape struct {
		parent, number int32
		kind           graph.ScopeKind
		key            string
	}
	shapes := map[shape]int32{}
	for id := 1; id < n; id++ {
		key := shape{s.shape[scopes[id].Parent], s.number[id], scopes[id].Kind, scopes[id].Key}
		if shapes[key] == 0 {
			shapes[key] = int32(len(shapes) + 1)
		}
		s.shape[id] = shapes[key]
	}
	return s
}

// Scoped reports whether there is any scope below the top level.
func (s *Scopes) Scoped() bool { return len(s.scopes) > 1 }

// Parent returns the scope around a scope. The top level is its own parent.
func (s *Scopes) Parent(id graph.ScopeID) graph.ScopeID { return s.scopes[id].Parent }

// Depth returns the number of scopes around a scope.
func (s *Scopes) Depth(id graph.ScopeID) int32 { return s.depth[id] }

// Class returns one name for a scope and those that correspond to it.
func (s *Scopes) Class(id graph.ScopeID) graph.ScopeID {
	return graph.ScopeID(s.classes.Find(int32(id)))
}

// Repeats reports whether a scope lies in a later trip of a loop.
func (s *Scopes) Repeats(id graph.ScopeID) bool { return s.repeat[id] }

// Outer returns the nearest arm around an arm's Cond, or 0.
func (s *Scopes) Outer(arm graph.ScopeID) graph.ScopeID { return s.arm[s.Parent(arm)] }

// ArmNumber returns an arm's number within its Cond.
func (s *Scopes) ArmNumber(arm graph.ScopeID) int32 { return s.number[arm] }

// NumArms returns how many arms a Cond has.
func (s *Scopes) NumArms(cond graph.ScopeID) int32 { return s.number[cond] }

// Common returns the innermost scope that holds both a and b.
func (s *Scopes) Common(a, b graph.ScopeID) graph.ScopeID {
	for a != b {
		if s.depth[a] < s.depth[b] {
			a, b = b, a
		}
		a = s.Parent(a)
	}
	return a
}

// Within reports whether inner is outer or lies in it.
func (s *Scopes) Within(inner, outer graph.ScopeID) bool {
	for s.depth[inner] > s.depth[outer] {
		inner = s.Parent(inner)
	}
	return inner == outer
}

// Trips returns how many trips of one loop begin between scope a and a later
// scope b, and the test or body of that loop in which a lies.
func (s *Scopes) Trips(a, b graph.ScopeID) (n int, trip graph.ScopeID) {
	common := s.Common(a, b)
	loop := common
	for s.scopes[loop].Kind == graph.Arm || s.scopes[loop].Kind == graph.Cond {
		loop = s.Parent(loop)
	}
	if s.scopes[loop].Kind != graph.Loop || a == common {
		return 0, 0
	}
	for s.Parent(a) != common {
		a = s.Parent(a)
	}
	for ; b != common; b = s.Parent(b) {
		switch s.scopes[b].Kind {
		case graph.Cond:
			n++
		case graph.Call, graph.Loop:
			n = 0 // those so far were choices within a trip
		}
	}
	return n, a
}

// ArmOf returns the nearest arm around a node, or 0.
func (p *Program) ArmOf(node int32) graph.ScopeID {
	if !p.Branches {
		return 0
	}
	return p.arm[p.Graph.ScopeOf(graph.NodeID(node))]
}

// Excludes reports whether two nodes lie in different arms of one Cond.
func (p *Program) Excludes(a, b int32) bool {
	x, y := p.ArmOf(a), p.ArmOf(b)
	common := p.Common(x, y)
	if p.scopes[common].Kind != graph.Cond {
		return false
	}
	for p.Parent(x) != common {
		x = p.Parent(x)
	}
	for p.Parent(y) != common {
		y = p.Parent(y)
	}
	return p.scopes[x].Kind == graph.Arm && p.scopes[y].Kind == graph.Arm
}

// A Choice picks an arm number for each class of Cond. Those that it does not
// list take arm 0, which in a loop is another trip.
type Choice map[graph.ScopeID]int32

// Choose adds the arms around a scope to a choice.
func (s *Scopes) Choose(c Choice, id graph.ScopeID) {
	for arm := s.arm[id]; arm != 0; arm = s.Outer(arm) {
		c[s.Class(s.Parent(arm))] = s.number[arm]
	}
}

// Taken returns the arms that run under a choice, outer ones first.
func (s *Scopes) Taken(c Choice) []graph.ScopeID {
	var arms []graph.ScopeID
	for id, scope := range s.scopes {
		arm := graph.ScopeID(id)
		if scope.Kind != graph.Arm || s.number[arm] != c[s.Class(scope.Parent)] {
			continue
		}
		if _, ok := slices.BinarySearch(arms, s.Outer(arm)); ok || s.Outer(arm) == 0 {
			arms = append(arms, arm)
		}
	}
	return arms
}

// Running returns the nodes of the step that run when these arms are taken.
func (p *Program) Running(arms []graph.ScopeID) Mask {
	if !p.Branches {
		return p.Live
	}
	taken := make([]bool, len(p.scopes))
	taken[0] = true
	for _, arm := range arms {
		taken[arm] = true
	}
	runs := make(Mask, p.Graph.Len())
	for v := range runs {
		runs[v] = p.Live.Has(graph.NodeID(v)) && taken[p.ArmOf(int32(v))]
	}
	return runs
}

// correspond joins the scopes of each instance's members, and reports those
// that cannot be joined.
func (p *Program) correspond() {
	if !p.Scoped() {
		return
	}
	scopeOf := func(op int32) graph.ScopeID { return p.Graph.ScopeOf(p.Ops[op].Node) }
	for i := range int32(len(p.Instances)) {
		members := p.Members(i)
		for _, m := range members[1:] {
			a, b := scopeOf(members[0]), scopeOf(m)
			if p.shape[a] != p.shape[b] {
				p.Faults = append(p.Faults, Fault{Kind: Misplaced, Instance: i, Ops: []int32{members[0], m}})
				break
			}
			for p.classes.Union(int32(a), int32(b)) {
				a, b = p.Parent(a), p.Parent(b)
			}
		}
	}
	// One scope of a rank may not stand for two of another's.
	type place struct {
		class graph.ScopeID
		rank  int
	}
	type holder struct {
		scope graph.ScopeID
		op    int32
	}
	held := map[place]holder{}
	for op := range int32(len(p.Ops)) {
		for s := scopeOf(op); s != 0; s = p.Parent(s) {
			at := place{p.Class(s), p.RankOf(op)}
			if h, ok := held[at]; ok {
				if h.scope != s {
					p.Faults = append(p.Faults, Fault{Kind: Split, Instance: p.Ops[op].Instance, Ops: []int32{h.op, op}})
				}
				break
			}
			held[at] = holder{s, op}
		}
	}
}
