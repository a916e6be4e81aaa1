package run_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

// Two ranks each square their own input, and sum the squares.
func ExamplePrepare() {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	x := b.Add(graph.Node{Name: "x"})
	square := b.Add(graph.Node{Name: "square", Type: "Square"})
	total := b.AddOp(graph.Node{Name: "total"}, graph.Op{Kind: graph.AllReduce, Group: world})
	b.AddEdge(x, square, graph.Data)
	b.AddEdge(square, total, graph.Data)
	g, err := b.Build()
	check(err)

	ctx := context.Background()
	job, err := run.Prepare(ctx, g, run.Options{Tensors: true, Kernels: map[string]run.Kernel{
		"Square": func(_ context.Context, c *run.Call) error {
			c.Output = c.Inputs[0].Clone()
			values, err := tensor.View[float32](c.Output)
			for i := range values {
				values[i] *= values[i]
			}
			return err
		},
	}})
	check(err)
	for rank, values := range [][]float32{{1, 2}, {3, 4}} {
		input, err := tensor.FromSlice(tensor.Shape{2}, values)
		check(err)
		check(job.Feed(rank, x, input))
	}
	check(job.Step(ctx))
	fmt.Println(tensor.View[float32](job.Value(0, total)))
	check(job.Close())
	// Output: [10 20] <nil>
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
