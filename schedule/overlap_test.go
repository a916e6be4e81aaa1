package schedule_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A layer's costs, in microseconds.
type layer struct{ backward, sum, forward int }

// training adds a backward pass, the sums of its gradients and the next forward
// pass. With no ranks it is an SPMD graph.
func training(ranks int, layers []layer) *graph.Builder {
	b := new(graph.Builder)
	b.SetTraits(graph.Traits{SPMD: ranks == 0})
	members := []int{0, 1}
	for rank := 2; rank < ranks; rank++ {
		members = append(members, rank)
	}
	world := b.AddGroup(graph.Group{Name: "world", Ranks: members})
	for rank := range max(ranks, 1) {
		costing := func(name string, i, us int) graph.Node {
			cost := time.Duration(us) * time.Microsecond
			return graph.Node{Name: fmt.Sprint(name, i), Rank: rank, Cost: cost, HasCost: true}
		}
		last, sums := graph.None, make([]graph.NodeID, len(layers))
		compute := func(n graph.Node) {
			id := b.Add(n)
			if last != graph.None {
				b.AddEdge(last, id, graph.Data)
			}
			last = id
		}
		for i, l := range slices.Backward(layers) {
			compute(costing("backward", i, l.backward))
			sums[i] = b.AddOp(costing("sum", i, l.sum), graph.Op{
				Kind: graph.AllReduce, Group: world, Key: fmt.Sprint(i), DType: tensor.Float32, Shape: tensor.Shape{4},
			})
			b.AddEdge(last, sums[i], graph.Data)
		}
		for i, l := range layers {
			compute(costing("forward", i, l.forward))
			b.AddEdge(sums[i], last, graph.Data)
		}
	}
	return b
}

func built(t testing.TB, b *graph.Builder) *graph.Graph {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func predicted(t testing.TB, g *graph.Graph, policy schedule.Policy) schedule.Prediction {
	t.Helper()
	steps, err := schedule.Simulate(g, schedule.Options{Policy: policy})
	if err != nil {
		t.Fatal(err)
	}
	return steps[0]
}

func randomLayers(random *rand.Rand, n int) []layer {
	layers := make([]layer, n)
	for i := range layers {
		layers[i] = layer{1 + random.IntN(200), 1 + random.IntN(300), 1 + random.IntN(100)}
	}
	return layers
}

// stepTime works out a training step by a formula that shares nothing with the simulator.
func stepTime(layers []layer, order []int) time.Duration {
	var lane, end int
	for _, i := range order {
		var ready, tail int
		for _, l := range layers[i:] {
			ready, tail = ready+l.backward, tail+l.forward
		}
		lane = max(lane, ready) + layers[i].sum
		end = max(end, lane+tail)
	}
	return time.Duration(end) * time.Microsecond
}

func bestStepTime(layers []layer, order []int) time.Duration {
	if len(order) == len(layers) {
		return stepTime(layers, order)
	}
	best := time.Duration(math.MaxInt64)
	for i := range layers {
		if !slices.Contains(order, i) {
			best = min(best, bestStepTime(layers, append(order, i)))
		}
	}
	return best
}

func TestOverlapAgainstEveryOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 150 {
		layers := randomLayers(random, 6)
		g := built(t, training(trial%2*3, layers))
		plan, err := schedule.Serialize(g, schedule.Options{Policy: schedule.Overlap})
		if err != nil {
			t.Fatal(err)
		}
		var order []int
		for _, key := range plan.Order {
			order = append(order, int(key[0]-'0'))
		}
		p, best := predicted(t, g, schedule.Overlap), bestStepTime(layers, nil)
		if want := stepTime(layers, order); p.Time != want || p.Time != best || p.Bound > best {
			t.Fatalf("%v in the order %v: predicted %v with the bound %v; it takes %v, and the best %v",
				layers, order, p.Time, p.Bound, want, best)
		}
	}
}

// List scheduling would start the long sum just before the urgent one is ready.
func TestOverlapLeavesALaneIdle(t *testing.T) {
	g := built(t, training(2, []layer{{1, 10, 100}, {1, 100, 1}}))
	wave, overlap := predicted(t, g, schedule.Wave), predicted(t, g, schedule.Overlap)
	const us = time.Microsecond
	if wave.Time != 212*us || wave.Exposed != 109*us ||
		overlap.Time != 113*us || overlap.Exposed != 10*us || overlap.Bound != 113*us {
		t.Errorf("wave: %+v\noverlap: %+v", wave, overlap)
	}
}

func TestPredictionsHold(t *testing.T) {
	for _, name := range []string{
		"collectives", "transfers", "async", "several waits", "cross-rank", "wide", "branches", "async branches",
		"calls", "spmd", "spmd blocks",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gains := 0
			families[name].each(t, func(t *rapid.T, s source) {
				times := predictedTimes(t, s)
				if times[schedule.Overlap] > times[schedule.Wave] {
					t.Fatalf("overlap loses: %v", times)
				}
				if times[schedule.Overlap] < times[schedule.Wave] {
					gains++
				}
			})
			if gains == 0 {
				t.Error("the samples are too tame: overlap never won")
			}
		})
	}
}

