package explain

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// faults shows the faults in matching. A run would stop at the first.
func (e *explainer) faults(faults []program.Fault) []finding.Finding {
	var stuck map[int]bool
	if e.Graph.Traits().Prefix {
		stuck = prove.Stuck(e.Program)
	}
	return series(faults, func(fault program.Fault, first bool) (finding.Finding, int) {
		f, ranks := e.fault(fault), len(e.Members(fault.Instance))
		switch c := f.Cause.(type) {
		case finding.MemberMissing:
			e.lookIntoAbsence(&f, c, fault.Instance, stuck, first)
			ranks += len(c.Absent)
		case finding.RankOutsideGroup:
			ranks += len(c.Members)
		}
		return f, ranks
	})
}

func (e *explainer) fault(f program.Fault) finding.Finding {
	group := e.GroupOf(f.Instance)
	var cause finding.Cause
	var sides []finding.Side
	switch f.Kind {
	case program.Differs:
		differences, _ := e.Compare(f.Instance)
		sides = e.sidesOf(f.Instance, differences...)
		cause = finding.MembersDiffer{Group: group.Name, On: differences, Sides: sides}
	case program.Missing:
		sides = e.sidesOf(f.Instance)
		cause = finding.MemberMissing{Group: group.Name, Absent: e.Absent(f.Instance), Sides: sides}
	case program.Uneven:
		sides, cause = e.splits(f.Instance)
	case program.Outsider:
		sides = e.sides(f.Ops)
		cause = finding.RankOutsideGroup{Op: sides[0], Members: group.Ranks}
	case program.Duplicate:
		sides = e.sides(f.Ops)
		cause = finding.KeyReused{Key: e.Instances[f.Instance].Key, Ops: sides}
	case program.Misplaced:
		sides, cause = e.sides(f.Ops), finding.ScopesDiffer{Group: group.Name, Ops: e.nested(f.Ops)}
	case program.Split:
		sides, cause = e.sides(f.Ops), finding.ScopeSplit{Ops: e.nested(f.Ops)}
	case program.Ambiguous:
		sides = e.sides(e.sorted(f.Ops))
		cause = finding.OpsIndistinct{Group: group.Name, Ops: sides}
	}
	return finding.Finding{Cause: cause, Nodes: opsOf(sides)}
}

func (e *explainer) splits(instance program.InstanceID) ([]finding.Side, finding.Cause) {
	sideOn := func(op program.OpID, rank int) finding.Side {
		side := e.side(op)
		side.Ranks, side.Op.Rank = []int{rank}, rank
		return side
	}
	f, _ := e.CompareSplits(instance)
	sender := sideOn(f.Sender, f.From)
	if f.Receiver == program.None {
		return []finding.Side{sender}, finding.SplitsMisfit{Op: sender, Members: f.Members}
	}
	receiver := sideOn(f.Receiver, f.To)
	return []finding.Side{sender, receiver}, finding.SplitsDiffer{
		Group: sender.Group, Sender: sender, Receiver: receiver, Sent: f.Sent, Expected: f.Expected,
	}
}

// lookIntoAbsence adds what the absent ranks did instead. In a trace they may be
// stuck elsewhere, and in a graph they may have misspelt the op.
func (e *explainer) lookIntoAbsence(
	f *finding.Finding, c finding.MemberMissing, instance program.InstanceID, stuck map[int]bool, first bool,
) {
	if stuck != nil {
		c.Stuck = slices.DeleteFunc(slices.Clone(c.Absent), func(rank int) bool { return !stuck[rank] })
	} else if first { // comparing names is too slow to do for each
		if op := e.lookAlike(instance, c.Absent); op != program.None {
			c.Instead = new(e.side(op))
			f.Nodes = append(f.Nodes, c.Instead.Op)
		}
	}
	f.Cause = c
}

