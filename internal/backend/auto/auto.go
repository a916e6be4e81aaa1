// Package auto opens a backend by name, or picks the best that the machine has.
package auto

import (
	"context"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/host"
)

// A Choice is the backend that Open used.
type Choice struct {
	Name   string // "host", "nccl" or "mpi"
	Reason string // why "auto" chose it; empty if it was asked for by name
}

// Open starts a job on the backend "host", "nccl", "mpi" or "auto" (also ""). The
// context bounds only the opening, which may wait for other processes.
func Open(_ context.Context, name string, c backend.Config) (backend.Job, Choice, error) {
	choice := Choice{Name: name}
	if name == "" || name == "auto" {
		choice = Choice{"host", "it is the only backend in this build"}
	}
	if choice.Name != "host" {
		return nil, choice, fmt.Errorf("%w: %s", backend.ErrUnavailable, name)
	}
	job, err := host.Open(c)
	return job, choice, err
}
