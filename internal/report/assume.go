package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

var assumed = map[finding.Assumed]phrase{
	finding.DeviceModel: "model device: a rank's ops run in the order in which they start " +
		"(blocking ops, one stream, or NCCL 2.26+ with NCCL_LAUNCH_ORDER_IMPLICIT=1)",
	finding.ExclusiveModel: "model exclusive: a rank runs one op at a time, " +
		"and those that overlap may run in any order",
	finding.GroupModel: "model group: a rank's groups progress independently of each other",
	finding.BackendModel: "the backend's own model: NCCL's collectives run in the order in which a rank starts them, " +
		"while transfers and gloo's groups progress independently",
	finding.SameGraph:       "every rank runs this same graph",
	finding.SizesAgree:      "types and sizes agree where the graph does not give them",
	finding.SendsUnbuffered: "a send is never buffered: it waits for its receive",
	finding.BatchesProgress: "the ops of a batch progress independently " +
		"(in NCCL: once their peers are connected, and with a stream for each communicator)",
	finding.BatchesTakeTurns: "a batch's groups take turns in the order listed, and its ops on one group " +
		"progress independently (in NCCL: once their peers are connected)",
	finding.BatchJoinsLanes: "groups that share a batch on a rank share one lane there",
	finding.SameBranches:    "all ranks take the same branches, and run each loop as many times",
	finding.StepsInTurn:     "steps do not overlap, and all ranks run them in the same order",

	finding.SamePace:         "all ranks keep the same pace and take part in every op, so one stands for all",
	finding.TransfersAtOnce:  "no send or receive waits for its peer, so a pipeline's fill and drain are left out",
	finding.ShownIterations:  "each loop runs only the iterations that the graph spells out",
	finding.FirstBranchTaken: "each conditional takes its first branch",
}

func (w *writer) assume(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.Assumed:
		words, ok := assumed[c]
		if ok {
			w.say("%v", words)
		}
		return ok
	case finding.MatchedByKey:
		w.say("ops with the same key belong together, in %v", groups(c.Groups))
	case finding.MatchedByName:
		w.say("ops with the same name belong together, in %v, where keys do not tell them apart", groups(c.Groups))
	case finding.MatchedByOrder:
		w.say("ops belong together in the order of their launch, in %v; "+
			"a swap of two that look alike would go unseen", groups(c.Groups))
	case finding.Unfetched:
		w.say("the ops that no step needs never run, so these were neither checked nor ordered: %v", names(c.Ops, 4))
	case finding.NamedTargets:
		w.say("the targets that were named")
	default:
		return false
	}
	return true
}

func groups(all []string) phrase {
	if len(all) == 1 {
		return sprintf("group %v", all[0])
	}
	return "groups " + names(all, 4)
}
