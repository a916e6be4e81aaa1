package hlo

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
)

// Modules whose events agree can still be at odds. This file looks for the
// signs of that in what events leave out: sources and names.

// marks tell collectives of one signature apart. None is an identity, since
// compilations may differ in them. But if two modules have the same marks in
// another order, their collectives have traded places.
var marks = []struct {
	kind graph.NoteKind
	of   func(*module, event) string
}{
	{graph.Mismatch, func(m *module, e event) string { return m.source(e.in) }},
	{graph.Mismatch, func(_ *module, e event) string { return e.in.name + " " + e.operands() }},
	{graph.Doubt, func(_ *module, e event) string { return e.operands() }},
}

func (e event) operands() string {
	var names []string
	for _, i := range e.in.operands {
		names = append(names, e.comp.body[i].name)
	}
	return strings.Join(names, " ")
}

// A trace is one process's module, with its events and their marks.
type trace struct {
	compiled
	events      []event
	collectives []event
	marks       [][]string
	predicates  map[*instruction]uint64
	feeds       []feed // once they are asked for
}

func newTrace(c compiled) *trace {
	t := &trace{compiled: c, events: c.module.events(nil), marks: make([][]string, len(marks)), predicates: c.module.predicates()}
	for _, e := range t.events {
		if e.in == nil || e.in.comm == nil {
			continue
		}
		t.collectives = append(t.collectives, e)
		for i, mark := range marks {
			t.marks[i] = append(t.marks[i], mark.of(c.module, e))
		}
	}
	return t
}

// noteHints takes a program whose modules all have the same events.
func (b *builder) noteHints(p program, ordered bool) {
	lead := newTrace(p[0])
	for _, c := range p[1:] {
		other := newTrace(c)
		if b.notePredicateChanges(lead, other); ordered && !b.noteSwap(lead, other) {
			b.noteFeeds(lead, other)
		}
	}
}

// noteSwap reports whether it found one.
func (b *builder) noteSwap(lead, other *trace) bool {
	for i, mark := range marks {
		x, y := lead.marks[i], other.marks[i]
		if slices.Equal(x, y) || !slices.Equal(slices.Sorted(slices.Values(x)), slices.Sorted(slices.Values(y))) {
			continue
		}
		at := 0
		for x[at] == y[at] {
			at++
		}
		b.note(mark.kind, "the processes launch collectives of equal size in different orders, to judge by their sources and operands; "+
			"that corrupts data and does not hang\n  rank %d: %s\n  rank %d: %s",
			lead.rank, lead.module.describeEvent(lead.collectives[at]), other.rank, other.module.describeEvent(other.collectives[at]))
		return true
	}
	return false
}
