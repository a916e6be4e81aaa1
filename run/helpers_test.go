package run_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// short is the timeout of runs that should hang.
const short = 100 * time.Millisecond

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// job reads a lockstep JSON graph, given each rank's nodes. Group "world" has
// all the ranks, and so does "other".
func job(ranks ...string) *graph.Graph {
	var members, bodies []string
	for rank, nodes := range ranks {
		members = append(members, fmt.Sprint(rank))
		bodies = append(bodies, fmt.Sprintf(`{"rank":%d,"nodes":[%s]}`, rank, nodes))
	}
	return parse(fmt.Sprintf(`{"lockstep":1,"groups":{"world":[%s],"other":[%[1]s]},"ranks":[%s]}`,
		strings.Join(members, ","), strings.Join(bodies, ",")))
}

func parse(text string) *graph.Graph { return must(graphfile.Parse("job.json", []byte(text))).Graph() }

func sum(name, more string) string {
	return fmt.Sprintf(`{"name":%q,"op":"allreduce","group":"world","dtype":"float32","shape":[4]%s}`, name, more)
}

func serialized(g *graph.Graph) *graph.Graph {
	return must(g.Apply(must(schedule.Serialize(g, schedule.Options{})).Patch))
}

func prepare(t testing.TB, g *graph.Graph, opts run.Options) *run.Job {
	t.Helper()
	if opts.Backend == "" {
		opts.Backend = "host"
	}
	j, err := run.Prepare(t.Context(), g, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = j.Close() })
	return j
}

// steps runs a graph n times, and closes the job.
func steps(ctx context.Context, g *graph.Graph, n int, opts run.Options) (run.Report, error) {
	if opts.Backend == "" {
		opts.Backend = "host"
	}
	j, err := run.Prepare(ctx, g, opts)
	if err != nil {
		return run.Report{}, err
	}
	for i := 0; i < n && err == nil; i++ {
		err = j.Step(ctx)
	}
	err = cmp.Or(err, j.Close())
	return j.Report(), err
}

// each runs a function for every rank at once, as the processes of a job would.
func each(s store.Store, size int, f func(peers run.Peers) error) []error {
	errs := make([]error, size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() { errs[rank] = f(run.Peers{Store: s, Rank: rank, Size: size, LocalRank: rank}) })
	}
	ranks.Wait()
	return errs
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v\nwant an error with %q", err, part)
		}
	}
}
