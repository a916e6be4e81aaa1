package report

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

const (
	seeStack  = "Look at its log and its stack, as with `py-spy dump`"
	seeDevice = "Look for a CUDA error in its log and an Xid in its host's dmesg, then at its network link."
)

func (w *writer) rootCause(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.CallNeverIssued:
		w.say("%v %v in group %v, and %v idle", subject(c.Ranks, "never issues", "never issue"),
			c.Call.Op, c.Call.Group, verb(c.Ranks, "is", "are"))
		w.idle(c.IdleRanks)
	case finding.RankIdle:
		w.say("%v idle, while %v in group %v waits for %v", subject(c.Ranks, "is", "are"), c.Call.Op, c.Call.Group,
			verb(c.Ranks, "it", "them"))
		w.idle(c.IdleRanks)
	case finding.RankStopped:
		w.say("%v stopped before %v in group %v", subject(c.Ranks, "has", "have"), c.Call.Op, c.Call.Group)
		w.say("  %v", side(c.Call))
		w.say("  rank %d has only transfers unfinished. So has rank %d, which went on.", c.Ranks[0], c.Twin)
		w.behind(c.RootCause)
		w.advise("Rank %d has probably stalled outside any collective. %v.", c.Ranks[0], phrase(seeStack))
	case finding.RankLags:
		later := phrase("")
		if c.Later > 0 {
			later = ", and " + count(c.Later, "call") + " after it"
		}
		w.say("%v not finished %v in group %v; %v finished it%v", subject(c.Call.Ranks, "has", "have"),
			c.Call.Op, c.Call.Group, subject(c.Finishers, "has", "have"), later)
		w.say("  %v", side(c.Call))
		w.behind(c.RootCause)
		w.advise("The GPU of rank %d is in doubt. %v", c.Call.Ranks[0], phrase(seeDevice))
	case finding.CallNeverStarted:
		w.say("%v issued %v in group %v, but it has started only on %v", subject(c.Call.Ranks, "has", "have"),
			c.Call.Op, c.Call.Group, c.Starters)
		w.say("  %v", side(c.Call))
		w.behind(c.RootCause)
		w.advise("The GPU of rank %d is stuck in the work before it. %v", c.Call.Ranks[0], phrase(seeDevice))
	case finding.AwaitedTraceMissing:
		w.say("there is no %v from %v, which %v in group %v needs", fileOf(c.Source), c.Ranks, c.Call.Op, c.Call.Group)
		w.say("  %v", side(c.Call))
		w.behind(c.RootCause)
		w.adviseIfAny(sources[c.Source].missing)
		w.advise("Look at the log and the host of rank %d.", c.Ranks[0])
	case finding.HangCycle:
		w.hangCycle(c.RootCause, c.Waits, "waits on itself", "wait on each other")
		if len(finding.RanksIn(c.Waits)) == 1 {
			w.advise("Check the peer. A transfer to or from the rank itself must be in one batch with its other end.")
			break
		}
		w.advise("Make every rank issue these in one order.")
		if first := c.Waits[0]; len(c.Waits) > 1 && len(first.Ranks) < len(c.Waits[1].Ranks) {
			w.advise("Start with %v, which most of the others differ from.", first.Ranks)
		}
	case finding.PossibleHangCycle:
		w.hangCycle(c.RootCause, c.Waits, "may wait on itself", "may wait on each other")
		if c.Overtaken != nil {
			w.advise("Either rank %d issues its calls in another order than its peers, or they have finished its "+
				"call, which their %vs do not show, and its GPU is in doubt. %v",
				c.Overtaken[0], fileOf(c.Source), phrase(seeDevice))
			break
		}
		w.advise("This is a deadlock if each waits for that call before it goes on, which the %vs do not show. "+
			"If not, suspect their GPUs and the network between them.", fileOf(c.Source))
	case finding.WorkUnfinished:
		w.workUnfinished(c)
	default:
		return false
	}
	return true
}

