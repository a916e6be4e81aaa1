package trace

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

// listed gives each trace the members of the groups that are named by them, such as "01".
func listed(traces []*Trace) []*Trace {
	for _, t := range traces {
		t.Listed = map[string][]int{}
		for i, g := range t.groups {
			name, gloo := strings.CutPrefix(g.Name, "gloo")
			t.groups[i].Independent = gloo
			for _, digit := range strings.Trim(name, "abcdefghijklmnopqrstuvwxyz") {
				t.Listed[g.Name] = append(t.Listed[g.Name], int(digit-'0'))
			}
		}
	}
	return traces
}

func TestRootCauses(t *testing.T) {
	terse := Limits{FinishedLeftOut: true}
	const sum1, sum2 = "world 1 allreduce", "world 2 allreduce"
	for name, c := range map[string]struct {
		limits         Limits
		size           int
		ranks          []string
		want, suspects string
	}{
		"an idle rank behind two groups": {
			ranks: []string{"01 1 barrier issued", "12 1 barrier issued", ""},
			want:  "call-never-issued", suspects: "[2]",
		},
		"two idle ranks, in groups of their own": {
			ranks: []string{"01 1 barrier issued", "", "23 1 barrier issued", ""},
			want:  "call-never-issued call-never-issued", suspects: "[1 3]",
		},
		"a call that timed out looks finished": {
			ranks: []string{"gloo01 1 barrier", ""},
			want:  "call-never-issued", suspects: "[1]",
		},
		"a root that went on alone": {
			ranks: []string{"world 1 broadcast", ""},
			want:  "call-never-issued", suspects: "[1]",
		},
		"a send that nobody receives": {
			ranks: []string{"world 1 send peer=1", ""},
			want:  "call-never-issued", suspects: "[1]",
		},
		"a rank that peers have passed": {
			ranks: []string{sum1 + " issued;" + sum2 + " issued", sum1 + ";" + sum2 + "; world 3 barrier issued"},
			want:  "rank-lags", suspects: "[0]",
		},
		"gloo has yet to mark a call that has finished": {
			ranks: []string{"gloo01 1 barrier; gloo01 2 barrier issued", "gloo01 1 barrier issued"},
			want:  "call-never-issued", suspects: "[1]",
		},
		"gloo may finish a call by failing": {
			ranks: []string{"gloo01 1 barrier issued; gloo01 2 barrier issued", "gloo01 1 barrier; gloo01 2 barrier"},
			want:  "work-unfinished",
		},
		"one that has not started": {
			ranks: []string{sum1 + " started", sum1 + " issued", sum1 + " started"},
			want:  "call-never-started", suspects: "[1]",
		},
		"all have joined": {
			ranks: []string{"01 1 barrier issued", "01 1 barrier issued; 12 1 barrier issued", "12 1 barrier issued"},
			want:  "work-unfinished",
		},
		"a trace is missing": {
			size: 3, ranks: []string{sum1 + " issued", sum1 + " issued"},
			want: "awaited-trace-missing", suspects: "[2]",
		},
		"a healthy rank's trace is missing": {
			size: 3, ranks: []string{"01 1 barrier issued; 02 1 barrier issued", ""},
			want: "call-never-issued traces-missing", suspects: "[1]",
		},
		"most traces were not given": {
			size: 8, ranks: []string{sum1 + " issued", sum1 + " issued"},
			want: "work-unfinished traces-missing",
		},
		"one waits, and most show nothing": {
			limits: terse, ranks: []string{"", "world 7 allreduce issued", "", ""},
			want: "rank-lags", suspects: "[1]",
		},
		"most wait, and one shows nothing": {
			limits: terse, ranks: []string{"", "world 7 allreduce issued", "world 7 allreduce issued"},
			want: "rank-idle", suspects: "[0]",
		},
		"a cycle, and a rank that only waits behind it": {
			ranks: []string{"01 1 barrier issued", "10 1 barrier issued", "02 1 barrier issued"},
			want:  "hang-cycle", suspects: "[0 1]",
		},
		"opposite orders": {
			ranks: []string{"01 1 barrier issued; 10 1 barrier issued", "10 1 barrier issued; 01 1 barrier issued"},
			want:  "hang-cycle", suspects: "[0 1]",
		},
		"a deadlock whose call also lacks a trace": {
			size: 3, ranks: []string{"01 1 barrier issued; " + sum1 + " issued", sum1 + " issued; 01 1 barrier issued"},
			want: "awaited-trace-missing hang-cycle", suspects: "[0 1 2]",
		},
		"a deadlock whose call also lacks an idle rank": {
			ranks: []string{"01 1 barrier issued", sum1 + " issued", ""},
			want:  "call-never-issued hang-cycle", suspects: "[0 1 2]",
		},
		"a deadlock that waits for another": {
			ranks: []string{"01 1 barrier issued", sum1 + " issued", "23 1 barrier issued", "32 1 barrier issued"},
			want:  "hang-cycle hang-cycle", suspects: "[0 1 2 3]",
		},
		"a rank that never got to the job's second world": {
			ranks: []string{sum1 + ";" + sum2 + ";" + sum1 + " issued", sum1 + ";" + sum2},
			want:  "groups-restarted call-never-issued", suspects: "[1]",
		},
		"opposite orders, which gloo allows": {
			ranks: []string{
				"gloo01 1 barrier issued; gloo10 1 barrier issued", "gloo10 1 barrier issued; gloo01 1 barrier issued",
			},
			want: "work-unfinished",
		},
		"both send first": {
			ranks: []string{
				"world 1 send peer=1 issued; world 2 recv peer=1 issued",
				"world 1 send peer=0 issued; world 2 recv peer=0 issued",
			},
			want: "hang-cycle", suspects: "[0 1]",
		},
		"a receive that may have been posted early": {
			ranks: []string{"world 1 recv peer=1 issued; " + sum1 + " issued", sum1 + " issued"},
			want:  "possible-hang-cycle",
		},
		"peers are in a later call": {
			limits: terse, ranks: []string{"01 4 barrier issued; 10 9 barrier issued", "10 9 barrier issued"},
			want: "possible-hang-cycle", suspects: "[0]",
		},
		"a rank that waits for an unknown peer is not idle": {
			ranks: []string{"world 1 recv peer=-1 issued", sum1 + " issued"},
			want:  "work-unfinished peer-unknown",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, notes := align(t, Job{Size: max(c.size, len(c.ranks)), Traces: listed(scripts(c.limits, c.ranks...))})
			suspects := strings.TrimSuffix(fmt.Sprint(notes.suspects()), "[]")
			if notes.faults() != c.want || suspects != c.suspects {
				t.Errorf("got %q with suspects %s, want %q with %s", notes.faults(), suspects, c.want, c.suspects)
			}
		})
	}
}

