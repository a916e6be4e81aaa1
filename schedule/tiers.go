package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A tier places an instance so that it burdens no fetch: first among the calls,
// branches and loops of the top level, and then within its own. Lower goes first.
// It is only a priority, and the plan is checked all the same.
type tier [2]int32

// maxTierWork bounds the words of bits that ranking by burdens may go through.
const maxTierWork = 1 << 27

// A claim is what some ops of one lane bring along, and what they can take.
type claim struct {
	unit, lane int32
	// brings holds the burdens that whatever follows the ops would gain. tolerates
	// holds those that every fetch of the ops bears already.
	brings, tolerates []uint64
}

// rankByBurdens returns the tier of each instance. A metric that needs only the
// inputs comes before a gradient that needs the labels too.
func (a *analysis) rankByBurdens() []tier {
	g := a.Graph
	outermost := func(op program.Op) (s graph.ScopeID) {
		for s = g.ScopeOf(op.Node); a.Parent(s) != 0; {
			s = a.Parent(s)
		}
		return s
	}
	// An op in a scope is ordered against one outside it through the scope's ports.
	outer := a.claims(a.views(), func(op program.Op) (int32, graph.Ports) {
		if s := outermost(op); s != 0 {
			return int32(len(a.Instances)) + int32(a.Class(s)), g.Ports(s)
		}
		return op.Instance, g.Ports(0)
	})
	inner := a.claims(a.views()[:1], func(op program.Op) (int32, graph.Ports) { return op.Instance, g.Ports(0) })
	tiers := make([]tier, len(a.Instances))
	for level, claims := range [][]*claim{outer, inner} {
		rounds := peel(claims, len(a.Instances)+len(g.Scopes()), len(a.Lanes))
		for i, op := range a.Ops {
			tiers[op.Instance][level] = rounds[claims[i].unit]
		}
	}
	return tiers
}

// claims returns each op's claim, which it shares with the ops of its unit and lane.
func (a *analysis) claims(views []view, unitOf func(program.Op) (int32, graph.Ports)) []*claim {
	claims, shared := make([]*claim, len(a.Ops)), map[[2]int32]*claim{}
	enters, exits := make([]graph.NodeID, len(a.Ops)), make([]graph.NodeID, len(a.Ops))
	for i, op := range a.Ops {
		unit, ports := unitOf(op)
		key := [2]int32{unit, a.Launches[op.Launch].Lane}
		if shared[key] == nil {
			shared[key] = &claim{unit: unit, lane: key[1]}
		}
		claims[i], enters[i], exits[i] = shared[key], op.Node, op.Node
		if ports.Enter != graph.None {
			enters[i] = ports.Enter
		}
		if ports.Exit != graph.None {
			exits[i] = ports.Exit
		}
	}
	ends := slices.Clone(exits)
	for _, op := range a.Ops {
		ends = append(ends, op.Node)
	}
	for _, v := range views {
		l := v.newLedger(ends)
		for _, word := range l.words[:min(len(l.words), 1+maxTierWork/(len(a.Ops)+v.Len()))] {
			carried := v.carried(v.Graph, word)
			tolerated := l.tolerated(carried)
			for _, c := range shared {
				c.brings, c.tolerates = append(c.brings, 0), append(c.tolerates, ^uint64(0))
			}
			for i, op := range a.Ops {
				c, last := claims[i], len(claims[i].brings)-1
				c.brings[last] |= carried[v.at(op.Node)] | carried[v.at(exits[i])]
				c.tolerates[last] &= tolerated[v.at(op.Node)] & tolerated[v.at(enters[i])]
			}
		}
	}
	return claims
}

// tolerated returns, by vertex, the burdens that all fetches which need it bear.
func (l *ledger) tolerated(carried []uint64) []uint64 {
	tolerated := slices.Repeat([]uint64{^uint64(0)}, l.Len())
	for _, fetch := range l.fetches {
		bears := fetch.bears(carried)
		for _, u := range fetch.targets {
			tolerated[u] &= bears
		}
	}
	for _, u := range slices.Backward(l.sorted) {
		for _, w := range l.Out(u) {
			tolerated[u] &= tolerated[w]
		}
	}
	return tolerated
}

// peel takes, round by round, the units that may go before all others that are
// left, and returns the round of each. Taking one never blocks another, so if any
// order suits all claims, this finds one. Those that block each other come last.
func peel(claims []*claim, units, lanes int) []int32 {
	seen := map[*claim]bool{}
	left := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool {
		again := seen[c]
		seen[c] = true
		return again
	})
	rounds, words := make([]int32, units), len(left[0].brings)
	for round, work := int32(1), 0; work < maxTierWork; round++ {
		work += words * (len(left) + lanes)
		// The burdens that at least one claim of a lane refuses, and at least two.
		once, twice := make([]uint64, lanes*words), make([]uint64, lanes*words)
		for _, c := range left {
			for w, tolerates := range c.tolerates {
				i := int(c.lane)*words + w
				twice[i] |= once[i] &^ tolerates
				once[i] |= ^tolerates
			}
		}
		for _, c := range left {
			for w, brings := range c.brings {
				i := int(c.lane)*words + w
				if refusedByOthers := twice[i] | once[i]&c.tolerates[w]; brings&refusedByOthers != 0 {
					rounds[c.unit] = round
				}
			}
		}
		before := len(left)
		left = slices.DeleteFunc(left, func(c *claim) bool { return rounds[c.unit] < round })
		if len(left) == 0 || len(left) == before {
			break
		}
	}
	return rounds
}
