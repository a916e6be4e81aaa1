package schedule

import (
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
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
func (s *serializer) fasterOrder(a *analysis, wave []int32) []int32 {
	if s.opts.Policy != Overlap || len(a.Ops) == 0 {
		return nil
	}
	m := timing.New(a.Program, s.opts.Hardware.orDefault())
	if !m.Informed() {
		s.warn(nothingToGoOn + "; the wave order is kept")
		return nil
	}
	costs := s.opts.Hardware.describeCosts(m)
	if s.plan.Assumptions = appendNew(s.plan.Assumptions, costs); m.Counts[timing.Estimated]+m.Counts[timing.Unknown] > 0 {
		s.warn("the order rests on assumed " + costs)
	}
	launches := a.launchesIn(wave)
	// The wave order is timed beside the first proposal: following an order only
	// reads the model.
	patch := s.enforcing(a, wave)
	var timed sync.WaitGroup
	var best time.Duration
	timed.Go(func() { best = timeOf(m, launches, patch) })
	defer timed.Wait()
	var fastest []int32
	for place := range m.Proposals(a.places(launches), min(max(overlapBudget/m.Size(), 1), mostRounds)) {
		order := a.orderBy(&ranking{analysis: a, place: place}, s.demand)
		t := timeOf(m, a.launchesIn(order), s.enforcing(a, order))
		if timed.Wait(); best == timing.Forever {
			return nil
		}
		if t < best {
			best, fastest = t, order
		}
	}
	return fastest
}

// places gives each instance its place among these launches.
func (a *analysis) places(launches []int32) []int32 {
	places, next := dag.Filled(len(a.Instances), -1), int32(0)
	for _, launch := range launches {
		for _, op := range a.OpsOf(launch) {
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
func (s *serializer) enforcing(a *analysis, order []int32) (patch graph.Patch) {
	if chained := s.opts.Chain == Inputs || s.opts.Chain == Both; chained {
		patch, _ = a.bridgeOrder(order, s.demand).chainInputs(Both)
	} else if a.Async || a.Scoped() {
		patch = a.bridgeOrder(order, s.demand).patch
	}
	return patch
}

func timeOf(m *timing.Model, launches []int32, patch graph.Patch) time.Duration {
	if run := m.Follow(launches, patch); run.Completed {
		return run.Time
	}
	return timing.Forever
}

// overlapSteps plans a graph of several steps. The edges that speed up one may
// slow down another or leave it no order, and then the wave plan stands.
func overlapSteps(g *graph.Graph, opts Options) (*Plan, error) {
	plan, err := serialize(g, opts)
	opts.Policy = Wave
	wave, waveErr := serialize(g, opts)
	switch {
	case err != nil:
		return wave, waveErr
	case waveErr != nil || slices.Equal(plan.Patch, wave.Patch):
		return plan, nil
	}
	ours, err := stepTimes(g, opts, plan)
	if err != nil {
		return nil, err
	}
	theirs, err := stepTimes(g, opts, wave)
	if err != nil {
		return nil, err
	}
	for i := range ours {
		if ours[i] > theirs[i] {
			wave.Warnings = append(wave.Warnings, "the order that speeds up one step would slow down another; the wave order is kept")
			return wave, nil
		}
	}
	return plan, nil
}

func stepTimes(g *graph.Graph, opts Options, plan *Plan) (times []time.Duration, err error) {
	err = followPlan(g, opts, plan, func(_ string, _ *analysis, _ *timing.Model, run *timing.Run) error {
		if times = append(times, timing.Forever); run != nil {
			times[len(times)-1] = run.Time
		}
		return nil
	})
	return times, err
}
