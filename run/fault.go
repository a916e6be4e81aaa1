package run

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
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
		Nodes: namedNodes(c), Evidence: report.Evidence(c),
	}
}

// namedNodes returns the nodes that a cause knows only by name, since they may be another process's.
func namedNodes(c finding.Cause) []schedule.NodeRef {
	var nodes []finding.Node
	switch c := c.(type) {
	case finding.RaceReplayed:
		nodes = c.Race.Nodes
	case finding.UnsafeToRun:
		nodes = c.Fault.Nodes
	case finding.Hang:
		for _, s := range c.States {
			if name := cmp.Or(s.Op.Name, s.Node); name != "" {
				nodes = append(nodes, finding.Node{Rank: s.Ranks[0], Name: name})
			}
		}
	}
	refs := make([]schedule.NodeRef, len(nodes))
	for i, n := range nodes {
		refs[i] = schedule.NodeRef{ID: graph.None, Rank: n.Rank, Name: n.Name}
	}
	return refs
}

// faultAt is newFault for a cause that concerns some of this process's ops.
func (j *Job) faultAt(c finding.Cause, ops ...*op) *Fault {
	f := j.opts.newFault(c)
	for _, o := range ops {
		ref := schedule.NodeRef{ID: o.node.ID, Rank: j.rank(o.node.Rank), Name: o.node.Name}
		f.Finding.Nodes = append(f.Finding.Nodes, ref)
	}
	return f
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
