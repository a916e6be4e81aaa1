package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// explainFault shows one fault in matching, and counts the others.
func (a *analysis) explainFault(f program.Fault, others int) Finding {
	verdict, key, group := Mismatch, text.Name(a.Instances[f.Instance].Key), a.groupLabel(f.Instance)
	var head, advice string
	var lines []string
	ops := f.Ops
	switch f.Kind {
	case program.Differs:
		differences, _ := a.Compare(f.Instance)
		lines, ops = a.camps(f.Instance)
		head = fmt.Sprintf("the members of %s in %s disagree on %s", a.opLabel(ops[0]), group, text.List(differences, maxLines))
		advice = "Make every rank pass the same values."
	case program.Missing:
		absent := a.Absent(f.Instance)
		lines, ops = a.camps(f.Instance)
		head = fmt.Sprintf("%s %s in %s", subject(absent, "never joins", "never join"), a.opLabel(ops[0]), group)
		advice = "The others wait for ever. Every member must run it, or none."
		if op := a.standIn(f.Instance, absent); op >= 0 {
			ops = append(ops, op)
			lines = append(lines, fmt.Sprintf("rank %d has %s in %s instead, which also lacks a partner: %s%s", a.RankOf(op), a.opLabel(op),
				a.groupLabel(a.Ops[op].Instance), describe(a.Graph.Op(a.Ops[op].Node)), at(a.Graph, a.Ops[op].Node)))
			advice = "If these are meant to be one op, give them the same key and group."
		}
	case program.Outsider:
		members := a.Graph.Groups()[a.Channels[a.Instances[f.Instance].Channel].Group].Ranks
		head = fmt.Sprintf("rank %d runs an op of %s, which holds only %s", a.RankOf(ops[0]), group, text.Ranks(members))
		lines, advice = a.listOps(ops), "Add the rank to the group, or move the op to another."
	case program.Duplicate:
		head = fmt.Sprintf("rank %d uses key %s twice in %s", a.RankOf(ops[0]), key, group)
		lines, advice = a.listOps(ops), "Give each a key of its own."
	case program.Misplaced:
		head = fmt.Sprintf("the members of %s in %s sit in scopes that do not correspond", a.opLabel(ops[0]), group)
		lines, advice = a.listScopes(ops), "Every rank must run it in the same loop, branch or call."
	case program.Split:
		head = fmt.Sprintf("ops that share one scope on another rank sit in two on rank %d", a.RankOf(ops[0]))
		lines, advice = a.listScopes(ops), "Every rank must run them in the same loops, branches and calls."
	case program.Ambiguous:
		verdict, ops = Unknown, a.sortOps(ops)
		head = "nothing tells which ops of " + group + " belong together: not keys, nor names, nor a forced order"
		lines, advice = a.listOps(ops), "Tag them: give the members of each the same key, or the same name."
	}
	lines = append([]string{head}, indent(lines)...)
	if others > 0 {
		lines = append(lines, fmt.Sprintf("This is the first of %d faults; the others may follow from it.", others+1))
	}
	return newFinding(verdict, a.opRefs(ops...), append(lines, advice)...)
}

func (a *analysis) sortOps(ops []int32) []int32 {
	return slices.SortedFunc(slices.Values(ops), func(x, y int32) int {
		return cmp.Or(a.RankOf(x)-a.RankOf(y), text.Compare(a.Graph.Name(a.Ops[x].Node), a.Graph.Name(a.Ops[y].Node)))
	})
}

func (a *analysis) opLine(ranks []int, op int32) string {
	id := a.Ops[op].Node
	return fmt.Sprintf("%s: %s, %s%s", text.Ranks(ranks), a.label(id), describe(a.Graph.Op(id)), at(a.Graph, id))
}

func (a *analysis) listOps(ops []int32) (lines []string) {
	for _, op := range ops {
		lines = append(lines, a.opLine([]int{a.RankOf(op)}, op))
	}
	return lines
}

func (a *analysis) listScopes(ops []int32) (lines []string) {
	for _, op := range ops {
		id, names := a.Ops[op].Node, []string(nil)
		for s := a.Graph.ScopeOf(id); s != 0; s = a.Parent(s) {
			if name := a.Graph.Scopes()[s].Name; name != "" {
				names = appendNew(names, text.Name(name))
			}
		}
		where := "in " + strings.Join(names, " in ")
		if a.Graph.ScopeOf(id) == 0 {
			where = "at the top level"
		} else if names == nil {
			where = "in a nested scope"
		}
		lines = append(lines, fmt.Sprintf("rank %d has %s %s%s", a.RankOf(op), text.Name(a.Graph.Name(id)), where, at(a.Graph, id)))
	}
	return lines
}

// camps folds the members of an instance that agree into one line each, the
// largest first, and returns one op for each line.
func (a *analysis) camps(instance int32) (lines []string, ops []int32) {
	type camp struct {
		op    int32
		ranks []int
	}
	var camps []*camp
	byView := map[string]*camp{}
	for _, op := range a.sortOps(a.Members(instance)) {
		view := describe(a.Graph.Op(a.Ops[op].Node))
		if byView[view] == nil {
			byView[view] = &camp{op: op}
			camps = append(camps, byView[view])
		}
		byView[view].ranks = append(byView[view].ranks, a.RankOf(op))
	}
	slices.SortStableFunc(camps, func(x, y *camp) int { return len(y.ranks) - len(x.ranks) })
	for _, c := range camps {
		lines, ops = append(lines, a.opLine(c.ranks, c.op)), append(ops, c.op)
	}
	return lines, ops
}

// standIn returns an op of an absent rank that lacks partners too, and whose
// name or key is near the instance's; or -1.
func (a *analysis) standIn(instance int32, absent []int) int32 {
	const most = 4096 // comparing names is slow
	absent = slices.Sorted(slices.Values(absent))
	var candidates []int32
	for _, f := range a.Faults {
		for _, op := range a.Members(f.Instance) {
			if _, ok := slices.BinarySearch(absent, a.RankOf(op)); ok && f.Kind == program.Missing && len(candidates) < most {
				candidates = append(candidates, op)
			}
		}
	}
	candidates = a.sortOps(candidates)
	if a.Graph.Traits().Prefix {
		return -1 // in a trace they are where that rank is stuck, not slips of the pen
	}
	for _, nameOf := range []func(op int32) string{
		func(op int32) string { return a.Instances[a.Ops[op].Instance].Key + " " + a.Graph.Name(a.Ops[op].Node) },
		func(op int32) string { return a.Instances[a.Ops[op].Instance].Key },
	} {
		names := make([]string, len(candidates))
		for i, op := range candidates {
			names[i] = nameOf(op)
		}
		if i := text.Nearest(nameOf(a.lowestMember(instance)), names); i >= 0 {
			return candidates[i]
		}
	}
	if len(candidates) == 1 && a.channelOf(candidates[0]) == a.Instances[instance].Channel {
		return candidates[0]
	}
	return -1
}
