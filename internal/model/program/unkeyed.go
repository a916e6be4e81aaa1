package program

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
)

// poolWithUnkeyed forgets each key that some members have, where every member that
// lacks it has an op whose key is not known. One rank may feed at run time what is
// a constant on another, and such ops are matched as though none had a key.
func (m *matcher) poolWithUnkeyed(ops []int32, keys []string) {
	unkeyed := func(op int32) bool { return keys[op] == "" }
	if !slices.ContainsFunc(ops, unkeyed) || slices.ContainsFunc(ops, func(op int32) bool { return m.seat[op] < 0 }) {
		return
	}
	open, opened := make([]bool, m.seats), 0
	for _, op := range ops {
		if unkeyed(op) && !open[m.seat[op]] {
			open[m.seat[op]] = true
			opened++
		}
	}
	for _, same := range m.sortBy(ops, func(op int32) string { return keys[op] }) {
		holders, covered := map[int32]bool{}, opened
		for _, op := range same {
			if !holders[m.seat[op]] && !open[m.seat[op]] {
				covered++
			}
			holders[m.seat[op]] = true
		}
		if len(holders) < m.seats && covered == m.seats {
			for _, op := range same {
				keys[op] = ""
			}
		}
	}
}

// matchUnkeyed makes instances of ops that their keys do not tell apart, by the
// first rule that pairs them all. Their place in the file is never a rule.
func (m *matcher) matchUnkeyed(ops []int32, key string) {
	bySeat := make([][]int32, m.seats)
	for _, op := range ops {
		bySeat[m.seat[op]] = append(bySeat[m.seat[op]], op)
	}
	even := !slices.ContainsFunc(bySeat, func(own []int32) bool { return len(own) != len(bySeat[0]) })

	// The fewer sets a rule makes, the fewer of them lack a member.
	var best [][]int32
	var bestRule Rule
	for attempt, rule := range []Rule{ByName, ByName, ByKey, ByOrder} {
		var labels map[int32]string
		switch {
		case rule == ByName:
			labels = m.names(bySeat, attempt == 1)
		case rule == ByOrder:
			labels = m.positions(bySeat)
		case key != "":
			labels = m.callSites(ops)
		}
		if labels == nil {
			continue
		}
		sets := m.sortBy(ops, func(op int32) string { return labels[op] })
		distinct := !slices.ContainsFunc(sets, func(set []int32) bool { return m.repeated(set) >= 0 })
		if distinct && (best == nil || len(sets) < len(best)) {
			best, bestRule = sets, rule
		}
		if len(best)*m.seats == len(ops) {
			break
		}
	}
	if best == nil || even && len(best)*m.seats != len(ops) && bestRule != ByOrder {
		if even && m.seats > 1 && m.misplaced(bySeat, key) {
			return
		}
		first := int32(len(m.Instances))
		for i := range ops {
			m.instance(ops[i:i+1], key)
		}
		m.fault(Ambiguous, first, ops...)
		return
	}
	m.Rules[m.Channels[m.channel].Group] |= bestRule
	for _, set := range best {
		m.expect(set, key)
	}
}

// misplaced reports whether the ranks hold their ops in scopes that no pairing
// could make correspond. If so it pairs them anyhow, for correspond to report.
func (m *matcher) misplaced(bySeat [][]int32, key string) bool {
	byPlace := func(a, b int32) int { return strings.Compare(m.place(a), m.place(b)) }
	for _, own := range bySeat {
		slices.SortStableFunc(own, byPlace)
	}
	if !slices.ContainsFunc(bySeat, func(own []int32) bool { return slices.CompareFunc(own, bySeat[0], byPlace) != 0 }) {
		return false
	}
	for i := range bySeat[0] {
		var members []int32
		for _, own := range bySeat {
			members = append(members, own[i])
		}
		m.instance(members, key)
	}
	return true
}

// names labels each op with its name and those of the scopes around it. If trim
// is set, it drops the name scopes that all ops of a rank share, such as "d0/".
func (m *matcher) names(bySeat [][]int32, trim bool) map[int32]string {
	labels := map[int32]string{}
	for _, own := range bySeat {
		paths, uses := make([][]string, len(own)), map[string]int{}
		for i, op := range own {
			paths[i] = strings.Split(m.Path(m.Ops[op].Node), "/")
			for _, part := range slices.Compact(slices.Sorted(slices.Values(paths[i][:len(paths[i])-1]))) {
				uses[part]++
			}
		}
		for i, op := range own {
			last := paths[i][len(paths[i])-1]
			kept := slices.DeleteFunc(paths[i][:len(paths[i])-1], func(part string) bool { return trim && uses[part] == len(own) })
			labels[op] = m.place(op) + strings.Join(append(kept, last), "/")
		}
	}
	return labels
}

// callSites labels each op with the scopes around it alone, which is enough for
// a key that is used once in a function or a loop, whatever the ops are named.
func (m *matcher) callSites(ops []int32) map[int32]string {
	labels := map[int32]string{}
	for _, op := range ops {
		node := m.Ops[op].Node
		labels[op] = m.place(op) + strings.TrimSuffix(m.Path(node), m.Graph.Name(node))
	}
	return labels
}

// Path returns a node's name after those of the scopes around it.
func (p *Program) Path(id graph.NodeID) string {
	path := p.Graph.Name(id)
	for s := p.Graph.ScopeOf(id); s != 0; s = p.Parent(s) {
		path = p.scopes[s].Name + "/" + path
	}
	return path
}

// place is equal for ops whose scopes may correspond.
func (m *matcher) place(op int32) string {
	return strconv.Itoa(int(m.shape[m.Graph.ScopeOf(m.Ops[op].Node)])) + ":"
}

// positions labels each op with its number among its rank's ops in like scopes.
// It returns nil unless the graph forces the order that it counts by.
func (m *matcher) positions(bySeat [][]int32) map[int32]string {
	if !m.Acyclic {
		return nil
	}
	if m.reach == nil {
		m.reach = m.NewReach(m.Firm, m.Order)
	}
	vertex := func(op int32) int32 { return m.Launches[m.Ops[op].Launch].Node }
	labels := map[int32]string{}
	for _, own := range bySeat {
		for _, alike := range m.sortBy(own, m.place) {
			slices.SortStableFunc(alike, func(a, b int32) int {
				return cmp.Compare(m.reach.Position(vertex(a)), m.reach.Position(vertex(b)))
			})
			for i, op := range alike {
				if i > 0 && vertex(alike[i-1]) != vertex(op) && !m.reach.Precedes(vertex(alike[i-1]), vertex(op)) {
					return nil
				}
				labels[op] = m.place(op) + strconv.Itoa(i)
			}
		}
	}
	return labels
}
