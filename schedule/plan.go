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
	// Proved reports whether the patched graph is safe. If not, Warnings say why.
	Proved      bool
	Warnings    []string
	Assumptions []string
}

// String sums the plan up as the command prints it.
func (p *Plan) String() string {
	s := "added " + text.Count(len(p.Patch), "control edge") + " to order " + text.Count(len(p.Order), "instance")
	if len(p.Patch) == 0 {
		s = "added no edge"
	}
	if p.Proved {
		return s + "; the result is safe (digest " + p.Digest + ")"
	}
	return s + "; the result is not proved safe"
}

// A Refusal is the error of a graph that added edges cannot make safe.
type Refusal struct {
	// Report is the verdict on the graph as it was given. It is Deadlock or
	// Mismatch, or else Serialize found no order, though one may exist.
	Report *Report

	obstacle string
}

func (r *Refusal) Error() string {
	if v := r.Report.Verdict; v == Deadlock || v == Mismatch {
		return r.Report.Findings[0].String()
	}
	s := "found no order that added edges can force"
	if r.obstacle != "" {
		s += ": " + r.obstacle
	}
	if len(r.Report.Findings) > 0 {
		finding := r.Report.Findings[0].String()
		if strings.HasSuffix(finding, rewriteHint) {
			finding = finding[:strings.LastIndexByte(finding, '\n')]
		}
		s += ". As it stands, the graph is " + finding
	}
	return s
}
