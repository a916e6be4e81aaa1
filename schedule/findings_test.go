package schedule_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

func asJSON(t *testing.T, v any) string {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// A wanted is a finding's code, and parts of its evidence as JSON.
type wanted struct {
	code     string
	evidence []string
}

func wantFindings(t *testing.T, findings []schedule.Finding, want ...wanted) {
	t.Helper()
	if len(findings) != len(want) {
		t.Fatalf("got %d findings, want %d: %v", len(findings), len(want), findings)
	}
	for i, f := range findings {
		evidence := asJSON(t, f.Evidence)
		lacking := func(part string) bool { return !strings.Contains(evidence, part) }
		if f.Code != want[i].code || slices.ContainsFunc(want[i].evidence, lacking) {
			t.Errorf("finding %d is %s with %s, want %v", i, f.Code, evidence, want[i])
		}
	}
}

// wantSuspects takes a word of each suspect's reason, by rank.
func wantSuspects(t *testing.T, report *schedule.Report, want map[int]string) {
	t.Helper()
	wrong := func(s schedule.Suspect) bool { return want[s.Rank] == "" || !strings.Contains(s.Reason, want[s.Rank]) }
	if len(report.Suspects) != len(want) || slices.ContainsFunc(report.Suspects, wrong) {
		t.Errorf("got the suspects %v, want %v", report.Suspects, want)
	}
}

// addMismatches adds one rank's part of a job of five. Rank 1 passes another size to a,
// rank 2 leaves out b, and rank 3 passes another type to c.
func (s *sketch) addMismatches(rank int) {
	last := graph.None
	for i, key := range []string{"a", "b", "c"} {
		op := graph.Op{Kind: graph.AllReduce, Key: key, DType: tensor.Float32, Shape: tensor.Shape{8}}
		switch {
		case rank != i+1:
		case key == "a":
			op.Shape = tensor.Shape{9}
		case key == "b":
			continue
		case key == "c":
			op.DType = tensor.Int8
		}
		last = s.op(rank, key, op, last)
	}
}

var mismatches = []wanted{
	{"members-differ", []string{`"on":["size"]`, `"ranks":[0,2,3,4]`, `"ranks":[1]`, `"shape":[9]`}},
	{"member-missing", []string{`"absent":[2]`, `"name":"b"`, `"group":"world"`}},
	{"members-differ", []string{`"on":["type"]`, `"ranks":[3]`, `"dtype":"int8"`}},
}

func TestReportHoldsEveryMismatch(t *testing.T) {
	s := newSketch(5)
	for rank := range 5 {
		s.addMismatches(rank)
	}
	report := verify(t, s.graph(t), defaults)
	wantFindings(t, report.Findings, mismatches...)
	wantSuspects(t, report, map[int]string{1: "most", 2: "absent", 3: "most"})
	for i, f := range report.Findings {
		if f.Secondary != (i > 0) {
			t.Errorf("only the first is sure to happen, but finding %d has Secondary %v", i, f.Secondary)
		}
	}
}

func TestNoMajorityMakesBothSidesSuspects(t *testing.T) {
	s := newSketch(2)
	s.addMismatches(0)
	s.addMismatches(1)
	report := verify(t, s.graph(t), defaults)
	wantFindings(t, report.Findings, wanted{"members-differ", []string{`"ranks":[0]`, `"ranks":[1]`}})
	wantSuspects(t, report, map[int]string{0: "majority", 1: "majority"})
}

// Ranks 0 and 1 both send first, and ranks 2, 3 and 4 wait in a ring. Rank 5 only waits for rank 0.
func TestReportHoldsEveryDeadlock(t *testing.T) {
	for _, trace := range []bool{false, true} {
		g := inTurn(t, graph.Traits{Prefix: trace}, ">1 <1 05", ">0 <0", "23 24", "34 23", "24 34", "05")
		report := verify(t, g, schedule.Options{Model: schedule.Device})
		wantFindings(t, report.Findings,
			wanted{"wait-cycle", []string{`"ranks":[2]`, `"ranks":[3]`, `"ranks":[4]`, `"first_group":"34"`}},
			wanted{"wait-cycle", []string{`"ranks":[0]`, `"ranks":[1]`, `"forced":true`}})
		wantSuspects(t, report, map[int]string{0: "cycle", 1: "cycle", 2: "cycle", 3: "cycle", 4: "cycle"})
		if f := report.Findings[1]; f.Secondary || (f.Evidence["recorded"] == true) != trace {
			t.Errorf("as a trace %v, got %+v", trace, f)
		}
	}
}

func TestReportHoldsEveryStepGravestFirst(t *testing.T) {
	s := newSketch(2)
	s.AddStep("fine", s.sum(0, "x"), s.sum(1, "x"))
	s.AddStep("open", s.sum(0, "a"), s.sum(0, "b"), s.sum(1, "b", s.sum(1, "a")))
	s.AddStep("crossed", s.sum(0, "d", s.sum(0, "c")), s.sum(1, "c", s.sum(1, "d")))
	s.AddStep("alone", s.sum(0, "e"))
	report := verify(t, s.graph(t), defaults)
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprint(f.Step, " ", f.Kind, " ", f.Code))
	}
	want := []string{"alone mismatch member-missing", "crossed deadlock forced-swap", "open race race-to-swap"}
	if !slices.Equal(got, want) || report.Verdict != schedule.Mismatch {
		t.Errorf("got %s with %q", report.Verdict, got)
	}
	wantSuspects(t, report, map[int]string{0: "cycle", 1: "absent"})
}

