package report

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

const recordDumps = "Next time, set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, " +
	"and pass the dumps too: they hold every rank's calls."

func (w *writer) logs(c finding.Cause) bool {
	return w.logErrors(c) || w.logTimeouts(c) || w.logLimits(c)
}

// quote gives a line of a log, with where it is.
func quote(q finding.Quote) phrase {
	return sprintf("%v%v", q.Text, at(finding.Node{Place: q.Place, Source: q.Source}))
}

func speaker(q finding.Quote) phrase {
	if q.Rank == graph.NoRank {
		return "a process"
	}
	return sprintf("rank %d", q.Rank)
}

func (w *writer) quotes(quotes []finding.Quote) {
	list(w, quotes, func(q finding.Quote) phrase { return sprintf("%v: %v", speaker(q), quote(q)) })
}

func (w *writer) logErrors(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.RankFailed:
		w.say("%v failed first, and left the others waiting", c.Ranks)
		w.quotes(c.Quotes)
		list(w, c.Behind, func(b finding.Waiters) phrase { return timedOut(b.Side, "waited", "waited") })
		if c.Behind == nil && c.Waiting != nil {
			w.say("  %v then failed to communicate", c.Waiting)
		}
		w.advise("Fix that error. The other ranks' timeouts and errors follow from it.")
	case finding.ErrorRaised:
		w.errorRaised(c)
	case finding.ErrorPassedOver:
		why := phrase("may bear on this, though it was not taken for the cause")
		if c.Late {
			why = "came after the first failure"
		} else if c.Survived {
			why = "did not keep it from communicating"
		}
		w.say("an error of %v %v: %v", speaker(c.Quote), why, quote(c.Quote))
	case finding.CommunicationFailed:
		if c.Misfit {
			w.say("a message was not of the size that its receiver expected, so the ranks' calls probably differ")
			w.quotes([]finding.Quote{c.First})
			w.advise("Next time, set TORCH_DISTRIBUTED_DEBUG=DETAIL, or NCCL_DEBUG=INFO and " +
				"NCCL_DEBUG_SUBSYS=INIT,COLL: either shows the calls.")
			break
		}
		w.say("communication failed, and the log does not show why")
		w.quotes([]finding.Quote{c.First})
		if len(c.Ranks) > 1 {
			w.say("  %v report such errors", c.Ranks)
		}
		w.silent(c.Silent)
		if c.Barrier {
			w.advise("Only the first rank of the group says which ranks are absent, and counts them within it. " +
				"If that rank printed no error, it is absent itself.")
			break
		}
		w.advise("Such an error comes from a rank that waited, and not from the one at fault. Pass the logs of " +
			"all ranks. Next time, set TORCH_DISTRIBUTED_DEBUG=DETAIL, which checks each collective.")
	default:
		return false
	}
	return true
}

func (w *writer) errorRaised(c finding.ErrorRaised) {
	switch {
	case c.Ranks == nil && c.Host != "":
		w.say("a process on %v failed first, and the log does not show its rank", c.Host)
		w.advise("Look at that machine first: timeouts on other ranks may follow from it.")
	case c.Ranks == nil:
		w.say("a process failed, and the log does not show its rank")
		w.advise("Fix that error first: timeouts on other ranks may follow from it.")
	case c.Everywhere:
		w.say("%v all failed alike, and none is seen to wait for another", c.Ranks)
		w.advise("Fix that error. The log shows nothing of the collectives.")
	case c.MayBeHandled:
		w.say("%v printed an error, and may have gone on; no rank is seen to wait", c.Ranks)
		w.advise("If the job hung, pass the logs of all ranks.")
	default:
		w.say("%v failed; the log does not show what the others were doing", c.Ranks)
		w.advise("Fix that error first.")
	}
	w.quotes(c.Quotes)
}

func timedOut(s finding.Side, one, many phrase) phrase {
	what := phrase("")
	if s.Values.Kind != graph.Barrier { // which also stands for the kinds that are not known
		what = sprintf(", %v", s.Values)
	}
	return sprintf("%v in %v of group %v%v%v", subject(s.Ranks, one, many), s.Op, s.Group, what, at(s.Op))
}

func (w *writer) silent(ranks []int) {
	if ranks != nil {
		w.say("  %v silent: stalled, ended by the launcher, or left out of the log", subject(ranks, "is", "are"))
	}
}

func (w *writer) logTimeouts(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.TimeoutsUnexplained:
		w.timeoutsUnexplained(c)
	case finding.CheckFailed:
		w.say("PyTorch found that the ranks' collectives differ, but the log shows no two that can be compared")
		list(w, c.Calls, side)
		w.advise("Pass the logs of all ranks: what an error says of a peer's call is often garbled.")
	default:
		return false
	}
	return true
}

