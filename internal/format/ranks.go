package format

import (
	"errors"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/report"
)

// Gap is [Members.NoteGap] for a reader that words its own notes.
func Gap(given []int, listed [][]int) error {
	if gap, ok := findGap(given, listed); ok {
		return errors.New(report.Command.Line(gap))
	}
	return nil
}

// SizeForMembers words the fault of a group that was given its size.
func SizeForMembers(group string, size int) string {
	return fmt.Sprintf("group %q has rank %d as its only member; if %[2]d is its size, list the ranks from 0 to %d",
		group, size, size-1)
}
