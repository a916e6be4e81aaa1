// Jobgen prints a pipeline-parallel job in lockstep JSON. See docs/pipelines.md.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/lockstep-sched/lockstep/internal/testing/jobgen"
)

func main() {
	var j jobgen.Job
	flag.IntVar(&j.Tensor, "tensor", 1, "tensor-parallel ranks")
	flag.IntVar(&j.Pipeline, "pipeline", 4, "pipeline stages")
	flag.IntVar(&j.Data, "data", 1, "data-parallel replicas")
	flag.IntVar(&j.Microbatches, "microbatches", 8, "microbatches in a step")
	flag.IntVar(&j.Chunks, "chunks", 1, "model chunks on each stage: 1 is 1F1B, more is interleaved")
	flag.IntVar(&j.Layers, "layers", 2, "tensor-parallel all-reduces in each pass")
	flag.BoolVar(&j.Batches, "batches", false, "batch a send with the next receive where the peer does too")
	flag.StringVar((*string)(&j.Fault), "fault", "", fmt.Sprint("plant one of ", jobgen.Faults))
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := j.Write(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "jobgen:", err)
		os.Exit(2)
	}
}