func (w *writer) timeoutsUnexplained(c finding.TimeoutsUnexplained) {
	switch {
	case c.Calls == nil:
		w.say("a call timed out, but the log lacks the line that says which")
	case len(c.Calls) == 1 && len(c.Calls[0].Ranks) > 1:
		w.say("the ranks that timed out agree, as far as the log shows")
	default:
		w.say("the log shows where %v timed out, but not why", ranksOf(c.Calls))
	}
	list(w, c.Calls, func(s finding.Side) phrase { return timedOut(s, "waits", "wait") })
	w.quotes(c.Counted)
	switch {
	case c.Folded:
		w.say("  Ray folded the lines of other ranks, which may differ from these in any number")
		w.advise("Next time, set RAY_DEDUP_LOGS=0.")
		return
	case c.Silent != nil:
		w.silent(c.Silent)
		w.advise("A rank that never joins a call prints no timeout, so see what rank %d last printed.", c.Silent[0])
	case c.Sized && len(c.Calls) == 1:
		w.advise("No rank is silent. Suspect the network, a GPU, or a type or a root that differs.")
	case len(c.Calls) == 1:
		w.advise("A rank that printed nothing, a type or a size that is not shown, and the network all fit this.")
	}
	if !c.Sized {
		w.say("  the size of the job is not shown, so any higher rank is silent too")
	}
	w.advise(recordDumps)
}

func (w *writer) logLimits(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.LaunchesUnfinished:
		w.say("the calls that NCCL logged agree, but the log does not show that those of %v finished", c.Ranks)
		w.advise("If the job hangs, suspect a GPU, the network, or sends and receives that were not batched. " +
			"Run `ncclras` while it hangs.")
	case finding.InitUnfinished:
		w.say("%v began to make a communicator of %v, and none is seen to finish (%v)",
			c.Waiting, count(c.Size, "rank"), c.Place)
		if c.Absent != nil {
			w.say("  %v not begun", subject(c.Absent, "has", "have"))
		}
		w.advise("PyTorch makes one at a group's first call, which every member must reach. " +
			"If all have, suspect the network.")
	case finding.LaunchesUnplaced:
		w.say("NCCL logged calls, but not who is in their communicators (%v)", c.Place)
		w.advise("Set NCCL_DEBUG_SUBSYS=INIT,COLL, and pass the log from its start.")
	case finding.LaunchesLost:
		if c.Folded {
			w.say("Ray folded lines of NCCL, so its calls cannot be counted (%v)", c.Place)
			w.advise("Next time, set RAY_DEDUP_LOGS=0.")
			break
		}
		w.say("a call's line is damaged, so NCCL's later calls were not compared (%v)", c.Place)
		w.advise("Set NCCL_DEBUG_FILE=nccl.%%h.%%p.log, which gives each process a file of its own.")
	case finding.LaunchesAgreed:
		w.say("the ranks also agree on %v, which the count below leaves out", count(c.Count, "earlier call"))
	case finding.WindowsDiffer:
		w.say("the profiles of group %v may not cover the same calls, so they were not compared", c.Group)
		w.advise("Profile with a schedule, and call `step()` on the profiler: its markers line the ranks up.")
	case finding.GroupsUnrecorded:
		w.say("%v does not say which group each call is in, since only NCCL records that", c.File)
		w.advise("Flight Recorder dumps do, for gloo too.")
	case finding.TransfersUnprofiled:
		w.say("sends agree with their receives, where the profiles do not pair them")
	case finding.NothingLogged:
		if c.NCCL {
			w.say("the log shows that NCCL started, but no timeout, no error and no call")
			w.advise("NCCL_DEBUG=INFO alone logs no calls: next time, also set NCCL_DEBUG_SUBSYS=INIT,COLL. " +
				"If the job hangs now, pass what `ncclras` prints, or `py-spy dump --pid PID` for each rank.")
			break
		}
		if c.SignOfJob {
			w.say("the log shows a distributed job, but no timeout, no error and no call")
		} else {
			w.say("the log shows no sign of a distributed job: no line from PyTorch's watchdog, NCCL or Horovod")
		}
		w.advise("Those go to standard error too, so pass both streams of every rank. If the job hangs now, " +
			"run `py-spy dump --pid PID` for each rank, and pass what it prints.")
	case finding.RanksNumbered:
		w.say("%v", numberings[c.By])
	case finding.SeveralRuns:
		w.say("the logs hold %d runs, each judged apart; this report is on run %d, from %v", c.Runs, c.Run, c.Start)
	case finding.LineUnused:
		w.say("this line counts ranks within a group whose members are not known: %v", quote(c.Quote))
	default:
		return false
	}
	return true
}

var numberings = map[finding.Numbering]phrase{
	finding.ByGroupRank:          "a rank's number in its group is its number in the job, where the log gives no other",
	finding.ByWidestCommunicator: "a process's rank is the one that it has in NCCL's widest communicator",
	finding.BySilence:            "the error, whose line gives no rank, is that of the only rank that did not time out",
	finding.ByTask:               "srun's tasks are the ranks, since no launcher is seen between them",
	finding.ByMesh:               "subgroups are slices of a device mesh, since the log does not list their members",
	finding.ByHostAndDevice:      "ranks are numbered by host and then by GPU, since the log does not number them",
}

// alsoFound words a cause that wraps another, without that one's advice.
func (a Audience) alsoFound(c finding.Cause) (_ Words, ok bool) {
	switch c := c.(type) {
	case finding.AlsoFound:
		opening := phrase("other evidence adds that ")
		if c.Run > 0 {
			opening = sprintf("in run %d, from %v, ", c.Run, c.Start)
		}
		return Words{Message: string(opening) + a.Word(c.Found).Message}, true
	default:
		return Words{}, false
	}
}
