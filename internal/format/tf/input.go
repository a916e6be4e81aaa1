package tf

import (
	"iter"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// opTypes yields the op types of the files, with those in functions that nothing calls.
func opTypes(files []*file) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, f := range files {
			for _, t := range f.symbols.ops {
				if !yield(t.name) {
					return
				}
			}
		}
	}
}

func groupNames(g *graph.Graph) (names []string) {
	for _, group := range g.Groups() {
		names = append(names, group.Name)
	}
	return names
}

// doubtGap notes and returns a gap in the numbers of the files.
func (r *reader) doubtGap() error {
	var numbers []int
	for _, f := range r.files {
		numbers = append(numbers, f.Rank)
	}
	// The files may count from 1, if a group's size shows that none is missing.
	full := func(g *group) bool { return g.size() == len(r.ranks) }
	if numbers[0] == 1 && numbers[len(numbers)-1] == len(numbers) && slices.ContainsFunc(r.groups.list, full) {
		return nil
	}
	gap := format.Gap(numbers, slices.Collect(maps.Values(r.opts.Groups)))
	if gap != nil {
		r.note(graph.Doubt, nil, "%v", gap)
	}
	return gap
}
