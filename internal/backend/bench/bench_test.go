package bench_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/backend/host"
	"github.com/lockstep-sched/lockstep/tensor"
)

func run(ctx context.Context, wrap func(backend.Job) backend.Job, sizes ...int) ([]bench.Result, error) {
	c := bench.Config(4, nil)
	job, err := host.Open(c)
	if err != nil {
		return nil, err
	}
	defer job.Close()
	if wrap != nil {
		job = wrap(job)
	}
	return bench.AllReduce(ctx, job, c, sizes)
}

func TestBandwidths(t *testing.T) {
	results, err := run(t.Context(), nil, 8, 100000)
	if err != nil || len(results) != 2 {
		t.Fatal(results, err)
	}
	for _, r := range results {
		if r.Wrong != 0 || math.Abs(r.AlgBW*r.TimeUS*1e3/float64(r.Bytes)-1) > 1e-9 ||
			math.Abs(r.BusBW/r.AlgBW-1.5) > 1e-9 {
			t.Errorf("got %+v", r)
		}
	}
}

// A shortJob leaves out the last element of every float32 sum.
type (
	shortJob  struct{ backend.Job }
	shortLane struct{ backend.Lane }
)

func (j shortJob) Lane(rank, group int) backend.Lane { return shortLane{j.Job.Lane(rank, group)} }

func (l shortLane) Issue(batch []backend.Op) (backend.Ticket, error) {
	batch = slices.Clone(batch)
	if batch[0].DType == tensor.Float32 {
		batch[0].Count--
	}
	return l.Lane.Issue(batch)
}

func TestWrongResultsAreCounted(t *testing.T) {
	results, err := run(t.Context(), func(j backend.Job) backend.Job { return shortJob{j} }, 400)
	var table strings.Builder
	if err := errors.Join(err, bench.WriteTable(&table, results)); err != nil ||
		!strings.Contains(table.String(), ": 4 FAILED") {
		t.Errorf("got %v\n%s", err, &table)
	}
}

func TestRefusals(t *testing.T) {
	for _, size := range []int{0, -4, 6, backend.MaxBytes + 4} {
		if _, err := run(t.Context(), nil, size); err == nil {
			t.Errorf("%d bytes were accepted", size)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := run(ctx, nil, 8); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled run gave %v", err)
	}
}
