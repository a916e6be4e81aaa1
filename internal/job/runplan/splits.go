package runplan

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// padSplits sizes an instance that has splits. The backends move blocks of one size, so
// test data is padded to the largest count. A caller's tensors cannot be.
func (c *compiler) padSplits(s *step, members []program.OpID) error {
	if !s.Graph.HasDetails() || !s.runs.Has(s.Ops[members[0]].Node) {
		return nil
	}
	var counts []int64
	for _, m := range members {
		if splits := s.Graph.Op(s.Ops[m].Node).Splits; splits != nil {
			counts = slices.Concat(counts, splits.Send, splits.Recv)
			counts = []int64{slices.Min(counts), slices.Max(counts)}
		}
	}
	if counts == nil {
		return nil
	}
	least, most := counts[0], counts[1]
	if least != most || most < 0 {
		if c.Tensors {
			return report.Error{Cause: finding.SplitsUnmovable{Op: finding.NodeOf(s.Graph, s.Ops[members[0]].Node)}}
		}
		c.padded++
	}
	for _, m := range members {
		s.ops[m].Count = boundedCount(most)
	}
	return nil
}