// predictedTimes checks the predictions for a sample, and returns none if it is refused.
func predictedTimes(t *rapid.T, s source) map[schedule.Policy]time.Duration {
	chain := rapid.SampledFrom([]schedule.Chain{schedule.Collectives, schedule.Both}).Draw(t, "chain")
	opts := schedule.Options{Model: schedule.Model(s.model), Chain: chain}
	times, random := map[schedule.Policy]time.Duration{}, rand.New(rand.NewPCG(1, 1))
	for _, opts.Policy = range []schedule.Policy{schedule.Wave, schedule.Overlap, schedule.Overlap} {
		g, err := s.shuffled(random).layOut().graph()
		if err != nil {
			t.Fatal(err)
		}
		steps, err := schedule.Simulate(g, opts)
		if errors.As(err, new(*schedule.Refusal)) && len(times) == 0 {
			return nil
		}
		if err != nil {
			t.Fatalf("%s: %v", opts.Policy, err)
		}
		if err := checkPrediction(g, steps[0]); err != nil {
			t.Fatalf("%s: %v in %+v", opts.Policy, err, steps[0])
		}
		if before, ok := times[opts.Policy]; ok && before != steps[0].Time {
			t.Fatalf("it takes %v, or %v when listed otherwise", before, steps[0].Time)
		}
		times[opts.Policy] = steps[0].Time
	}
	return times
}

func checkPrediction(g *graph.Graph, p schedule.Prediction) error {
	if p.Bound > p.Time || p.Exposed > p.Time {
		return errors.New("the bound or the exposed time passes the step's")
	}
	var path time.Duration
	for i, s := range p.Spans {
		if s.Critical && s.Start != path {
			return fmt.Errorf("the critical path breaks at %v", path)
		} else if s.Critical {
			path = s.End
		}
		for _, earlier := range p.Spans[:i] {
			batch := g.Op(s.Node).Batch
			sameLane := g.Rank(earlier.Node) == g.Rank(s.Node) && earlier.Lane == s.Lane
			if sameLane && earlier.End > s.Start && (batch == 0 || batch != g.Op(earlier.Node).Batch) {
				return fmt.Errorf("%v overlaps %v", s, earlier)
			}
			for from := range g.Inputs(earlier.Node) {
				if from == s.Node && !g.Op(from).Async && s.End > earlier.Start {
					return fmt.Errorf("%v starts before its input %v ends", earlier, s)
				}
			}
		}
	}
	if path != p.Time {
		return fmt.Errorf("the critical path ends at %v", path)
	}
	return nil
}

func TestOverlapSlowsNoStep(t *testing.T) {
	random, gains := rand.New(rand.NewPCG(3, 4)), 0
	for range 100 {
		// Nodes 1, 3, 5 and 7 are the sums.
		b := training(0, randomLayers(random, 4))
		b.AddStep("train", 11)
		b.AddStep("some", graph.NodeID(1+2*random.IntN(4)), graph.NodeID(1+2*random.IntN(4)))
		g := built(t, b)
		wave, err := schedule.Simulate(g, schedule.Options{})
		if err != nil {
			t.Fatal(err)
		}
		overlap, err := schedule.Simulate(g, schedule.Options{Policy: schedule.Overlap})
		if err != nil {
			t.Fatal(err)
		}
		for i := range wave {
			if overlap[i].Time > wave[i].Time {
				t.Fatalf("step %s takes %v, and %v in wave order", wave[i].Step, overlap[i].Time, wave[i].Time)
			} else if overlap[i].Time < wave[i].Time {
				gains++
			}
		}
	}
	if gains == 0 {
		t.Error("overlap never won")
	}
}

// In a shift, a rank's send and its receive have one key, yet do not meet each other.
func TestSimulateSharedTransfers(t *testing.T) {
	b := training(0, []layer{{1, 10, 100}, {1, 100, 1}})
	shift := func(kind graph.Kind) graph.NodeID {
		return b.AddOp(graph.Node{Name: kind.String(), Cost: time.Microsecond, HasCost: true},
			graph.Op{Kind: kind, Key: "shift", Pairs: [][2]int{{0, 1}}})
	}
	b.AddEdge(shift(graph.Send), shift(graph.Recv), graph.Control)
	g := built(t, b)
	wave, overlap := predicted(t, g, schedule.Wave), predicted(t, g, schedule.Overlap)
	if wave.Time != 213*time.Microsecond || overlap.Time != 113*time.Microsecond {
		t.Errorf("wave takes %v and overlap %v", wave.Time, overlap.Time)
	}
}

