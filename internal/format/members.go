package format

import (
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// Members settles which ranks each group has, from the files' lists and Options.Groups.
type Members struct {
	given map[string][]int
	// groups holds each group that the files name.
	groups map[string]*memberList
}

type memberList struct {
	parts           [][]int // one for each communicator
	known, declared bool
	place           graph.Pos // of the declaration
}

// NewMembers starts from the groups that the options list.
func NewMembers(opts Options) *Members { return &Members{opts.Groups, map[string]*memberList{}} }

// Mention records that the files name a group, so that the options may too.
func (m *Members) Mention(name string) { m.list(name) }

func (m *Members) list(name string) *memberList {
	if m.groups[name] == nil {
		m.groups[name] = new(memberList)
	}
	return m.groups[name]
}

// Declare records the members that a file's author wrote, with a list for each of the
// group's communicators. It fails if another declaration or the options differ.
func (m *Members) Declare(name string, place graph.Pos, parts ...[]int) error {
	l, other := m.list(name), memberList{}
	if l.declared {
		other = *l
	} else if ranks, ok := m.given[name]; ok {
		other = memberList{parts: [][]int{ranks}, known: true}
	}
	if other.known && !slices.EqualFunc(parts, other.parts, SameRanks) {
		return report.Error{Cause: finding.MembersConflict{
			Group: name, Place: place, Members: parts,
			OtherMembers: other.parts, OtherPlace: other.place, InOptions: !other.declared,
		}}
	}
	if !l.declared {
		*l = memberList{parts: parts, known: true, declared: true, place: place}
	}
	return nil
}

// Record records the members that a framework logged. Such lists can be wrong and
// cannot be edited, so the options overrule them.
func (m *Members) Record(name string, ranks []int) {
	if given, ok := m.given[name]; ok {
		ranks = given
	}
	*m.list(name) = memberList{parts: [][]int{ranks}, known: true}
}

// Of returns the ranks of a group that the files use, if they or the options list them.
// Asking counts as a mention. The caller must not change the result.
func (m *Members) Of(name string) (ranks []int, known bool) {
	l := m.list(name)
	if ranks, ok := m.given[name]; ok && !l.known {
		l.parts, l.known = [][]int{ranks}, true
	}
	if len(l.parts) == 1 {
		return l.parts[0], true
	}
	return slices.Concat(l.parts...), l.known
}

// Unknown returns the error for an op whose group has no members. The field is where
// a file would list them.
func (m *Members) Unknown(name, field string, op *graph.Node) error {
	known := slices.Collect(maps.Keys(m.given))
	for other, l := range m.groups {
		if l.known {
			known = append(known, other)
		}
	}
	return report.Error{Cause: finding.MembersUnknown{
		Group: name, Nearest: Nearest(name, known), Field: field,
		Op: finding.Node{Rank: op.Rank, Name: op.Name, Place: op.Pos},
	}}
}

// Names returns the groups that the files name, for [Document.Groups].
func (m *Members) Names() []string { return slices.Collect(maps.Keys(m.groups)) }

// NoteGap looks for a gap in the numbers of the ranks that were given. If there is one,
// it adds a doubt and returns the value for [Document.Incomplete].
func (m *Members) NoteGap(notes *Notes, ranks []int) error {
	var listed [][]int
	for _, l := range m.groups {
		listed = append(listed, l.parts...)
	}
	gap, ok := findGap(ranks, listed)
	if !ok {
		return nil
	}
	notes.Add(gap)
	return report.Error{Cause: gap}
}

// findGap finds the ranks that are missing below the highest one given. A group that
// lists just the ranks given says that those are the whole job.
func findGap(given []int, listed [][]int) (gap finding.RanksMissing, ok bool) {
	given = slices.Compact(slices.Sorted(slices.Values(given)))
	if len(given) < 2 || given[len(given)-1] == len(given)-1 ||
		slices.ContainsFunc(listed, func(members []int) bool { return SameRanks(members, given) }) {
		return gap, false
	}
	gap = finding.RanksMissing{Given: given, Count: given[len(given)-1] + 1 - len(given)}
	for given[gap.First] == gap.First {
		gap.First++
	}
	return gap, true
}

// SameRanks reports whether two lists hold the same ranks, in any order.
func SameRanks(a, b []int) bool {
	return slices.Equal(a, b) ||
		len(a) == len(b) && slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// MayBeSize reports whether a list of members could be their number instead.
func MayBeSize(members []int) bool { return len(members) == 1 && members[0] > 1 }
