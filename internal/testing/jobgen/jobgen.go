// Package jobgen writes lockstep JSON jobs of tensor, pipeline and data
// parallelism. A job fixes the order of its forward and backward passes, as a
// pipeline schedule does, and leaves its sends and receives unordered.
package jobgen

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// A Job is one training step.
type Job struct {
	Tensor, Pipeline, Data int // the degrees of parallelism
	Microbatches           int
	// Chunks is how many parts of the model each stage holds: 1 gives the 1F1B
	// schedule, and more the interleaved one.
	Chunks int
	// Layers is how many tensor-parallel all-reduces each pass makes.
	Layers int
	// Batches launches a send together with the next receive, where the peer does the same.
	Batches bool
	// Fault, unless empty, is planted halfway through FaultyRank.
	Fault Fault
}

// A Fault is a way in which one rank differs from the rest.
type Fault string

// The faults. Swap is a deadlock, and the others are mismatches.
const (
	Size    Fault = "size"
	DType   Fault = "dtype"
	Kind    Fault = "kind"
	Missing Fault = "missing"
	Swap    Fault = "swap"
)

// Faults lists every Fault.
var Faults = []Fault{Size, DType, Kind, Missing, Swap}

// Ranks returns the number of ranks.
func (j Job) Ranks() int { return j.Tensor * j.Pipeline * j.Data }

// FaultyRank returns the rank that gets the fault.
func (j Job) FaultyRank() int { return j.Ranks() * 2 / 3 }

func (j Job) rank(data, stage, tensor int) int { return (data*j.Pipeline+stage)*j.Tensor + tensor }

func (j Job) check() error {
	ranks := float64(j.Tensor) * float64(j.Pipeline) * float64(j.Data) // in floats, which cannot overflow
	switch {
	case min(j.Tensor, j.Pipeline, j.Data, j.Microbatches, j.Chunks, j.Layers) < 1:
		return errors.New("every count must be at least 1")
	case ranks*float64(j.Microbatches)*float64(j.Chunks)*(float64(j.Layers)+3) > 8e6:
		return errors.New("the job would have more than 16 million nodes")
	case j.Chunks > 1 && (j.Pipeline == 1 || j.Microbatches%j.Pipeline != 0):
		return errors.New("an interleaved schedule needs several stages, and microbatches in multiples of them")
	case j.Fault != "" && !slices.Contains(Faults, j.Fault):
		return fmt.Errorf("the fault %q is none of %v", j.Fault, Faults)
	case j.Fault != "" && (j.Tensor < 2 || j.Layers < 2):
		return errors.New("a fault needs at least 2 tensor-parallel ranks and 2 layers")
	}
	return nil
}

// Write writes the job as one file.
func (j Job) Write(w io.Writer) error {
	if err := j.check(); err != nil {
		return err
	}
	out := &writer{Writer: bufio.NewWriterSize(w, 1<<16)}
	out.printf("{\"lockstep\": 1,\n \"groups\": {")
	j.writeGroups(out)
	out.printf("},\n \"ranks\": [")
	stages := j.stages()
	for rank := range j.Ranks() {
		if rank > 0 {
			out.printf(",")
		}
		out.printf("\n  {\"rank\": %d, \"nodes\": [", rank)
		out.started = false
		j.writeRank(out, rank, stages)
		out.printf("]}")
	}
	out.printf("]}\n")
	return out.Flush()
}

// axes returns a rank's place, and the names of its three groups.
func (j Job) axes(rank int) (data, stage, tensor int, tp, pp, dp string) {
	data, stage, tensor = rank/j.Tensor/j.Pipeline, rank/j.Tensor%j.Pipeline, rank%j.Tensor
	tp = fmt.Sprint("tp", data*j.Pipeline+stage)
	pp = fmt.Sprint("pp", data*j.Tensor+tensor)
	dp = fmt.Sprint("dp", stage*j.Tensor+tensor)
	return data, stage, tensor, tp, pp, dp
}

