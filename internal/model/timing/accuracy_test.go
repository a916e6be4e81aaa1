package timing_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// unevenJob is a backward and a forward pass, on ranks that differ in pace.
func unevenJob(ranks, layers int) (*graph.Graph, error) {
	var b graph.Builder
	random := rand.New(rand.NewPCG(1, 1))
	members := random.Perm(ranks)
	world := b.AddGroup(graph.Group{Name: "world", Ranks: members})
	for rank := range ranks {
		node := func(name string, i, ms int) graph.Node {
			cost := time.Duration(ms*(500+random.IntN(1000))) * time.Microsecond
			return graph.Node{Name: fmt.Sprint(name, i), Rank: rank, Cost: cost, HasCost: true}
		}
		last, sums := b.Add(node("loss", 0, 1)), make([]graph.NodeID, layers)
		compute := func(n graph.Node) {
			id := b.Add(n)
			b.AddEdge(last, id, graph.Data)
			last = id
		}
		for i := layers - 1; i >= 0; i-- {
			compute(node("backward", i, 10))
			sums[i] = b.AddOp(node("sum", i, 12), graph.Op{
				Kind: graph.AllReduce, Group: world, Key: fmt.Sprint(i),
				DType: tensor.Float32, Shape: tensor.Shape{256}, Reduce: tensor.Sum,
			})
			b.AddEdge(last, sums[i], graph.Data)
		}
		for i := range layers {
			compute(node("forward", i, 5))
			b.AddEdge(sums[i], last, graph.Data)
		}
	}
	return b.Build()
}

// BenchmarkPrediction reports how a run on the host backend compares with its prediction.
func BenchmarkPrediction(b *testing.B) {
	for _, policy := range []schedule.Policy{schedule.Wave, schedule.Key, schedule.Overlap} {
		b.Run(string(policy), func(b *testing.B) {
			must := func(err error) {
				b.Helper()
				if err != nil {
					b.Fatal(err)
				}
			}
			g, err := unevenJob(4, 16)
			must(err)
			steps, err := schedule.Simulate(g, schedule.Options{Policy: policy})
			must(err)
			plan, err := schedule.Serialize(g, schedule.Options{Policy: policy})
			must(err)
			g, err = g.Apply(plan.Patch)
			must(err)
			job, err := run.Prepare(b.Context(), g, run.Options{Backend: "host"})
			must(err)
			least := time.Duration(math.MaxInt64)
			for b.Loop() {
				began := time.Now()
				must(job.Step(b.Context()))
				least = min(least, time.Since(began))
			}
			must(job.Close())
			b.ReportMetric(steps[0].Time.Seconds()*1e3, "predicted-ms")
			b.ReportMetric(float64(least)/float64(steps[0].Time), "run/predicted")
		})
	}
}
