package schedule

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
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

// severity lists the verdicts from best to worst. A report takes the worst.
var severity = []Verdict{Safe, Unknown, Racy, Deadlock, Mismatch}

// A Report is the result of Verify.
type Report struct {
	Verdict Verdict `json:"verdict"`
	Ranks   int     `json:"ranks"`
	// Nodes and Collectives count what is written, whatever the steps run.
	Nodes       int `json:"nodes"`
	Collectives int `json:"collectives"`
	// Findings explain any verdict but Safe, the gravest first.
	Findings    []Finding `json:"findings"`
	Assumptions []string  `json:"assumptions"`
	// Condition is set if the graph is one rank's, and says what a verdict of Safe
	// takes the others' to be.
	Condition string `json:"condition,omitempty"`
	// Extent is set if the graph is not a whole job, as in "this module".
	Extent string `json:"extent,omitempty"`
}

// A Finding is one fault, or one reason for doubt.
type Finding struct {
	// Kind is the verdict that the finding leads to, but "race" for Racy.
	Kind    string `json:"kind"`
	Message string `json:"message"`
	// Nodes are those that the message names. For a race or a deadlock they are
	// in the order in which they wait on each other.
	Nodes []NodeRef `json:"nodes"`
	// Witness is the run that fails. A race always has one.
	Witness *Witness `json:"-"`
}

// A NodeRef names a node on one rank.
type NodeRef struct {
	ID   graph.NodeID `json:"-"`
	Rank int          `json:"rank"`
	Name string       `json:"name"`
}

// A Witness is a run that the graph allows, and that hangs or mixes data.
type Witness struct {
	Step   string          // empty if the graph has no steps
	Arms   []graph.ScopeID // the arms that it takes
	Orders []Order
}

// An Order is the sequence in which ranks launch the ops of one lane. Only in an
// SPMD graph does it hold for several ranks; each skips the ops of other groups.
type Order struct {
	Ranks []int
	Ops   []graph.NodeID
}

func newFinding(v Verdict, nodes []NodeRef, lines ...string) Finding {
	f := Finding{Kind: string(v), Message: strings.Join(lines, "\n"), Nodes: append([]NodeRef{}, nodes...)}
	if v == Racy {
		f.Kind = "race"
	}
	return f
}

func (f Finding) verdict() Verdict {
	if f.Kind == "race" {
		return Racy
	}
	return Verdict(f.Kind)
}

func (f Finding) String() string { return string(f.verdict()) + ": " + f.Message }

func newReport(g *graph.Graph) *Report {
	r := &Report{Verdict: Safe, Ranks: len(g.Ranks()), Findings: []Finding{}, Assumptions: []string{}}
	r.Nodes, r.Collectives = g.Traits().Repeats, g.Traits().Repeats
	for id := range graph.NodeID(g.Len()) {
		if g.Origin(id) == id && !g.Implicit(id) {
			r.Nodes++
			if g.Communicates(id) {
				r.Collectives++
			}
		}
	}
	return r
}

func (r *Report) add(findings ...Finding) {
	rank := func(f Finding) int { return slices.Index(severity, f.verdict()) }
	for _, f := range findings {
		if !slices.ContainsFunc(r.Findings, func(old Finding) bool { return old.Message == f.Message }) {
			r.Findings = append(r.Findings, f)
		}
	}
	if len(r.Findings) > 0 {
		slices.SortStableFunc(r.Findings, func(a, b Finding) int { return rank(b) - rank(a) })
		r.Verdict = r.Findings[0].verdict()
	}
}

// headline says "safe", and how far that goes.
func (r *Report) headline() string {
	s := "safe"
	if r.Condition != "" {
		s += " if " + r.Condition
	}
	return s + ": every run completes, with like paired with like" + covering(r.Extent)
}

func covering(extent string) string {
	if extent == "" {
		return ""
	}
	return ". This covers only " + extent + "."
}

// extent says how much of a job a graph's steps are, unless they are all of it.
func extent(g *graph.Graph, unfetched []string) string {
	if i := slices.IndexFunc(g.Notes(), func(n graph.Note) bool { return n.Kind == graph.Extent }); i >= 0 {
		return noteText(g.Notes()[i])
	}
	if unfetched != nil {
		return "the targets that were named"
	}
	return ""
}

// String gives the report as the command prints it.
func (r *Report) String() string {
	var b strings.Builder
	if r.Verdict == Safe {
		b.WriteString(r.headline() + "\n")
	}
	for _, f := range r.Findings {
		b.WriteString(f.String() + "\n")
	}
	b.WriteString("\nRead " + text.Count(r.Collectives, "communicating op") + " among " + text.Count(r.Nodes, "node") +
		", for " + text.Count(r.Ranks, "rank") + ".")
	if len(r.Assumptions) > 0 {
		b.WriteString(" Assumed:\n  - " + strings.Join(r.Assumptions, "\n  - "))
	}
	return b.String()
}

// appendNew appends the items that list does not hold yet.
func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
