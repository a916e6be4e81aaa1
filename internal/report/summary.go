package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// These lay out whole results. They take findings that are already in words, since
// a result may have come from another process.

// An Item is one finding of a report.
type Item struct {
	Verdict string
	Words
	Doubt, Secondary bool
}

func (i Item) String() string { return i.Verdict + ": " + paragraph(i.Message, i.Advice) }

func paragraph(lines ...string) string {
	return strings.Join(strings.FieldsFunc(strings.Join(lines, "\n"), func(r rune) bool { return r == '\n' }), "\n")
}

// A Verdict is the result of verifying a job.
type Verdict struct {
	Items                     []Item // none if the job is safe
	Condition, Extent         string
	Ranks, Nodes, Collectives int
	Notes, Assumptions        []string
	// Suspects open the report, if it is on a recorded run.
	Suspects []Suspect
	Recorded bool
}

// A Suspect is a rank to look at first, with the reason in words.
type Suspect struct {
	Rank   int
	Reason string
}

// opening names the suspects, and folds those with the same reason. The rarest reason comes first.
// If one rank is out of step with thousands, all are on the cycle, but the first line names only that one.
func opening(verdict string, suspects []Suspect) string {
	const mostNamed = 64
	var reasons []string
	ranks := map[string][]int{}
	for _, s := range suspects {
		if ranks[s.Reason] == nil {
			reasons = append(reasons, s.Reason)
		}
		ranks[s.Reason] = append(ranks[s.Reason], s.Rank)
	}
	slices.SortStableFunc(reasons, func(a, b string) int { return len(ranks[a]) - len(ranks[b]) })
	var first []int
	for _, reason := range reasons {
		if first == nil || len(first)+len(ranks[reason]) <= mostNamed {
			first = append(first, ranks[reason]...)
		}
	}
	lines := []string{verdict + ": look first at " + text.Ranks(slices.Sorted(slices.Values(first)))}
	for _, reason := range reasons {
		lines = append(lines, "  "+text.Ranks(ranks[reason])+": "+reason)
	}
	return strings.Join(lines, "\n") + "\n\n"
}

func (v Verdict) String() string {
	var b strings.Builder
	if len(v.Items) == 0 {
		b.WriteString("safe")
		if v.Condition != "" {
			b.WriteString(" if " + v.Condition)
		}
		b.WriteString(": every run completes, with like paired with like" + covering(v.Extent) + "\n")
	}
	if len(v.Items) > 0 && len(v.Suspects) > 0 {
		b.WriteString(opening(v.Items[0].Verdict, v.Suspects))
	}
	all := leads(v.Items)
	for _, lead := range all[:min(len(all), maxItems)] {
		b.WriteString(lead.String() + "\n")
	}
	if more := len(all) - maxItems; more > 0 {
		fmt.Fprintf(&b, "... and %d more, which the list of findings holds.\n", more)
	}
	for _, note := range v.Notes {
		b.WriteString("note: " + note + "\n")
	}
	if v.Nodes == 0 && v.Recorded { // a log may show much, and no call
		b.WriteString("\nRead no call that can be lined up.")
	} else {
		fmt.Fprintf(&b, "\nRead %s among %s, for %s.",
			text.Count(v.Collectives, "communicating op"), text.Count(v.Nodes, "node"), text.Count(v.Ranks, "rank"))
	}
	if len(v.Assumptions) > 0 {
		b.WriteString(" Assumed:\n  - " + strings.Join(v.Assumptions, "\n  - "))
	}
	return b.String()
}

// maxItems bounds the findings that a report's text shows.
const maxItems = 20

func leads(items []Item) (list []Item) {
	for i, item := range items {
		if i == 0 || !item.Secondary {
			list = append(list, Lead(items[i:]))
		}
	}
	return list
}

// Lead returns the first of some items, with a count of those that follow from it.
func Lead(items []Item) Item {
	lead, n := items[0], 1
	for n < len(items) && items[n].Secondary {
		n++
	}
	if n > 1 {
		lead.Message += fmt.Sprintf("\nThis is the first of %d faults; the others may follow from it.", n)
	}
	return lead
}

func covering(extent string) string {
	if extent == "" {
		return ""
	}
	return ". This covers only " + extent + "."
}

// A Rewrite is the result of planning edges.
type Rewrite struct {
	Edges, Instances          int
	Proved                    bool
	Digest, Condition, Extent string
}

func (r Rewrite) String() string {
	s := "added " + text.Count(r.Edges, "control edge") + " to order " + text.Count(r.Instances, "instance")
	if r.Edges == 0 {
		s = "added no edge"
	}
	switch {
	case r.Proved:
		return s + "; the result is safe (digest " + r.Digest + ")" + covering(r.Extent)
	case r.Condition != "":
		return s + "; the ranks agree only if " + r.Condition + " (digest " + r.Digest + ")"
	}
	return s + "; the result is not proved safe"
}

// Warnings words the findings about a plan.
func Warnings(items []Item) (warnings []string) {
	for _, lead := range leads(items) {
		if lead.Doubt {
			lead.Message = "the result is not proved safe: " + lead.Message
		}
		warnings = append(warnings, lead.Words.String())
	}
	return warnings
}

// Refusal says why no order was found, and what is wrong with the graph as it
// stands. The advice for that is left out, since it is to add edges.
func Refusal(obstacle Words, items []Item) string {
	if len(items) == 0 {
		return obstacle.String()
	}
	lead := Lead(items)
	return paragraph(obstacle.Message, "As it stands, the graph is "+lead.Verdict+": "+lead.Message, obstacle.Advice)
}

var reasons = map[finding.Reason]string{
	finding.OnCycle:    "on a cycle of ranks that wait for each other",
	finding.Absent:     "absent from a collective that others wait in",
	finding.InMinority: "in the minority: most ranks pass other values",
	finding.Disputed:   "in disagreement with other ranks, and no side is in the majority",
	finding.Misplaced:  "running an op that does not belong there",

	finding.NeverIssued:  "idle, and never issued a call that others wait in",
	finding.Idling:       "idle, while others wait",
	finding.Stopped:      "stopped with only transfers in flight, while others wait",
	finding.Lagging:      "behind on calls that peers have finished, so the GPU is in doubt",
	finding.NeverStarted: "yet to start a call that peers have started, so the GPU is in doubt",
	finding.OutOfStep:    "on a cycle of waits, in another call than most ranks",
	finding.Overtaken:    "still in a call, while peers have made a later one",
	finding.Silent:       "left no record, while others wait",

	finding.Racing:  "doing two things with no order between them",
	finding.Crashed: "the first to crash",

	finding.Failed:      "the first to fail, with an error of its own",
	finding.Elsewhere:   "at another place in the program than the others",
	finding.OtherCounts: "ahead of others in one kind of collective, and behind in another",
	finding.Unreachable: "not answering",
}

// Reason says why a rank is a suspect.
func Reason(r finding.Reason) string { return reasons[r] }
