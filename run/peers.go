package run

import (
	"context"
	"errors"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/runplan"
)

// Peers places a process in a job that has one process for each rank.
type Peers struct{}

type link struct{}

func (j *Job) join(context.Context, *graph.Graph, runplan.Options, *backend.Config) error {
	return errors.New("jobs of several processes are not supported yet")
}
func (*link) finish(context.Context) error                                 { return nil }
func (*link) conclude(cause error, _ []state, _ func([]state) error) error { return cause }
