package plan

import (
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// The search for a fast order is bounded by work and not by the clock, so that
// it ends alike everywhere. A large graph gets one round.
const (
	mostRounds    = 256
	overlapBudget = 2_000_000 // tasks and edges, over all rounds
)

// fasterOrder returns an order that beats the wave order in simulation, if the
// policy asks for one; or nil.
func (d *draft) fasterOrder(p *program.Program, wave []program.NodeID, urgency []order.Urgency) []program.NodeID {
	if d.Policy != Overlap || len(p.Ops) == 0 {
		return nil
	}
	m := timing.New(p, d.Hardware)
	if !m.Informed() {
		d.warn(finding.WaveOrderKept{})
		return nil
	}
	costs := m.Costs()
	d.assumptions = append(d.assumptions, costs)
	if costs.Estimated+costs.Unknown > 0 {
		d.warn(finding.CostsGuessed{Costs: costs})
	}
	launches := p.LaunchesIn(wave)
	// The wave order is timed beside the first proposal: following an order only
	// reads the model.
	patch := d.enforcing(p, wave)
	var timed sync.WaitGroup
	var best time.Duration
	timed.Go(func() { best = timeOf(m, launches, patch) })
	defer timed.Wait()
	var fastest []program.NodeID
	for place := range m.Proposals(places(p, launches), min(max(overlapBudget/m.Size(), 1), mostRounds)) {
		nodes := order.Of(p, order.Priority{Urgency: urgency, Place: place})
		t := timeOf(m, p.LaunchesIn(nodes), d.enforcing(p, nodes))
		timed.Wait()
		if best == timing.Forever {
			return nil
		}
		if t < best {
			best, fastest = t, nodes
		}
	}
	return fastest
}

// places gives each instance its place among these launches.
func places(p *program.Program, launches []program.LaunchID) []int32 {
	places, next := dag.Filled[int32](len(p.Instances), -1), int32(0)
	for _, launch := range launches {
		for _, op := range p.OpsOf(launch) {
			if places[op.Instance] < 0 {
				places[op.Instance] = next
				next++
			}
		}
	}
	return places
}

// enforcing returns the edges that would enforce an order, where those can hold
// back more than the lanes do: a whole scope, a producer, or what follows an
// asynchronous op.
func (d *draft) enforcing(p *program.Program, nodes []program.NodeID) (patch graph.Patch) {
	if d.chained() {
		patch, _ = bridge(p, nodes, d.demand).chainInputs(Both)
	} else if p.Async || p.Scoped() {
		patch = bridge(p, nodes, d.demand).patch
	}
	return patch
}

func timeOf(m *timing.Model, launches []program.LaunchID, patch graph.Patch) time.Duration {
	if run := m.Follow(launches, patch); run.Completed {
		return run.Time
	}
	return timing.Forever
}

// overlapSteps plans a graph of several steps. The edges that speed up one may
// slow down another or leave it no order, and then the wave plan stands.
func overlapSteps(g *graph.Graph, opts Options) (*Plan, error) {
	plan, err := makePlan(g, opts)
	if err != nil {
		return nil, err
	}
	opts.Policy = Wave
	wave, err := makePlan(g, opts)
	switch {
	case err != nil || plan.Obstacle != nil:
		return wave, err
	case wave.Obstacle != nil || slices.Equal(plan.Patch, wave.Patch):
		return plan, nil
	}
	ours, err := Follow(g, opts, plan.Patch)
	if err != nil {
		return nil, err
	}
	theirs, err := Follow(g, opts, wave.Patch)
	if err != nil {
		return nil, err
	}
	for i := range ours {
		if ours[i].time() > theirs[i].time() {
			wave.Findings = append(wave.Findings, finding.Finding{Cause: finding.OverlapSlowsStep{}})
			return wave, nil
		}
	}
	return plan, nil
}

// A Simulation is one step, run with a plan's edges.
type Simulation struct {
	program.Part
	// Program and Model are of the part's graph without the edges.
	Program *program.Program
	Model   *timing.Model
	// Run is nil if the step has no order.
	Run *timing.Run
}

func (s Simulation) time() time.Duration {
	if s.Run == nil {
		return timing.Forever
	}
	return s.Run.Time
}

// Follow simulates each step of a graph with a patch's edges.
func Follow(g *graph.Graph, opts Options, patch graph.Patch) (steps []Simulation, err error) {
	patched, err := g.Apply(patch)
	if err != nil {
		return nil, err
	}
	within := program.Within(g, patch)
	for part := range program.Parts(g) {
		p, err := program.New(part.Graph, opts.Model, part.Live)
		if err != nil {
			return nil, err
		}
		s, patch, patched := Simulation{Part: part, Program: p}, within(part), patched
		if part.IsCut() {
			if patched, err = part.Graph.Apply(patch); err != nil {
				return nil, err
			}
		}
		if after := p.With(patched); prove.Orderable(after).Outcome == prove.Safe {
			s.Model = timing.New(p, opts.Hardware)
			if run := s.Model.Follow(after.LaunchesIn(order.Of(after, order.Priority{})), patch); run.Completed {
				s.Run = run
			}
		}
		steps = append(steps, s)
	}
	return steps, nil
}
