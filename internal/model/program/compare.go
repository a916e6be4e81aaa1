package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// compareMembers reports the instances whose members disagree.
func (p *Program) compareMembers() {
	for i := range InstanceID(len(p.Instances)) {
		differences, sized := p.Compare(i)
		if differences != nil {
			p.fault(Differs, i)
		} else if p.hasSplits(i) {
			sized = p.checkSplits(i) && sized
		}
		if !sized {
			p.Unsized++
		}
	}
}

// compareOwnSplits is compareMembers for an SPMD graph. Its ranks pass the same values, and
// so agree in all but splits.
func (p *Program) compareOwnSplits() {
	for i := range InstanceID(len(p.Instances)) {
		if p.hasSplits(i) {
			p.checkSplits(i)
		}
	}
}

func (p *Program) checkSplits(instance InstanceID) (sized bool) {
	fault, sized := p.CompareSplits(instance)
	if fault != nil {
		p.fault(Uneven, instance)
	}
	return sized
}

// Compare names the things on which an instance's members disagree, and reports
// whether all have a known type and size. What is not known is not compared. The sizes
// of members that have splits are for [Program.CompareSplits].
func (p *Program) Compare(instance InstanceID) (differences []string, sized bool) {
	differ := func(what string, is bool) {
		if is && !slices.Contains(differences, what) {
			differences = append(differences, what)
		}
	}
	members := p.Members(instance)
	first := p.Graph.Op(p.Ops[members[0]].Node)
	// first gathers the earliest known value of each field.
	count, root, disowned := int64(-1), graph.NoRank, 0
	sized = true
	uneven := p.hasSplits(instance)
	for _, m := range members {
		op := p.Graph.Op(p.Ops[m].Node)
		differ("kind", op.Kind != first.Kind && !op.Kind.PointToPoint())
		differ("key", conflict(&first.Key, op.Key, ""))
		differ("type", conflict(&first.DType, op.DType, ""))
		n, known := op.Shape.Count()
		differ("size", known && !uneven && conflict(&count, n, -1))
		differ("reduction", conflict(&first.Reduce, op.Reduce, ""))
		differ("attributes", conflict(&first.Attrs, op.Attrs, ""))
		differ("pairs", p.source == nil && !samePairs(first.Pairs, op.Pairs))
		if op.Kind.Rooted() && op.Root == graph.OtherRank {
			disowned++
		} else if op.Kind.Rooted() {
			differ("root", conflict(&root, op.Root, graph.NoRank))
		}
		sized = sized && ((known || uneven) && op.DType != "" || op.Kind == graph.Barrier)
	}
	differ("operand", p.operandsCross(instance))
	if disowned > 0 {
		nobody := disowned == len(members) && len(p.Absent(instance)) == 0
		differ("root", nobody || slices.ContainsFunc(members, func(m OpID) bool {
			return p.RankOf(m) == root && p.Graph.Op(p.Ops[m].Node).Root == graph.OtherRank
		}))
	}
	return differences, sized
}

func samePairs(a, b [][2]int) bool {
	bySender := func(pairs [][2]int) [][2]int {
		return slices.SortedFunc(slices.Values(pairs), func(x, y [2]int) int { return x[0] - y[0] })
	}
	return slices.Equal(a, b) || slices.Equal(bySender(a), bySender(b))
}

// conflict reports whether v is known and differs from the first known value.
func conflict[T comparable](first *T, v, unknown T) bool {
	if *first == unknown {
		*first = v
	}
	return v != unknown && v != *first
}
