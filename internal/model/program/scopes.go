package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Scopes holds what is derived from a graph's scopes, indexed by ScopeID.
type Scopes struct {
	scopes []graph.Scope
	branch []graph.ScopeID // the nearest branch at or above a scope, or 0
	number []int32         // of a branch, its number; of a Cond, how many branches it has
	shape  []int32         // equal for scopes that may correspond
	depth  []int32
	repeat []bool
	// classes joins the scopes of different ranks that do correspond.
	classes dag.Sets[graph.ScopeID]

	Branches, Loops bool // whether there is any Cond, any Loop
}

func newScopes(g *graph.Graph) Scopes {
	scopes := g.Scopes()
	n := len(scopes)
	s := Scopes{
		scopes: scopes, classes: dag.NewSets[graph.ScopeID](n), branch: make([]graph.ScopeID, n),
		number: make([]int32, n), shape: make([]int32, n), depth: make([]int32, n), repeat: make([]bool, n),
	}
	for id := 1; id < n; id++ {
		scope, parent := scopes[id], scopes[id].Parent
		s.branch[id], s.depth[id] = s.branch[parent], s.depth[parent]+1
		s.repeat[id] = scope.Repeat || s.repeat[parent]
		if scope.Kind == graph.Branch {
			s.branch[id], s.number[id] = graph.ScopeID(id), s.number[parent]
			s.number[parent]++
		}
		s.Branches, s.Loops = s.Branches || scope.Kind == graph.Cond, s.Loops || scope.Kind == graph.Loop
	}
	// Conds of one shape have as many branches, or one index could pick unlike branches.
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
	return s.classes.Find(id)
}

// Repeats reports whether a scope lies in a later iteration of a loop.
func (s *Scopes) Repeats(id graph.ScopeID) bool { return s.repeat[id] }

// Outer returns the nearest branch around a branch's Cond, or 0.
func (s *Scopes) Outer(branch graph.ScopeID) graph.ScopeID { return s.branch[s.Parent(branch)] }

// BranchNumber returns a branch's number within its Cond.
func (s *Scopes) BranchNumber(branch graph.ScopeID) int32 { return s.number[branch] }

// NumBranches returns how many branches a Cond has.
func (s *Scopes) NumBranches(cond graph.ScopeID) int32 { return s.number[cond] }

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

// Iterations returns how many iterations of one loop begin between scope a and a later
// scope b, and the test or body of that loop in which a lies.
func (s *Scopes) Iterations(a, b graph.ScopeID) (n int, iteration graph.ScopeID) {
	common := s.Common(a, b)
	loop := common
	for s.scopes[loop].Kind == graph.Branch || s.scopes[loop].Kind == graph.Cond {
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
			n = 0 // those so far were choices within an iteration
		}
	}
	return n, a
}

// BranchOf returns the nearest branch around a node, or 0.
func (p *Program) BranchOf(node NodeID) graph.ScopeID {
	if !p.Branches {
		return 0
	}
	return p.branch[p.Graph.ScopeOf(node)]
}

// Excludes reports whether two nodes lie in different branches of one Cond.
func (p *Program) Excludes(a, b NodeID) bool {
	x, y := p.BranchOf(a), p.BranchOf(b)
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
	return p.scopes[x].Kind == graph.Branch && p.scopes[y].Kind == graph.Branch
}

// A Choice picks a branch number for each class of Cond. Those that it does not
// list take branch 0, which in a loop is another iteration.
type Choice map[graph.ScopeID]int32

// Choose adds the branches around a scope to a choice.
func (s *Scopes) Choose(c Choice, id graph.ScopeID) {
	for branch := s.branch[id]; branch != 0; branch = s.Outer(branch) {
		c[s.Class(s.Parent(branch))] = s.number[branch]
	}
}

// Taken returns the branches that run under a choice, outer ones first.
func (s *Scopes) Taken(c Choice) []graph.ScopeID {
	var branches []graph.ScopeID
	for id, scope := range s.scopes {
		branch := graph.ScopeID(id)
		if scope.Kind != graph.Branch || s.number[branch] != c[s.Class(scope.Parent)] {
			continue
		}
		if _, ok := slices.BinarySearch(branches, s.Outer(branch)); ok || s.Outer(branch) == 0 {
			branches = append(branches, branch)
		}
	}
	return branches
}

// Running returns the nodes of the step that run when these branches are taken.
func (p *Program) Running(branches []graph.ScopeID) Mask {
	if !p.Branches {
		return p.Live
	}
	taken := make([]bool, len(p.scopes))
	taken[0] = true
	for _, branch := range branches {
		taken[branch] = true
	}
	runs := make(Mask, p.Graph.Len())
	for v := range runs {
		runs[v] = p.Live.Has(NodeID(v)) && taken[p.BranchOf(NodeID(v))]
	}
	return runs
}

// correspond joins the scopes of each instance's members, and reports those
// that cannot be joined.
func (p *Program) correspond() {
	if !p.Scoped() {
		return
	}
	scopeOf := func(op OpID) graph.ScopeID { return p.Graph.ScopeOf(p.Ops[op].Node) }
	for i := range InstanceID(len(p.Instances)) {
		members := p.Members(i)
		for _, m := range members[1:] {
			a, b := scopeOf(members[0]), scopeOf(m)
			if p.shape[a] != p.shape[b] {
				p.fault(Misplaced, i, members[0], m)
				break
			}
			for p.classes.Union(a, b) {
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
		op    OpID
	}
	held := map[place]holder{}
	for op := range OpID(len(p.Ops)) {
		for s := scopeOf(op); s != 0; s = p.Parent(s) {
			at := place{p.Class(s), p.RankOf(op)}
			if h, ok := held[at]; ok {
				if h.scope != s {
					p.fault(Split, p.Ops[op].Instance, h.op, op)
				}
				break
			}
			held[at] = holder{s, op}
		}
	}
}
