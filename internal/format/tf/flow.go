package tf

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// maxBranches bounds the outputs of a _SwitchN, which cost the file nothing.
const maxBranches = 1 << 12

// A flow is the conds and loops that a body spells out in TensorFlow 1's way,
// with Switch, Merge, Enter and Exit nodes.
type flow struct {
	*body
	root    *region
	regions []*region // by node
	condOf  map[int32]*cond
	loopOf  map[int32]*loop // by Enter
	conds   map[condKey]*cond
	loops   map[string]*loop
	faults  []fault
}

// A region is the nodes that run together: outside everything, in a cond's branch,
// or in a loop's test or body. The body lies within the test, and the nodes by
// which values enter and leave a region lie outside it.
type region struct {
	parent *region
	cond   *cond // if it is a branch
	loop   *loop // if it is a test or a body
	nodes  []int32
	conds  []*cond
	loops  []*loop
}

type cond struct {
	condKey
	name         string
	branches     []*region // by the port of a Switch
	pivot        int32     // a Switch: if there is one, that of the predicate itself
	enter        int32     // a node that all its collectives wait for, or -1
	decided      int       // the port that is taken whenever the cond runs, or -1
	communicates bool
}

type condKey struct {
	parent    *region
	predicate ref
	// A gradient switches on its cond's predicate again, but runs much later.
	gradient bool
}

type loop struct {
	name          string
	test, body    *region
	merges, exits []int32
	entry         int32 // an Enter
	predicate     int32 // the LoopCond, or -1
	// gates are the Merge nodes without which no collective of an iteration can start, so
	// an edge into them all delays it. The first is the counter, which the predicate waits
	// for. The others are read by collectives in the test that do not read the counter.
	gates        []int32
	serial       bool
	communicates bool
	unconverged  []bool // for each of merges; see the function
}

func (b *body) findFlow() error {
	f := &flow{
		body: b, root: &region{}, regions: make([]*region, b.len()),
		condOf: map[int32]*cond{}, loopOf: map[int32]*loop{}, conds: map[condKey]*cond{}, loops: map[string]*loop{},
	}
	b.flow = f
	next := b.successors(nil, 0)
	sorted, stuck := b.sort(next)
	for _, v := range append(sorted, stuck...) {
		if err := f.place(v); err != nil {
			return err
		}
	}
	for v := range b.len() {
		f.list(v)
	}
	f.findPorts(next)
	f.dropHarmlessFaults(next)
	return nil
}

// place finds the region of a node whose inputs have theirs.
func (f *flow) place(v int32) error {
	role := f.op(v).role
	if need := operandsNeeded[role]; len(f.operands(v)) < need {
		return f.errorf(v, "needs %s", text.Count(need, "data input"))
	}
	at := f.join(v, role == mergeRole || role == triggerRole)
	f.regions[v] = at
	switch l := at.frame(); {
	case role == enterRole:
		return f.placeEnter(v, at)
	case role == switchRole && (l == nil || f.op(f.operands(v)[1].node).role != loopCondRole):
		return f.placeSwitch(v, at)
	case l == nil && (role == exitRole || role == nextRole || role == loopCondRole):
		f.addFault(loopNodeOutsideLoop, f.operands(v)[0].node, v)
	case role == exitRole:
		f.regions[v], l.exits = l.test.parent, append(l.exits, v)
	case role == loopCondRole:
		l.predicate = v
	case role == nextRole && at != l.body:
		f.addFault(iterationsUnknown, f.operands(v)[0].node, v)
	case role == mergeRole && l != nil && at == l.test && f.carried(v) >= 0:
		l.merges = append(l.merges, v)
	}
	return nil
}

var operandsNeeded = [triggerRole + 1]int{
	switchRole: 2, mergeRole: 1, enterRole: 1, exitRole: 1, nextRole: 1, loopCondRole: 1,
}

// carried returns the NextIteration that feeds a Merge, or -1.
func (f *flow) carried(merge int32) int32 {
	for _, in := range f.operands(merge) {
		if f.isBackEdge(in.node, merge) {
			return in.node
		}
	}
	return -1
}

func (f *flow) placeEnter(v int32, at *region) error {
	name := f.attr(v, "frame_name").Text()
	l := f.loops[name]
	if l == nil {
		parallel, _ := f.attr(v, "parallel_iterations").Int()
		l = &loop{name: name, entry: v, predicate: -1, serial: parallel == 1}
		l.test = &region{parent: at, loop: l}
		l.body = &region{parent: l.test, loop: l}
		f.loops[name] = l
	}
	f.loopOf[v] = l
	// A constant may enter from further out than the variables do.
	if at.frame() != l.test.parent.frame() {
		f.addFault(enterFromOtherFrame, f.operands(v)[0].node, v)
	} else if _, a, _ := diverge(l.test.parent, at); a == nil {
		l.test.parent = at
	}
	return f.checkDepth(v, at)
}

func (f *flow) placeSwitch(v int32, at *region) error {
	in, name := f.operands(v), f.name(v)
	key := condKey{at, in[1], strings.Contains(name, "_grad/")}
	// The Switch that makes a cond's pivots bypasses the copy of the predicate
	// that the others use.
	scope := name[:strings.LastIndexByte(name, '/')+1]
	id := f.find(scope + "pred_id")
	if in[0] == in[1] && id >= 0 && f.op(id).shape == sameValue && slices.Equal(f.operands(id), in[:1]) {
		key.predicate = ref{node: id}
	}
	c := f.conds[key]
	if c == nil {
		c = &cond{condKey: key, name: name, pivot: v, enter: -1, decided: -1}
		if scope, ok := strings.CutSuffix(f.name(key.predicate.node), "/pred_id"); ok && !key.gradient {
			c.name = scope
		}
		branches, ok := f.attr(v, "num_outs").Int()
		if !ok {
			branches = 2
		} else if branches < 1 || branches > maxBranches {
			return f.errorf(v, "cannot have %d outputs", branches)
		}
		for range branches {
			c.branches = append(c.branches, &region{parent: at, cond: c})
		}
		// The gradient of a loop in a branch tests that branch's predicate again.
		if in[0] != in[1] && f.op(in[1].node).role == enterRole {
			for r := at; r != nil; r = r.parent {
				if r.cond != nil && f.predicateSource(r.cond) == f.predicateSource(c) {
					c.decided = slices.Index(r.cond.branches, r)
				}
			}
		}
		f.conds[key], at.conds = c, append(at.conds, c)
	}
	f.condOf[v] = c
	if in[0] == in[1] {
		c.pivot = v
	}
	return f.checkDepth(v, at)
}

func (f *flow) checkDepth(v int32, at *region) error {
	if at.depth() >= format.MaxDepth {
		return f.errorf(v, "is %w", format.ErrTooDeep)
	}
	return nil
}

// list adds a node to its region, in the order of the file.
func (f *flow) list(v int32) {
	at := f.regions[v]
	at.nodes = append(at.nodes, v)
	if l := f.loopOf[v]; l != nil && f.loops[l.name] != nil {
		l.test.parent.loops = append(l.test.parent.loops, l)
		delete(f.loops, l.name)
	}
	if !f.mayCommunicate(v) {
		return
	}
	for ; at != f.root; at = at.parent {
		if at.cond != nil {
			at.cond.communicates = true
		} else {
			at.loop.communicates = true
		}
	}
}
