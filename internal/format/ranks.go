package format

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// SameRanks reports whether two lists hold the same ranks, in any order.
func SameRanks(a, b []int) bool {
	return slices.Equal(a, b) || slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// Gap returns an error that names the ranks which are missing below the highest
// one given, or nil if there are none. A group that the user or the files list,
// and that has just the ranks given, says that those are the whole job.
func Gap(given []int, listed [][]int) error {
	given = slices.Compact(slices.Sorted(slices.Values(given)))
	if len(given) < 2 || given[len(given)-1] == len(given)-1 ||
		slices.ContainsFunc(listed, func(members []int) bool { return SameRanks(members, given) }) {
		return nil
	}
	first := 0
	for given[first] == first {
		first++
	}
	missing := fmt.Sprint("rank ", first)
	if more := given[len(given)-1] - len(given); more > 0 {
		missing += " and " + text.Count(more, "other")
	}
	return fmt.Errorf("the input has %s, but lacks %s; pass every rank's graph or, if this is the whole job, "+
		"number the ranks from 0 or list them with --group", text.Ranks(given), missing)
}

// MayBeSize reports whether a list of members could be their number instead.
func MayBeSize(members []int) bool { return len(members) == 1 && members[0] > 1 }

// SizeForMembers words the fault of a group that was given its size.
func SizeForMembers(group string, size int) string {
	return fmt.Sprintf("group %q has rank %d as its only member; if %[2]d is its size, list the ranks from 0 to %d",
		group, size, size-1)
}
