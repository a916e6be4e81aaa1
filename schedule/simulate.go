package schedule

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/plan"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
	"github.com/lockstep-sched/lockstep/internal/report"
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
	serialized, err := Serialize(g, opts)
	if err != nil {
		return nil, err
	}
	steps, err := plan.Follow(g, opts.forPlan(g), serialized.Patch)
	if err != nil {
		return nil, err
	}
	var predictions []Prediction
	informed := false
	for _, step := range steps {
		switch {
		case step.Run == nil:
			return nil, fmt.Errorf("%w: %w", ErrNoPrediction, report.Error{Cause: finding.NoOrderToSimulate{}})
		case step.Run.Time == timing.Forever:
			return nil, errors.New("the costs add up to more than 70 years")
		}
		predictions, informed = append(predictions, opts.predict(step)), informed || step.Model.Informed()
	}
	if !informed {
		return nil, fmt.Errorf("%w: %w", ErrNoPrediction, report.Error{Cause: finding.NoCosts{}})
	}
	return predictions, nil
}

func (o Options) predict(step plan.Simulation) Prediction {
	m, spans := step.Model, step.Run.Spans()
	assumed := append([]finding.Cause{m.Costs()}, explain.TimingAssumptions(step.Program)...)
	p := Prediction{
		Step: step.Name, Time: step.Run.Time, Bound: m.Bound(), Exposed: timing.Exposed(step.Graph, spans),
		Spans: make([]Span, len(spans)), Assumptions: o.audience().Lines(assumed),
	}
	for i, s := range spans {
		p.Spans[i] = Span{step.Node(s.Node), s.Lane, s.Start, s.End, m.Bases[s.Node] == timing.Given, s.Critical}
	}
	return p
}
