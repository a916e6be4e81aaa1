package report

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

const cannotFix = "Added edges cannot fix this. "

func (w *writer) order(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.EdgeCycle:
		w.edgeCycle(c)
	case finding.WaitCycle:
		w.waitCycle(c)
	case finding.OrderUnportable:
		if c.Transfers {
			w.say("these calls finished, but in an order that can hang once a send is too large for NCCL to buffer, " +
				"or shares a communicator with a collective")
		} else {
			w.say("these calls finished, but in an order that can hang on NCCL")
		}
		list(w, c.Waits, wait)
		w.advise("%v counts this as a deadlock.", w.modelOption("device"))
	case finding.ForcedSwap:
		w.waitCycle(c.WaitCycle)
		w.say("%v: unequal sizes hang, and equal sizes corrupt data and do not hang.", swap(c.Swap))
	case finding.NoOrderCompletes:
		w.say("no order of launches completes. In one of them:")
		list(w, c.Waits, wait)
		w.advise(cannotFix + "Regroup the batches, or remove one of these dependencies.")
	case finding.SelfSend:
		w.say("%v sends to itself, and whichever end it launches first waits for the other", c.Ends[0].Ranks)
		list(w, c.Ends, side)
		w.advise(cannotFix + "Launch both in one batch.")
	case finding.RaceToHang:
		w.race(c)
		w.say("Each then waits for another, and the job hangs.")
	case finding.RaceToSwap:
		w.race(c.RaceToHang)
		if c.Swap.Alike {
			w.say("%v. Their sizes are equal: the data is corrupted, and nothing hangs.", swap(c.Swap))
		} else {
			w.say("%v: the job hangs, or its data is corrupted.", swap(c.Swap))
		}
	case finding.OrderUndecided:
		w.say("the search found no run that fails, but could not try them all")
		w.say("  rank %d may issue %v and %v in either order%v", c.First.Rank, c.First, c.Then, at(c.First, c.Then))
		w.advise("A rewrite would settle it: %v", w.addsEdges())
	case finding.NotScheduled:
		w.say("the compiler has not chosen the order of the collectives yet")
		w.say("  %v and %v may still go in either order%v", c.First.Name, c.Then.Name, at(c.First, c.Then))
		w.say("That is usual, and harmless if every process compiles alike.")
		w.advise("Verify the compiled module to see its order. Otherwise %v", w.addsEdges())
	case finding.TooLargeToExpand:
		w.say("sends and receives must be checked rank by rank, and this graph is too large to copy for %d ranks",
			c.Ranks)
		w.advise("Verify the same graph on fewer ranks.")
	default:
		return false
	}
	return true
}

func (w *writer) addsEdges() phrase { return w.rewrite() + " adds the edges that fix one order." }

func (w *writer) edgeCycle(c finding.EdgeCycle) {
	w.say("the graph's own edges form a cycle")
	links := make([][2]finding.Node, len(c.Nodes))
	for i, n := range c.Nodes {
		links[i] = [2]finding.Node{n, c.Nodes[(i+1)%len(c.Nodes)]}
	}
	list(w, links, func(link [2]finding.Node) phrase {
		line := sprintf("%v waits for %v%v", link[0], link[1], at(link[0]))
		if link[0].Rank < 0 || c.SPMD {
			return line
		}
		return sprintf("on rank %d, %v", link[0].Rank, line)
	})
	w.advise(cannotFix + "Remove one of these dependencies.")
}

func (w *writer) waitCycle(c finding.WaitCycle) {
	if ranks := c.Waits.Ranks(); len(ranks) == 1 {
		w.say("%v waits on itself", ranks)
	} else {
		w.say("%d ranks wait on each other", len(ranks))
	}
	list(w, c.Waits, wait)
	switch {
	case c.Recorded:
		w.advise("Make every rank issue these in one order.")
	case slices.ContainsFunc(c.Waits, func(h finding.Wait) bool { return h.InTurn }):
		w.say("NCCL may run the groups of a batch one after another.")
		w.advise(cannotFix + "List them in one order on every rank.")
	default:
		w.advise(cannotFix + "Remove one of these dependencies.")
	}
}

func (w *writer) race(c finding.RaceToHang) {
	w.say("nothing makes the ranks agree on one order. In this run:")
	list(w, c.Waits, wait)
	w.advise("%v", w.addsEdges())
}

func swap(s finding.Swap) phrase {
	return sprintf("Ops pair by position, so %v meets %v", s.Op, s.Meets)
}

func wait(h finding.Wait) phrase {
	first, then := sprintf("%v of group %v", h.First, h.FirstGroup), sprintf("%v of group %v", h.Then, h.ThenGroup)
	switch {
	case h.Unreached:
		return sprintf("rank %d waits in %v, and so never reaches %v%v", h.First.Rank, first, then, at(h.First))
	case h.First.Rank != h.Then.Rank:
		return sprintf("%v on rank %d waits for %v on rank %d to finish%v",
			h.Then, h.Then.Rank, h.First, h.First.Rank, at(h.Then))
	case h.FirstGroup == h.ThenGroup:
		first, then = sprintf("%v", h.First), sprintf("%v", h.Then)
	}
	who := subject(h.Ranks, "issues", "issue")
	if !h.Forced {
		who = sprintf("%v may issue", h.Ranks)
	}
	return sprintf("%v %v before %v%v", who, first, then, at(h.First, h.Then))
}
