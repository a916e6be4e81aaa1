package report

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

func (w *writer) snapshots(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.StacksDiffer:
		w.say("the processes stand at different places")
		list(w, c.Stands, stand)
		w.advise("One snapshot does not show that they are stuck. If another is the same, " +
			"find the branch at which they parted.")
	case finding.StacksAgree:
		if len(c.Stand.Ranks)+len(c.Stand.Others) == 1 {
			w.say("one process's stack cannot show whether ranks agree")
			w.advise("Pass the stacks of all ranks.")
		} else {
			w.say("the processes all stand at one place")
			w.advise("Suspect a rank whose stack is not here, values that differ, a GPU or the network. " +
				"Next time, set TORCH_DISTRIBUTED_DEBUG=DETAIL, which checks each collective.")
		}
		w.say("  %v", stand(c.Stand))
	case finding.SuspectStands:
		w.say("the stack of %v", stand(c.Stand))
	case finding.CountsCross:
		w.tallies(c.Tallies, "launched different collectives: no lag puts a rank ahead in one and behind in another")
		w.advise("Make every rank issue the same collectives, in one order.")
	case finding.CountsStuck:
		w.tallies(c.Tallies, "stopped at different counts, which are the same in two queries")
		w.advise("Those behind have stalled before a call or skipped it, or those ahead have made one too many. " +
			"Look at their stacks, as with `py-spy dump`.")
	case finding.CountsDiffer:
		w.tallies(c.Tallies, "different counts, as they may in any job that runs")
		if c.Moving {
			w.advise("The counts have moved since the query before.")
		}
		w.advise("Run `ncclras` again in a minute, and pass both outputs.")
	case finding.CountsAgree:
		w.say("ncclras shows no difference in the ranks' counts, but it does not compare sizes or count transfers (%v)",
			c.Place)
		if c.Trouble != "" {
			w.say("  it also says: %v", c.Trouble)
		}
		w.advise("Next time, set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL, which log every call.")
	case finding.RanksUnreachable:
		w.unreachable(c)
	case finding.TensorsStalled:
		w.say("Horovod waits for tensors that only some ranks have submitted (%v)", c.Place)
		list(w, c.Missing, func(m finding.Unsubmitted) phrase {
			return sprintf("%v not submitted %v", subject(m.Ranks, "has", "have"), names(m.Tensors, 6))
		})
		if len(c.Missing) == 1 {
			w.advise("Rank %d has stalled before these, or has skipped them. %v.", c.Missing[0].Ranks[0],
				phrase(seeStack))
		} else {
			w.advise("Make every rank submit the same tensors.")
		}
	default:
		return false
	}
	return true
}

func stand(s finding.Stand) phrase {
	who := s.Others
	if s.Ranks != nil {
		who = append([]string{text.Ranks(s.Ranks)}, who...)
	}
	where := phrase("in no call of torch.distributed")
	if s.Call != "" {
		where = sprintf("in %v", s.Call)
	}
	return sprintf("%v: %v%v", names(who, 4), where, at(finding.Node{Place: s.Place, Source: s.Source}))
}

func party(p finding.Party) phrase {
	who := sprintf("%v", p.Ranks)
	if len(p.Ranks) < len(p.Slots) {
		who = sprintf("its %v", p.Slots)
	}
	if len(p.Slots) == 1 && p.Process != "" {
		who += sprintf(" (%v)", p.Process)
	}
	return who
}

func (w *writer) tallies(t finding.Tallies, have phrase) {
	w.say("the ranks of communicator %v have %v", t.Communicator, have)
	list(w, t.Parties, func(p finding.Party) phrase {
		counts := make([]string, len(p.Counts))
		for i, c := range p.Counts {
			counts[i] = fmt.Sprint(c.Count, " of ", c.Op)
			if c.Op == "collective" { // before NCCL 2.26, there is one count for all kinds
				counts[i] = text.Count(int(c.Count), c.Op)
			}
		}
		who := party(p)
		if p.Slots == nil {
			who = "ranks that are not listed"
		}
		return sprintf("%v: %v%v", who, names(counts, len(counts)), at(finding.Node{Place: t.Place}))
	})
}

func (w *writer) unreachable(c finding.RanksUnreachable) {
	state := phrase("got no answer from")
	if c.Dead {
		state = "has given up on"
	}
	w.say("ncclras %v %v (%v)", state, count(c.Count, "rank"), c.Place)
	switch {
	case c.Ranks != nil && c.Process != "":
		w.say("  %v; the first is %v", c.Ranks, c.Process)
	case c.Ranks != nil:
		w.say("  %v", c.Ranks)
	case c.Process != "":
		w.say("  the first is %v", c.Process)
	}
	w.advise("Such a process has crashed, is frozen, or is cut off. Look at its log and its host.")
}
