package dot

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// world is the group of an op that names none.
const world = "world"

// addGroups adds the groups whose members the files or the user list.
func (r *reader) addGroups() error {
	declared := map[string][][]int{}
	for name, ranks := range r.opts.Groups {
		declared[name] = [][]int{slices.Sorted(slices.Values(ranks))}
	}
	reuses := map[string]bool{}
	for _, s := range r.sketches {
		for _, name := range s.attrs.with(groupPrefix) {
			list := s.attrs[groupPrefix+name]
			parts, ok := rankLists(list)
			if !ok {
				return fmt.Errorf(`%s: group %q must list ranks, as in "0,1,2", not %q`, s.Name, name, list)
			}
			if other, ok := declared[name]; ok && !slices.EqualFunc(other, parts, format.SameRanks) {
				return fmt.Errorf("%s: group %q has other members in another file or in --group", s.Name, name)
			}
			if r.spmd && !s.drawing {
				r.slips.At(s.Name, doubtGroup(name, parts))
			}
			declared[name], reuses[name], r.mentioned[name] = parts, s.attrs[reusesPrefix+name] == "true", true
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(declared), text.Compare) {
		g := graph.Group{Name: name, Parts: declared[name], ReusesKeys: reuses[name]}
		if r.listed = append(r.listed, g.Parts...); len(g.Parts) == 1 {
			g.Ranks, g.Parts = g.Parts[0], nil
		}
		r.groups[name] = r.b.AddGroup(g)
	}
	return nil
}

// group finds an op's group. The world needs no declaring: it has every rank.
func (r *reader) group(name string) (graph.GroupID, bool) {
	r.mentioned[name] = true
	if id, ok := r.groups[name]; ok || name != world {
		return id, ok
	}
	ranks := append(r.ranks(), slices.Concat(r.listed...)...)
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	if len(ranks) == 1 { // one rank could never race
		r.b.AddNote(graph.Assumption,
			`the graph does not say how many ranks there are, so there are two; set "group.world" to change that`)
		ranks = []int{0, max(ranks[0], 1)}
	}
	r.groups[world], r.guessed = r.b.AddGroup(graph.Group{Name: world, Ranks: ranks}), true
	return r.groups[world], true
}

// ranks returns, in any order, the ranks whose nodes the files hold.
func (r *reader) ranks() []int {
	ranks := map[int]bool{}
	for _, s := range r.sketches {
		if !s.ranked {
			ranks[s.Rank] = true
			continue
		}
		for _, v := range s.nodes {
			if rank, ok := rankNumber(v.attrs["rank"]); ok {
				ranks[rank] = true
			}
		}
	}
	return slices.Collect(maps.Keys(ranks))
}

// doubtGap notes and returns a gap in the numbers of the ranks.
func (r *reader) doubtGap() error {
	if len(r.sketches) == 1 && !r.guessed { // one file that lists its groups lacks nothing that could meet them
		return nil
	}
	gap := format.Gap(r.ranks(), r.listed)
	if gap != nil {
		r.b.AddNote(graph.Doubt, gap.Error())
	}
	return gap
}
