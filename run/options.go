// Package run executes a graph on GPUs or CPUs, in one process or in many.
//
// A run follows the graph's edges and nothing else, so it tests the plan. Order the
// graph first, with [schedule.Serialize] or with [Agree]: one whose ranks can launch
// in different orders is refused, since it would really hang, or really mix data.
//
// [Prepare] makes the communicators and buffers once, and [Job.Step] then runs
// the graph any number of times. By default ops move test data, and every result
// is checked. With [Options.Tensors] they move what the caller's kernels compute,
// and with [Options.OnDevice] that stays on the GPUs.
//
// An op of no known size moves 1,024 elements. A gather runs as an all-gather, a scatter as an all-to-all, and a
// permute as a send with a receive. Uneven splits are padded in test data, and refused of the caller's tensors.
// Every backend takes int8, uint8, the 32-bit and 64-bit integers, float16, bfloat16, float32 and float64.
//
// No edge can cross processes. The timeout must exceed the longest compute node, and the time by which ranks may
// start or finish apart. Errors wrap [ErrUnsafe], [ErrHang], [ErrWrong] or [ErrUnavailable].
//
// On GPUs, a host kernel first waits for its rank's stream, and on a rank with an edge to another, each device
// kernel's work ends before the next node starts. If kernels outlast the timeout, [Job.Close] fails and frees
// nothing.
package run

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The errors of a job wrap these. The first three come as a [*Fault].
var (
	// ErrHang means that nothing finished for the length of the timeout.
	ErrHang = errors.New("hang")
	// ErrWrong means that an op did not return what its members put in.
	ErrWrong = errors.New("wrong")
	// ErrUnsafe means that the graph was refused, since it could hang or mix data.
	ErrUnsafe = errors.New("the graph is not safe to run")
	// ErrUnavailable means that this machine cannot run the backend.
	ErrUnavailable = backend.ErrUnavailable
)

const (
	defaultTimeout = 30 * time.Second
	defaultMemory  = 1 << 30
)

// Options adjust Prepare. The zero value is the default.
type Options struct {
	// Backend is "nccl", "host", "mpi", or "auto", which is the default.
	Backend string
	// Model decides which ops share a lane. Use the one that the graph was ordered for.
	Model schedule.Model
	// Ranks, unless 0, runs an SPMD graph on that many ranks in place of its own.
	Ranks int
	// Timeout is how long a job may make no progress. The default is 30 seconds.
	Timeout time.Duration

	// Kernels holds a kernel for each Type of compute node, and for no other type.
	// A node without one waits out its cost, and passes on its first input that has
	// a value. But among nodes that do have kernels, that is more likely a mistake: so
	// with Tensors and any kernel, using such a node's value is an error, unless it
	// only passes on or waits, as an Identity does. See [PassOn].
	Kernels map[string]Kernel
	// Tensors makes each op move the value of its first input, in place of test
	// data, and makes the result its own value. Sizes are then those of the
	// values, and may change from step to step. An op that only receives needs
	// such an input, or a type and shape in the graph. Gathering and scattering
	// work along the first dimension.
	Tensors bool
	// OnDevice keeps tensors on the GPUs: an op reads a [DeviceTensor] where it lies, and
	// leaves its result there. A value is copied only where it passes between the host and a
	// GPU, or between two ranks through an edge. It implies Tensors, and needs the nccl backend.
	OnDevice bool
	// DeviceKernels is Kernels for the types that are computed on the GPU. It implies OnDevice.
	DeviceKernels map[string]DeviceKernel
	// Memory bounds the bytes of test data in a process: the largest ops are cut
	// short to fit, and the report says so. The default is 1 GiB.
	Memory int64

	// Take gives, by name, the branch that a conditional takes or the iterations that
	// a loop runs. The default is branch 0, and as many as the graph spells out.
	// With Tensors and any kernel there is no default, since it would be a guess.
	Take map[string]int
	// Replay runs the graph as it is, whatever its verdict. If it is racy, that is
	// the run that fails.
	Replay bool
	// Trace records an Event for every op, and every compute node that takes time.
	Trace bool
	// ForCommand words advice for a user of the serialize command, who passes flags.
	ForCommand bool

	// Peers, if set, makes this process one rank of a job.
	Peers *Peers
}

// computes reports whether the job's results are those of the caller's kernels.
func (o *Options) computes() bool { return o.Tensors && len(o.Kernels)+len(o.DeviceKernels) > 0 }

func (o *Options) validate() error {
	switch {
	case o.Timeout < 0:
		return fmt.Errorf("the timeout is negative: %v", o.Timeout)
	case o.Memory < 0:
		return fmt.Errorf("the bound on memory is negative: %d", o.Memory)
	case o.OnDevice && (o.Backend == "host" || o.Backend == "mpi"):
		return fmt.Errorf("tensors can stay on the device only with the nccl backend, not with %s", o.Backend)
	}
	for _, name := range slices.Sorted(maps.Keys(o.DeviceKernels)) {
		if o.Kernels[name] != nil {
			return fmt.Errorf("%q has both a kernel and a device kernel", name)
		}
	}
	return nil
}

// A Kernel computes a node. A rank runs one kernel at a time, and ranks run side
// by side. An error or a panic fails the job. The context ends when the job does.
type Kernel func(ctx context.Context, c *Call) error

// A Call is one run of a kernel.
type Call struct {
	Node graph.NodeID
	Rank int
	// Inputs holds the value of each data input, or nil for one that has none.
	// A kernel must not write to them.
	Inputs []*tensor.Tensor
	// Output is the node's value. It starts as the kernel last left it, so a
	// kernel need allocate only once.
	Output *tensor.Tensor
}

// A Report says what a job has done so far.
type Report struct {
	Backend string `json:"backend"`
	// Reason says why "auto" chose that backend.
	Reason string `json:"reason,omitempty"`
	Ranks  int    `json:"ranks"`
	// Steps counts the calls of Step that finished, and Instances the collectives
	// and transfers in them, on all ranks.
	Steps     int `json:"steps"`
	Instances int `json:"instances"`
	// Elapsed is the time spent in Step.
	Elapsed  time.Duration `json:"-"`
	Branches []Branch      `json:"branches,omitempty"`
	// Notes say where the run departs from the graph, as in the sizes that it moves.
	Notes []string `json:"notes,omitempty"`
	// Replay is the race that is being played, if any.
	Replay string `json:"replay,omitempty"`
	// Findings hold Reason, Notes and Replay again, each with its code and its evidence.
	Findings []schedule.Finding `json:"findings"`
	Events   []Event            `json:"-"`
}

// A Branch is the way that the job takes through a conditional or a loop.
type Branch struct {
	Name string `json:"name"`
	Loop bool   `json:"loop"`
	// Taken is the branch's number, of that many; or the number of iterations, of
	// the most that the graph spells out.
	Taken int `json:"taken"`
	Of    int `json:"of"`
}

// An Event is the time for which a node held its rank's compute stream, or an op
// was first in its lane. Times count from the start of the job's first step. A device
// kernel's event ends when its work is enqueued.
type Event struct {
	Node graph.NodeID
	Name string
	Rank int
	// Lane numbers a rank's lanes from 0. It is -1 for a compute node.
	Lane       int
	Step       int
	Start, End time.Duration
}
