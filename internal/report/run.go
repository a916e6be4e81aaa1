package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

func (w *writer) run(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.BackendChosen:
		w.say("using the %v backend: %v", c.Backend, phrase(BackendReason(c)))
	case finding.SizesGuessed:
		w.say("the graph gives no size for %v, so each moved %v",
			count(c.Instances, "instance"), count(c.Elements, "element"))
	case finding.SplitsPadded:
		w.say("the backends move blocks of one size, so the uneven splits of %v were padded to the largest",
			count(c.Instances, "instance"))
	case finding.SplitsUnmovable:
		w.say("%v has uneven splits, and the backends move only blocks of one size%v", c.Op, at(c.Op))
		w.advise("Pad its tensors to one size, or use sends and receives.")
	case finding.TypesReplaced:
		w.say("the backends lack the type or the reduction of %v, so each ran as a sum of as many bytes",
			count(c.Instances, "instance"))
	case finding.DataCutShort:
		w.say("to keep the test data within %.4g MiB, %v moved only %v for each rank",
			float64(c.MemoryBytes)/(1<<20), count(c.Ops, "op"), count(c.Elements, "element"))
	case finding.VerdictStands:
		w.say("whatever one run shows, the verdict on this graph is %v", c.Verdict)
	case finding.RaceReplayed:
		w.say("playing the run that fails.\n%v", phrase(c.Race.Text))
		w.adviseAs(c.Race)
	case finding.UnsafeToRun:
		w.unsafeToRun(c)
	case finding.WrongResult:
		w.say("%v on rank %d got %v in element %d, where %v is right", opLabel(c.Op), c.Rank, c.Got, c.Element, c.Want)
		w.say("Ops pair by position, not by name: if their sizes agree, a swap corrupts data and does not hang.")
	case finding.TensorsDiffer:
		w.say("%v on rank %d [%v] faces %v on rank %d [%v]", opLabel(c.Op), c.Rank, c.Op.Values,
			opLabel(c.Other), c.OtherRank, c.Other.Values)
	case finding.WrongOpsMet:
		w.say("ops met that were not meant to, so the job's results cannot be trusted")
		w.advise("Every process must run the same steps in the same order, " +
			"and give an op tensors of one type and size.")
	case finding.Hang:
		w.hang(c)
	default:
		return false
	}
	return true
}

// BackendReason says why a backend was chosen.
func BackendReason(c finding.BackendChosen) string {
	if c.NoGPU == "" {
		return "NCCL loads, and every rank has a GPU"
	}
	return c.NoGPU
}

func (w *writer) unsafeToRun(c finding.UnsafeToRun) {
	w.say("the graph is not safe to run. It is %v", phrase(c.Fault.Text))
	w.adviseAs(c.Fault)
	if w.Audience == Command {
		return // which has ordered the graph already, as far as edges can
	}
	if c.Fixable {
		w.advise("In Go, schedule.Serialize or run.Agree finds those edges, and Graph.Apply adds them.")
	}
	w.advise("To run it as it is, set Options.Replay.")
}

func (w *writer) adviseAs(j finding.Judged) {
	if j.Advice != "" {
		w.advise("%v", phrase(j.Advice))
	}
}

// Judged gives a finding of the proof as its own report does.
func Judged(j finding.Judged) string { return paragraph(j.Text, j.Advice) }

// maxStates bounds the lines of a hang, and the ranks shown of its cycle.
const maxStates = 16

func (w *writer) hang(c finding.Hang) {
	w.say("no progress within %v", c.Timeout)
	for _, s := range c.States[:min(len(c.States), maxStates)] {
		w.say("  %v", rankState(s))
	}
	if len(c.States) > maxStates {
		w.say("  and %d more", len(c.States)-maxStates)
	}
	if len(c.Silent) > 0 {
		w.say("No word from %v, which may have been killed, or be frozen or cut off.", c.Silent)
	} else if len(c.Cycle) > 0 {
		var ranks []string
		for _, rank := range slices.Concat(c.Cycle, c.Cycle[:1]) {
			ranks = append(ranks, fmt.Sprint("rank ", rank))
		}
		if len(ranks) > maxStates {
			ranks = slices.Replace(ranks, maxStates-2, len(ranks)-2, "...")
		}
		w.say("The waits form a cycle: %v.", phrase(strings.Join(ranks, " -> ")))
	}
	if c.StoreError != "" {
		w.say("Nothing is known of the other ranks: %v", phrase(c.StoreError))
	}
}

func rankState(s finding.RankState) phrase {
	wait, are := subject(s.Ranks, "waits", "wait"), subject(s.Ranks, "is", "are")
	switch s.Activity {
	case finding.Waiting:
		return sprintf("%v in %v, on group %v, for %v", wait, opLabel(s.Op), s.Group, s.Others)
	case finding.Facing:
		return sprintf("%v in %v [%v], which faces %v [%v] on %v",
			wait, opLabel(s.Op), s.Op.Values, opLabel(s.Faces), s.Faces.Values, s.Others)
	case finding.Moving:
		return sprintf("%v in %v, which has met but not finished", wait, opLabel(s.Op))
	case finding.Computing:
		return sprintf("%v computing %v", are, s.Node)
	case finding.Blocked:
		return sprintf("%v cannot start %v before %v", s.Ranks, s.Node, s.Needs)
	case finding.Starting:
		return are + " still starting the backend"
	case finding.StepDone:
		return subject(s.Ranks, "has finished its", "have finished their") + " part of the step"
	}
	return sprintf("%v finished %v", subject(s.Ranks, "has", "have"), count(s.Steps, "step"))
}

func opLabel(op finding.RunningOp) phrase {
	if op.Key == op.Name || op.Key == "" {
		return sprintf("%v", op.Name)
	}
	return sprintf("%v (key %v)", op.Name, op.Key)
}

// A Run is the result of running a job.
type Run struct {
	Failure                 error // nil if every result was right
	Backend                 string
	Ranks, Steps, Instances int
	Branches                []Branch
	Notes                   []string
}

// A Branch is the way that a run took through a conditional or a loop.
type Branch struct {
	Name      string
	Loop      bool
	Taken, Of int
}

func (r Run) String() string {
	lines := []string{fmt.Sprintf("ok: %s in %s on %s, all results right (%s backend)",
		text.Count(r.Instances, "instance"), text.Count(r.Steps, "step"), text.Count(r.Ranks, "rank"), r.Backend)}
	if r.Failure != nil {
		lines[0] = r.Failure.Error()
	}
	for _, b := range r.Branches {
		line := sprintf("conditional %v took branch %d, of 0 to %d", b.Name, b.Taken, b.Of-1)
		if b.Loop {
			line = sprintf("loop %v ran %v", b.Name, count(b.Taken, "iteration"))
		}
		lines = append(lines, string(line))
	}
	return strings.Join(append(lines, r.Notes...), "\n  - ")
}
