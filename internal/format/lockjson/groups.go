package lockjson

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// groups numbers groups as they are first named, since an op may come before
// its group's members, or lie in another file.
type groups struct {
	ids  map[string]graph.GroupID
	list []group
}

type group struct {
	graph.Group
	at   graph.Pos   // of the first declaration, if there is one
	user *graph.Node // the first op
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
		id, at := r.groups.id(name), r.pos(start)
		if err := r.members.Declare(name, at, ranks); err != nil {
			r.Fail(start, err)
		}
		if g := &r.groups.list[id]; g.at.Line == 0 {
			g.at = at
		}
	}
}

// completeGroups gives each group its members, once all files have had their say.
func (r *reader) completeGroups() error {
	for i := range r.groups.list {
		g := &r.groups.list[i]
		ranks, known := r.members.Of(g.Name)
		if !known {
			return r.members.Unknown(g.Name, "groups", g.user)
		}
		g.Ranks = ranks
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
		r.notes.Add(finding.OneRankNamesPeers{Rank: r.rank})
		return 0, false
	}
	return r.rank, ok
}

// assumeAllRun makes an SPMD graph of a lone rank.
func (r *reader) assumeAllRun(rank int) {
	r.spmd = true
	r.notes.Add(finding.OneRankForAll{File: r.file.Name, Rank: &rank})
	var all []int
	for _, g := range r.groups.list {
		all = append(all, g.Ranks...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	for _, g := range r.groups.list {
		if g.user != nil && len(g.Ranks) < len(all) {
			r.notes.Add(finding.OutsidersUnseen{Rank: rank, Group: g.Name})
			return
		}
	}
}
