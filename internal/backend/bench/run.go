package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/auto"
)

// A Sweep times an all-reduce at each of several sizes.
type Sweep struct {
	Config backend.Config // from [Config]
	Sizes  []int
	// Timeout bounds the start of the backend, and then each size.
	Timeout time.Duration
}

func (s Sweep) within(ctx context.Context, what string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.Timeout,
		fmt.Errorf("%s took longer than the timeout of %v", what, s.Timeout))
}

// Open starts a backend, as [auto.Open] does.
func (s Sweep) Open(ctx context.Context, name string) (backend.Job, auto.Choice, error) {
	ctx, cancel := s.within(ctx, "starting the backend")
	defer cancel()
	return auto.Open(ctx, name, s.Config)
}

// Run times the sizes in turn, and closes the job. With an error it returns the
// results so far. A wrong sum is an error too.
func (s Sweep) Run(ctx context.Context, job backend.Job) (results []Result, err error) {
	for i := 0; i < len(s.Sizes) && err == nil; i++ {
		timing, cancel := s.within(ctx, fmt.Sprintf("timing %d bytes", s.Sizes[i]))
		var result []Result
		result, err = AllReduce(timing, job, s.Config, s.Sizes[i:i+1])
		results = append(results, result...)
		cancel()
	}
	err = cmp.Or(err, job.Close())
	if slices.ContainsFunc(results, func(r Result) bool { return r.Wrong > 0 }) {
		err = cmp.Or(err, errors.New("some sums were wrong"))
	}
	return results, err
}
