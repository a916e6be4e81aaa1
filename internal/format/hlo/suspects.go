package hlo

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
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

// noteSuspects doubts the instructions of a module that were read as compute, but
// are named like collectives. The module's nodes start at first.
func (b *builder) noteSuspects(m *module, first graph.NodeID) {
	if !m.suspect {
		return
	}
	var found *instruction
	holds := make([]bool, len(m.computations))
	leads := func(in *instruction) bool {
		return in.suspect || slices.ContainsFunc(in.callees, func(c *computation) bool { return holds[c.index] })
	}
	for _, c := range m.computations {
		for i := range c.body {
			if in := &c.body[i]; leads(in) {
				if holds[c.index] = true; found == nil {
					found = in
				}
			}
		}
	}
	var nodes []graph.NodeID
	for id := first; int(id) < len(b.sites); id++ {
		if at := b.sites[id]; at.comp != nil && leads(at.instruction()) {
			nodes = append(nodes, id)
		}
	}
	cause := "its opcode " + text.Name(found.opcode) + " is not known, and is named like a collective"
	if found.action() == "custom-call" {
		cause = report.Command.Line(format.MayCommunicate(found.target(), ""))
	}
	if nodes != nil {
		b.AddNote(graph.Doubt, m.describe(found).String()+": "+cause, nodes...)
	}
}
