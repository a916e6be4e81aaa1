package schedule

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// A Prediction is how one step would run in a model with one compute stream for
// each rank, and links that its lanes do not share.
type Prediction struct {
	Step string // empty if the graph has no steps
	Time time.Duration
	// Bound is a time that no order could beat, whatever the policy.
	Bound time.Duration
	// Exposed is the longest that any rank communicates while it does not compute.
	Exposed time.Duration
	// Spans holds the ops, and the compute nodes that take time, by their starts.
	Spans []Span
	// Assumptions say, first of all, which costs were given and which estimated.
	Assumptions []string
}

// A Span is the time for which a node works. An op's begins when its instance meets.
type Span struct {
	Node graph.NodeID
	// Lane numbers a rank's lanes from 0. It is -1 for a compute node.
	Lane       int
	Start, End time.Duration
	// Given says that the graph gave the cost.
	Given bool
	// Critical spans follow each other without a pause from the step's start to its end.
	Critical bool
}

// ErrNoPrediction is wrapped by the error of a graph that says too little to be simulated.
var ErrNoPrediction = errors.New("no prediction")

// Simulate orders g as [Serialize] does, and predicts how each of its steps then
// runs. The chain Inputs forces no order, and so is simulated as Both.
func Simulate(g *graph.Graph, opts Options) ([]Prediction, error) {
	if opts.Chain == Inputs {
		opts.Chain = Both
	}
	plan, err := Serialize(g, opts)
	if err != nil {
		return nil, err
	}
	var predictions []Prediction
	informed := false
	err = followPlan(g, opts, plan, func(step string, a *analysis, m *timing.Model, run *timing.Run) error {
		switch {
		case run == nil:
			return fmt.Errorf("%w: the graph does not say which ops meet, or in what order; verify tells what it lacks", ErrNoPrediction)
		case run.Time == timing.Forever:
			return errors.New("the costs add up to more than 70 years")
		}
		spans := run.Spans()
		p := Prediction{
			Step: step, Time: run.Time, Bound: m.Bound(), Exposed: timing.Exposed(g, spans), Spans: make([]Span, len(spans)),
			Assumptions: append([]string{opts.Hardware.describeCosts(m)}, a.timingAssumptions()...),
		}
		for i, s := range spans {
			p.Spans[i] = Span{s.Node, s.Lane, s.Start, s.End, m.Bases[s.Node] == timing.Given, s.Critical}
		}
		predictions, informed = append(predictions, p), informed || m.Informed()
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case !informed:
		return nil, fmt.Errorf("%w: %s", ErrNoPrediction, nothingToGoOn)
	}
	return predictions, nil
}

// followPlan simulates each step with a plan's edges. The model that it passes
// on is of the graph without them; the run is nil if the step has no order.
func followPlan(g *graph.Graph, opts Options, plan *Plan, visit func(string, *analysis, *timing.Model, *timing.Run) error) error {
	patched, err := g.Apply(plan.Patch)
	if err != nil {
		return err
	}
	for _, step := range program.Steps(g) {
		p, err := opts.lower(g, step.Live)
		if err != nil {
			return err
		}
		var (
			m   *timing.Model
			run *timing.Run
		)
		a := analyze(p.With(patched))
		if _, unorderable := a.unorderable(); !unorderable {
			m = timing.New(p, opts.Hardware.orDefault())
			if run = m.Follow(a.launchesIn(a.order(Options{}, nil)), plan.Patch); !run.Completed {
				run = nil
			}
		}
		if err := visit(step.Name, a, m, run); err != nil {
			return err
		}
	}
	return nil
}

func (a *analysis) timingAssumptions() (list []string) {
	if a.Graph.Traits().SPMD {
		list = append(list, "all ranks keep the same pace and take part in every op, so one stands for all")
		if a.PointToPoint {
			list = append(list, "no send or receive waits for its peer, so a pipeline's fill and drain are left out")
		}
	}
	if a.Loops {
		list = append(list, "each loop makes only the trips that the graph spells out")
	}
	if a.Branches {
		list = append(list, "each conditional takes its first branch")
	}
	return list
}
