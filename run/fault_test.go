package run_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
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
		{job(racy, racy), true, "wrong-result", nil, `"element":0`},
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