func (e *explainer) sorted(ops []program.OpID) []program.OpID {
	return slices.SortedFunc(slices.Values(ops), func(x, y program.OpID) int {
		return cmp.Or(e.RankOf(x)-e.RankOf(y), text.Compare(e.Graph.Name(e.Ops[x].Node), e.Graph.Name(e.Ops[y].Node)))
	})
}

func (e *explainer) side(op program.OpID) finding.Side {
	return finding.Side{
		Ranks: []int{e.RankOf(op)}, Op: e.op(op), Group: e.GroupOf(e.Ops[op].Instance).Name,
		Values: finding.ValuesOf(e.Graph.Op(e.Ops[op].Node)),
	}
}

func (e *explainer) sides(ops []program.OpID) []finding.Side {
	sides := make([]finding.Side, len(ops))
	for i, op := range ops {
		sides[i] = e.side(op)
	}
	return sides
}

func opsOf(sides []finding.Side) []finding.Node {
	nodes := make([]finding.Node, len(sides))
	for i, side := range sides {
		nodes[i] = side.Op
	}
	return nodes
}

// sidesOf folds the members of an instance that agree into one side each, the largest first.
// Keys and operands part them only if those are among the differences.
func (e *explainer) sidesOf(instance program.InstanceID, differences ...string) (sides []finding.Side) {
	type view struct {
		values       finding.Fingerprint
		key, operand string
	}
	byKey, byOperand := slices.Contains(differences, "key"), slices.Contains(differences, "operand")
	index := map[view]int{}
	for _, member := range e.sorted(e.Members(instance)) {
		op := e.Graph.Op(e.Ops[member].Node)
		v := view{values: finding.ValuesOf(op).Fingerprint()}
		if byKey {
			v.key = op.Key
		}
		if byOperand && op.Call != nil {
			v.operand = op.Call.Operand
		}
		if i, ok := index[v]; ok {
			sides[i].Ranks = append(sides[i].Ranks, e.RankOf(member))
		} else {
			index[v], sides = len(sides), append(sides, e.side(member))
		}
	}
	slices.SortStableFunc(sides, func(x, y finding.Side) int { return len(y.Ranks) - len(x.Ranks) })
	return sides
}

func (e *explainer) nested(ops []program.OpID) []finding.Nested {
	list := make([]finding.Nested, len(ops))
	for i, op := range ops {
		scope := e.Graph.ScopeOf(e.Ops[op].Node)
		n := finding.Nested{Op: e.op(op), TopLevel: scope == 0}
		for ; scope != 0; scope = e.Parent(scope) {
			if name := e.Graph.Scopes()[scope].Name; name != "" && !slices.Contains(n.Scopes, name) {
				n.Scopes = append(n.Scopes, name)
			}
		}
		list[i] = n
	}
	return list
}

// lookAlike returns an op of an absent rank that lacks partners too, and whose
// name or key is near the instance's; or None.
func (e *explainer) lookAlike(instance program.InstanceID, absent []int) program.OpID {
	const most = 4096
	absent = slices.Sorted(slices.Values(absent))
	var candidates []program.OpID
	for _, f := range e.Faults {
		for _, op := range e.Members(f.Instance) {
			_, ok := slices.BinarySearch(absent, e.RankOf(op))
			if ok && f.Kind == program.Missing && len(candidates) < most {
				candidates = append(candidates, op)
			}
		}
	}
	candidates = e.sorted(candidates)
	key := func(op program.OpID) string { return e.Instances[e.Ops[op].Instance].Key }
	keyAndName := func(op program.OpID) string { return key(op) + " " + e.Graph.Name(e.Ops[op].Node) }
	for _, nameOf := range []func(program.OpID) string{keyAndName, key} {
		names := make([]string, len(candidates))
		for i, op := range candidates {
			names[i] = nameOf(op)
		}
		if i := text.Nearest(nameOf(e.LowestMember(instance)), names); i >= 0 {
			return candidates[i]
		}
	}
	if len(candidates) == 1 && e.ChannelOf(candidates[0]) == e.Instances[instance].Channel {
		return candidates[0]
	}
	return program.None
}
