package trace

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Comparison says what is left for a reader to check in copies of one program.
type Comparison struct {
	// Agree is set if all copies list the same calls in the same order.
	Agree bool
	// Swapped holds the ranks whose calls agree with the first rank's, and yet have traded places.
	Swapped map[int]bool
}

// Compare notes how the copies of one program differ. Each rank must make every call of
// the program, so they are lined up by their index, and need no numbers or states.
func Compare(traces []*Trace, notes Notes) Comparison {
	sides := sortIntoSides(traces)
	open := slices.ContainsFunc(traces, func(t *Trace) bool { return t.Limits.OrderOpen })
	result := Comparison{Agree: len(sides) == 1, Swapped: map[int]bool{}}
	if open { // the same calls in another order may yet be compiled alike
		calls := slices.Sorted(slices.Values(sides[0].calls))
		sides = append(sides[:1], slices.DeleteFunc(sides[1:], func(s *side) bool {
			return slices.Equal(calls, slices.Sorted(slices.Values(s.calls)))
		})...)
	}
	if len(sides) > 1 {
		notes.Add(contrast(sides))
	}
	if result.Agree && !open {
		swaps := findSwaps(meetingsByIndex(traces))
		noteSwaps(swaps, notes)
		for _, s := range swaps {
			for _, rank := range s.ranks {
				result.Swapped[rank] = true
			}
		}
	}
	return result
}

// Differences reports whether the copies of one program differ in the order that they
// list, even if that is still open.
func Differences(traces []*Trace) (cause finding.ProgramsDiffer, differ bool) {
	sides := sortIntoSides(traces)
	return contrast(sides), len(sides) > 1
}

// A side is the ranks that list the same calls.
type side struct {
	*Trace // of the first of them
	calls  []signatureID
	ranks  []int
}

// sortIntoSides returns the largest side first.
func sortIntoSides(traces []*Trace) (sides []*side) {
	known := signatures{}
	for _, t := range traces {
		own := &side{Trace: t, calls: known.of(t)}
		i := slices.IndexFunc(sides, func(s *side) bool { return firstDifference(s, own) < 0 })
		if i < 0 {
			i, sides = len(sides), append(sides, own)
		}
		sides[i].ranks = append(sides[i].ranks, t.Rank)
	}
	slices.SortStableFunc(sides, func(a, b *side) int { return len(b.ranks) - len(a.ranks) })
	return sides
}

// A signatureID is equal for calls that do the same in the same group, in any trace.
type signatureID int32

type signatures map[string]signatureID

func (known signatures) of(t *Trace) []signatureID {
	ids := make([]signatureID, len(t.Calls))
	var key []byte
	for i, c := range t.Calls {
		key = t.appendSignature(key[:0], c)
		id, ok := known[string(key)]
		if !ok {
			id = signatureID(len(known))
			known[string(key)] = id
		}
		ids[i] = id
	}
	return ids
}

// appendSignature spells out a call. One compiler names one op alike on all ranks, so
// the name stands for the kind. The origin is left out, since compilations differ in it.
func (t *Trace) appendSignature(key []byte, c Call) []byte {
	op := t.Op(c)
	number := func(n int64) { key = binary.AppendVarint(key, n) }
	word := func(s string) {
		number(int64(len(s)))
		key = append(key, s...)
	}
	word(op.Name)
	if b := op.Boundary; b != nil {
		return fmt.Append(key, b.Part, b.Branch)
	}
	g := t.groups[c.Group]
	for _, s := range []string{"", g.Name, g.Key, string(op.Reduce), op.Attrs} {
		word(s)
	}
	number(int64(op.Root))
	number(int64(len(op.Tensors)))
	for _, operand := range op.Tensors {
		word(string(operand.DType))
		word(operand.Shape.String())
	}
	for _, pair := range op.Pairs {
		number(int64(pair[0]))
		number(int64(pair[1]))
	}
	return key
}

// firstDifference returns the index of the first call that differs, or -1.
func firstDifference(a, b *side) int {
	common := min(len(a.calls), len(b.calls))
	for i := range common {
		if a.calls[i] != b.calls[i] {
			return i
		}
		// A compiler may work out how often a loop runs on only some ranks.
		x, y := a.Op(a.Calls[i]).Boundary, b.Op(b.Calls[i]).Boundary
		if x != nil && x.Iterations != nil && y.Iterations != nil && *x.Iterations != *y.Iterations {
			return i
		}
	}
	if len(a.calls) != len(b.calls) {
		return common
	}
	return -1
}

// contrast gives the first difference between the first side and each of the others.
func contrast(sides []*side) (cause finding.ProgramsDiffer) {
	lead := sides[0]
	for _, other := range sides[1:] {
		at := firstDifference(lead, other)
		d := finding.Difference{Entries: [2]finding.Entry{lead.entry(at), other.entry(at)}}
		for _, c := range lead.Calls[:at] {
			if lead.Op(c).Boundary == nil {
				d.Common++
			}
		}
		cause.Differences = append(cause.Differences, d)
	}
	return cause
}

func (s *side) entry(index int) finding.Entry {
	if index == len(s.Calls) {
		end := finding.Node{ID: graph.None, Rank: s.Rank, Place: graph.Pos{File: s.File}}
		return finding.Entry{Ranks: s.ranks, Op: end}
	}
	c := s.Calls[index]
	op := s.Op(c)
	e := finding.Entry{
		Ranks: s.ranks, Op: s.describe(c, graph.None), Type: op.Name,
		Reduce: op.Reduce, Tensors: op.Tensors, Pairs: op.Pairs, Attrs: op.Attrs, Boundary: op.Boundary,
	}
	if op.Boundary == nil {
		e.Group = s.groups[c.Group].Name
	}
	return e
}

// meetingsByIndex pairs the calls of traces that agree with those of the first.
func meetingsByIndex(traces []*Trace) iter.Seq[meeting] {
	ranks := make([]*rank, len(traces))
	for i, t := range traces {
		ranks[i] = &rank{Trace: t, firstNode: graph.None}
		for _, g := range t.groups {
			ranks[i].joined = append(ranks[i].joined, &group{name: g.Name})
		}
	}
	return func(yield func(meeting) bool) {
		for _, other := range ranks[1:] {
			for i, c := range other.Calls {
				if other.Op(c).Boundary == nil && !yield(meeting{ref{ranks[0], i}, ref{other, i}}) {
					return
				}
			}
		}
	}
}
