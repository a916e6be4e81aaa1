package run

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A Fault is the error of a job that hung, gave a wrong result, or was not safe to
// run. It is [ErrHang], [ErrWrong] or [ErrUnsafe], and every process of a job gets it.
type Fault struct {
	// Finding has the code and the evidence. Its Kind is "hang", "wrong" or "obstacle".
	Finding schedule.Finding
	// Suspects are the ranks to look at first, in rising order, where that can be said.
	Suspects []schedule.Suspect
}

var (
	findingKinds = map[finding.Kind]string{
		finding.Note: "note", finding.Obstacle: "obstacle", finding.Deadlock: "hang", finding.Mismatch: "wrong",
	}
	faultErrors = map[string]error{"obstacle": ErrUnsafe, "hang": ErrHang, "wrong": ErrWrong}
)

func (f *Fault) Error() string {
	words := report.Words{Message: f.Finding.Message, Advice: f.Finding.Advice}.String()
	if f.Is(ErrUnsafe) {
		return words
	}
	return f.Finding.Kind + ": " + words
}

// Is reports whether the fault is of the kind that target stands for.
func (f *Fault) Is(target error) bool { return target == faultErrors[f.Finding.Kind] }

func (o *Options) newFinding(c finding.Cause) schedule.Finding {
	words := report.Audience(o.ForCommand).Word(c)
	return schedule.Finding{
		Kind: findingKinds[c.Class().Kind], Code: c.Class().Code, Message: words.Message, Advice: words.Advice,
		Nodes: []schedule.NodeRef{}, Evidence: report.Evidence(c),
	}
}

func (o *Options) newFault(c finding.Cause) *Fault {
	f := &Fault{Finding: o.newFinding(c), Suspects: []schedule.Suspect{}}
	if accuser, ok := c.(finding.Accuser); ok {
		// A rank that is accused twice keeps its first reason.
		suspects := accuser.Suspects()
		slices.SortStableFunc(suspects, func(a, b finding.Suspect) int { return cmp.Compare(a.Rank, b.Rank) })
		for _, s := range slices.CompactFunc(suspects, func(a, b finding.Suspect) bool { return a.Rank == b.Rank }) {
			f.Suspects = append(f.Suspects, schedule.Suspect{Rank: s.Rank, Reason: report.Reason(s.Reason)})
		}
	}
	return f
}
