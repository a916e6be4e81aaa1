package run_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// wantFault checks a fault's code, its suspects, and a part of its evidence in JSON.
func wantFault(t *testing.T, err error, code string, suspects []int, evidence string) {
	t.Helper()
	fault, ok := errors.AsType[*run.Fault](err)
	if !ok {
		t.Errorf("got %v, want a fault", err)
		return
	}
	var ranks []int
	for _, s := range fault.Suspects {
		ranks = append(ranks, s.Rank)
	}
	got := string(must(json.Marshal(fault.Finding.Evidence)))
	if nodes := fault.Finding.Nodes; len(nodes) == 0 || !strings.Contains(fault.Finding.Message, nodes[0].Name) ||
		strings.Contains(got, `"root":-1`) {
		t.Errorf("%s has the nodes %v and the evidence %s", code, nodes, got)
	}
	if fault.Finding.Code != code || !slices.Equal(ranks, suspects) || !strings.Contains(got, evidence) {
		t.Errorf("got %s, %v and %s\nwant %s, %v and %s", fault.Finding.Code, ranks, got, code, suspects, evidence)
	}
}

func TestFaultsAreData(t *testing.T) {
	a, b := sum("a", ""), strings.Replace(sum("b", ""), "world", "other", 1)
	aThenB := a + "," + strings.Replace(b, "}", `,"after":["a"]}`, 1)
	bThenA := b + "," + sum("a", `,"after":["b"]`)
	larger, idle := strings.Replace(a, "[4]", "[5]", 1), `{"name":"x","op":"Add"}`
	racy := a + "," + sum("b", "")
	standin.Use(t, 4)
	for _, c := range []struct {
		graph    *graph.Graph
		replay   bool
		code     string
		suspects []int
		evidence string
	}{
		{job(aThenB, bThenA), true, "hang", []int{0, 1}, `"cycle":[0,1]`},
		{job(a, idle, a), true, "hang", []int{1}, `"others":[1],"ranks":[0,2]`},
		{job(a, a, larger), true, "hang", []int{2}, `"activity":"facing"`},
		{job(racy, racy), true, "wrong-result", nil,
			`"values":{"dtype":"float32","kind":"allreduce","reduce":"sum","shape":[4]}`},
		{job(racy, racy), false, "unsafe-to-run", nil, `"verdict":"racy"`},
	} {
		opts := run.Options{Replay: c.replay, Timeout: short}
		_, err := steps(t.Context(), c.graph, 1, opts)
		wantFault(t, err, c.code, c.suspects, c.evidence)
		if strings.Contains(fmt.Sprint(err), "--") {
			t.Errorf("a Go program is told to pass a flag: %v", err)
		}
		if c.code == "hang" {
			continue // TestAStallNamesARankThatHasFinished sends one across processes
		}
		opts.Timeout = 0
		for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
			opts := opts
			opts.Backend, opts.Peers = "nccl", &peers
			_, err := steps(t.Context(), c.graph, 1, opts)
			return err
		}) {
			wantFault(t, err, c.code, c.suspects, c.evidence)
		}
	}
}

func TestNotesAreDataOnEveryRank(t *testing.T) {
	standin.Use(t, 2)
	unsized := `{"name":"a","op":"allreduce","group":"world"}`
	for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		r, err := steps(t.Context(), job(unsized, unsized), 1,
			run.Options{Backend: "auto", Peers: &peers, Memory: 1024})
		var codes []string
		for _, f := range r.Findings {
			codes = append(codes, f.Code)
		}
		if want := []string{"backend-chosen", "sizes-guessed", "data-cut-short"}; !slices.Equal(codes, want) {
			t.Errorf("got %v, want %v", codes, want)
		}
		return err
	}) {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestAReplayedRaceKeepsItsAdviceApart(t *testing.T) {
	racy := sum("a", "") + "," + sum("b", "")
	g := job(racy, racy)
	race := must(schedule.Verify(g, schedule.Options{})).Findings[0]
	r := prepare(t, g, run.Options{Backend: "host", Replay: true}).Report()
	f := r.Findings[0]
	if f.Code != "race-replayed" || f.Advice != race.Advice || strings.Contains(f.Message, race.Advice) ||
		len(f.Nodes) != len(race.Nodes) || r.Replay != race.String() {
		t.Errorf("got %+v and %q for %v", f, r.Replay, race)
	}
}

func TestRootZeroReachesOtherProcesses(t *testing.T) {
	standin.Use(t, 2)
	from := func(root int) string {
		return strings.Replace(sum("a", fmt.Sprint(`,"root":`, root)), "allreduce", "broadcast", 1)
	}
	g := job(from(1), from(0))
	for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		opts := run.Options{Backend: "nccl", Peers: &peers, Replay: true, Timeout: 5 * short}
		_, err := steps(t.Context(), g, 1, opts)
		return err
	}) {
		wantFault(t, err, "hang", []int{0, 1}, `"kind":"broadcast","root":0`)
	}
}

func TestARefusalKeepsItsCauseAcrossAStore(t *testing.T) {
	a := sum("a", "")
	for rank, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		_, err := run.Agree(t.Context(), job(a, a, a), peers, schedule.Options{})
		return err
	}) {
		f, ok := schedule.FindingOf(err)
		got := string(must(json.Marshal(f.Evidence)))
		if !ok || f.Code != "ranks-differ" || got != `{"processes":2,"ranks":[0,1,2]}` {
			t.Errorf("rank %d got %v, as %+v", rank, err, f)
		}
	}
}

func TestARefusalWithinAStepKeepsItsCause(t *testing.T) {
	standin.Use(t, 2)
	load := func(_ context.Context, c *run.Call) error {
		if c.Rank == 1 {
			return report.Error{Cause: finding.UnknownGroup{Group: "dp"}}
		}
		return nil
	}
	for rank, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		opts := run.Options{Backend: "nccl", Peers: &peers, Replay: true, Kernels: map[string]run.Kernel{"Grad": load}}
		_, err := steps(t.Context(), trainer(peers.Rank, 2, 2), 1, opts)
		return err
	}) {
		if f, _ := schedule.FindingOf(err); f.Code != "unknown-group" || f.Evidence["group"] != "dp" {
			t.Errorf("rank %d got %v, as %+v", rank, err, f)
		}
	}
}
