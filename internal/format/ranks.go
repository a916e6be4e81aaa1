package format

import (
	"errors"

	"github.com/lockstep-sched/lockstep/internal/report"
)

// Gap is [Members.NoteGap] for a reader that words its own notes.
func Gap(given []int, listed [][]int) error {
	if gap, ok := findGap(given, listed); ok {
		return errors.New(report.Command.Line(gap))
	}
	return nil
}
