package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

type valueID struct {
	rank int
	node graph.NodeID
}

// A value is a node's output on one rank, shared by all the steps that run it.
type value struct {
	content
	fed    bool
	op     bool
	lent   *tensor.Tensor // what Value last returned, if the job may write to it
	copies *deviceCopies
}

// A content is what one node can pass on to another.
type content struct {
	tensor *tensor.Tensor
	device *DeviceTensor // in place of tensor
	on     *gpuRank      // that holds it
	reused bool          // a later step may write to the tensor
	// lacking, if set, is the node that kept this value from being computed: one
	// with no kernel, or an op that has not finished. Using the value is an error.
	lacking *node
}

func (c content) hasValue() bool { return c.tensor != nil || c.device != nil }

// Feed makes t the value of a compute node on a local rank, in place of running
// the node, until it is fed again. A nil t ends that. The job reads t during
// steps and never writes to it, so it takes a copy of one that came from Value.
// Feed needs [Options.Tensors].
func (j *Job) Feed(rank int, node graph.NodeID, t *tensor.Tensor) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.opts.Tensors {
		return errors.New("a job can be fed only with Options.Tensors: without it, ops move test data")
	}
	v, err := j.feedable(rank, node)
	if err != nil {
		return err
	}
	if j.lent[t] {
		t = t.Clone()
	}
	v.content, v.fed = content{tensor: t}, t != nil
	return nil
}

func (j *Job) feedable(rank int, node graph.NodeID) (*value, error) {
	v := j.values[valueID{rank, node}]
	if v == nil || v.op {
		return nil, fmt.Errorf("node %d is no compute node that this process runs for rank %d", node, rank)
	}
	return v, nil
}

// Value returns a node's output on a local rank, or nil if it has none. The next
// step may overwrite it. A job that has failed or been closed has no values. A value
// on a GPU is copied to the host, and if that fails, so does the job.
func (j *Job) Value(rank int, node graph.NodeID) *tensor.Tensor {
	j.mu.Lock()
	defer j.mu.Unlock()
	v := j.values[valueID{rank, node}]
	if v == nil || j.failure != nil {
		return nil
	}
	if v.device != nil {
		t, err := new(crossing).toHost(v.content)
		if err != nil {
			_ = j.fail(err) // the next step returns it
			return nil
		}
		return t
	}
	if v.reused && v.tensor != nil {
		delete(j.lent, v.lent)
		v.lent, j.lent[v.tensor] = v.tensor, true
	}
	return v.tensor
}

// input returns the value of a node's i'th data input, which may be empty.
func (s *step) input(n *node, i int) content {
	if i >= len(n.Inputs) || n.Inputs[i] < 0 {
		return content{}
	}
	return s.nodes[n.Inputs[i]].value.content
}

// use returns an input that a kernel or an op is about to read.
func (s *step) use(n *node, i int) (content, error) {
	switch in := s.input(n, i); {
	case in.lacking == nil:
		return in, nil
	case in.lacking.Launch >= 0:
		return content{}, fmt.Errorf("it needs the result of %s, which is asynchronous and has not finished: "+
			"take the result from the node that waits for it", text.Name(in.lacking.Name))
	default:
		return content{}, fmt.Errorf("it needs the value of %s, and Options.Kernels has no kernel for its type, %q: "+
			"add one, or run.PassOn if that node should only pass on its input",
			text.Name(in.lacking.Name), in.lacking.Type)
	}
}

// output returns the value of a compute node that has just run.
func (s *step) output(n *node) content {
	for i := range n.Inputs {
		switch in := s.input(n, i); {
		case n.hasKernel() && !n.returned(in), !in.hasValue() && in.lacking == nil:
		case n.lacksKernel && in.lacking == nil:
			return content{lacking: n}
		default:
			return in
		}
	}
	if d := n.device; d != nil && d.call.Output != nil {
		return content{device: d.call.Output, on: d.gpu, reused: true}
	}
	return content{tensor: n.call.Output, reused: true}
}

// returned reports whether a node's kernel gave an input as its output.
func (n *node) returned(in content) bool {
	if n.device != nil {
		return in.device != nil && in.device == n.device.call.Output
	}
	return in.tensor != nil && in.tensor == n.call.Output
}

// onlyPasses reports whether nodes of a type do nothing to their input.
func onlyPasses(nodeType string) bool {
	name := strings.ToLower(nodeType)
	return slices.Contains([]string{"", "identity", "noop", "wait"}, name) || strings.HasSuffix(name, "done")
}

// PassOn is the kernel of a node whose value is that of its first input that has one.
func PassOn(_ context.Context, c *Call) error {
	c.Output = cmp.Or(c.Inputs...)
	return nil
}

// checkKernels refuses a kernel that would never be called, given the sorted types
// of the whole job's compute nodes.
func checkKernels[K Kernel | DeviceKernel](kernels map[string]K, types []string) error {
	for _, name := range slices.Sorted(maps.Keys(kernels)) {
		if kernels[name] == nil {
			return fmt.Errorf("the kernel for %q is nil", name)
		}
		if _, found := slices.BinarySearch(types, name); found {
			continue
		}
		hint := "; kernels go by a node's type, not its name"
		if i := text.Nearest(name, types); i >= 0 {
			hint = fmt.Sprintf(" (did you mean %q?)", types[i])
		}
		return fmt.Errorf("there is a kernel for %q, but no compute node has that type%s", name, hint)
	}
	return nil
}
