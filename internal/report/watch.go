package report

import (
	"fmt"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func (w *writer) watch(c finding.Cause) bool {
	return w.watchFaults(c) || w.watchRanks(c) || w.watchLimits(c)
}

func (w *writer) watchFaults(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FaultStacks:
		w.say("the stacks, innermost line first")
		w.stacks(c.Stacks)
	case finding.RanksParted:
		w.parted(c)
	case finding.GroupsMadeDifferently:
		w.say("ranks make group %v with different members", c.Group)
		list(w, c.Sides, func(s finding.GroupMaking) phrase {
			return sprintf("%v it of %v  (from %v)", subject(s.Ranks, "makes", "make"), s.Members, s.Source)
		})
		w.advise("Groups are numbered in the order of their making. Every rank must make every group, " +
			"even one that it is not in, and all in one order.")
	case finding.ThreadsUnordered:
		w.say("two threads of rank %d use group %v with no order between them, "+
			"so ranks may pair the calls of different threads", c.Calls[0].Rank, c.Group)
		for i, call := range c.Calls {
			w.say("  %v makes %v%v", thread(c.Threads[i]), call, at(call))
		}
		w.advise("Give each thread a group of its own, or make one wait for the other.")
	case finding.UsedBeforeWait:
		w.usedBeforeWait(c)
	case finding.StuckForGood:
		w.say("%v for calls that can never finish", subject(c.Ranks, "waits", "wait"))
	default:
		return false
	}
	return true
}

func thread(name string) phrase {
	if name == "" {
		return "the main thread"
	}
	return sprintf("thread %v", name)
}

func (w *writer) usedBeforeWait(c finding.UsedBeforeWait) {
	verb := phrase("uses")
	if c.Use == "" {
		verb = "changes"
	}
	w.say("rank %d %v a tensor of %v in group %v before it has waited for the call, so the result depends on timing",
		c.Call.Rank, verb, c.Call, c.Group)
	w.say("  the call is started%v", at(c.Call))
	if c.Use == "" {
		w.say("  its input has changed by the wait  (from %v)", c.Place)
	} else {
		w.say("  the tensor is used by %v  (from %v)", c.Use, c.Place)
	}
	w.advise("Call wait() on the work first.")
}

func (w *writer) parted(c finding.RanksParted) {
	if c.Last == nil {
		w.say("the ranks parted before their first call in group %v", c.Group)
	} else {
		w.say("the ranks parted after %v of group %v%v, which they all made from %v",
			c.Last.Call, c.Group, inStep(*c.Last), firstLine(*c.Last))
	}
	for _, s := range c.First {
		goes := subject(s.Ranks, "goes", "go")
		switch {
		case !s.Ended:
			w.say("  %v on to %v, for %v%v", goes, firstLine(s), s.Call, inStep(s))
		case s.Stack == nil:
			w.say("  %v on to the end of the program", goes)
		default:
			w.say("  %v on to %v, to leave the job", goes, firstLine(s))
		}
	}
}

func firstLine(s finding.RankStack) phrase {
	if len(s.Stack) == 0 {
		return "a line that is not known"
	}
	return sprintf("%v", s.Stack[0])
}

func inStep(s finding.RankStack) phrase {
	if s.Step == nil {
		return ""
	}
	return sprintf(" in step %d", *s.Step)
}

// stacks lists a few stacks, each under the ranks that have it.
func (w *writer) stacks(stacks []finding.RankStack) {
	const most = 4
	for _, s := range stacks[:min(len(stacks), most)] {
		switch {
		case s.Ended && len(s.Stack) == 0:
			w.say("  %v, at the end of the program", hosted(s))
		case s.Ended:
			w.say("  %v, leaving the job:", hosted(s))
		case s.Call != "":
			w.say("  %v, in %v%v:", hosted(s), s.Call, inStep(s))
		default:
			w.say("  %v:", hosted(s))
		}
		w.stack(s.Stack)
		if s.Handling != "" {
			w.say("    while handling %v", s.Handling)
		}
	}
	var others []int
	for _, s := range stacks[min(len(stacks), most):] {
		others = append(others, s.Ranks...)
	}
	if others != nil {
		w.say("  ... and the stacks of %v", others)
	}
}

// stack keeps both ends of a long stack.
func (w *writer) stack(lines []string) {
	const ends = 8
	for i, line := range lines {
		switch hidden := len(lines) - 2*ends; {
		case hidden < 2 || i < ends || i >= len(lines)-ends:
			w.say("    %v", line)
		case i == ends:
			w.say("    ... %d more", hidden)
		}
	}
}

func hosted(s finding.RankStack) phrase {
	switch {
	case s.Host == "":
		return sprintf("%v", s.Ranks)
	case len(s.Ranks) == 1:
		return sprintf("%v on %v", s.Ranks, s.Host)
	}
	return sprintf("%v (rank %d on %v)", s.Ranks, s.Ranks[0], s.Host)
}

// watchRanks words what became of ranks.
func (w *writer) watchRanks(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.RankCrashed:
		w.crashed(c)
	case finding.CallFailed:
		w.say("%v of group %v failed on %v, from %v", c.Call.Call, c.Group, c.Call.Ranks, firstLine(c.Call))
		if c.Late == nil {
			w.advise("Every member that was watched had issued it, so suspect the network.")
			break
		}
		w.say("These had not issued it:")
		w.stacks(c.Late)
		w.advise("Find what kept them, or raise the group's timeout.")
	case finding.RanksLate:
		w.late(c)
	case finding.StoppedWhileWaiting:
		w.say("the job was stopped during a long wait, so it may have hung")
		w.late(c.Wait)
		w.advise("Find what kept them, or let the job run on.")
	case finding.RanksEnded:
		if c.Stuck {
			w.say("the job could never move again, so %v ended", subject(c.Ranks, "was", "were"))
		} else {
			w.say("%v ended at the first fault", subject(c.Ranks, "was", "were"))
		}
	default:
		return false
	}
	return true
}

