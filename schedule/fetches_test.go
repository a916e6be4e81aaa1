package schedule_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat/combin"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// burdensOf returns the feeds and updates that fetching a node runs, with
// graph.None for any collective.
func burdensOf(g *graph.Graph, id graph.NodeID) map[graph.NodeID]bool {
	found := map[graph.NodeID]bool{}
	if g.Feed(id) || g.Effect(id) {
		found[id] = true
	}
	if g.Communicates(id) {
		found[graph.None] = true
	}
	for from := range g.Inputs(id) {
		maps.Copy(found, burdensOf(g, from))
	}
	return found
}

func harmless(before, after *graph.Graph) bool {
	return !slices.ContainsFunc(before.Outputs(), func(o graph.Step) bool {
		return !maps.Equal(burdensOf(before, o.Targets[0]), burdensOf(after, o.Targets[0]))
	})
}

// A plan burdens no output, and is refused only if every order would.
func TestOutputsAgainstEveryOrder(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(3, 4)), map[bool]int{}
	for range 1000 {
		s := newSketch(2)
		s.SetTraits(graph.Traits{SPMD: true})
		some := func(ids []graph.NodeID, oneIn int) []graph.NodeID {
			return slices.DeleteFunc(slices.Clone(ids), func(graph.NodeID) bool { return random.IntN(oneIn) > 0 })
		}
		var common, sources, ops []graph.NodeID
		if random.IntN(4) == 0 { // so many that the plan is checked from the side of the fetches
			for i := range 200 {
				common = append(common, s.Add(graph.Node{Name: fmt.Sprint("update", i), Effect: true}))
			}
		}
		for i := range 3 {
			sources = append(sources, s.Add(graph.Node{Name: fmt.Sprint("source", i), Feed: i > 0, Effect: i == 0}))
		}
		for _, key := range random.Perm(4) {
			producer := s.compute(0, fmt.Sprint("producer", key), append(some(sources, 3), common...)...)
			ops = append(ops, s.sum(0, fmt.Sprint(key), producer))
			if random.IntN(6) == 0 {
				s.AddOutput("local", producer)
			}
		}
		for i := range 3 {
			name := fmt.Sprint("out", i)
			s.AddOutput(name, s.compute(0, name, some(slices.Concat(ops, sources), 3)...))
		}
		g := s.graph(t)
		possible := slices.ContainsFunc(combin.Permutations(4, 4), func(order []int) bool {
			var chain graph.Patch
			for i := range 3 {
				chain = append(chain, graph.Edge{From: ops[order[i]], To: ops[order[i+1]]})
			}
			after, err := g.Apply(chain)
			return err == nil && harmless(g, after)
		})
		seen[possible]++
		opts := schedule.Options{Policy: policies[random.IntN(3)], Chain: schedule.Both}
		if !possible {
			if _, err := schedule.Serialize(g, opts); !errors.As(err, new(*schedule.Refusal)) {
				t.Fatalf("every order burdens an output, but got %v", err)
			}
			continue
		}
		if plan, edges, after := serialize(t, g, opts); !plan.Proved || !harmless(g, after) {
			t.Fatalf("the edges %v burden an output, or prove nothing", edges)
		}
	}
	if seen[true] < 50 || seen[false] < 50 {
		t.Errorf("the samples are too tame: %v", seen)
	}
}

// Ranks share the bits that stand for feeds, and these take several words.
func TestOneFeedAmongMany(t *testing.T) {
	for _, extra := range []int{0, 62, 63, 199} {
		s := newSketch(2)
		var metrics []graph.NodeID
		for rank := range 2 {
			var feeds []graph.NodeID
			for i := range 200 {
				feeds = append(feeds, s.Add(graph.Node{Name: fmt.Sprint("feed", i), Rank: rank, Feed: true}))
			}
			s.sum(rank, "grad", feeds...)
			if rank == 1 {
				feeds = slices.Delete(feeds, extra, extra+1)
			}
			metrics = append(metrics, s.sum(rank, "metric", feeds...))
		}
		s.AddOutput("metrics", metrics...)
		s.AddOutput("feed", 0)
		if plan, _, _ := serialize(t, s.graph(t), defaults); !slices.Equal(plan.Order, []string{"metric", "grad"}) {
			t.Errorf("without feed %d on one rank, got %v", extra, plan.Order)
		}
	}
}

func TestRankThatPlansAlone(t *testing.T) {
	job := func(traits graph.Traits) *graph.Graph {
		s := newSketch(2)
		s.SetTraits(traits)
		s.sum(0, "a", s.compute(0, "check"))
		s.sum(0, "b")
		return s.graph(t)
	}
	lone := graph.Traits{SPMD: true, Lone: true}
	for _, c := range []struct {
		traits           graph.Traits
		opts             schedule.Options
		first, condition string
	}{
		{lone, defaults, "a", "same collectives"},
		{lone, schedule.Options{Policy: schedule.Wave}, "b", "same graph"},
		{lone, schedule.Options{Agreed: true}, "b", ""},
		{graph.Traits{SPMD: true}, defaults, "b", ""},
	} {
		plan, _, after := serialize(t, job(c.traits), c.opts)
		proved := c.condition == ""
		if plan.Order[0] != c.first || plan.Proved != proved || strings.Contains(plan.String(), "safe") != proved ||
			!strings.Contains(plan.String(), c.condition) {
			t.Errorf("%+v with %+v: got %v in the order %v", c.traits, c.opts, plan, plan.Order)
		}
		if report, _ := schedule.Verify(after, c.opts); strings.HasPrefix(report.String(), "safe:") != proved {
			t.Errorf("%+v with %+v: got %v", c.traits, c.opts, report)
		}
	}
}

func TestOrderThatTheCompilerHasNotChosenIsNoRace(t *testing.T) {
	s := newSketch(2)
	s.SetTraits(graph.Traits{SPMD: true, Unscheduled: true})
	s.sum(0, "a")
	s.sum(0, "b")
	g := s.graph(t)
	expect(t, g, defaults, schedule.Unknown, "the compiler has not chosen")
	_, _, after := serialize(t, g, defaults)
	expect(t, after, defaults, schedule.Safe)
}

// Under Exclusive an edge would need a node that waits for the first send.
func TestSafeGraphThatNoEdgeCanPinIsLeftAlone(t *testing.T) {
	s, last := newSketch(3), graph.None
	for peer := 1; peer <= 2; peer++ {
		key := fmt.Sprint(peer)
		last = s.op(0, key, graph.Op{Kind: graph.Send, Peer: peer, Key: key, Async: true}, last)
		s.op(peer, key, graph.Op{Kind: graph.Recv, Key: key})
	}
	plan, edges, _ := serialize(t, s.graph(t), schedule.Options{Model: schedule.Exclusive})
	if len(edges) > 0 || !plan.Proved {
		t.Errorf("got %v: %v", plan, edges)
	}
}
