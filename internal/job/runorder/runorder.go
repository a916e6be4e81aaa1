// Package runorder adds the edges to a job that is about to run. Unlike a rewrite,
// it may order the whole graph as one step, since a run executes all of it.
package runorder

import (
	"context"
	"errors"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/rankfile"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Options say how to order a job.
type Options struct {
	schedule.Options
	// Ranks, unless 0, is how many ranks are to run a graph that they all share.
	Ranks int
	// AsIs adds no edge.
	AsIs bool
	// Warn hears the warnings of a plan that is not proved, but may run.
	Warn func(warnings []string)
	// Listed hears of an input of several files, once it is read.
	Listed func(*graphfile.Set)
}

// Alone orders a job whose ranks are all in this process.
func Alone(g *graph.Graph, opts Options) (*graph.Graph, error) {
	g, err := runplan.Resize(g, opts.Ranks)
	if err != nil || opts.AsIs {
		return g, err
	}
	opts.Agreed, opts.Whole = true, true
	plan, err := schedule.Serialize(g, opts.Options)
	if err != nil {
		return nil, err
	}
	return opts.apply(g, plan)
}

// Agreed orders a job that has a process for each rank. It returns the whole job's
// graph on rank 0, and nil on the others. If it is refused, every rank is told.
func Agreed(ctx context.Context, s *launch.Session, in rankfile.Input, opts Options) (whole *graph.Graph, err error) {
	summary, err := opts.summarize(in)
	answer, _, err := s.Meet(ctx, "agree", summary, err, func(summaries [][]byte) (answers [][]byte, err error) {
		whole, err = opts.join(summaries)
		if err != nil {
			return agree.Refuse(err, s.Size)
		}
		return agree.Repeat(agree.Answer{}, s.Size)
	})
	if err == nil {
		_, err = agree.Open(answer)
	}
	return whole, err
}

// Decline takes the place of [Agreed] on a rank that has no input, so that the others
// hear why at once. It returns that cause.
func Decline(ctx context.Context, s *launch.Session, cause error) error {
	_, _, err := s.Meet(ctx, "agree", nil, cause, nil)
	return err
}

// summarize takes a rank's own file, or all the job's files if every rank has them.
func (o Options) summarize(in rankfile.Input) ([]byte, error) {
	summary, _, err := in.Summarize()
	if !errors.Is(err, rankfile.ErrNotOneFile) {
		return summary, err
	}
	in.Options.SkipShapes = o.Policy != schedule.Overlap
	set, err := in.Options.Read(in.Paths...)
	if err != nil {
		return nil, err
	}
	o.Listed(set)
	return agree.SummarizeGraph(set.Graph(), report.Audience(o.ForCommand))
}

// join returns the ordered graph of all the ranks.
func (o Options) join(summaries [][]byte) (*graph.Graph, error) {
	job, err := agree.Join(summaries, o.Policy)
	if err == nil && job.Shared {
		job.Graph, err = runplan.Resize(job.Graph, o.Ranks)
	}
	if err != nil {
		return nil, err
	}
	g := job.Graph
	if !o.AsIs {
		o.Whole = true
		plan, err := job.Serialize(o.Options)
		if err != nil {
			return nil, err
		}
		if g, err = o.apply(g, plan); err != nil {
			return nil, err
		}
	}
	return g, agree.CheckRanksToRun(g, len(summaries))
}

// apply returns g with a plan's edges, unless it is not safe to run even then.
func (o Options) apply(g *graph.Graph, plan *schedule.Plan) (*graph.Graph, error) {
	g, err := g.Apply(plan.Patch)
	if err != nil || plan.Proved {
		return g, err
	}
	// run.Prepare would refuse it too, but without the whole report.
	unsafe, err := runplan.Unsafe(g, schedule.Options{Model: o.Model, ForCommand: o.ForCommand}, false)
	if unsafe != nil {
		return nil, &schedule.Refusal{Report: unsafe}
	}
	o.Warn(plan.Warnings)
	return g, err
}
