package schedule_test

import (
	"fmt"
	"log"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// backwardPass builds what a framework would for two ranks: two gradients, each
// summed as soon as it is ready.
func backwardPass() *graph.Graph {
	var b graph.Builder
	world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	for rank := range 2 {
		loss := b.Add(graph.Node{Name: "loss", Type: "Mean", Rank: rank})
		for _, weight := range []string{"w1", "w2"} {
			grad := b.Add(graph.Node{Name: "grad/" + weight, Type: "MatMul", Rank: rank})
			sum := b.AddOp(graph.Node{Name: "sum/" + weight, Type: "AllReduce", Rank: rank}, graph.Op{
				Kind: graph.AllReduce, Group: world, Reduce: tensor.Sum,
				DType: tensor.Float32, Shape: tensor.Shape{1024},
			})
			b.AddEdge(loss, grad, graph.Data)
			b.AddEdge(grad, sum, graph.Data)
		}
	}
	g, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	return g
}

func ExampleVerify() {
	report, err := schedule.Verify(backwardPass(), schedule.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Findings[0])
	// Output:
	// racy: nothing makes the ranks agree on one order. In this run:
	//   rank 0 may issue sum/w2 before sum/w1
	//   rank 1 may issue sum/w1 before sum/w2
	// Ops pair by position, so sum/w1 meets sum/w2. Their sizes are equal: the data is corrupted, and nothing hangs.
	// schedule.Serialize adds the edges that fix one order.
}

func ExampleSerialize() {
	g := backwardPass()
	plan, err := schedule.Serialize(g, schedule.Options{})
	if err != nil {
		log.Fatal(err)
	}
	// A framework adds these to its own graph as control edges.
	for _, e := range plan.Patch {
		fmt.Printf("rank %d: %s -> %s\n", g.Rank(e.To), g.Name(e.From), g.Name(e.To))
	}
	ordered, _ := g.Apply(plan.Patch)
	report, _ := schedule.Verify(ordered, schedule.Options{})
	fmt.Println(report.Verdict)
	// Output:
	// rank 0: sum/w1 -> sum/w2
	// rank 1: sum/w1 -> sum/w2
	// safe
}

func ExampleWaves() {
	g := backwardPass()
	waves, err := schedule.Waves(g, schedule.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for i, wave := range waves {
		fmt.Print("wave ", i, ":")
		for _, id := range wave {
			if g.Rank(id) == 0 {
				fmt.Print(" ", g.Name(id))
			}
		}
		fmt.Println()
	}
	// Output:
	// wave 0: loss
	// wave 1: grad/w1 grad/w2
	// wave 2: sum/w1 sum/w2
}