func verb(ranks []int, one, many phrase) phrase {
	if len(ranks) == 1 {
		return one
	}
	return many
}

func (w *writer) idle(c finding.IdleRanks) {
	w.say("  %v", side(c.Call))
	if c.Last != nil {
		w.say("  the last call of %v is %v in group %v%v", c.Last.Ranks, c.Last.Op, c.Last.Group, at(c.Last.Op))
	}
	if c.Issued != nil {
		w.say("  rank %d has issued only %v in that group", c.Ranks[0], count(*c.Issued, "collective"))
	}
	if len(c.Behind) != 1 || !slices.Equal(c.Behind[0].Ranks, c.Call.Ranks) {
		w.behind(c.RootCause)
	}
	w.advise("Rank %d has stalled or failed before this call, or has skipped it. %v.", c.Ranks[0], phrase(seeStack))
	if len(c.Call.Ranks) < len(c.Ranks) {
		w.advise("Since only %v made the call, see also whether it is under a condition on the rank.", c.Call.Ranks)
	}
	if c.MayConnect {
		w.advise("A rank that is stuck making a communicator, for a first call in a group or to a peer, " +
			"looks idle too.")
	} else {
		w.adviseIfAny(sources[c.Source].hidesWaits)
	}
}

func (w *writer) hangCycle(h finding.RootCause, waits []finding.Waiters, one, many phrase) {
	if ranks := finding.RanksIn(waits); len(ranks) == 1 {
		w.say("%v %v", ranks, one)
	} else {
		w.say("%d ranks %v", len(ranks), many)
	}
	list(w, waits, func(b finding.Waiters) phrase {
		return sprintf("%v for %v in %v of group %v%v",
			subject(b.Ranks, "waits", "wait"), b.For, b.Op, b.Group, at(b.Op))
	})
	w.behind(h)
}

func (w *writer) workUnfinished(c finding.WorkUnfinished) {
	ranks := slices.Compact(slices.Sorted(slices.Values(ranksOf(c.Calls))))
	w.say("work is unfinished on %v, though no member is seen to be missing", ranks)
	list(w, c.Calls, func(s finding.Side) phrase {
		if s.Values.Kind.PointToPoint() { // its ends may not have been compared
			return sprintf("%v in %v, in group %v%v",
				subject(s.Ranks, "waits", "wait"), opAndValues(s), s.Group, at(s.Op))
		}
		return sprintf("%v in %v of group %v%v", subject(s.Ranks, "waits", "wait"), s.Op, s.Group, at(s.Op))
	})
	w.behind(c.RootCause)
	if slices.ContainsFunc(c.Calls, func(s finding.Side) bool { return s.Values.Kind.PointToPoint() }) {
		w.advise("Check that each send has the size of its receive.")
	}
	if c.Unlisted != "" {
		w.advise("Suspect a member that never used the group; list the members with %v.",
			w.groupOption(c.Unlisted, "RANKS"))
	} else {
		w.advise("Suspect the GPUs of these ranks and the network between them, a root or a split that differs, " +
			"or a job that was still running.")
	}
}

// behind folds the ranks that only wait into a line, and their groups by description.
func (w *writer) behind(h finding.RootCause) {
	if len(h.Behind) == 0 {
		return
	}
	var descriptions []string
	groups := map[string]map[string]bool{}
	for _, b := range h.Behind {
		d := b.Description
		if d == "" {
			d = b.Group
		}
		if groups[d] == nil {
			groups[d], descriptions = map[string]bool{}, append(descriptions, d)
		}
		groups[d][b.Group] = true
	}
	folded := make([]string, len(descriptions))
	for i, d := range descriptions {
		folded[i] = string(sprintf("%v (%v)", d, count(len(groups[d]), "group")))
		for only := range groups[d] {
			if len(groups[d]) == 1 {
				folded[i] = string(sprintf("group %v", only))
			}
		}
	}
	w.say("  %v behind this, in %v", subject(finding.RanksIn(h.Behind), "waits", "wait"), phrase(text.List(folded, 6)))
}
