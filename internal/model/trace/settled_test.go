package trace

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// judged returns the report on some scripts, and how many nodes it took.
func judged(t *testing.T, skip bool, ranks ...string) (*schedule.Report, int) {
	t.Helper()
	var b graph.Builder
	(&Job{Traces: listed(scripts(Limits{}, ranks...)), SkipSettled: skip}).Align(&b, annotator{&b})
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	report, err := schedule.Verify(g, schedule.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return report, g.Len()
}

// randomRun returns the scripts of three ranks whose calls all finished, in orders that may be a little off.
func randomRun(r *rand.Rand) (ranks []string) {
	calls, numbers := make([][]string, 3), map[string]int{}
	for range 12 {
		name := []string{"01", "12", "02", "012", "gloo012", "gloo01", ""}[r.IntN(7)]
		numbers[name]++
		if from, to := r.IntN(3), r.IntN(3); name == "" {
			calls[from] = append(calls[from], fmt.Sprintf("012 1 send n=1 peer=%d", to))
			calls[to] = append(calls[to], fmt.Sprintf("012 1 recv n=1 peer=%d", from))
		}
		for _, digit := range strings.TrimPrefix(name, "gloo") {
			size := 1 + r.IntN(61)/60
			calls[digit-'0'] = append(calls[digit-'0'], fmt.Sprintf("%s %d allreduce n=%d", name, numbers[name], size))
		}
	}
	for _, own := range calls {
		for i := 1; i < len(own); i++ {
			if r.IntN(8) == 0 && strings.Fields(own[i-1])[0] != strings.Fields(own[i])[0] {
				own[i-1], own[i] = own[i], own[i-1]
			}
		}
		for i := 1; i < len(own); i++ {
			if strings.Contains(own[i], "peer") && r.IntN(4) == 0 {
				own[i] += " batched"
			}
		}
		ranks = append(ranks, strings.Join(own, ";"))
	}
	return ranks
}

func TestSettledCallsBearOnNoVerdict(t *testing.T) {
	r, seen := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 3000 {
		ranks := randomRun(r)
		want, all := judged(t, false, ranks...)
		got, kept := judged(t, true, ranks...)
		same := func(a, b schedule.Finding) bool { return a.Message == b.Message }
		if got.Verdict != want.Verdict || !slices.Equal(got.Suspects, want.Suspects) || got.Nodes != want.Nodes ||
			len(got.Notes) != len(want.Notes) || !slices.EqualFunc(got.Findings, want.Findings, same) {
			t.Fatalf("%q: got\n%v\nwant\n%v", ranks, got, want)
		}
		if kept < all {
			seen[fmt.Sprintf("%s, %d notes", want.Verdict, len(want.Notes))]++
		}
	}
	for _, what := range []string{"safe, 0 notes", "safe, 1 notes", "deadlock, 0 notes", "mismatch, 0 notes"} {
		if seen[what] == 0 {
			t.Errorf("no call was skipped in a run that is %s: %v", what, seen)
		}
	}
}

func TestFaultInEveryStepKeepsFewNodes(t *testing.T) {
	defer func(old int) { maxConflicts = old }(maxConflicts)
	maxConflicts = 10
	ranks := make([]string, 3)
	for rank := range ranks {
		for seq := 1; seq <= 100; seq++ {
			ranks[rank] += fmt.Sprintf("012 %d allreduce n=%d;", seq, 1+rank/2)
		}
	}
	report, nodes := judged(t, true, ranks...)
	if nodes != 12 || len(report.Findings)+report.Omitted != 100 || len(report.Suspects) != 1 || report.Nodes != 300 {
		t.Errorf("got %d nodes, %d findings omitted, and\n%v", nodes, report.Omitted, report)
	}
}