func TestEstimates(t *testing.T) {
	// A byte, an element and a multiply-add each take 1 ns.
	hardware := schedule.Hardware{Latency: 7, Bandwidth: 1e9, MemoryBandwidth: 4e9, FLOPS: 2e9}
	for _, c := range []struct {
		typ  string // of a compute node, or the kind of an op among 4 ranks
		out  tensor.Shape
		in   []tensor.Shape
		want time.Duration
	}{
		{"allreduce", tensor.Shape{100}, nil, 7 + 600},
		{"allgather", tensor.Shape{100}, nil, 7 + 1200},
		{"reducescatter", tensor.Shape{100}, nil, 7 + 300},
		{"broadcast", tensor.Shape{100}, nil, 7 + 400},
		{"barrier", nil, nil, 7},
		{"Add", tensor.Shape{100}, []tensor.Shape{{100}, {1}}, 201},
		{"Reshape", tensor.Shape{100}, []tensor.Shape{{100}}, 0},
		{"Add", tensor.Shape{-1}, []tensor.Shape{{-1}}, 0},
		{"MatMul", tensor.Shape{10, 30}, []tensor.Shape{{20, 10}, {20, 30}}, 10 * 20 * 30},
		{"aten.addmm.default", tensor.Shape{10, 30}, []tensor.Shape{{30}, {10, 20}, {20, 30}}, 10 * 20 * 30},
		{"Conv2D", tensor.Shape{1, 8, 8, 16}, []tensor.Shape{{1, 8, 8, 4}, {3, 3, 4, 16}}, 1024 * 3 * 3 * 4},
		{"aten::convolution", tensor.Shape{1, 16, 8, 8}, []tensor.Shape{{1, 4, 8, 8}, {16, 4, 3, 3}}, 1024 * 3 * 3 * 4},
	} {
		b := new(graph.Builder)
		b.SetTraits(graph.Traits{SPMD: true})
		b.Add(graph.Node{Name: "given", HasCost: true})
		kind, _ := graph.ParseKind(c.typ)
		id := b.AddOp(graph.Node{Name: "n", Type: c.typ, DType: tensor.Float32, Shape: c.out}, graph.Op{
			Kind: kind, Group: b.AddGroup(graph.Group{Ranks: []int{0, 1, 2, 3}}), Key: "n",
			DType: tensor.Float32, Shape: c.out,
		})
		for i, shape := range c.in {
			input := b.Add(graph.Node{Name: fmt.Sprint(i), Type: "Const", DType: tensor.Float32, Shape: shape})
			b.AddEdge(input, id, graph.Data)
		}
		steps, err := schedule.Simulate(built(t, b), schedule.Options{Hardware: hardware})
		if err != nil || steps[0].Time != c.want {
			t.Errorf("%s of %v: got %+v, %v; want %v", c.typ, c.out, steps, err, c.want)
		}
	}
}

func TestSimulateRefuses(t *testing.T) {
	g := built(t, training(0, []layer{{1, 1, 1}}))
	for want, h := range map[string]schedule.Hardware{
		"latency": {Latency: -1}, "the bandwidth": {Bandwidth: math.NaN()},
		"memory bandwidth": {MemoryBandwidth: math.Inf(1)}, "arithmetic": {FLOPS: -1},
	} {
		_, err := schedule.Simulate(g, schedule.Options{Hardware: h})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", h, err)
		}
	}
	b := training(0, []layer{{1, 1, 1}})
	for i := range 9 {
		b.Add(graph.Node{Name: fmt.Sprint(i), Cost: math.MaxInt64, HasCost: true})
	}
	_, err := schedule.Simulate(built(t, b), schedule.Options{Policy: schedule.Overlap})
	if err == nil || !strings.Contains(err.Error(), "years") {
		t.Errorf("costs that overflow: got %v", err)
	}
}

func TestABarrierIsNothingToGoOn(t *testing.T) {
	b := new(graph.Builder)
	b.SetTraits(graph.Traits{SPMD: true})
	world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	for _, kind := range []graph.Kind{graph.AllReduce, graph.Barrier} {
		b.AddOp(graph.Node{Name: kind.String()}, graph.Op{Kind: kind, Group: world, Key: kind.String()})
	}
	if steps, err := schedule.Simulate(built(t, b), schedule.Options{}); !errors.Is(err, schedule.ErrNoPrediction) {
		t.Errorf("got %+v, %v", steps, err)
	}
}

// BenchmarkOverlap plans a million nodes, and reports overlap's time over wave's.
func BenchmarkOverlap(b *testing.B) {
	for _, ranks := range []int{0, 8, 1024} {
		b.Run(fmt.Sprint("ranks=", max(ranks, 1)), func(b *testing.B) {
			g := built(b, training(ranks, randomLayers(rand.New(rand.NewPCG(1, 1)), 1_000_000/3/max(ranks, 1))))
			least := map[schedule.Policy]time.Duration{schedule.Wave: math.MaxInt64, schedule.Overlap: math.MaxInt64}
			for b.Loop() {
				for policy := range least {
					began := time.Now()
					if _, err := schedule.Serialize(g, schedule.Options{Policy: policy}); err != nil {
						b.Fatal(err)
					}
					least[policy] = min(least[policy], time.Since(began))
				}
			}
			b.ReportMetric(least[schedule.Overlap].Seconds(), "overlap-s")
			b.ReportMetric(float64(least[schedule.Overlap])/float64(least[schedule.Wave]), "overlap/wave")
		})
	}
}
