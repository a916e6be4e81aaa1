// Train fits a small model with an embedding table, data-parallel.
//
// A pipeline feeds it batches, a kvstore on each rank holds the variables, and the
// gradients go through the graph in step.json. Nothing in that graph orders its
// three collectives; the pipeline serializes it before it runs.
//
// It fails unless the loss falls, and the ranks end with identical variables that
// agree with those of training on one rank.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/kvstore"
	"github.com/lockstep-sched/lockstep/pipeline"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

//go:embed step.json
var stepJSON []byte

const (
	steps     = 200
	period    = 25   // steps to a line of output
	tolerance = 1e-4 // ranks add their gradients in another order than one rank does
)

func main() {
	backend := flag.String("backend", "auto", "auto, nccl or host")
	ranks := flag.Int("ranks", 2, fmt.Sprint("the number of ranks, which must divide ", batch))
	flag.Parse()
	log.SetFlags(0)
	if *ranks < 1 || batch%*ranks != 0 {
		log.Fatalf("-ranks must divide the batch of %d", batch)
	}
	parallel, err := train(*backend, *ranks)
	if err != nil {
		log.Fatal(err)
	}
	for i, loss := range parallel.losses {
		fmt.Printf("step %3d  loss %.3g\n", (i+1)*period, loss)
	}
	fmt.Printf("\n%v\n\n", parallel.report)
	single, err := train("host", 1)
	if err != nil {
		log.Fatal(err)
	}
	if err := check(parallel, single); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("ok: the variables are identical on all ranks, and within %g of training on one\n", tolerance)
}

type result struct {
	variables [][]float32 // by rank
	losses    []float64   // the mean of each period
	report    *pipeline.Report
}

func train(backend string, ranks int) (r result, err error) {
	step, err := graphfile.Parse("step.json", stepJSON)
	if err != nil {
		return r, err
	}
	stores := make([]*kvstore.Store, ranks)
	for rank := range stores {
		if stores[rank], err = newVariables(); err != nil {
			return r, err
		}
	}
	perSentence := pipeline.Spec{DType: tensor.Float32, Shape: tensor.Shape{batch}}
	r.losses = make([]float64, steps/period)
	r.report, err = pipeline.Run(context.Background(), pipeline.Config{
		Requests: steps,
		Slots:    4, // how far the data may run ahead
		Stages: []pipeline.Stage{{
			Name:   "generate",
			Do:     generate,
			Output: []pipeline.Spec{{DType: tensor.Int64, Shape: tensor.Shape{batch, length}}, perSentence},
		}, {
			Name: "step",
			Graph: &pipeline.Graph{
				Graph:   step.Graph(),
				Options: run.Options{Backend: backend, Ranks: ranks, Kernels: kernels(stores)},
				Feed:    []string{"ids", "labels"}, // split among the ranks
				Fetch:   []string{"errors"},        // and joined again
			},
			Output: []pipeline.Spec{perSentence},
		}, {
			Name: "loss",
			Do: func(_ context.Context, c *pipeline.Call) error {
				for _, e := range floats(c.In[0].Host) {
					r.losses[c.Request/period] += float64(e*e) / (batch * period)
				}
				return nil
			},
		}},
	})
	if err != nil {
		return r, err
	}
	r.variables = make([][]float32, ranks)
	for rank, s := range stores {
		if r.variables[rank], err = flatten(s); err != nil {
			return r, err
		}
	}
	return r, nil
}

// flatten returns all that a store holds, the optimizer's state included.
func flatten(s *kvstore.Store) (all []float32, err error) {
	for _, name := range s.Names() {
		meta, err := s.Meta(name)
		if err != nil {
			return nil, err
		}
		for id := range meta.Shape[0] {
			row, err := s.Pull(name, []int64{id})
			if err != nil {
				return nil, err
			}
			all = append(all, floats(row)...)
		}
	}
	return all, nil
}

func check(parallel, single result) error {
	if first, last := parallel.losses[0], parallel.losses[len(parallel.losses)-1]; last > first/10 {
		return fmt.Errorf("the loss went only from %g to %g", first, last)
	}
	for rank, variables := range parallel.variables {
		if !slices.Equal(variables, parallel.variables[0]) { // which a NaN fails too
			return fmt.Errorf("the variables of rank %d differ from those of rank 0", rank)
		}
	}
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }
	if !slices.EqualFunc(parallel.variables[0], single.variables[0], near) {
		return fmt.Errorf("the variables differ by more than %g from those of training on one rank", tolerance)
	}
	return nil
}
