package schedule

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Plan is the result of Serialize.
type Plan struct {
	// Patch holds the edges to add. It is empty if the graph forces its order.
	Patch graph.Patch
	// Order lists the keys of the instances, in the order planned.
	Order []string
	// Digest identifies the order, so that ranks that plan alone can compare.
	Digest string
	// Proved reports whether the patched job is safe. If not, Warnings say why.
	Proved bool
	// Condition is set if the graph is one rank's, and the job is safe provided
	// that the others' are like it. It says in what way. Proved is then false.
	Condition string
	// Extent is as in a [Report].
	Extent      string
	Warnings    []string
	Assumptions []string
}

// The conditions under which ranks that each hold only their own graph agree.
const (
	sameGraph       = "every rank has this same graph"
	sameCollectives = "every rank has the same collectives, with the same keys and the same dependencies among them"
)

// restOn makes the plan conditional, unless the condition is empty.
func (p *Plan) restOn(condition string) {
	if condition == "" {
		return
	}
	if p.Proved {
		p.Proved, p.Condition = false, condition
	}
	p.Warnings = append(p.Warnings, "this plan holds only if "+condition+". "+
		"To have that checked, pass all the ranks' files to one command, or let them agree through a store.")
}

// String sums the plan up as the command prints it.
func (p *Plan) String() string {
	s := "added " + text.Count(len(p.Patch), "control edge") + " to order " + text.Count(len(p.Order), "instance")
	if len(p.Patch) == 0 {
		s = "added no edge"
	}
	switch {
	case p.Proved:
		return s + "; the result is safe (digest " + p.Digest + ")" + covering(p.Extent)
	case p.Condition != "":
		return s + "; the ranks agree only if " + p.Condition + " (digest " + p.Digest + ")"
	}
	return s + "; the result is not proved safe"
}

// A Refusal is the error of a graph that added edges cannot make safe.
type Refusal struct {
	// Report is the verdict on the graph as it was given. It is Deadlock or
	// Mismatch, or else Serialize found no order, though one may exist.
	Report *Report

	// Obstacle says why no order was found, if that is known, and Advice what to do.
	Obstacle, Advice string
}

func (r *Refusal) Error() string {
	if v := r.Report.Verdict; v == Deadlock || v == Mismatch {
		return r.Report.Findings[0].String()
	}
	s := "found no order that added edges can force"
	if r.Obstacle != "" {
		s += ": " + r.Obstacle
	}
	if len(r.Report.Findings) > 0 {
		finding := r.Report.Findings[0].String()
		if strings.HasSuffix(finding, rewriteHint) {
			finding = finding[:strings.LastIndexByte(finding, '\n')]
		}
		s += "\nAs it stands, the graph is " + finding
	}
	if r.Advice != "" {
		s += "\n" + r.Advice
	}
	return s
}
