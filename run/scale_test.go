package run_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/run"
)

func TestReportOfAHangGrowsWithTheRanks(t *testing.T) {
	const idle, barrier = `{"name":"x","op":"Add"}`, `{"name":"a","op":"barrier","group":"world"}`
	for name, nodes := range map[string]func(rank int) string{
		"half are absent": func(rank int) string { return []string{sum("a", ""), idle}[rank%2] },
		"half differ":     func(rank int) string { return []string{sum("a", ""), barrier}[rank%2] },
		"all names differ": func(rank int) string {
			return []string{sum(fmt.Sprint(rank), `,"key":"a"`), idle}[rank%2]
		},
		"all sizes differ": func(rank int) string {
			return fmt.Sprintf(`{"name":"a","op":"allreduce","group":"world","shape":[%d]}`, rank+1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Linear(t, 200, func(size int) func() {
				ranks := make([]string, size)
				for rank := range ranks {
					ranks[rank] = nodes(rank)
				}
				j := prepare(t, job(ranks...), run.Options{Replay: true, Timeout: short})
				return func() {
					fault, ok := errors.AsType[*run.Fault](j.Step(t.Context()))
					if !ok || fault.Finding.Code != "hang" || len(fault.Suspects) < size/2 {
						t.Errorf("got %v, want a hang with %d suspects or more", fault, size/2)
					}
				}
			})
		})
	}
}

func TestGroupOfTooManyRanksIsRefused(t *testing.T) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	ranks := slices.Repeat([]int{0}, 1<<16+1)
	for i := range ranks {
		ranks[i] = i
	}
	b.AddOp(graph.Node{Name: "a"}, graph.Op{Kind: graph.Barrier, Group: b.AddGroup(graph.Group{Ranks: ranks})})
	_, err := run.Prepare(t.Context(), must(b.Build()), run.Options{})
	wantError(t, err, "65537 ranks", "from 1 to 65536")
}

func TestPrepareStopsWhileCompiling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	// Once compiled, this would be refused as a mismatch.
	ranks := append(slices.Repeat([]string{sum("a", "")}, 5000), sum("b", ""))
	if _, err := run.Prepare(ctx, job(ranks...), run.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTooManyCopiesAreRefused(t *testing.T) {
	for ops, want := range map[int]string{20: "over 1048576 ops", 200: "over 8388608 nodes and edges"} {
		nodes := make([]string, ops)
		for i := range nodes {
			nodes[i] = sum(fmt.Sprint(i), `,"batch":1`)
		}
		g := parse(`{"lockstep":1,"groups":{"world":[0,1]},"nodes":[` + strings.Join(nodes, ",") + "]}")
		_, err := run.Prepare(t.Context(), g, run.Options{Ranks: 1 << 16})
		wantError(t, err, want)
	}
}
