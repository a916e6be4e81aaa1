package graph

// A ScopeID numbers a scope. The top level is 0.
type ScopeID int32

// A ScopeKind says when the nodes of a scope run.
type ScopeKind uint8

const (
	// Call is one run of a body: a function at one call site, or one iteration's
	// test or body in a loop. The top level is a Call too.
	Call ScopeKind = iota
	// Cond is a choice. Exactly one of the Branch scopes that are its children
	// runs, and it has one for every outcome, empty or not.
	Cond
	// Branch is one outcome of its parent. Branches are numbered in the order added.
	// An edge out of a branch that is not taken is void: nothing waits for it.
	Branch
	// Loop holds the iterations of a loop. Each Cond between it and an iteration chooses
	// another iteration (branch 0) or the end (branch 1).
	Loop
)

// A Scope is a region of the graph that runs under some condition, or that
// added edges cannot cross freely.
//
// Scopes leave the graph flat and acyclic. A function that communicates is
// copied into each call site, and a loop is unrolled until its last iteration stands
// for all later ones:
//
//	Loop{ test, Cond{ Branch{ body, test, Cond{ Branch{ body, test }, Branch{} } }, Branch{} } }
//
// Where iterations may overlap and an iteration may skip an op, that takes a third iteration.
//
// Edges cross scopes wherever the runtime has a dependency. Each must hold in
// every run that it stands for, since proofs rest on it. A value that leaves a
// Cond goes through a node that has an edge from each branch.
//
// The members of an instance must lie in scopes that correspond: nested alike,
// with the same kinds, keys and branches. Ranks are assumed to choose alike.
type Scope struct {
	Kind   ScopeKind
	Parent ScopeID
	Name   string // for messages
	Key    string // must be equal between ranks, as a TensorFlow frame's name must
	// Open scopes are written inline in their parent, so that an added edge may
	// cross them directly where they lack a port. None leaves a Cond that way,
	// since an edge out of a branch that is not taken may stop its target.
	Open bool
	// Whole scopes may run all their nodes if they run any, whatever is fetched.
	Whole bool
	// Repeat marks the later iterations of a loop. Listings leave them out.
	Repeat bool
}

// Ports are the nodes by which an op inside a scope is ordered against an op
// outside it. Each may be None.
//
// To put an outer op first, an edge is added to the Enter of the outermost
// scope around the inner op. To put the inner op first, an edge is added from
// it to the Return of its scope; that scope's Exit then stands for the op in
// the parent, and so on outwards. A closed scope without an Exit ends this
// chain of edges, and the next Exit further out takes it up.
//
// Only missing edges are added, and only between nodes that are written in one
// body, which is to say that only Open scopes lie between them.
type Ports struct {
	Enter  NodeID // in the parent: every op of the scope depends on it
	Return NodeID // in the scope: the Exit, or a loop's next iteration, depends on it
	Exit   NodeID // in the parent
}

// body returns the nearest scope around a node that is not Open.
func (g *Graph) body(id NodeID) ScopeID {
	s := g.ScopeOf(id)
	for g.scopes[s].Open {
		s = g.scopes[s].Parent
	}
	return s
}
