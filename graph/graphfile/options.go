package graphfile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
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
		switch {
		case slices.Contains(s.doc.Groups, name):
		case len(s.doc.Groups) == 0:
			return fmt.Errorf("--group: there is no group %q: the input names none", name)
		default:
			return fmt.Errorf("--group: there is no group %q: the graph has %s", name, listNames(s.doc.Groups))
		}
	}
	return checkSizes(o.Groups, s.Graph())
}

func checkOps(ops map[string]graph.Kind, s *Set) error {
	if len(ops) == 0 {
		return nil
	}
	if s.doc.OpTypes == nil {
		return fmt.Errorf("--op %s: the files are %s, whose ops cannot be renamed",
			text.Name(slices.Min(slices.Collect(maps.Keys(ops)))), s.format.Name)
	}
	types := map[string]bool{}
	for name := range s.doc.OpTypes {
		types[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(ops)) {
		if !types[name] {
			return fmt.Errorf("--op: the input has no %s %q%s",
				s.format.OpType(), name, format.Suggest(name, slices.Collect(maps.Keys(types))))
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
			return fmt.Errorf("--group: %s", format.SizeForMembers(name, ranks[0]))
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

func listNames(names []string) string {
	names = slices.Compact(slices.SortedFunc(slices.Values(names), text.Compare))
	for i := range names {
		names[i] = text.Name(names[i])
	}
	return text.List(names, 8)
}
