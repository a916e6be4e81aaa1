package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

const (
	noOrder = "found no order that added edges can force"
	noCosts = "the graph gives no costs and no shapes, so there is nothing to go on"
)

func (w *writer) plan(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.NoOrderFound:
		w.say(noOrder)
	case finding.PortShared:
		w.say(noOrder+": an edge into %v would make another step run more", c.Port.Name)
	case finding.StepWouldGrow:
		w.say(noOrder+": to wait for a branch, a loop or a call, step %v would have to run %v, which it does not fetch",
			c.Step, c.Op.Name)
	case finding.FetchBurdened:
		w.fetchBurdened(c)
	case finding.UpdateDropped:
		w.say(noOrder+": an edge out of a call could make the runtime drop %v, "+
			"which changes state but feeds only an argument that the function ignores%v", c.Update.Name, at(c.Update))
		w.advise("Fetch that node too, or make it a control input of what is fetched.")
	case finding.WokenOnOneRank:
		w.say(noOrder+": with the edges, %v", prunedApart(c.PrunedOnOneRank))
		w.advise(keepOnEveryRank)
	case finding.StepKeepsGaps:
		pairs := count(len(c.Pairs), "pair")
		if c.More {
			pairs = "at least " + pairs
		}
		w.say("step %v keeps %v unordered, because an edge would make another step run more:", c.Step, pairs)
		list(w, c.Pairs, keptGap)
	case finding.InputsChained:
		w.say("chaining inputs leaves %v of collectives unordered: it orders their producers, "+
			"and a later collective may still start first", count(c.Pairs, "pair"))
		w.advise("%v is safe.", w.pick("--chain both", "schedule.Both"))
	case finding.OpsWoken:
		w.say("step %v now always runs %v, which it calls but does not need, and which the runtime was free to prune",
			c.Step, names(c.Ops, 4))
	case finding.DoubtBetweenOps:
		w.say("no edge was added, since %v may communicate, and an order that left it out could make the job hang",
			c.Node.Name)
	case finding.PlannedAlone:
		w.say("this plan holds only if %v", phrase(Condition(c)))
		w.advise("To have that checked, %v, or let them agree through a store.",
			w.pick("pass all the ranks' files to one command", "read all the ranks' files together"))
	case finding.NoCosts:
		w.say(noCosts)
	case finding.WaveOrderKept:
		w.say(noCosts + "; the wave order is kept")
	case finding.NoOrderToSimulate:
		w.say("the graph does not say which ops meet, or in what order; verify tells what it lacks")
	case finding.CostsGuessed:
		w.say("the order rests on assumed %v", costs(c.Costs))
	case finding.OverlapSlowsStep:
		w.say("the order that speeds up one step would slow down another; the wave order is kept")
	case finding.Costs:
		w.say("%v", costs(c))
	default:
		return false
	}
	return true
}

// Condition says what a rank that is alone takes the others' graphs to be.
func Condition(c finding.PlannedAlone) string {
	if c.ByKey {
		return "every rank has the same collectives in the same steps, " +
			"with the same keys and the same dependencies among them"
	}
	return "every rank has this same graph"
}

func (w *writer) fetchBurdened(c finding.FetchBurdened) {
	what := sprintf("run the collective %v, where it ran none", c.Node.Name)
	switch {
	case c.SetsUp:
		what = sprintf("run %v, which gives variables their first values", c.Node.Name)
	case c.NeedsSetUp:
		what = sprintf("run %v, which may read variables that have no value yet", c.Node.Name)
	case c.Update:
		what = sprintf("run %v, which changes state", c.Node.Name)
	case c.Feed:
		what = sprintf("need %v, which it did not", c.Node.Name)
	}
	w.say(noOrder+": fetching %v would also %v%v", c.Fetch, what, at(c.Node))
	w.advise("Say what is fetched together: %v.", w.pick(
		"give one "+w.targetOption()+" a,b for each Session.run, or in Python, pass steps=[[a, b], ...]",
		"list each step in "+w.targetOption()+", or set schedule.Options.Whole"))
	if c.OnlyByKey {
		w.advise("A rank that cannot reach its peers may only order by key; " +
			"ranks that share a store, or whose files are given together, can try other orders.")
	}
}

func keptGap(gap finding.KeptGap) phrase {
	line := sprintf("rank %d: %v and %v", gap.First.Rank, gap.First, gap.Then)
	if gap.Objector == "" {
		return line
	}
	return sprintf("%v, since step %v needs only the second", line, gap.Objector)
}

func costs(c finding.Costs) phrase {
	s := sprintf("costs: %v given", count(c.Given, "node"))
	if c.Estimated > 0 {
		s += sprintf("; %d estimated from shapes, for links of %v and %g GB/s, memory of %g GB/s, and %g TFLOP/s",
			c.Estimated, c.Latency, c.Bandwidth/1e9, c.MemoryBandwidth/1e9, c.FLOPS/1e12)
	}
	if c.Unknown > 0 {
		s += sprintf("; %d with neither cost nor shape, taken to be instant but for an op's latency", c.Unknown)
	}
	return s
}
