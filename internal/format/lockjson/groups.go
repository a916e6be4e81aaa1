package lockjson

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// groups numbers groups as they are first named, since an op may come before
// its group's members, or lie in another file.
type groups struct {
	ids       map[string]graph.GroupID
	list      []group
	mentioned map[string]bool // by compute nodes
}

type group struct {
	graph.Group
	declared bool
	at       graph.Pos   // of the declaration
	user     *graph.Node // the first op
}

func (gs *groups) id(name string) graph.GroupID {
	id, ok := gs.ids[name]
	if !ok {
		if gs.ids == nil {
			gs.ids = map[string]graph.GroupID{}
		}
		id = graph.GroupID(len(gs.list))
		gs.ids[name], gs.list = id, append(gs.list, group{Group: graph.Group{Name: name}})
	}
	return id
}

func (gs *groups) use(name string, user *graph.Node) graph.GroupID {
	id := gs.id(name)
	if g := &gs.list[id]; g.user == nil {
		g.user = &graph.Node{Name: user.Name, Rank: user.Rank, Pos: user.Pos}
	}
	return id
}

func (gs *groups) mention(name string) {
	if gs.mentioned == nil {
		gs.mentioned = map[string]bool{}
	}
	gs.mentioned[name] = true
}

func (r *reader) readGroups() {
	if r.Null() || !r.opens('{', `"groups" must map names to lists of ranks`) {
		return
	}
	for name := range r.Members() {
		start := r.Pos
		if r.Peek() != '[' {
			r.failf(start, "group %q must be a list of ranks, not %s", name, r.found())
		}
		var ranks []int
		for at := range r.Elements() {
			rank, ok := r.rankNumber()
			if !ok {
				r.failf(at, "group %q lists %s, which is not a rank", name, r.excerpt(at))
			}
			ranks = append(ranks, rank)
		}
		id := r.groups.id(name)
		if g := &r.groups.list[id]; !g.declared {
			g.Ranks, g.declared, g.at = ranks, true, r.pos(start)
		} else if !format.SameRanks(g.Ranks, ranks) {
			r.failf(start, "group %q has %s here, but %s at %v; one name must mean one group", name, members(ranks), members(g.Ranks), g.at)
		}
	}
}

func members(ranks []int) string {
	if len(ranks) == 0 {
		return "no ranks"
	}
	return text.Ranks(ranks)
}

// complete gives members to the groups that the files left without.
func (gs *groups) complete(given map[string][]int) error {
	for i := range gs.list {
		g := &gs.list[i]
		switch ranks, ok := given[g.Name]; {
		case ok && !g.declared:
			g.Ranks, g.declared = ranks, true
		case ok && !format.SameRanks(ranks, g.Ranks):
			return fmt.Errorf("%v: group %q has %s, but --group gives it %s", g.at, g.Name, members(g.Ranks), members(ranks))
		case !g.declared:
			known := slices.Collect(maps.Keys(given))
			for _, other := range gs.list {
				if other.declared {
					known = append(known, other.Name)
				}
			}
			cause := fmt.Sprintf(`group %q is not in "groups", nor given by --group%s`, g.Name, format.Suggest(g.Name, known))
			return &graph.NodeError{Node: *g.user, Cause: cause}
		}
	}
	return nil
}

// place adds the file and line to an error of Build about a group that no op uses.
func (gs *groups) place(err error) error {
	if _, ok := errors.AsType[*graph.NodeError](err); ok {
		return err
	}
	for _, g := range gs.list {
		var b graph.Builder
		b.AddGroup(g.Group)
		if _, fault := b.Build(); fault != nil {
			return fmt.Errorf("%v: %w", g.at, fault)
		}
	}
	return err
}

// loneRank reports whether the input is one rank of a larger job, and can stand
// for the others. It cannot if it names a peer, which would differ between them.
func (r *reader) loneRank() (rank int, ok bool) {
	if len(r.ranks) != 1 {
		return 0, false
	}
	for _, g := range r.groups.list {
		if g.user != nil && !slices.Contains(g.Ranks, r.rank) {
			return 0, false
		}
		ok = ok || g.user != nil && len(g.Ranks) > 1
	}
	if ok && r.hasPeer {
		r.b.AddNote(graph.Assumption, fmt.Sprintf(
			"rank %d is the whole input: it names its peers, so it cannot stand for the other ranks; pass their files too", r.rank))
		return 0, false
	}
	return r.rank, ok
}

// assumeAllRun makes an SPMD graph of a lone rank.
func (r *reader) assumeAllRun(rank int) {
	r.spmd = true
	r.b.AddNote(graph.Assumption, fmt.Sprintf("only rank %d was given, and every other rank runs the same graph", rank))
	var all []int
	for _, g := range r.groups.list {
		all = append(all, g.Ranks...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	for _, g := range r.groups.list {
		if g.user != nil && len(g.Ranks) < len(all) {
			r.b.AddNote(graph.Doubt, fmt.Sprintf(
				"only rank %d was given, and it does not show what ranks outside group %q run in place of that group's ops; pass every rank's file", rank, g.Name))
			return
		}
	}
}
