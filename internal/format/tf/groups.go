package tf

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// The bounds on the size that files may declare for a group, and for all groups.
const (
	maxGroup   = 1 << 20
	maxMembers = 1 << 24
)

// A groupKey names a group. Each meta graph has groups of its own.
type groupKey struct {
	module   int
	prefix   string
	number   int64
	numbered bool
	everyone bool // all ranks are members, whether they have an op in it or not
	local    bool // it cannot reach beyond its file
}

func (k groupKey) String() string {
	if k.numbered {
		return k.prefix + strconv.FormatInt(k.number, 10)
	}
	return k.prefix
}

// joinRanks spells ranks as part of a group's name, as in "0+1".
func joinRanks[T int | int64](ranks []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ranks), "[]"), " ", "+")
}

// A group is what the files show of one.
type group struct {
	groupKey
	id       graph.GroupID
	ops      []graph.NodeID
	ranks    map[int]bool
	lastRank int
	sizes    []declaredSize
	rooted   []member // whose roots can be checked only when all ranks are known
}

type declaredSize struct {
	size int64
	// ranks holds those that declare it. For a group's first size, which is nearly always
	// its only one, it holds just the first of them.
	ranks map[int]bool
}

type groups struct {
	list  []*group
	byKey map[groupKey]*group
	last  *group
	ops   []graph.NodeID // of all groups

	nccl      map[ncclInstance][]member
	ncclOrder []ncclInstance
}

// addMember puts an op in its group, which it makes if need be.
func (gs *groups) addMember(b *graph.Builder, m *member) {
	g := gs.last
	if g == nil || g.groupKey != m.group {
		g = gs.byKey[m.group]
		if g == nil {
			if gs.byKey == nil {
				gs.byKey = map[groupKey]*group{}
			}
			g = &group{
				groupKey: m.group, id: graph.GroupID(len(gs.list)), ranks: map[int]bool{}, lastRank: graph.NoRank,
			}
			gs.byKey[m.group], gs.list = g, append(gs.list, g)
		}
		gs.last = g
	}
	g.ops = append(g.ops, m.id)
	if m.rank != g.lastRank {
		g.ranks[m.rank], g.lastRank = true, m.rank
	}
	if m.size != 0 {
		g.declareSize(m.size, m.rank)
	}
	m.Group = g.id
	if m.Kind.Rooted() {
		g.rooted = append(g.rooted, *m)
	} else {
		b.SetOp(m.id, m.Op)
	}
}

func (g *group) declareSize(size int64, rank int) {
	switch i := slices.IndexFunc(g.sizes, func(d declaredSize) bool { return d.size == size }); {
	case i < 0:
		g.sizes = append(g.sizes, declaredSize{size, map[int]bool{rank: true}})
	case i > 0:
		g.sizes[i].ranks[rank] = true
	}
}

// sizesDiffer describes a group that has several sizes.
func (g *group) sizesDiffer() finding.Cause {
	first := maps.Clone(g.ranks) // a rank that declares no other size agrees with the first
	for _, d := range g.sizes[1:] {
		for rank := range d.ranks {
			delete(first, rank)
		}
	}
	maps.Copy(g.sizes[0].ranks, first)
	cause := finding.GroupSizesDiffer{Group: g.String()}
	for _, d := range g.sizes {
		side := finding.DeclaredSize{Size: int(d.size), Ranks: slices.Sorted(maps.Keys(d.ranks))}
		cause.Sides = append(cause.Sides, side)
	}
	return cause
}

// size returns the declared size, or 0.
func (g *group) size() int {
	if g.sizes == nil {
		return 0
	}
	return int(g.sizes[0].size)
}

func (r *reader) addGroups() error {
	gs := &r.groups
	for _, key := range gs.ncclOrder {
		r.joinNccl(key.module, gs.nccl[key])
	}
	members := 0
	for _, g := range gs.list {
		members += g.size()
	}
	if members > maxMembers {
		return fmt.Errorf("%s: the groups have more than %d members in all", r.files[0].Name, maxMembers)
	}
	spmd := len(r.ranks) == 1 && slices.ContainsFunc(gs.list, func(g *group) bool { return g.size() != 1 })
	if spmd {
		r.SetTraits(graph.Traits{SPMD: true, Lone: true})
		r.alone = true
		r.notes.Add(finding.OneRankForAll{File: r.files[0].Name})
	}
	for _, g := range gs.list {
		ranks, partial := r.ranksOf(g, spmd)
		r.AddGroup(graph.Group{Name: g.String(), Ranks: ranks, ReusesKeys: true})
		if len(g.sizes) > 1 {
			r.notes.Add(g.sizesDiffer(), g.ops...)
		}
		for _, m := range g.rooted {
			// A broadcast that is sent or received here may be the other way round on a rank not given.
			if partial && m.Attrs == "" {
				m.Root = graph.NoRank
				r.notes.Add(finding.OneSender{})
			} else if m.Root >= 0 && !slices.Contains(ranks, m.Root) {
				m.Root = graph.NoRank
			}
			r.SetOp(m.id, m.Op)
		}
	}
	return nil
}

// ranksOf returns a group's ranks, and whether the files stand for others too.
func (r *reader) ranksOf(g *group, spmd bool) (ranks []int, partial bool) {
	ranks, listed := r.members.Of(g.String())
	size := g.size()
	switch {
	case listed:
	case spmd:
		if size == 0 {
			size = 2
			for _, m := range g.rooted {
				size = max(size, m.Root+1)
			}
		}
		for rank := range size {
			ranks = append(ranks, rank)
		}
		if g.size() == 0 {
			r.notes.Add(finding.MembersGuessed{Group: g.String(), Members: ranks})
		}
	case g.everyone:
		ranks = r.ranks
	default:
		ranks = slices.Sorted(maps.Keys(g.ranks))
		if size == 0 {
			r.notes.Add(finding.MembersGuessed{Group: g.String(), Members: ranks, FromUse: true})
		}
	}
	switch f := r.files[0]; {
	case size == 0 || size == len(ranks):
	case len(r.files) == 1 && !listed && !g.local && size%len(ranks) == 0 && f.oneWorker():
		r.notes.Add(finding.OneWorkerForAll{File: f.Name})
		r.SetTraits(graph.Traits{Partial: true})
		r.alone = true
		return ranks, true
	default:
		r.notes.Add(finding.GroupSizeWrong{Group: g.String(), Size: size, Members: ranks}, g.ops...)
	}
	return ranks, spmd && !g.local
}
