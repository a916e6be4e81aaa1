// Package auto opens a backend by name, or picks the best that the machine has.
package auto

import (
	"context"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/cluster"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/backend/host"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
)

// A Choice is the backend that Open used.
type Choice struct {
	Name string // "host", "nccl" or "mpi"
	// Automatic is set unless it was asked for by name. NoGPU then says why it is not "nccl".
	Automatic bool
	NoGPU     string
}

// Open starts a job on the backend "host", "nccl", "mpi" or "auto" (also ""). The
// context bounds only the opening, which may wait for other processes.
func Open(ctx context.Context, name string, c backend.Config) (job backend.Job, choice Choice, err error) {
	choice = Choice{Name: name}
	if name == "" || name == "auto" {
		if _, err := backend.NewLayout(c); err != nil {
			return nil, choice, err
		}
		if choice, err = choose(ctx, c); err != nil {
			return nil, choice, err
		}
	}
	switch choice.Name {
	case "host":
		job, err = host.Open(c)
	case "nccl":
		job, err = gpu.Open(ctx, c)
	case "mpi":
		job, err = cluster.Open(ctx, c)
	default:
		err = backend.Unavailable(fmt.Errorf("no backend is called %q; there are auto, host, nccl and mpi", name))
	}
	return job, choice, err
}

func choose(ctx context.Context, c backend.Config) (Choice, error) {
	_, noGPU := gpu.Place(c)
	spread := len(c.Ranks()) < c.World
	if spread && c.Exchange != nil {
		var err error
		if noGPU, err = agree(ctx, c, noGPU); err != nil {
			return Choice{}, fmt.Errorf("agreeing on a backend: %w", err)
		}
	}
	switch {
	case noGPU == nil:
		return Choice{Name: "nccl", Automatic: true}, nil
	case !spread:
		return Choice{"host", true, noGPU.Error()}, nil
	}
	if noMPI := mpi.Available(); noMPI != nil {
		neither := fmt.Errorf("ranks in several processes need nccl or mpi: %w; %w", noGPU, noMPI)
		return Choice{}, backend.Unavailable(neither)
	}
	return Choice{"mpi", true, noGPU.Error()}, nil
}

// agree returns the first reason that any rank has not to use a GPU. Processes
// that chose alone could choose differently, and would wait for each other.
func agree(ctx context.Context, c backend.Config, own error) (noGPU, err error) {
	const (
		ok       = "ok"
		decision = "backend/decision"
	)
	key := func(rank int) string { return fmt.Sprintf("backend/gpu/%d", rank) }
	leads := false
	for _, rank := range c.Ranks() {
		vote := ok
		if own != nil {
			vote = fmt.Sprintf("rank %d: %v", rank, own)
		}
		if err := c.Exchange.Set(ctx, key(rank), []byte(vote)); err != nil {
			return nil, err
		}
		leads = leads || rank == 0
	}
	result := []byte(ok)
	if leads {
		for rank := 0; rank < c.World && string(result) == ok; rank++ {
			if result, err = c.Exchange.Get(ctx, key(rank)); err != nil {
				return nil, fmt.Errorf("waiting for rank %d: %w", rank, err)
			}
		}
		err = c.Exchange.Set(ctx, decision, result)
	} else if result, err = c.Exchange.Get(ctx, decision); err != nil {
		err = fmt.Errorf("waiting for rank 0: %w", err)
	}
	if err != nil || string(result) == ok {
		return nil, err
	}
	return fmt.Errorf("%s", result), nil
}
