package timing_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat/combin"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// interruption has a long op that is ready at once, and a short one that is ready
// at 1 and has 10 of compute after it.
func interruption(t *testing.T) costed {
	s := newStep(true)
	s.sum("long", graph.Op{}, 20)
	s.compute("tail", 10, s.sum("short", graph.Op{}, 2, s.compute("head", 1)))
	return s.cost(t, program.Device)
}

// Only a lane that could interrupt the long op would never be idle, and end at 22.
func TestBoundLetsALaneInterruptItsOps(t *testing.T) {
	c := interruption(t)
	got := []time.Duration{c.model.Bound(), c.follow(nil, "short", "long").Time, c.follow(nil, "long", "short").Time}
	if !slices.Equal(got, []time.Duration{22, 23, 32}) {
		t.Errorf("the bound and the two orders take %v", got)
	}
}

// byPlace runs the instances in the order of their places.
func (c costed) byPlace(places []int32) *timing.Run {
	launches := c.LaunchesIn(c.Order)
	place := func(l program.LaunchID) int { return int(places[c.OpsOf(l)[0].Instance]) }
	slices.SortStableFunc(launches, func(a, b program.LaunchID) int { return place(a) - place(b) })
	return c.model.Follow(launches, nil)
}

func TestProposalsImproveOnTheListSchedule(t *testing.T) {
	for rounds, want := range map[int][]time.Duration{1: {32}, 8: {32, 23}} {
		c := interruption(t)
		var got []time.Duration
		for places := range c.model.Proposals([]int32{0, 1}, rounds) {
			got = append(got, c.byPlace(places).Time)
		}
		if !slices.Equal(got, want) {
			t.Errorf("in %d rounds the proposals take %v, want %v", rounds, got, want)
		}
	}
}

// randomStep gives two ranks the same ops, with compute, waits and batches of their own.
func randomStep(random *rand.Rand, ops int) *step {
	s, groups := newStep(false), random.Perm(ops)
	cost := func() time.Duration { return time.Duration(random.IntN(10)) }
	for s.rank = range 2 {
		var earlier []graph.NodeID
		some := func() []graph.NodeID {
			return slices.DeleteFunc(slices.Clone(earlier), func(graph.NodeID) bool { return random.IntN(4) > 0 })
		}
		for i := range ops {
			op := graph.Op{Group: graph.GroupID(groups[i] % 2)}
			input := s.compute(fmt.Sprint("make", i), cost(), some()...)
			if i < 2 && groups[0] == 0 {
				s.sum(fmt.Sprint(i), graph.Op{Group: op.Group, Batch: 1}, cost(), input)
				continue
			}
			sum := s.sum(fmt.Sprint(i), op, cost(), input)
			use := s.compute(fmt.Sprint("use", i), cost(), append(some(), sum)...)
			if random.IntN(2) == 0 {
				s.SetDone(sum, use)
			}
			earlier = append(earlier, input, sum, use)
		}
	}
	return s
}

func TestNoOrderBeatsTheBound(t *testing.T) {
	const ops, trials = 4, 300
	random, tight := rand.New(rand.NewPCG(5, 6)), 0
	for trial := range trials {
		c := randomStep(random, ops).cost(t, []program.Model{program.Device, program.Exclusive, program.Group}[trial%3])
		best := timing.Forever
		for _, order := range combin.Permutations(ops, ops) {
			places := make([]int32, ops)
			for place, instance := range order {
				places[instance] = int32(place)
			}
			if run := c.byPlace(places); run.Completed {
				best = min(best, run.Time)
			}
		}
		bound := c.model.Bound()
		if bound > best || best == timing.Forever {
			t.Fatalf("trial %d: the bound is %v, and the best order takes %v", trial, bound, best)
		}
		if bound == best {
			tight++
		}
	}
	if tight < trials/10 || tight == trials {
		t.Errorf("the bound says little, or the samples are too tame: it was reached in %d of %d", tight, trials)
	}
}