func (w *writer) crashed(c finding.RankCrashed) {
	switch {
	case c.Error != "":
		w.say("%v crashed with %v", hosted(c.RankStack), c.Error)
	case c.Code != 0:
		w.say("%v exited with code %d", hosted(c.RankStack), c.Code)
	default:
		w.say("%v crashed without a word, as from a signal or a lack of memory; last seen at", hosted(c.RankStack))
	}
	w.stack(c.Stack)
	if c.Waiting != nil {
		w.say("  %v left waiting", subject(c.Waiting, "was", "were"))
	}
	if !c.Harmless {
		w.advise("The calls agreed until then, so any error of the other ranks follows from this.")
	}
}

func (w *writer) late(c finding.RanksLate) {
	late := c.Unseen
	for _, s := range c.Late {
		late = append(late[:len(late):len(late)], s.Ranks...)
	}
	if late == nil {
		w.say("%v waited %d s in %v of group %v, from %v, though no member is missing",
			subject(c.Call.Ranks, "has", "have"), c.Seconds, c.Call.Call, c.Group, firstLine(c.Call))
		w.advise("Suspect a GPU, the network, or sends that wait for each other.")
		return
	}
	w.say("%v late: %v waited %d s in %v of group %v, from %v", subject(late, "is", "are"),
		subject(c.Call.Ranks, "has", "have"), c.Seconds, c.Call.Call, c.Group, firstLine(c.Call))
	w.stacks(c.Late)
	if c.Unseen != nil {
		w.say("  there is no record of %v, which may not have started, or may run on another machine", c.Unseen)
	}
}

// watchLimits words what was not seen.
func (w *writer) watchLimits(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.RanksUnwatched:
		w.say("of the job's %d ranks, %v not seen, so only the others were compared",
			c.Size, subject(c.Ranks, "was", "were"))
		w.advise("If they ran on other machines, run `serialize watch` on each, with one shared --record or --store.")
	case finding.RecordingStopped:
		w.say("the records of %v end early, so later calls were not checked: %v", c.Ranks, c.Reason)
	case finding.JobsConfused:
		w.say("two processes, on %v and on %v, were rank %d at once, so their jobs were not checked",
			c.Hosts[0], c.Hosts[1], c.Rank)
		w.advise("Give each job its own --record or --store, or its own port.")
	case finding.TooFarAhead:
		w.say("some ranks got more than %d calls ahead of the others, and the job was not checked further", c.Limit)
	case finding.WatchFailed:
		w.say("the watcher failed, and let the job run on: %v", c.Reason)
	case finding.WatchersCutOff:
		w.say("this watcher was cut off from any others: %v", c.Reason)
	case finding.RecordsNotKept:
		w.say("the job is still checked, but not all its records are kept: %v", c.Reason)
	case finding.JudgedElsewhere:
		w.say("this machine's part ended before the job did; the watcher on %v gives the verdict", c.Host)
	case finding.NothingRecorded:
		w.say("no process made a call that was recorded")
		w.advise("The recorder enters Python through PYTHONPATH, which must reach the ranks. " +
			"So start `serialize watch` inside any container, ssh or srun, and do not give Python -I, -E or -S.")
	case finding.CallsUnseen:
		w.say("the job also uses %v, which were not seen", names(c.Ways, maxLines))
	case finding.OtherRunsLeftOut:
		w.say("the records also hold %v, which this leaves out", count(c.Runs, "other run"))
	default:
		return false
	}
	return true
}

// Alert lays out what a watcher has just found, while the job runs.
func Alert(items []Item, notes []string) string {
	var lines []string
	for _, lead := range leads(items) {
		lines = append(lines, lead.String())
	}
	for _, note := range notes {
		lines = append(lines, "note: "+note)
	}
	return strings.Join(lines, "\n")
}

// Watched closes the output of a job. Its faults were shown as they came, so it repeats only their first lines.
func Watched(items []Item, notes []string, calls, ranks int) string {
	tally := fmt.Sprintf("checked %v on %v", count(calls, "call"), count(ranks, "rank"))
	if len(items) == 0 {
		return strings.TrimSpace("safe: " + tally + ", and like met like in all\n" + Alert(nil, notes))
	}
	return paragraph(append(recalled(items), Alert(nil, notes), "In all, it "+tally+".")...)
}

// recalled gives doubts whole, and of faults only their first lines.
func recalled(items []Item) (lines []string) {
	for _, lead := range leads(items) {
		if headline, _, _ := strings.Cut(lead.Message, "\n"); !lead.Doubt {
			lead.Words = Words{Message: headline + " (see above)"}
		}
		lines = append(lines, lead.String())
	}
	return lines
}

// JudgedOn is all that a watcher says if another prints the report.
func JudgedOn(host, verdict string, fault bool) string {
	if fault {
		return string(sprintf("a fault was found; the watcher on %v has the report", host))
	}
	return string(sprintf("%v; the watcher on %v has the report", phrase(verdict), host))
}
