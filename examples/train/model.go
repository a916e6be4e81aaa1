package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"

	"github.com/lockstep-sched/lockstep/kvstore"
	"github.com/lockstep-sched/lockstep/pipeline"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The model scores a sentence: it sums the embeddings of its words, and takes
// the dot product with a vector of weights.
const (
	vocabulary = 200
	width      = 8  // of an embedding
	length     = 4  // of a sentence
	batch      = 48 // sentences in a step, on all ranks together
)

var onlyRow = []int64{0}

// newVariables returns one rank's variables, which start the same on all. An
// optimizer is a push handler: pushing a gradient updates the rows.
func newVariables() (*kvstore.Store, error) {
	rng := rand.New(rand.NewPCG(1, 1))
	random := func(t *tensor.Tensor) error {
		for i := range floats(t) {
			floats(t)[i] = float32(rng.NormFloat64() / 4)
		}
		return nil
	}
	s := kvstore.New()
	return s, errors.Join(
		s.Init("embedding", tensor.Float32, tensor.Shape{vocabulary, width}, nil, random),
		s.Init("weights", tensor.Float32, tensor.Shape{1, width}, nil, random),
		s.SetPushHandler("embedding", kvstore.Adagrad("embedding/state", 0.1, 1e-3)),
		s.SetPushHandler("weights", kvstore.SGD(0.02)),
	)
}

// generate makes a batch. Each word has a hidden score, and a label is their sum.
func generate(_ context.Context, c *pipeline.Call) error {
	rng := rand.New(rand.NewPCG(2, uint64(c.Request)))
	ids, labels := ints(c.Out[0].Host), floats(c.Out[1].Host)
	clear(labels)
	for i := range ids {
		ids[i] = rng.Int64N(vocabulary)
		labels[i/length] += float32(math.Sin(float64(ids[i])))
	}
	return nil
}

// kernels computes the nodes of step.json. A rank sees its share of the batch.
func kernels(variables []*kvstore.Store) map[string]run.Kernel {
	return map[string]run.Kernel{
		"PullRows": func(_ context.Context, c *run.Call) (err error) {
			c.Output, err = variables[c.Rank].Pull("embedding", ints(c.Inputs[0]))
			return err
		},
		"PullWeights": func(_ context.Context, c *run.Call) (err error) {
			c.Output, err = variables[c.Rank].Pull("weights", onlyRow)
			return err
		},
		"Errors": func(_ context.Context, c *run.Call) (err error) {
			rows, weights, labels := floats(c.Inputs[0]), floats(c.Inputs[1]), floats(c.Inputs[2])
			errs := make([]float32, len(labels))
			for i, x := range rows {
				errs[i/(length*width)] += x * weights[i%width]
			}
			for i, label := range labels {
				errs[i] -= label
			}
			c.Output, err = tensor.FromSlice(tensor.Shape{int64(len(errs))}, errs)
			return err
		},
		"GradRows": func(_ context.Context, c *run.Call) (err error) {
			errs, weights := floats(c.Inputs[0]), floats(c.Inputs[1])
			grad := make([]float32, len(errs)*length*width)
			for i := range grad {
				grad[i] = 2 * errs[i/(length*width)] * weights[i%width] / batch
			}
			c.Output, err = tensor.FromSlice(tensor.Shape{int64(len(errs) * length), width}, grad)
			return err
		},
		"GradWeights": func(_ context.Context, c *run.Call) (err error) {
			errs, rows := floats(c.Inputs[0]), floats(c.Inputs[1])
			grad := make([]float32, width)
			for i, x := range rows {
				grad[i%width] += 2 * errs[i/(length*width)] * x / batch
			}
			c.Output, err = tensor.FromSlice(tensor.Shape{1, width}, grad)
			return err
		},
		"PushRows": func(_ context.Context, c *run.Call) error {
			return variables[c.Rank].Push("embedding", ints(c.Inputs[0]), c.Inputs[1])
		},
		"PushWeights": func(_ context.Context, c *run.Call) error {
			return variables[c.Rank].Push("weights", onlyRow, c.Inputs[0])
		},
	}
}

func floats(t *tensor.Tensor) []float32 { return view[float32](t) }
func ints(t *tensor.Tensor) []int64     { return view[int64](t) }

// view panics on the wrong type, which stops the pipeline with that cause.
func view[T tensor.Element](t *tensor.Tensor) []T {
	elements, err := tensor.View[T](t)
	if err != nil {
		panic(err)
	}
	return elements
}
