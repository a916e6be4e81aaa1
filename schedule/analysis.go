package schedule

import (
	"cmp"
	"math"

	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A mode says when a launch releases the nodes that follow it.
type mode uint8

const (
	blocking mode = iota // when it leaves its lane
	async                // when it is issued to its lane
	floating             // when it is ready, which may be long before it is issued
)

// An analysis is a program, and what the passes over it share.
type analysis struct {
	*program.Program
	modes    []mode  // by launch; nil if all block
	isolated []bool  // by lane; see lanesIsolated
	keeps    []int32 // by node, or nil; see keepers
	tiers    []tier  // by instance, or nil; see rankByBurdens
}

func analyze(p *program.Program) *analysis {
	a := &analysis{Program: p}
	if !p.Async {
		return a
	}
	a.modes = make([]mode, len(p.Launches))
	for i, l := range p.Launches {
		switch {
		case !l.Async:
		case p.Model == program.Exclusive:
			a.modes[i] = floating
		case a.eager(l.Lane):
			a.modes[i] = async
		}
	}
	return a
}

func (a *analysis) mode(launch int32) mode {
	if a.modes == nil {
		return blocking
	}
	return a.modes[launch]
}

// eager reports whether a lane has launches of mode async. On an isolated lane,
// all that an early release lets in would queue behind the launch anyway, so
// there it may as well block.
func (a *analysis) eager(lane int32) bool {
	return a.Lanes[lane].Async && a.Model != program.Exclusive && !a.lanesIsolated()[lane]
}

func (a *analysis) lanesIsolated() []bool {
	if a.isolated == nil {
		a.isolated = a.Isolated()
	}
	return a.isolated
}

// starts returns the launch whose edges a node holds, or -1.
func (a *analysis) starts(node int32) int32 {
	if l := a.LaunchOf(node); l >= 0 && a.Launches[l].Node == node {
		return l
	}
	return -1
}

// compareInstances is the last tie-break. It looks only at what all ranks
// share, since node IDs differ with the order in which a file lists its nodes.
func (a *analysis) compareInstances(i, j int32) int {
	if i == j {
		return 0
	}
	x, y := a.Instances[i], a.Instances[j]
	if c := text.Compare(x.Key, y.Key); c != 0 {
		return c
	}
	if x.Channel != y.Channel {
		cx, cy, groups := a.Channels[x.Channel], a.Channels[y.Channel], a.Graph.Groups()
		return cmp.Or(text.Compare(groups[cx.Group].Name, groups[cy.Group].Name),
			cmp.Compare(cx.Sender, cy.Sender), cmp.Compare(cx.Receiver, cy.Receiver), cmp.Compare(cx.Group, cy.Group))
	}
	path := func(instance int32) string { return a.Path(a.Ops[a.lowestMember(instance)].Node) }
	return cmp.Or(text.Compare(path(i), path(j)), cmp.Compare(i, j))
}

func (a *analysis) lowestMember(instance int32) int32 {
	members := a.Members(instance)
	lowest := members[0]
	for _, op := range members[1:] {
		if a.RankOf(op) < a.RankOf(lowest) {
			lowest = op
		}
	}
	return lowest
}

// byDepth returns a comparison that puts first the instances that the fewest
// launches lead up to.
func (a *analysis) byDepth() func(i, j int32) int {
	ahead := make([]int32, a.Next.Len())
	for _, v := range a.Order {
		n := ahead[v]
		if a.starts(v) >= 0 {
			n++
		}
		for _, w := range a.Next.Out(v) {
			ahead[w] = max(ahead[w], n)
		}
	}
	depth := make([]int32, len(a.Instances))
	for i := range depth {
		depth[i] = math.MaxInt32
		for _, op := range a.Members(int32(i)) {
			depth[i] = min(depth[i], ahead[a.Launches[a.Ops[op].Launch].Node])
		}
	}
	return func(i, j int32) int {
		if depth[i] != depth[j] {
			return cmp.Compare(depth[i], depth[j])
		}
		return a.compareInstances(i, j)
	}
}
