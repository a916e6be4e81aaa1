package graph

import (
	"fmt"
	"math"
	"slices"
)

// maxDepth bounds the nesting of scopes.
const maxDepth = 1000

// validate checks, once, all that users of a Graph rely on.
func (g *Graph) validate() error {
	if err := g.validateScopes(); err != nil {
		return err
	}
	members, faults := make([][]int, len(g.groups)), make([]error, len(g.groups))
	for i, group := range g.groups {
		members[i], faults[i] = g.sortedMembers(group)
	}
	overflows := make([]bool, len(g.values))
	for i, v := range g.values {
		n, ok := v.shape.Count()
		overflows[i] = v.shape.Known() && (!ok || n > math.MaxInt64/int64(max(v.dtype.Size(), 1)))
	}
	for id := range NodeID(g.Len()) {
		if !g.Communicates(id) && g.ScopeOf(id) == 0 && (g.Rank(id) <= 0 || !g.traits.SPMD) {
			continue
		}
		if cause := g.nodeFault(id, members, faults, overflows); cause != "" {
			return &NodeError{g.Node(id), cause}
		}
	}
	for _, err := range faults {
		if err != nil {
			return err
		}
	}
	return g.validateReferences()
}

func (g *Graph) sortedMembers(group Group) ([]int, error) {
	parts := group.Communicators()
	ranks := slices.Concat(parts...)
	slices.Sort(ranks)
	switch {
	case group.Parts != nil && (group.Ranks != nil || !g.traits.SPMD):
		return nil, fmt.Errorf("group %q has parts, which take the place of ranks, and only in an SPMD graph",
			group.Name)
	case len(ranks) == 0 || slices.ContainsFunc(parts, func(part []int) bool { return len(part) == 0 }):
		return nil, fmt.Errorf("group %q is empty", group.Name)
	case ranks[0] < 0 || ranks[len(ranks)-1] > math.MaxInt32:
		return nil, fmt.Errorf("group %q lists a rank that is out of range", group.Name)
	}
	for i := 1; i < len(ranks); i++ {
		if ranks[i] == ranks[i-1] {
			return nil, fmt.Errorf("group %q lists rank %d twice", group.Name, ranks[i])
		}
	}
	return ranks, nil
}

// nodeFault says what is wrong with a node, if anything.
func (g *Graph) nodeFault(id NodeID, members [][]int, faults []error, overflows []bool) string {
	switch {
	case uint(g.ScopeOf(id)) >= uint(len(g.scopes)):
		return fmt.Sprintf("there is no scope %d", g.ScopeOf(id))
	case g.traits.SPMD && g.Rank(id) > 0:
		return "the nodes of an SPMD graph have rank 0"
	case !g.Communicates(id):
		return ""
	}
	o := &g.ops[g.op[id]]
	switch {
	case int(o.kind) >= len(kindNames):
		return fmt.Sprintf("%v is no kind of op", o.kind)
	case g.Rank(id) == NoRank:
		return "it communicates, so it needs a rank"
	case uint(o.group) >= uint(len(g.groups)):
		return fmt.Sprintf("there is no group %d", o.group)
	case faults[o.group] != nil:
		return faults[o.group].Error()
	case overflows[o.value]:
		return fmt.Sprintf("the size of shape %v overflows 64 bits", g.values[o.value].shape)
	}
	for done := range g.Dones(id) {
		if g.Communicates(done) {
			return fmt.Sprintf("its done node %q must not communicate", g.Name(done))
		}
	}
	outside := func(role string, rank int) string {
		if _, ok := slices.BinarySearch(members[o.group], rank); ok {
			return ""
		}
		return fmt.Sprintf("%s %d is not in group %q", role, rank, g.groups[o.group].Name)
	}
	pairs, paired := g.pairs[id]
	switch {
	case paired && o.kind != Permute && (!o.kind.PointToPoint() || !g.traits.SPMD):
		return "only a permute, or a send or recv of an SPMD graph, has pairs"
	case paired:
		return pairsFault(pairs, outside)
	case o.kind.PointToPoint():
		return outside("peer", int(o.peer))
	case o.kind.Rooted() && o.root != NoRank && o.root != OtherRank:
		return outside("root", int(o.root))
	}
	return ""
}

func pairsFault(pairs [][2]int, outside func(string, int) string) string {
	for side, role := range []string{"sender", "receiver"} {
		seen := map[int]bool{}
		for _, pair := range pairs {
			if cause := outside(role, pair[side]); cause != "" {
				return cause
			}
			if seen[pair[side]] {
				return fmt.Sprintf("%s %d is in two pairs", role, pair[side])
			}
			seen[pair[side]] = true
		}
	}
	return ""
}

func (g *Graph) validateScopes() error {
	depth, branches := make([]int, len(g.scopes)), make([]int, len(g.scopes))
	for i, s := range g.scopes[1:] {
		id := i + 1
		switch {
		case s.Parent < 0 || int(s.Parent) >= id:
			return fmt.Errorf("scope %q comes before its parent", s.Name)
		case s.Kind == Branch && g.scopes[s.Parent].Kind != Cond:
			return fmt.Errorf("scope %q is a branch of no conditional", s.Name)
		case depth[s.Parent] >= maxDepth:
			return fmt.Errorf("scope %q is nested more than %d deep", s.Name, maxDepth)
		case s.Kind == Branch:
			branches[s.Parent]++
		}
		depth[id] = depth[s.Parent] + 1
	}
	for id, s := range g.scopes {
		if s.Kind == Cond && branches[id] == 0 {
			return fmt.Errorf("conditional %q has no branches", s.Name)
		}
	}
	return nil
}

func (g *Graph) validateReferences() (err error) {
	check := func(ids ...NodeID) {
		for _, id := range ids {
			if uint(id) >= uint(g.Len()) && err == nil {
				err = fmt.Errorf("a port, step, output or note names node %d, but the graph has only %d", id, g.Len())
			}
		}
	}
	for _, p := range g.ports {
		check(slices.DeleteFunc([]NodeID{p.Enter, p.Return, p.Exit}, func(id NodeID) bool { return id == None })...)
	}
	for _, fetches := range [][]Step{g.steps, g.outs} {
		for _, s := range fetches {
			check(s.Targets...)
		}
	}
	for _, n := range g.notes {
		check(n.Nodes...)
	}
	return err
}