func (j Job) writeGroups(out *writer) {
	var names []string
	members := map[string][]string{}
	for rank := range j.Ranks() {
		_, _, _, tp, pp, dp := j.axes(rank)
		for _, name := range []string{tp, pp, dp} {
			members[name] = append(members[name], strconv.Itoa(rank))
			if len(members[name]) == 2 {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		out.item("\n  %q: [%s]", name, strings.Join(members[name], ", "))
	}
}

const activation = `"dtype": "bfloat16", "shape": [2048, 4096]`

func (j Job) writeRank(out *writer, rank int, stages [][]pass) {
	data, stage, tensor, tp, pp, dp := j.axes(rank)
	transfer := func(op string, t transfer, inputs string) string {
		name, batch := op+"_"+t.key, ""
		if t.batch != "" {
			batch = `, "batch": "` + t.batch + `"`
		}
		out.item(`
    {"name": "%s", "op": "%s"%s, "group": "%s", "key": "%s", "peer": %d%s, %s}`,
			name, op, inputs, pp, t.key, j.rank(data, t.peer, tensor), batch, activation)
		return name
	}
	last, lastOfChunk := "", make([]string, j.Chunks)
	for i, p := range stages[stage] {
		edges, cost := "", 400
		if p.recv.key != "" {
			edges = edge("inputs", transfer("recv", p.recv, ""))
		}
		if p.backward {
			cost *= 2
		}
		out.item(`
    {"name": "%s", "op": "Layers"%s%s, "cost_us": %d}`, p.name(), edges, edge("after", last), cost)
		last = p.name()
		if j.Tensor > 1 {
			var fault Fault
			if rank == j.FaultyRank() && i == len(stages[stage])/2 {
				fault = j.Fault
			}
			last = j.writeLayers(out, p.name(), tp, fault)
		}
		if p.send.key != "" {
			transfer("send", p.send, edge("inputs", last))
		}
		lastOfChunk[p.part/j.Pipeline] = last
	}
	for chunk := 0; chunk < j.Chunks && j.Data > 1; chunk++ {
		out.item(`
    {"name": "sum_grads%d", "op": "allreduce"%s, "group": "%s", `+
			`"dtype": "float32", "shape": [1048576], "reduce": "sum"}`,
			chunk, edge("inputs", lastOfChunk[chunk]), dp)
	}
}

// writeLayers chains the all-reduces of a pass, and returns the name of the last.
func (j Job) writeLayers(out *writer, pass, group string, fault Fault) string {
	last := pass
	for layer := range j.Layers {
		op, value, number := "allreduce", activation, layer
		switch {
		case fault == Swap && layer < 2:
			number = 1 - layer
		case layer > 0:
		case fault == Size:
			value = strings.Replace(value, "2048", "2047", 1)
		case fault == DType:
			value = strings.Replace(value, "bfloat16", "float16", 1)
		case fault == Kind:
			op = "reducescatter"
		case fault == Missing:
			continue
		}
		name := pass + "/sum" + strconv.Itoa(number)
		out.item(`
    {"name": "%s", "op": "%s", "inputs": ["%s"], "group": "%s", %s, "reduce": "sum"}`, name, op, last, group, value)
		last = name
	}
	return last
}

func edge(field, name string) string {
	if name == "" {
		return ""
	}
	return `, "` + field + `": ["` + name + `"]`
}

// WriteSPMD writes one graph for all ranks: a backward pass whose gradients are
// summed in no set order.
func WriteSPMD(w io.Writer, ranks, ops int) error {
	out := &writer{Writer: bufio.NewWriter(w)}
	out.printf(`{"lockstep": 1, "groups": {"world": [`)
	for rank := range ranks {
		out.item("%d", rank)
	}
	out.printf("]},\n \"nodes\": [")
	out.started = false
	last := ""
	for i := range ops {
		grad := fmt.Sprint("grad", i)
		out.item("\n  {\"name\": %q, \"op\": \"MatMul\"%s}", grad, edge("inputs", last))
		out.item("\n  {\"name\": \"sum%d\", \"op\": \"allreduce\"%s, \"group\": \"world\", %s}",
			i, edge("inputs", grad), activation)
		last = grad
	}
	out.printf("]}\n")
	return out.Flush()
}

type writer struct {
	*bufio.Writer // keeps its first error for Flush
	started       bool
}

func (w *writer) printf(layout string, args ...any) { _, _ = fmt.Fprintf(w, layout, args...) }

// item writes an element of a list.
func (w *writer) item(layout string, args ...any) {
	if w.started {
		_ = w.WriteByte(',')
	}
	w.started = true
	w.printf(layout, args...)
}
