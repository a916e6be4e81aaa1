package explain

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Hung reports whether a graph was made from the traces of a job that hangs, with a note of why.
// That accounts for the members that its ops lack.
func Hung(g *graph.Graph) bool {
	isHang := func(n graph.Note) bool { return finding.IsHang(finding.FromNote(n)) }
	return g.Traits().Prefix && slices.ContainsFunc(g.Notes(), isHang)
}

// Unportable returns the note for a cycle among calls that finished all the same.
func Unportable(g *graph.Graph, cycle finding.Finding) finding.Finding {
	note := finding.OrderUnportable{}
	switch c := cycle.Cause.(type) {
	case finding.WaitCycle:
		note.Waits = c.Waits
	case finding.ForcedSwap:
		note.Waits = c.Waits
	}
	for _, n := range cycle.Nodes {
		note.Transfers = note.Transfers || g.Op(n.ID).Kind.PointToPoint()
	}
	return finding.Finding{Cause: note, Nodes: cycle.Nodes}
}

// RootCauses sorts out what was found in traces. Once ranks have disagreed, whatever else goes
// wrong among them may only follow from that, while a fault among other ranks has its own cause.
func RootCauses(found []finding.Finding) []finding.Finding {
	var causes [][]finding.Finding // each with the findings that follow from it
	causeOf := map[int]int{}       // by rank
	for _, f := range found {
		ranks, disagree := disagreeing(f.Cause)
		if finding.IsHang(f.Cause) {
			ranks = heldUpBy(f)
		}
		cause := len(causes)
		for _, rank := range ranks {
			if earlier, ok := causeOf[rank]; ok {
				cause = min(cause, earlier)
			}
		}
		switch {
		case cause < len(causes) && f.Kind() < finding.Mismatch: // the disagreement explains it
			continue
		case cause < len(causes):
			f.Secondary = true
		case f.Secondary && !disagree && cause > 0:
			cause--
		default:
			f.Secondary, causes = false, append(causes, nil)
		}
		causes[cause] = append(causes[cause], f)
		for i := 0; disagree && i < len(ranks); i++ {
			causeOf[ranks[i]] = cause
		}
	}
	return slices.Concat(causes...)
}

// disagreeing returns the ranks of a collective whose members pass different values.
func disagreeing(c finding.Cause) (ranks []int, ok bool) {
	switch c := c.(type) {
	case finding.MembersDiffer:
		for _, side := range c.Sides {
			ranks = append(ranks, side.Ranks...)
		}
	case finding.SplitsDiffer:
		ranks = slices.Concat(c.Sender.Ranks, c.Receiver.Ranks)
	}
	return ranks, ranks != nil
}

// heldUpBy returns the suspects of a hang or, if it has none, the ranks of the calls that it names.
func heldUpBy(f finding.Finding) (ranks []int) {
	if accuser, ok := f.Cause.(finding.Accuser); ok {
		for _, s := range accuser.Suspects() {
			ranks = append(ranks, s.Rank)
		}
	}
	if ranks == nil {
		for _, n := range f.Nodes {
			ranks = append(ranks, n.Rank)
		}
	}
	return ranks
}
