package evidence

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// A reading is what one kind of evidence shows.
type reading struct {
	calls *graph.Graph // nil if it shows none. Its own notes are not used.
	notes []graph.Note
	// faults are the findings that rule out "safe", the gravest first: those among the
	// notes, and those that verifying the calls will find.
	faults []finding.Cause
	// disagrees is set if the calls alone show a fault.
	disagrees bool
}

func readingOf(causes ...finding.Cause) *reading {
	r := new(reading)
	for _, c := range causes {
		r.note(c)
	}
	return r
}

// Add takes the notes of package trace.
func (r *reading) Add(c finding.Cause, nodes ...graph.NodeID) {
	r.notes = append(r.notes, finding.AsNote(c, nodes...))
}

func (r *reading) note(c finding.Cause) {
	r.Add(c)
	if c.Class().Kind >= finding.Doubt {
		r.faults = append(r.faults, c)
		r.sortFaults()
	}
}

func (r *reading) sortFaults() {
	slices.SortStableFunc(r.faults, func(a, b finding.Cause) int { return int(b.Class().Kind) - int(a.Class().Kind) })
}

// A rewording puts the aligner's finding into the terms of a source. It returns nil to drop it.
type rewording func(finding.Cause) finding.Cause

func (t *Traces) read(reword rewording) (*reading, error) {
	if len(t.Traces) == 0 {
		if t.Notes == nil {
			return nil, nil
		}
		return readingOf(t.Notes...), nil
	}
	var b graph.Builder
	var aligned reading
	for _, c := range t.Notes {
		aligned.Add(c)
	}
	t.Align(&b, &aligned)
	for _, n := range aligned.notes {
		c := finding.FromNote(n)
		if reword != nil {
			c = reword(c)
		}
		if c != nil {
			b.Annotate(finding.AsNote(c, n.Nodes...))
		}
	}
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	return readGraph(g)
}

// readGraph finds what verifying a graph of traces would, short of judging the order of finished calls.
func readGraph(g *graph.Graph) (*reading, error) {
	p, err := program.New(g, "", nil)
	if err != nil {
		return nil, err
	}
	found := explain.Result(g, prove.Disagreements(p))
	r := &reading{calls: g, notes: slices.Clone(g.Notes()), disagrees: len(found) > 0}
	for _, f := range explain.RootCauses(append(found, explain.NotedFaults(p)...)) {
		if !f.Secondary {
			r.faults = append(r.faults, f.Cause)
		}
	}
	r.sortFaults()
	return r, nil
}

// A weight says how much a reading tells.
type weight int

const (
	empty        weight = iota
	inconclusive        // it shows no trouble, and does not rule it out
	clean               // it would be safe
	troubled            // something went wrong
	pointed             // it shows a fault, or points to some ranks
	parted              // it shows the call at which the ranks parted
)

func (r *reading) weight() weight {
	switch {
	case r.faults == nil:
		return clean
	case r.disagrees:
		return parted
	case r.faults[0].Class().Kind > finding.Doubt || r.suspects() != nil:
		return pointed
	case slices.ContainsFunc(r.faults, isTrouble):
		return troubled
	}
	if _, ok := r.faults[0].(finding.NothingLogged); ok {
		return empty
	}
	return inconclusive
}

func isTrouble(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.ErrorRaised:
		return !c.MayBeHandled
	case finding.CommunicationFailed, finding.StacksDiffer, finding.RanksUnreachable, finding.InitUnfinished:
		return true
	}
	return finding.IsHang(c)
}

// outweighs reports whether a reading should lead in place of one from a better source.
func (r *reading) outweighs(better *reading) bool {
	if r.weight() != better.weight() {
		return r.weight() > better.weight()
	}
	return r.weight() == pointed && r.faults[0].Class().Kind > better.faults[0].Class().Kind &&
		(slices.Equal(r.suspects(), better.suspects()) || better.calls == nil)
}

// repeats reports whether another reading would add nothing to this one.
func (r *reading) repeats(other *reading) bool {
	return other.suspects() != nil && slices.Equal(r.suspects(), other.suspects())
}

func (r *reading) suspects() (ranks []int) {
	for _, c := range r.faults {
		if accuser, ok := c.(finding.Accuser); ok {
			for _, s := range accuser.Suspects() {
				ranks = append(ranks, s.Rank)
			}
		}
	}
	return sortedSet(ranks)
}

func sortedSet(ranks []int) []int { return slices.Compact(slices.Sorted(slices.Values(ranks))) }

func contains(sorted []int, rank int) bool {
	_, ok := slices.BinarySearch(sorted, rank)
	return ok
}

// build makes a graph of the reading's calls and notes. Without calls it has only some ranks.
func (r *reading) build(ranks []int) (*graph.Graph, error) {
	var b graph.Builder
	b.SetTraits(graph.Traits{Prefix: true})
	if g := r.calls; g != nil {
		b.SetTraits(g.Traits())
		b.Grow(g.Len(), g.Len(), g.NumEdges())
		for _, group := range g.Groups() {
			b.AddGroup(group)
		}
		for id := range graph.NodeID(g.Len()) {
			b.AddOp(g.Node(id), g.Op(id))
		}
		for id := range graph.NodeID(g.Len()) {
			for from, kind := range g.Inputs(id) {
				b.AddEdge(from, id, kind)
			}
		}
	} else if ranks != nil {
		b.AddGroup(graph.Group{Name: "job", Ranks: ranks})
	}
	for _, n := range r.notes {
		b.Annotate(n)
	}
	return b.Build()
}
