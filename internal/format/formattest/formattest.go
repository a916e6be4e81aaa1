// Package formattest holds what the readers' tests share.
package formattest

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Verdict checks that a graph gets a verdict, in a report that has all the mentions.
func Verdict(t testing.TB, g *graph.Graph, want schedule.Verdict, mentions ...string) *schedule.Report {
	t.Helper()
	report, err := schedule.Verify(g, schedule.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if report.Verdict != want {
		t.Fatalf("want %s, got %v", want, report)
	}
	for _, word := range mentions {
		if !strings.Contains(report.String(), word) {
			t.Errorf("no mention of %q in %v", word, report)
		}
	}
	return report
}

// Extent returns what a graph says that it covers.
func Extent(g *graph.Graph) string {
	for _, n := range g.Notes() {
		if n.Kind == graph.Extent {
			return report.Command.Freeze(n).Text
		}
	}
	return ""
}
