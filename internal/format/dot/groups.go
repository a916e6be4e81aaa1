package dot

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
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
	reuses, independent := map[string]bool{}, map[string]bool{}
	for _, s := range r.digraphs {
		for _, name := range s.attrs.with(groupPrefix) {
			list := s.attrs[groupPrefix+name]
			parts, ok := rankLists(list)
			if !ok {
				return fmt.Errorf(`%s: group %q must list ranks, as in "0,1,2", not %q`, s.Name, name, list)
			}
			place := graph.Pos{File: s.Name}
			if err := r.members.Declare(name, place, parts...); err != nil {
				return err
			}
			if r.spmd && !s.drawing {
				r.notes.AddAt(finding.Site{Place: place}, doubtGroup(name, parts))
			}
			declared[name], reuses[name] = parts, s.attrs[reusesPrefix+name] == "true"
			independent[name] = s.attrs[alonePrefix+name] == "true"
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(declared), text.Compare) {
		g := graph.Group{Name: name, Parts: declared[name], ReusesKeys: reuses[name], Independent: independent[name]}
		r.listed = append(r.listed, g.Parts...)
		if len(g.Parts) == 1 {
			g.Ranks, g.Parts = g.Parts[0], nil
		}
		r.addGroup(g)
	}
	return nil
}

func (r *reader) addGroup(g graph.Group) {
	r.groups[g.Name], r.list = r.b.AddGroup(g), append(r.list, g)
}

// group finds an op's group. The world needs no declaring: it has every rank.
func (r *reader) group(name string) (graph.GroupID, bool) {
	r.members.Of(name)
	if id, ok := r.groups[name]; ok || name != world {
		return id, ok
	}
	ranks := append(r.ranks(), slices.Concat(r.listed...)...)
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	if len(ranks) == 1 { // one rank could never race
		ranks = []int{0, max(ranks[0], 1)}
		r.notes.Add(finding.MembersGuessed{Group: world, Members: ranks, Field: groupPrefix + world})
	}
	r.addGroup(graph.Group{Name: world, Ranks: ranks})
	r.guessed = true
	return r.groups[world], true
}

// ranks returns, in any order, the ranks whose nodes the files hold.
func (r *reader) ranks() []int {
	ranks := map[int]bool{}
	for _, s := range r.digraphs {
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
	if len(r.digraphs) == 1 && !r.guessed { // one file that lists its groups lacks nothing that could meet them
		return nil
	}
	return r.members.NoteGap(&r.notes, r.ranks())
}
