// Device runs a graph on tensors that belong to a framework, and that never leave the GPU.
//
// Each step packs a rank's two tensors into one bucket, sums the buckets of all ranks, and
// unpacks the result into the same two tensors. The data goes up once, and down once to be
// checked.
//
// The kernels only copy, so that the example needs no CUDA compiler. A real one passes
// Buffer.Pointer and Stream.Pointer to its own CUDA code.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

//go:embed step.json
var stepJSON []byte

const steps = 5

// lengths has the elements of each input, by its node: step.json lists those first.
var lengths = []int{1000, 24}

func main() {
	ranks := flag.Int("ranks", 2, "the number of ranks, each with a GPU")
	flag.Parse()
	log.SetFlags(0)
	if err := sumInPlace(context.Background(), *ranks); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("ok: %d steps on %d ranks, with the tensors on the device throughout\n", steps, *ranks)
}

func sumInPlace(ctx context.Context, ranks int) (err error) {
	set, err := graphfile.Parse("step.json", stepJSON)
	if err != nil {
		return err
	}
	job, err := run.Prepare(ctx, set.Graph(), run.Options{
		Ranks: ranks, DeviceKernels: map[string]run.DeviceKernel{"Pack": pack, "Unpack": unpack},
	})
	if err != nil {
		return err
	}
	var own framework
	defer func() { err = errors.Join(err, job.Close(), own.close()) }() // its memory outlasts the job

	for rank := range ranks {
		if err := feed(job, &own, rank); err != nil {
			return err
		}
	}
	for range steps {
		if err := job.Step(ctx); err != nil {
			return err
		}
	}
	// The first step gives every rank 1 + 2 + ... + ranks, and each later one multiplies that.
	return own.expect(float32(float64(ranks*(ranks+1)/2) * math.Pow(float64(ranks), steps-1)))
}

// feed lends a rank's tensors to the job. It is needed only once.
func feed(job *run.Job, own *framework, rank int) error {
	device, _ := job.Device(rank)
	for node, n := range lengths {
		pointer, err := own.malloc(device.Ordinal(), slices.Repeat([]float32{float32(rank + 1)}, n))
		if err != nil {
			return err
		}
		buffer, err := device.WrapBuffer(pointer, 4*n)
		if err != nil {
			return err
		}
		input := &run.DeviceTensor{DType: tensor.Float32, Shape: tensor.Shape{int64(n)}, Buffer: buffer}
		if err := job.FeedDevice(rank, graph.NodeID(node), input); err != nil {
			return err
		}
	}
	return nil
}

// pack joins its inputs, in memory that the job owns. It returns before the GPU has copied them.
func pack(_ context.Context, c *run.DeviceCall) error {
	weights, bias := c.Inputs[0], c.Inputs[1]
	if err := c.Alloc(tensor.Float32, tensor.Shape{weights.Shape[0] + bias.Shape[0]}); err != nil {
		return err
	}
	bucket := c.Output.Buffer
	return errors.Join(
		c.Stream.Copy(bucket, weights.Buffer),
		c.Stream.Copy(bucket.Slice(weights.Buffer.Len(), bucket.Len()), bias.Buffer))
}

// unpack writes to its inputs. It may, since they are ours, and their only reader comes before it.
func unpack(_ context.Context, c *run.DeviceCall) error {
	total, weights, bias := c.Inputs[0].Buffer, c.Inputs[1].Buffer, c.Inputs[2].Buffer
	return errors.Join(
		c.Stream.Copy(weights, total.Slice(0, weights.Len())),
		c.Stream.Copy(bias, total.Slice(weights.Len(), total.Len())))
}
