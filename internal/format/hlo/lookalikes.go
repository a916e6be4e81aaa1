package hlo

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// unknownCollective reports whether an opcode that is none of the collectives is
// named as they are, as one that a later XLA adds would be.
func unknownCollective(in *instruction) bool {
	op := in.opcode
	if len(op) < len("allreduce") || op[0] != 'a' && op[0] != 'c' && op[0] != 'r' {
		return false
	}
	return slices.ContainsFunc([]string{"all", "collective", "cross-replica", "ragged-all", "reduce-scatter"},
		func(prefix string) bool { return strings.HasPrefix(op, prefix) }) && !in.finishes() && !in.updates()
}

// noteLookalikes doubts the instructions of a module that were read as compute, but
// are named like collectives. The module's nodes start at first.
func (b *builder) noteLookalikes(m *module, first graph.NodeID) {
	if !m.lookalike {
		return
	}
	// A computation that does not communicate has no nodes, so its caller takes the doubt.
	firstIn := make([]site, len(m.computations))
	under := func(at site) (found site) {
		if at.instruction().lookalike {
			return at
		}
		for _, c := range at.instruction().callees {
			found = cmp.Or(found, firstIn[c.index])
		}
		return found
	}
	for _, c := range m.computations { // callees come first
		for i := 0; i < len(c.body) && firstIn[c.index].comp == nil; i++ {
			firstIn[c.index] = under(site{c, int32(i)})
		}
	}
	var found []site
	nodes := map[site][]graph.NodeID{}
	for id := first; int(id) < len(b.sites); id++ {
		if b.sites[id].comp == nil {
			continue
		}
		if at := under(b.sites[id]); at.comp != nil {
			if nodes[at] == nil {
				found = append(found, at)
			}
			nodes[at] = append(nodes[at], id)
		}
	}
	targets := map[string]finding.Cause{} // which are slow to work out
	for _, at := range found {
		in, n := at.instruction(), at.describe()
		var cause finding.Cause = finding.UnknownOpcode{Opcode: in.opcode}
		if in.action() == "custom-call" {
			if targets[in.target()] == nil {
				targets[in.target()] = format.MayCommunicate(in.target(), "")
			}
			cause = targets[in.target()]
		}
		b.notes.AddAt(finding.Site{Place: n.Place, Node: n.Name}, cause, nodes[at]...)
	}
}
