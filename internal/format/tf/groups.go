package tf

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// The bounds on the size that files may declare for a group, and for all groups.
const (
	maxGroup = 1 << 20
	maxSeats = 1 << 24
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
	rank int // the first that declares it
}

type groups struct {
	list  []*group
	byKey map[groupKey]*group
	last  *group
	ops   []graph.NodeID // of all groups

	nccl      map[ncclInstance][]member
	ncclOrder []ncclInstance
}

func (gs *groups) enrol(b *graph.Builder, m *member) {
	g := gs.last
	if g == nil || g.groupKey != m.group {
		if g = gs.byKey[m.group]; g == nil {
			if gs.byKey == nil {
				gs.byKey = map[groupKey]*group{}
			}
			g = &group{groupKey: m.group, id: graph.GroupID(len(gs.list)), ranks: map[int]bool{}, lastRank: graph.NoRank}
			gs.byKey[m.group], gs.list = g, append(gs.list, g)
		}
		gs.last = g
	}
	if g.ops = append(g.ops, m.id); m.rank != g.lastRank {
		g.ranks[m.rank], g.lastRank = true, m.rank
	}
	if m.size != 0 && !slices.ContainsFunc(g.sizes, func(d declaredSize) bool { return d.size == m.size }) {
		g.sizes = append(g.sizes, declaredSize{m.size, m.rank})
	}
	if m.Group = g.id; m.Kind.Rooted() {
		g.rooted = append(g.rooted, *m)
	} else {
		b.SetOp(m.id, m.Op)
	}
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
	seats := 0
	for _, g := range gs.list {
		seats += g.size()
	}
	if seats > maxSeats {
		return fmt.Errorf("%s: the groups have more than %d members in all", r.files[0].Name, maxSeats)
	}
	spmd := len(r.ranks) == 1 && slices.ContainsFunc(gs.list, func(g *group) bool { return g.size() != 1 })
	if spmd {
		r.SetTraits(graph.Traits{SPMD: true, Lone: true})
		r.assume("every rank runs the graph in %s", text.Name(r.files[0].Name))
	}
	for _, g := range gs.list {
		ranks, partial := r.members(g, spmd)
		r.AddGroup(graph.Group{Name: g.String(), Ranks: ranks, ReusesKeys: true})
		if len(g.sizes) > 1 {
			a, b := g.sizes[0], g.sizes[1]
			r.note(graph.Mismatch, g.ops, "group %s has size %d on rank %d, and size %d on rank %d", g, a.size, a.rank, b.size, b.rank)
		}
		for _, m := range g.rooted {
			// A broadcast that is sent or received here may be the other way round on a rank not given.
			if partial && m.Attrs == "" {
				m.Root = graph.NoRank
				r.assume("each broadcast has one sender among the ranks of its group")
			} else if m.Root >= 0 && !slices.Contains(ranks, m.Root) {
				m.Root = graph.NoRank
			}
			r.SetOp(m.id, m.Op)
		}
	}
	return nil
}

// members returns a group's ranks, and whether the files stand for others too.
func (r *reader) members(g *group, spmd bool) (ranks []int, partial bool) {
	ranks, told := r.opts.Groups[g.String()]
	size := g.size()
	switch {
	case told:
	case spmd:
		if size == 0 {
			size = 2
			for _, m := range g.rooted {
				size = max(size, m.Root+1)
			}
			r.assume("group %[1]s has %[2]d ranks, as the file does not say: if not, list them with --group %[1]s=...", g, size)
		}
		for rank := range size {
			ranks = append(ranks, rank)
		}
	case g.everyone:
		ranks = r.ranks
	default:
		ranks = slices.Sorted(maps.Keys(g.ranks))
		if size == 0 {
			r.assume("group %[1]s is just %[2]s, as the files do not give its size: if not, list it with --group %[1]s=...", g, text.Ranks(ranks))
		}
	}
	switch f := r.files[0]; {
	case size == 0 || size == len(ranks):
	case len(r.files) == 1 && !told && !g.local && size%len(ranks) == 0 && f.oneWorker():
		r.assume("%s holds one worker's part of its groups, and the other workers run the same graph", text.Name(f.Name))
		r.SetTraits(graph.Traits{Partial: true})
		return ranks, true
	case size > len(ranks):
		r.note(graph.Mismatch, g.ops, "group %s has size %d, but only %s joining it (%s), so its collectives wait for good. Give the files of all ranks, or of one.",
			g, size, text.Count(len(ranks), "rank"), text.Ranks(ranks))
	default:
		r.note(graph.Mismatch, g.ops, "group %s has size %d, but %s joining it (%s)", g, size, text.Count(len(ranks), "rank"), text.Ranks(ranks))
	}
	return ranks, spmd && !g.local
}
