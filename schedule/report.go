package schedule

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// A Verdict sums up a report.
type Verdict string

// The verdicts.
const (
	// Safe means that every run completes, with like paired with like.
	Safe Verdict = "safe"
	// Unknown means that the graph does not say enough, or holds no collective.
	Unknown Verdict = "unknown"
	// Racy means that the run shown hangs or mixes data. Edges can fix it.
	Racy Verdict = "racy"
	// Deadlock means that the edges already there force a hang or a swap.
	Deadlock Verdict = "deadlock"
	// Mismatch means that a member of an instance is missing, or differs.
	Mismatch Verdict = "mismatch"
)

// A Report is the result of Verify.
type Report struct {
	Verdict Verdict `json:"verdict"`
	Ranks   int     `json:"ranks"`
	// Nodes and Collectives count what is written, whatever the steps run.
	Nodes       int `json:"nodes"`
	Collectives int `json:"collectives"`
	// Findings explain any verdict but Safe, the gravest first.
	Findings []Finding `json:"findings"`
	// Omitted counts the findings that are left out, since there are very many.
	Omitted int `json:"omitted,omitempty"`
	// Suspects are the ranks to look at first, in rising order. A safe job has none.
	Suspects []Suspect `json:"suspects"`
	// Notes are worth knowing, but are no faults.
	Notes       []string `json:"notes"`
	Assumptions []string `json:"assumptions"`
	// Condition is set if the graph is one rank's, and says what a verdict of Safe
	// takes the others' to be.
	Condition string `json:"condition,omitempty"`
	// Extent is set if the graph is not a whole job, as in "this module".
	Extent string `json:"extent,omitempty"`
	// Recorded is set if the graph shows what the ranks were seen to do.
	Recorded bool `json:"recorded,omitempty"`
}

// A Suspect is a rank that others wait for, that is on a cycle of waits, or that
// disagrees with the majority.
type Suspect struct {
	Rank   int    `json:"rank"`
	Reason string `json:"reason"`
}

func (o Options) newReport(g *graph.Graph, found []finding.Finding, assumed []finding.Cause) *Report {
	r := &Report{Verdict: Safe, Ranks: len(g.Ranks()), Recorded: g.Traits().Prefix}
	r.Nodes, r.Collectives = explain.Count(g)
	r.Extent, r.Assumptions = o.extent(g, assumed)
	if o.alone(g) {
		r.Condition = report.Condition(finding.PlannedAlone{})
	}
	var faults []finding.Finding
	var notes []finding.Cause
	for _, f := range found {
		if omitted, ok := f.Cause.(finding.FindingsOmitted); ok {
			r.Omitted += omitted.Count
		} else if f.Kind() == finding.Note {
			notes = append(notes, f.Cause)
		} else {
			faults = append(faults, f)
		}
	}
	slices.SortStableFunc(faults, func(a, b finding.Finding) int { return cmp.Compare(b.Kind(), a.Kind()) })
	findings, omitted := o.newFindings(faults)
	r.Findings, r.Omitted = findings, r.Omitted+omitted
	if r.Omitted > 0 {
		notes = append(notes, finding.FindingsOmitted{Count: r.Omitted})
	}
	r.Suspects, r.Notes = suspects(g, faults), o.audience().Lines(notes)
	if len(r.Findings) > 0 {
		r.Verdict = r.Findings[0].verdict()
	}
	return r
}

// suspects gives each rank that a finding accuses the reason of the gravest.
func suspects(g *graph.Graph, faults []finding.Finding) []Suspect {
	list, seen := []Suspect{}, map[int]bool{}
	for _, f := range faults {
		accuser, ok := f.Cause.(finding.Accuser)
		// Once a recorded run has gone wrong, what follows says little.
		if !ok || f.Secondary && g.Traits().Prefix {
			continue
		}
		for _, s := range accuser.Suspects() {
			if !seen[s.Rank] {
				list, seen[s.Rank] = append(list, Suspect{s.Rank, report.Reason(s.Reason)}), true
			}
		}
	}
	slices.SortFunc(list, func(a, b Suspect) int { return cmp.Compare(a.Rank, b.Rank) })
	return list
}

// String gives the report as the command prints it.
func (r *Report) String() string {
	var suspects []report.Suspect
	for i := 0; r.Recorded && i < len(r.Suspects); i++ {
		suspects = append(suspects, report.Suspect(r.Suspects[i]))
	}
	return report.Verdict{
		Items: items(r.Findings), Suspects: suspects, Recorded: r.Recorded, Condition: r.Condition, Extent: r.Extent,
		Ranks: r.Ranks, Nodes: r.Nodes, Collectives: r.Collectives, Notes: r.Notes, Assumptions: r.Assumptions,
	}.String()
}
