package schedule

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

var modelAssumptions = map[program.Model]string{
	program.Device: "model device: a rank's ops run in the order in which they start " +
		"(blocking ops, one stream, or NCCL 2.26+ with NCCL_LAUNCH_ORDER_IMPLICIT=1)",
	program.Exclusive: "model exclusive: a rank runs one op at a time, and those that overlap may run in any order",
	program.Group:     "model group: a rank's groups progress independently of each other",
}

var ruleAssumptions = []struct {
	rule program.Rule
	text string
}{
	{program.ByKey, "ops with the same key belong together, in %s"},
	{program.ByName, "ops with the same name belong together, in %s, where keys do not tell them apart"},
	{program.ByOrder, "ops belong together in the order of their launch, in %s; a swap of two that look alike would go unseen"},
}

// assumptions lists what a verdict on one step takes for granted.
func assumptions(p *program.Program) []string {
	var list []string
	assume := func(when bool, what string) {
		if when && len(p.Ops) > 0 {
			list = append(list, what)
		}
	}
	g := p.Graph
	assume(true, modelAssumptions[p.Model])
	assume(g.Traits().SPMD, "every rank runs this same graph")
	for _, r := range ruleAssumptions {
		var groups []string
		for id, rules := range p.Rules {
			if rules&r.rule != 0 {
				groups = append(groups, text.Name(g.Groups()[id].Name))
			}
		}
		slices.SortFunc(groups, text.Compare)
		noun := "group "
		if len(groups) > 1 {
			noun = "groups "
		}
		assume(len(groups) > 0, fmt.Sprintf(r.text, noun+text.List(groups, 4)))
	}
	assume(p.Unsized > 0, "types and sizes agree where the graph does not give them")
	assume(p.PointToPoint, "a send is never buffered: it waits for its receive")
	assume(p.Batched, "the ops of a batch progress independently "+
		"(in NCCL: once their peers are connected, and with a stream for each communicator)")
	assume(p.JoinedLanes, "groups that share a batch on a rank share one lane there")
	assume(p.Branches, "all ranks take the same branches, and the same number of trips through each loop")
	assume(len(g.Steps()) > 1, "steps do not overlap, and all ranks run them in the same order")
	for _, n := range notes(p, graph.Assumption) {
		list = append(list, noteText(n))
	}
	return list
}
