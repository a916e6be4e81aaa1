package tf

import (
	"iter"
	"slices"
)

// opTypes yields the op types of the files, with those in functions that nothing calls.
func opTypes(files []*file) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, f := range files {
			for _, t := range f.symbols.ops {
				if !yield(t.name) {
					return
				}
			}
		}
	}
}

// topNames yields the names of the nodes that a target may name.
func topNames(files []*file) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, f := range files {
			for _, m := range f.modules {
				for v := range m.top.len() {
					if !yield(m.top.name(v)) {
						return
					}
				}
			}
		}
	}
}

// doubtGap notes and returns a gap in the numbers of the files.
func (r *reader) doubtGap() error {
	var numbers []int
	for _, f := range r.files {
		numbers = append(numbers, f.Rank)
	}
	// The files may count from 1, if a group's size shows that none is missing.
	full := func(g *group) bool { return g.size() == len(r.ranks) }
	if numbers[0] == 1 && numbers[len(numbers)-1] == len(numbers) && slices.ContainsFunc(r.groups.list, full) {
		return nil
	}
	return r.members.NoteGap(&r.notes, numbers)
}