func TestWhoWaitsBehindACause(t *testing.T) {
	const last = "; world 1 barrier issued"
	g, notes := align(t, Job{Size: 4, Traces: listed(scripts(Limits{},
		"01 1 barrier issued"+last, "123 1 allreduce issued"+last, "123 1 allreduce issued"+last, "",
	))})
	var got []string
	for _, w := range finding.WhoWaits(only[finding.CallNeverIssued](t, notes)) {
		got = append(got, fmt.Sprint(w.Ranks, " in ", g.Name(w.Op.ID), " for ", w.For))
	}
	if want := "[1 2] in allreduce#1 for [3], [0] in barrier#1 for [1]"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

type annotator struct{ *graph.Builder }

func (a annotator) Add(c finding.Cause, nodes ...graph.NodeID) {
	a.Annotate(finding.AsNote(c, nodes...))
}

func reportOn(t *testing.T, model schedule.Model, ranks ...string) *schedule.Report {
	t.Helper()
	var b graph.Builder
	(&Job{Size: len(ranks), Traces: listed(scripts(Limits{}, ranks...))}).Align(&b, annotator{&b})
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	report, err := schedule.Verify(g, schedule.Options{Model: model})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestTheBackendSetsTheModel(t *testing.T) {
	for _, c := range []struct {
		zero, one string
		verdict   schedule.Verdict
	}{
		{"gloo01 1 barrier; gloo10 1 barrier", "gloo10 1 barrier; gloo01 1 barrier", schedule.Safe},
		{"gloo01 1 barrier; 10 1 barrier", "10 1 barrier; gloo01 1 barrier", schedule.Safe},
		{"01 1 send peer=1; 01 2 recv peer=1", "01 1 send peer=0; 01 2 recv peer=0", schedule.Safe},
		{"01 1 barrier; 10 1 barrier", "10 1 barrier; 01 1 barrier", schedule.Deadlock},
	} {
		report := reportOn(t, "", c.zero, c.one)
		if noted := len(report.Notes) == 1; report.Verdict != c.verdict || noted != (c.verdict == schedule.Safe) {
			t.Errorf("%q against %q: %v", c.zero, c.one, report)
		}
		if strict := reportOn(t, schedule.Device, c.zero, c.one); strict.Verdict != schedule.Deadlock {
			t.Errorf("%q against %q, strictly: %v", c.zero, c.one, strict)
		}
	}
}

// Rank 1 passes another size, which explains why 0 to 2 hang. Ranks 3 and 4 have a fault of their own.
func TestADisagreementExplainsOnlyItsOwnHang(t *testing.T) {
	const sum = "012 1 allreduce issued n="
	report := reportOn(t, "", sum+"8", sum+"9", sum+"8", "34 1 barrier issued", "")
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprint(f.Code, " ", f.Secondary))
	}
	want := "members-differ false, call-never-issued false"
	if strings.Join(got, ", ") != want || !strings.HasPrefix(report.String(), "mismatch: look first at ranks 1, 4\n") {
		t.Errorf("got %q in %v", got, report)
	}
}

func TestOneRankOutOfStepLeadsTheReport(t *testing.T) {
	job := Job{Size: 100}
	for rank := range job.Size {
		calls := "a 1 barrier issued; b 1 barrier issued"
		if rank == 7 {
			calls = "b 1 barrier issued; a 1 barrier issued"
		}
		job.Traces = append(job.Traces, script(rank, Limits{}, calls))
	}
	var b graph.Builder
	job.Align(&b, annotator{&b})
	g, _ := b.Build()
	report, err := schedule.Verify(g, schedule.Options{})
	if err != nil || len(report.Suspects) != 100 ||
		!strings.HasPrefix(report.String(), "deadlock: look first at rank 7\n") {
		t.Errorf("got %v, %v", report, err)
	}
}
