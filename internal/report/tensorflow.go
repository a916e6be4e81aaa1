package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) tensorFlow(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FunctionsUncalled:
		w.say("functions that the graph never calls do not run, though they communicate: %v", names(c.Functions, 4))
	case finding.StepsFetchedApart:
		w.say("runs that fetch the file's own steps apart from its other collectives")
	case finding.OutputSpansSteps:
		w.say("%v needs collectives of the file's own steps and others too, and nothing orders those", c.Output)
		w.advise("Name each step with %v, alike on all ranks, or give all the ranks' files together.", w.targetOption())
	case finding.OutputsFetchedApart:
		fetched := "train_op collection"
		if c.Signatures {
			fetched = "signatures"
		}
		w.say("no other output is fetched together with the %v", fetched)
		w.advise("If one is, name each step with %v.", w.targetOption())
	case finding.OneWorkerForAll:
		w.say("%v holds one worker's part of its groups, and the other workers run the same graph", c.File)
	case finding.OneSender:
		w.say("each broadcast has one sender among the ranks of its group")
	case finding.AllRanksTakePart:
		w.say("all ranks take part in each %v", c.Type)
	case finding.KeysAtRunTime:
		w.say("instance keys that are fed or computed at run time are equal between the ops that are matched")
	case finding.GroupAtRunTime:
		w.say("some collectives learn their group only at run time")
		w.advise("If they share one, list it as in %v.", w.groupOption(c.Group, "0,1"))
	case finding.DeviceAmbiguous:
		w.say("%v is placed on %v, which leaves open which of %d ranks runs it",
			mention(c.Op), c.Device, c.Candidates)
	case finding.NcclPeerUnplaced:
		w.say("the devices of %v depend on where TensorFlow places %v", mention(c.Op), c.Peer)
	case finding.FunctionRunsUnseen:
		w.say("%v carries a function that communicates, and it is not known when a %v runs it",
			mention(c.Node), c.Type)
	case finding.CompiledByXLA:
		what := mention(c.Call)
		if c.Call.Name == "" {
			what = sprintf("the function %v", c.Function)
		}
		w.say("XLA compiles %v and orders its collectives anew", what)
		w.advise("Check the HLO module that it makes.")
	case finding.GroupSizesDiffer:
		w.groupSizesDiffer(c)
	case finding.GroupSizeWrong:
		joining := sprintf("%v joining it (%v)", count(len(c.Members), "rank"), c.Members)
		if c.Size < len(c.Members) {
			w.say("group %v has size %d, but %v", c.Group, c.Size, joining)
			break
		}
		w.say("group %v has size %d, but only %v, so its collectives wait for good", c.Group, c.Size, joining)
		w.advise("Give the files of all ranks, or of one.")
	case finding.NcclSizeWrong:
		w.say("the NcclAllReduce %v has num_devices %d, but is on %v (%v)",
			c.Key, c.Size, count(len(c.Members), "device"), c.Members)
	default:
		return w.controlFlow(c)
	}
	return true
}

func (w *writer) groupSizesDiffer(c finding.GroupSizesDiffer) {
	declared := func(side finding.DeclaredSize) phrase { return sprintf("size %d on %v", side.Size, side.Ranks) }
	if len(c.Sides) == 2 {
		w.say("group %v has %v, and %v", c.Group, declared(c.Sides[0]), declared(c.Sides[1]))
		return
	}
	w.say("group %v has %d different sizes", c.Group, len(c.Sides))
	list(w, c.Sides, declared)
}

func (w *writer) controlFlow(c finding.Cause) bool {
	edge := func(e finding.FlowEdge, format phrase, more ...any) {
		w.say("%v (%v)", sprintf(string(format), append([]any{e.From, e.To}, more...)...), e.To.Place)
	}
	switch c := c.(type) {
	case finding.EdgeCrossesFrames:
		edge(c.FlowEdge, "the edge from %v to %v crosses loop frames, which TensorFlow cannot run")
	case finding.LoopNodeOutsideLoop:
		edge(c.FlowEdge, "%v is in no loop, but feeds the loop node %v")
	case finding.EnterFromOtherFrame:
		edge(c.FlowEdge, "%v is not in the frame around the loop that %v enters")
	case finding.EdgeLeavesBranch:
		edge(c.FlowEdge, "%v is in a branch, and when that is not taken, its control edge keeps %v from running")
	case finding.NeedsBothBranches:
		edge(c.FlowEdge, "%[1]v is in the opposite branch to %[3]v, so %[2]v, which needs both, never runs", c.Other)
	case finding.PredicatesNotNested:
		edge(c.FlowEdge, "%v brings %v under a second predicate that is not nested in the first, "+
			"so it is not known when it runs")
	case finding.IterationsUnknown:
		edge(c.FlowEdge, "%v feeds %v, but does not run just when the loop goes on, "+
			"so the loop's iterations are not known")
	default:
		return false
	}
	return true
}
