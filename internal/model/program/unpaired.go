package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Unpaired returns the program with each op an instance of its own, which has
// the op's number. That is how one rank sees an SPMD program: its send meets
// another rank's receive, and not its own.
func (p *Program) Unpaired() *Program {
	q := *p
	q.Ops, q.Instances = slices.Clone(p.Ops), make([]Instance, len(p.Ops))
	for i, op := range p.Ops {
		q.Ops[i].Instance, q.Instances[i] = InstanceID(i), p.Instances[op.Instance]
	}
	q.members = dag.Buckets(len(q.Ops), len(q.Ops), func(op OpID) InstanceID { return InstanceID(op) })
	return &q
}
