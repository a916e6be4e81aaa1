package program

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// poolWithUnkeyed forgets each key that some members have, where every member that
// lacks it has an op whose key is not known. One rank may feed at run time what is
// a constant on another, and such ops are matched as though none had a key.
func (m *matcher) poolWithUnkeyed(ops []OpID, keys []string) {
	unkeyed := func(op OpID) bool { return keys[op] == "" }
	outsider := func(op OpID) bool { return m.slot[op] < 0 }
	if !slices.ContainsFunc(ops, unkeyed) || slices.ContainsFunc(ops, outsider) {
		return
	}
	open, opened := make([]bool, m.slots), 0
	for _, op := range ops {
		if unkeyed(op) && !open[m.slot[op]] {
			open[m.slot[op]] = true
			opened++
		}
	}
	for _, same := range m.sortBy(ops, func(op OpID) string { return keys[op] }) {
		holders, fillable := map[int32]bool{}, opened
		for _, op := range same {
			if !holders[m.slot[op]] && !open[m.slot[op]] {
				fillable++
			}
			holders[m.slot[op]] = true
		}
		if len(holders) < m.slots && fillable == m.slots {
			for _, op := range same {
				keys[op] = ""
			}
		}
	}
}

// matchUnkeyed makes instances of ops that their keys do not tell apart, by the
// first rule that pairs them all. Their place in the file is never a rule.
func (m *matcher) matchUnkeyed(ops []OpID, key string) {
	bySlot := make([][]OpID, m.slots)
	for _, op := range ops {
		bySlot[m.slot[op]] = append(bySlot[m.slot[op]], op)
	}
	even := !slices.ContainsFunc(bySlot, func(own []OpID) bool { return len(own) != len(bySlot[0]) })

	// The fewer sets a rule makes, the fewer of them lack a member.
	var best [][]OpID
	var bestRule Rule
	for attempt, rule := range []Rule{ByName, ByName, ByKey, ByOrder} {
		var labels map[OpID]string
		switch {
		case rule == ByName:
			labels = m.names(bySlot, attempt == 1)
		case rule == ByOrder:
			labels = m.positions(bySlot)
		case key != "":
			labels = m.callSites(ops)
		}
		if labels == nil {
			continue
		}
		sets := m.sortBy(ops, func(op OpID) string { return labels[op] })
		distinct := !slices.ContainsFunc(sets, func(set []OpID) bool { return m.repeated(set) >= 0 })
		if distinct && (best == nil || len(sets) < len(best)) {
			best, bestRule = sets, rule
		}
		if len(best)*m.slots == len(ops) {
			break
		}
	}
	if best == nil || even && len(best)*m.slots != len(ops) && bestRule != ByOrder {
		if even && m.slots > 1 && m.misplaced(bySlot, key) {
			return
		}
		first := InstanceID(len(m.Instances))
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
func (m *matcher) misplaced(bySlot [][]OpID, key string) bool {
	byPlace := func(a, b OpID) int { return strings.Compare(m.place(a), m.place(b)) }
	for _, own := range bySlot {
		slices.SortStableFunc(own, byPlace)
	}
	differs := func(own []OpID) bool { return slices.CompareFunc(own, bySlot[0], byPlace) != 0 }
	if !slices.ContainsFunc(bySlot, differs) {
		return false
	}
	for i := range bySlot[0] {
		var members []OpID
		for _, own := range bySlot {
			members = append(members, own[i])
		}
		m.instance(members, key)
	}
	return true
}

// names labels each op with its name and those of the scopes around it. If trim
// is set, it drops the name scopes that all ops of a rank share, such as "d0/".
func (m *matcher) names(bySlot [][]OpID, trim bool) map[OpID]string {
	labels := map[OpID]string{}
	for _, own := range bySlot {
		paths, uses := make([][]string, len(own)), map[string]int{}
		for i, op := range own {
			paths[i] = strings.Split(m.Path(m.Ops[op].Node), "/")
			for _, part := range slices.Compact(slices.Sorted(slices.Values(paths[i][:len(paths[i])-1]))) {
				uses[part]++
			}
		}
		for i, op := range own {
			last := paths[i][len(paths[i])-1]
			shared := func(part string) bool { return trim && uses[part] == len(own) }
			kept := slices.DeleteFunc(paths[i][:len(paths[i])-1], shared)
			labels[op] = m.place(op) + strings.Join(append(kept, last), "/")
		}
	}
	return labels
}

// callSites labels each op with the scopes around it alone, which is enough for
// a key that is used once in a function or a loop, whatever the ops are named.
func (m *matcher) callSites(ops []OpID) map[OpID]string {
	labels := map[OpID]string{}
	for _, op := range ops {
		node := m.Ops[op].Node
		labels[op] = m.place(op) + strings.TrimSuffix(m.Path(node), m.Graph.Name(node))
	}
	return labels
}

// Path returns a node's name after those of the scopes around it.
func (p *Program) Path(id NodeID) string {
	path := p.Graph.Name(id)
	for s := p.Graph.ScopeOf(id); s != 0; s = p.Parent(s) {
		path = p.scopes[s].Name + "/" + path
	}
	return path
}

// place is equal for ops whose scopes may correspond.
func (m *matcher) place(op OpID) string {
	return strconv.Itoa(int(m.shape[m.Graph.ScopeOf(m.Ops[op].Node)])) + ":"
}

// positions labels each op with its number among its rank's ops in like scopes.
// It returns nil unless the graph forces the order that it counts by.
func (m *matcher) positions(bySlot [][]OpID) map[OpID]string {
	if !m.Acyclic {
		return nil
	}
	if m.reach == nil {
		m.reach = m.NewReach(m.Firm, m.Order)
	}
	vertex := func(op OpID) NodeID { return m.LaunchFor(op).Node }
	labels := map[OpID]string{}
	for _, own := range bySlot {
		for _, alike := range m.sortBy(own, m.place) {
			slices.SortStableFunc(alike, func(a, b OpID) int {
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
