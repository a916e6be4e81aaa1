package report

import (
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

func (w *writer) executions(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.ModulesDiffer:
		w.say("in group %v, ranks execute different modules together", c.Group)
		list(w, c.Sides, func(s finding.RankStack) phrase {
			return sprintf("%v %v%v  (from %v)", subject(s.Ranks, "runs", "run"), s.Call, inStep(s), firstLine(s))
		})
		if detail := (&writer{Audience: w.Audience}); detail.trace(c.Detail) || detail.hlo(c.Detail) ||
			detail.executions(c.Detail) {
			for _, line := range detail.lines {
				w.say("  %v", phrase(line))
			}
		}
		w.advise("Every process must run the same computations on global arrays, in one order, with the same shapes " +
			"and static values. If only one needs a result, compute it on all.")
	case finding.MeshesDiffer:
		w.say("the processes put their devices in different orders, so they disagree on who holds which shard")
		for i, owners := range c.Owners {
			w.say("  %v: the devices of processes %v", c.Ranks[i], text.Lists([][]int{owners}, 120))
		}
	case finding.HostValuesDiffer:
		w.say("in group %v, ranks pass different values for %v, which decides whether a collective runs",
			c.Group, c.Argument)
		list(w, c.Sides, func(s finding.RankStack) phrase {
			return sprintf("%v one value to %v%v  (from %v)",
				subject(s.Ranks, "passes", "pass"), s.Call, inStep(s), firstLine(s))
		})
		w.say("  collective: %v", mention(c.Op))
		w.say("  is under the %v %v", c.UnderType, mention(c.Under))
		w.advise("JAX takes such an argument to be equal in all processes. " +
			"Agree on it first, as with multihost_utils.broadcast_one_to_all.")
	case finding.ModuleUnread:
		w.say("the module of %v could not be read, so its executions were only counted: %v", c.Module, c.Reason)
	default:
		return false
	}
	return true
}
