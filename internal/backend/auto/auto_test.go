package auto_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/auto"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

func TestChoiceRunsTheBenchmark(t *testing.T) {
	standin.Use(t, 2)
	for world, want := range map[int]auto.Choice{2: {"nccl", true, ""}, 3: {"host", true, "CUDA sees 2"}} {
		c := bench.Config(world, nil)
		job, got, err := auto.Open(t.Context(), "auto", c)
		if err != nil || got.Name != want.Name || !got.Automatic || !strings.Contains(got.NoGPU, want.NoGPU) {
			t.Fatalf("%d ranks: got %v, %v; want %v", world, got, err, want)
		}
		if results, err := bench.AllReduce(t.Context(), job, c, []int{64 << 10}); err != nil || results[0].Wrong > 0 {
			t.Errorf("%s: got %v, %v", got.Name, results, err)
		}
		job.Close()
	}
}

func TestUnavailable(t *testing.T) {
	t.Setenv("LOCKSTEP_CUDA_LIBRARY", "/no/such.so")
	for name, want := range map[string]string{
		"nccl": "CUDA driver", "mpi": "mpirun", "gloo": `"gloo"`, "auto": "need nccl or mpi",
	} {
		_, _, err := auto.Open(t.Context(), name, bench.Config(2, []int{0}))
		if !errors.Is(err, backend.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want it unavailable with %q", name, err, want)
		}
	}
}

type exchange struct{ sync.Map }

func (e *exchange) Set(_ context.Context, key string, value []byte) error {
	e.Store(key, value)
	return nil
}

func (e *exchange) Get(ctx context.Context, key string) (value []byte, err error) {
	err = poll.Until(ctx, func() (bool, error) {
		v, ok := e.Load(key)
		value, _ = v.([]byte)
		return ok, nil
	})
	return value, err
}

// Alone, rank 0 would take the one GPU, and wait for ever for rank 1 to join it.
func TestProcessesChooseAlike(t *testing.T) {
	standin.Use(t, 1)
	var (
		shared exchange
		ranks  sync.WaitGroup
	)
	for rank := range 2 {
		ranks.Go(func() {
			c := bench.Config(2, []int{rank})
			c.FirstGPU, c.Exchange = rank, &shared
			if _, _, err := auto.Open(t.Context(), "auto", c); err == nil ||
				!strings.Contains(err.Error(), "rank 1: 2 ranks need a GPU each") {
				t.Errorf("rank %d got %v", rank, err)
			}
		})
	}
	ranks.Wait()
}