// advice returns all that Verify and Serialize say of a graph.
func advice(t *testing.T, g *graph.Graph, opts schedule.Options) string {
	plan, err := schedule.Serialize(g, opts)
	return fmt.Sprint(verify(t, g, opts), err, asJSON(t, plan))
}

func TestOnlyTheCommandIsToldOfFlags(t *testing.T) {
	flag := regexp.MustCompile("--[a-z]+|`serialize ")
	race := func(s *sketch) {
		s.sum(0, "a", s.compute(0, "x"))
		s.sum(0, "b", s.compute(0, "y"))
	}
	for name, c := range map[string]struct {
		write func(*sketch)
		opts  schedule.Options
	}{
		"a race":         {write: race},
		"chained inputs": {race, schedule.Options{Chain: schedule.Inputs}},
		"no collective":  {write: func(s *sketch) { s.compute(0, "x") }},
		"a rank alone": {write: func(s *sketch) {
			race(s)
			s.SetTraits(graph.Traits{SPMD: true, Lone: true})
		}},
		"no order suits the outputs": {write: func(s *sketch) {
			for _, key := range []string{"a", "b"} {
				s.AddOutput(key, s.sum(0, key, s.Add(graph.Node{Name: "feed_" + key, Feed: true})))
			}
		}},
	} {
		s := newSketch(2)
		s.SetTraits(graph.Traits{SPMD: true})
		c.write(s)
		g := s.graph(t)
		for _, c.opts.ForCommand = range []bool{false, true} {
			if said := advice(t, g, c.opts); flag.MatchString(said) != c.opts.ForCommand {
				t.Errorf("%s, for the command %v:\n%s", name, c.opts.ForCommand, said)
			}
		}
	}
}

// refusalsOf passes each rank's own graph through the steps of run.Agree. It checks that each rank is told
// what Serialize says of the whole job, and returns what they are told.
func refusalsOf(t *testing.T, ranks int, opts schedule.Options, write func(*sketch, int)) (all []*schedule.Refusal) {
	whole, summaries := newSketch(ranks), make([][]byte, ranks)
	for rank := range ranks {
		own := newSketch(ranks)
		write(own, rank)
		write(whole, rank)
		summary, err := run.Summarize(own.graph(t))
		if err != nil {
			t.Fatal(err)
		}
		summaries[rank] = summary
	}
	answers, err := run.Decide(summaries, opts)
	if err != nil {
		t.Fatal(err)
	}
	keep := func(_ *schedule.Plan, err error) {
		refusal, ok := errors.AsType[*schedule.Refusal](err)
		if !ok {
			t.Fatalf("got %v, want a refusal", err)
		}
		all = append(all, refusal)
	}
	keep(schedule.Serialize(whole.graph(t), opts))
	for _, answer := range answers {
		keep(run.Accept(answer))
	}
	for rank, told := range all[1:] {
		if got, want := asJSON(t, told), asJSON(t, all[0]); got != want || told.Error() != all[0].Error() {
			t.Errorf("rank %d is told\n%s\nand one process\n%s", rank, got, want)
		}
	}
	return all[1:]
}

func TestRefusalKeepsItsEvidenceAcrossProcesses(t *testing.T) {
	told := refusalsOf(t, 5, defaults, (*sketch).addMismatches)
	wantFindings(t, told[4].Report.Findings, mismatches...)
	wantSuspects(t, told[4].Report, map[int]string{1: "most", 2: "absent", 3: "most"})
}

// Under Exclusive an edge would need a node that waits for one of the ops.
func TestRefusalKeepsItsObstacleAcrossProcesses(t *testing.T) {
	told := refusalsOf(t, 2, schedule.Options{Model: schedule.Exclusive}, func(s *sketch, rank int) {
		for _, key := range []string{"a", "b"} {
			s.op(rank, key, graph.Op{Kind: graph.AllReduce, Key: key, Async: true})
		}
	})
	wantFindings(t, told[1].Report.Findings, wanted{"race-to-swap", []string{`"swap":{`, `"name":"a"`, `"name":"b"`}})
	if obstacle := told[1].Obstacle; obstacle == nil || obstacle.Code != "no-order-found" {
		t.Errorf("got the obstacle %+v", obstacle)
	}
}
