package plan

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// maxTierWork bounds the words of bits that ranking by burdens may go through.
const maxTierWork = 1 << 27

// A unit is what is ordered as one: an instance or, past the last instance, a scope.
type unit int32

// A claim is what some ops of one lane bring along, and what they can take.
type claim struct {
	unit unit
	lane program.LaneID
	// brings holds the burdens that whatever follows the ops would gain. tolerates
	// holds those that every fetch of the ops bears already.
	brings, tolerates []uint64
}

// rankByBurdens returns the tiers of each instance: among the calls, branches and
// loops of the top level, and within its own. A metric that needs only the inputs
// comes before a gradient that needs the labels too. Tiers are only a priority, and
// the plan is checked all the same.
func rankByBurdens(p *program.Program) [][2]int32 {
	g := p.Graph
	outermost := func(op program.Op) (s graph.ScopeID) {
		for s = g.ScopeOf(op.Node); p.Parent(s) != 0; {
			s = p.Parent(s)
		}
		return s
	}
	// An op in a scope is ordered against one outside it through the scope's ports.
	outer := claimsOf(p, views(p), func(op program.Op) (unit, graph.Ports) {
		if s := outermost(op); s != 0 {
			return unit(len(p.Instances)) + unit(p.Class(s)), g.Ports(s)
		}
		return unit(op.Instance), g.Ports(0)
	})
	inner := claimsOf(p, views(p)[:1], func(op program.Op) (unit, graph.Ports) {
		return unit(op.Instance), g.Ports(0)
	})
	tiers := make([][2]int32, len(p.Instances))
	for level, claims := range [][]*claim{outer, inner} {
		rounds := peel(claims, len(p.Instances)+len(g.Scopes()), len(p.Lanes))
		for i, op := range p.Ops {
			tiers[op.Instance][level] = rounds[claims[i].unit]
		}
	}
	return tiers
}

// claims returns each op's claim, which it shares with the ops of its unit and lane.
func claimsOf(p *program.Program, views []view, unitOf func(program.Op) (unit, graph.Ports)) []*claim {
	type place struct {
		unit unit
		lane program.LaneID
	}
	claims, shared := make([]*claim, len(p.Ops)), map[place]*claim{}
	enters, exits := make([]graph.NodeID, len(p.Ops)), make([]graph.NodeID, len(p.Ops))
	for i, op := range p.Ops {
		u, ports := unitOf(op)
		key := place{u, p.Launches[op.Launch].Lane}
		if shared[key] == nil {
			shared[key] = &claim{unit: u, lane: key.lane}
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
	for _, op := range p.Ops {
		ends = append(ends, op.Node)
	}
	for _, v := range views {
		l := v.newLedger(ends)
		for _, word := range l.words[:min(len(l.words), 1+maxTierWork/(len(p.Ops)+v.Len()))] {
			carried := v.carried(v.Graph, word)
			tolerated := l.tolerated(carried)
			for _, c := range shared {
				c.brings, c.tolerates = append(c.brings, 0), append(c.tolerates, ^uint64(0))
			}
			for i, op := range p.Ops {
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
	for _, u := range slices.Backward(l.Sorted) {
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

// lightestFirst returns tiers that put an op first if it depends on no burden that
// the others of its lane lack. It returns nil if that tells no ops apart.
//
// To take one pass, it lets burdens share the bits of one word. So with many of them
// it may miss a difference, or see one op as the lighter of two that only differ.
func lightestFirst(p *program.Program) [][2]int32 {
	g, carried := p.Graph, make([]uint64, p.Next.Len())
	var burdens []graph.NodeID
	for id := range graph.NodeID(g.Len()) {
		carried[id] = sharedBitsOf(g, id)
		if g.Feed(id) || g.Effect(id) {
			burdens = append(burdens, id)
		}
	}
	// Only those that lead to an op take a bit, and by name, so that the file's order does not matter.
	leads := make([]bool, g.Len())
	for _, v := range slices.Backward(p.Order) {
		leads[v] = g.Communicates(v) ||
			slices.ContainsFunc(p.Next.Out(v), func(w graph.NodeID) bool { return leads[w] })
	}
	burdens = slices.DeleteFunc(burdens, func(id graph.NodeID) bool { return !leads[id] })
	slices.SortFunc(burdens, func(a, b graph.NodeID) int {
		return cmp.Or(cmp.Compare(g.Rank(a), g.Rank(b)), cmp.Compare(g.Name(a), g.Name(b)), cmp.Compare(a, b))
	})
	for i, id := range burdens {
		carried[id] |= 1 << (sharedBits + i%(64-sharedBits))
	}
	for _, v := range p.Order {
		if set := carried[v]; set != 0 {
			for _, w := range p.Next.Out(v) {
				carried[w] |= set
			}
		}
	}
	first, differ := make([]uint64, len(p.Lanes)), false
	for _, l := range p.Launches {
		first[l.Lane] = cmp.Or(first[l.Lane], carried[l.Node])
		differ = differ || carried[l.Node] != first[l.Lane]
	}
	if !differ {
		return nil
	}
	claims := make([]*claim, len(p.Ops))
	for i, op := range p.Ops {
		l := p.Launches[op.Launch]
		own := carried[l.Node : l.Node+1]
		claims[i] = &claim{unit: unit(op.Instance), lane: l.Lane, brings: own, tolerates: own}
	}
	tiers := make([][2]int32, len(p.Instances))
	for i, round := range peel(claims, len(p.Instances), len(p.Lanes)) {
		tiers[i][0] = round
	}
	return tiers
}
