package schedule_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestNoKindOfNoteIsDropped(t *testing.T) {
	verdicts := map[finding.Kind]schedule.Verdict{
		finding.Assumption: schedule.Safe, finding.Extent: schedule.Safe, finding.Note: schedule.Safe,
		finding.Warning: schedule.Safe, finding.Obstacle: schedule.Unknown, finding.Doubt: schedule.Unknown,
		finding.Race: schedule.Racy, finding.Deadlock: schedule.Deadlock, finding.Mismatch: schedule.Mismatch,
	}
	for kind := range finding.Mismatch + 1 {
		note := finding.AsNote(finding.Verbatim{Kind: kind, Code: "seen", Text: "the reader saw this"})
		for _, n := range []graph.Note{note, report.Library.Freeze(note)} {
			s := newSketch(2)
			s.sum(0, "a")
			s.sum(1, "a")
			s.Annotate(n)
			g := s.graph(t)
			r := verify(t, g, defaults)
			plan, err := schedule.Serialize(g, defaults)
			proved := err == nil && plan.Proved
			if r.Verdict != verdicts[kind] || proved != (r.Verdict == schedule.Safe) {
				t.Errorf("kind %d gives %s, and the plan %v, %v", kind, r.Verdict, plan, err)
			}
			said := r.String()
			if kind == finding.Warning {
				said = fmt.Sprint(plan.Warnings)
			}
			if !strings.Contains(said, "the reader saw this") || len(r.Findings) > 0 && r.Findings[0].Code != "seen" {
				t.Errorf("kind %d is lost from\n%s", kind, said)
			}
		}
	}
}
