package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// A Finding is one fault, one reason for doubt, or one thing to know about a plan.
type Finding struct {
	// Kind is the verdict that the finding leads to, but "race" for Racy. For a plan
	// it may also be "warning", and for a refusal "obstacle".
	Kind string `json:"kind"`
	// Code names the cause, as in "member-missing". It is stable where wording is not.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Advice says what to do, if anything can be said.
	Advice string `json:"advice"`
	// Step is set if the graph has several, and the finding is about one of them.
	Step string `json:"step,omitempty"`
	// Nodes are those that the message names. For a race or a deadlock they are
	// in the order in which they wait on each other.
	Nodes []NodeRef `json:"nodes"`
	// Evidence holds the ranks, values and places behind the message. Its fields
	// depend on the code.
	Evidence map[string]any `json:"evidence"`
	// Secondary marks a fault that may only follow from the one before it.
	Secondary bool `json:"secondary,omitempty"`
	// Omitted counts the secondary findings that would come next, and are left out.
	Omitted int `json:"omitted,omitempty"`
	// Witness is the run that fails. A race has one, unless the graph's maker noted it.
	Witness *Witness `json:"-"`
}

// A NodeRef names a node on one rank. Its ID is graph.None if only its name is known.
type NodeRef struct {
	ID   graph.NodeID `json:"-"`
	Rank int          `json:"rank"`
	Name string       `json:"name"`
}

// A Witness is a run that the graph allows, and that hangs or mixes data.
type Witness struct {
	Step     string          // empty if the graph has no steps
	Branches []graph.ScopeID // those that it takes
	Orders   []Order
}

// An Order is the sequence in which ranks launch the ops of one lane. Only in an
// SPMD graph does it hold for several ranks; each skips the ops of other groups.
type Order struct {
	Ranks []int
	Ops   []graph.NodeID
}

var kinds = map[finding.Kind]string{
	finding.Warning: "warning", finding.Obstacle: "obstacle", finding.Doubt: string(Unknown),
	finding.Race: "race", finding.Deadlock: string(Deadlock), finding.Mismatch: string(Mismatch),
}

func (o Options) newFinding(from finding.Finding) Finding {
	words := o.audience().WordFinding(from)
	f := Finding{
		Kind: kinds[from.Kind()], Code: from.Cause.Class().Code, Message: words.Message, Advice: words.Advice,
		Step: from.Step, Nodes: make([]NodeRef, len(from.Nodes)), Evidence: report.Evidence(from.Cause),
		Secondary: from.Secondary, Omitted: from.Omitted,
	}
	for i, n := range from.Nodes {
		f.Nodes[i] = NodeRef{n.ID, n.Rank, n.Name}
	}
	if w := from.Witness; w != nil {
		f.Witness = &Witness{Step: w.Step, Branches: w.Branches}
		for _, order := range w.Orders {
			f.Witness.Orders = append(f.Witness.Orders, Order(order))
		}
	}
	return f
}

// newFindings leaves out repeats, since what a reader found may concern every step. If
// there are too many, secondary findings are the first to be omitted.
func (o Options) newFindings(found []finding.Finding) (findings []Finding, omitted int) {
	spare := finding.MaxListed // places for secondary findings
	for _, from := range found {
		if !from.Secondary {
			spare--
		}
	}
	findings = []Finding{}
	seen, leadListed := map[string]bool{}, false
	for _, from := range found {
		if len(findings) == finding.MaxListed || from.Secondary && spare <= 0 {
			omitted += 1 + from.Omitted
			if leadListed = leadListed && from.Secondary; leadListed {
				findings[len(findings)-1].Omitted += 1 + from.Omitted
			}
			continue
		}
		f := o.newFinding(from)
		if !from.Secondary {
			leadListed = !seen[f.Message]
		}
		if !seen[f.Message] {
			findings, seen[f.Message] = append(findings, f), true
			omitted += f.Omitted
			if f.Secondary {
				spare--
			}
		}
	}
	return findings, omitted
}

func (f Finding) verdict() Verdict {
	if f.Kind == kinds[finding.Race] {
		return Racy
	}
	return Verdict(f.Kind)
}

func (f Finding) item() report.Item {
	return report.Item{
		Verdict: string(f.verdict()), Words: report.Words{Message: f.Message, Advice: f.Advice},
		Doubt: f.verdict() == Unknown, Secondary: f.Secondary,
	}
}

func items(findings []Finding) []report.Item {
	var list []report.Item
	for _, f := range findings {
		// Text only counts secondary findings, so the omitted ones need no words.
		list = append(append(list, f.item()), slices.Repeat([]report.Item{{Secondary: true}}, f.Omitted)...)
	}
	return list
}

func (f Finding) String() string { return f.item().String() }
