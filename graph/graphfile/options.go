package graphfile

import (
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// checkUse refuses an op type or a group that the files do not have. It is most
// likely misspelt, and what it was meant to correct would then pass unseen.
func (o Options) checkUse(s *Set) error {
	if o.Subset {
		return nil
	}
	if err := checkOps(o.Ops, s); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(o.Groups)) {
		if !slices.Contains(s.doc.Groups, name) {
			known := slices.Compact(slices.SortedFunc(slices.Values(s.doc.Groups), text.Compare))
			return report.Error{Cause: finding.UnknownGroup{Group: name, Known: known}}
		}
	}
	return checkSizes(o.Groups, s.Graph())
}

func checkOps(ops map[string]graph.Kind, s *Set) error {
	if len(ops) == 0 {
		return nil
	}
	if s.doc.OpTypes == nil {
		first := slices.Min(slices.Collect(maps.Keys(ops)))
		return report.Error{Cause: finding.OpsFixed{Type: first, Format: s.format.Name}}
	}
	types := map[string]bool{}
	for name := range s.doc.OpTypes {
		types[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(ops)) {
		if !types[name] {
			nearest := format.Nearest(name, slices.Collect(maps.Keys(types)))
			return report.Error{Cause: finding.UnknownOpType{Type: name, Nearest: nearest, Term: s.format.OpType()}}
		}
	}
	return nil
}

// checkSizes refuses "world=8". That is a group whose one member is rank 8, and
// in a graph that every rank runs its ops could never be found to race.
func checkSizes(given map[string][]int, g *graph.Graph) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		ranks := given[name]
		if format.MayBeSize(ranks) && (g.Traits().SPMD || usedByOthers(g, name, ranks[0])) {
			size := finding.SizeForMembers{Group: name, Size: ranks[0]}
			return report.Error{Cause: finding.SizeInOptions{SizeForMembers: size}}
		}
	}
	return nil
}

func usedByOthers(g *graph.Graph, group string, rank int) bool {
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) && g.Rank(id) != rank && g.Groups()[g.Op(id).Group].Name == group {
			return true
		}
	}
	return false
}
