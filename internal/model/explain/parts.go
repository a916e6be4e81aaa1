package explain

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// InWhole gives what was found in a part the IDs of the whole graph. It changes the findings.
func InWhole(part program.Part, findings []finding.Finding) []finding.Finding {
	if !part.IsCut() {
		return findings
	}
	for i := range findings {
		f := &findings[i]
		f.Nodes = slices.Clone(f.Nodes) // the cause may share them
		for j := range f.Nodes {
			f.Nodes[j].ID = part.Node(f.Nodes[j].ID)
		}
		if f.Witness == nil {
			continue
		}
		for j, branch := range f.Witness.Branches {
			f.Witness.Branches[j] = part.Scope(branch)
		}
		for _, order := range f.Witness.Orders {
			for j, op := range order.Ops {
				order.Ops[j] = part.Node(op)
			}
		}
	}
	return findings
}
