//go:build cgo && linux

package gpu_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/backendtest"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// TestGPU runs on the machine's own GPUs, and needs nothing but this test binary. It
// fails, rather than skips, if asked for where there is none. The script of `make gpu-check`
// runs its parts one by one, and reports the last line that each logs.
func TestGPU(t *testing.T) {
	if os.Getenv("LOCKSTEP_GPU_TEST") != "1" {
		t.Skip("set LOCKSTEP_GPU_TEST=1 to run on real GPUs")
	}
	onOwnGPUs(t)
}

// TestGPURehearsal keeps the one-GPU path of TestGPU working.
func TestGPURehearsal(t *testing.T) {
	standin.Use(t, 1)
	setenv(t, "LOCKSTEP_STANDIN_NCCL_VERSION=22903 LOCKSTEP_STANDIN_CONCURRENT=1 LOCKSTEP_STANDIN_COPY_US=1000")
	onOwnGPUs(t)
}

func TestConformanceAcrossProcesses(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_CONCURRENT", "1")
	spawn(t, "conformance", 2, 2)
}

func onOwnGPUs(t *testing.T) {
	if _, err := gpu.Place(backend.Config{World: 1}); err != nil {
		t.Fatal(err)
	}
	setenv(t, "NCCL_SOCKET_IFNAME=lo TEST_HARDWARE=1")
	gpus, _ := nccl.DeviceCount()
	most, _ := strconv.Atoi(os.Getenv("LOCKSTEP_GPU_TEST_GPUS"))
	gpus = min(gpus, cmp.Or(most, 8))
	world := max(gpus, 2) // one rank would test no order

	t.Run("device tensors", func(t *testing.T) {
		spawn(t, "device", 2, gpus)
		t.Log("kernels and ops share borrowed memory, from step to step")
	})
	t.Run("killed rank", func(t *testing.T) {
		spawn(t, "killed", 2, gpus)
		t.Log("its peer fails, aborts, and can use its GPU again")
	})
	t.Run("processes", func(t *testing.T) {
		spawn(t, "conformance", world, gpus)
		t.Logf("the whole suite, on %d ranks", world)
	})
	t.Run("one process", func(t *testing.T) {
		if gpus == 1 {
			t.Skip("it needs two GPUs")
		}
		s := backendtest.Subject{Open: gpu.Open, World: world, Hardware: true}
		s.Run(t)
		s.RunHangs(t)
		t.Logf("the whole suite, on %d ranks", world)
	})
}

// spawn runs TestRank in a process for each rank.
func spawn(t *testing.T, role string, world, gpus int) {
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Minute)
	defer cancel()
	dir := t.TempDir()
	var ranks sync.WaitGroup
	for rank := range world {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestRank$", "-test.v", "-test.failfast")
		cmd.Env = append(os.Environ(), fmt.Sprint("TEST_RANK=", rank), fmt.Sprint("TEST_WORLD=", world),
			fmt.Sprint("TEST_GPU=", rank%gpus), "TEST_FOLDER="+dir, "TEST_ROLE="+role)
		if world > gpus { // NCCL refuses two ranks on a GPU unless it takes them for different machines
			cmd.Env = append(cmd.Env, fmt.Sprint("NCCL_HOSTID=host", rank),
				"NCCL_NET=Socket", "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1", "NCCL_NVLS_ENABLE=0")
		}
		if os.Getenv("LOCKSTEP_GPU_TEST") == "1" { // as it comes, in case the rank hangs
			cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		} else {
			cmd.Stdout = new(strings.Builder)
			cmd.Stderr = cmd.Stdout
		}
		ranks.Go(func() {
			err := cmd.Run()
			if _, missing := os.Stat(filepath.Join(dir, fmt.Sprint("passed-", rank))); missing != nil ||
				err != nil && (role != "killed" || rank == 0) {
				said, _ := cmd.Stdout.(*strings.Builder)
				t.Errorf("rank %d did not pass: %v\n%v", rank, err, cmp.Or(said, new(strings.Builder)))
				cancel()
			}
		})
	}
	ranks.Wait()
}

// A process is one rank that spawn has started.
type process struct {
	*testing.T
	rank, world, gpu int
	folder           string
}

func TestRank(t *testing.T) {
	role := map[string]func(process){
		"conformance": process.conform, "device": process.keepOnDevice, "killed": process.loseRank1,
	}[os.Getenv("TEST_ROLE")]
	if role == nil {
		t.Skip("run by other tests")
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(os.Getenv(name))
		return n
	}
	p := process{t, number("TEST_RANK"), number("TEST_WORLD"), number("TEST_GPU"), os.Getenv("TEST_FOLDER")}
	role(p)
	p.pass()
}

func (p process) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p process) pass() {
	if !p.Failed() {
		p.check(os.WriteFile(filepath.Join(p.folder, fmt.Sprint("passed-", p.rank)), nil, 0o600))
	}
}

func (p process) conform() {
	jobs := 0
	s := backendtest.Subject{World: p.world, Local: []int{p.rank}, Hardware: os.Getenv("TEST_HARDWARE") != ""}
	s.Open = func(ctx context.Context, c backend.Config) (backend.Job, error) {
		jobs++
		c.FirstGPU, c.Exchange = p.gpu, files(filepath.Join(p.folder, fmt.Sprint(jobs, "-")))
		return gpu.Open(ctx, c)
	}
	s.Meet = func(ctx context.Context) error {
		met := files(filepath.Join(p.folder, fmt.Sprint(jobs, "-met-")))
		err := met.Set(ctx, fmt.Sprint(p.rank), nil)
		for rank := 0; rank < p.world && err == nil; rank++ {
			_, err = met.Get(ctx, fmt.Sprint(rank))
		}
		return err
	}
	s.Run(p.T)
	s.RunHangs(p.T)
}

// The nodes of the graph that prepare runs.
const (
	input graph.NodeID = iota
	copied
	summed
)

func (p process) prepare(opts run.Options) *run.Job {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	b.Add(graph.Node{Name: "input"})
	b.AddEdge(input, b.Add(graph.Node{Name: "copy", Type: "Copy"}), graph.Data)
	b.AddEdge(copied, b.AddOp(graph.Node{Name: "sum"}, graph.Op{Kind: graph.AllReduce, Group: world}), graph.Data)
	g, err := b.Build()
	p.check(err)
	meeting, err := store.OpenFile(p.Context(), filepath.Join(p.folder, "store"), 2)
	p.check(err)
	opts.Backend, opts.Peers = "nccl", &run.Peers{Store: meeting, Rank: p.rank, Size: 2, LocalRank: p.gpu}
	job, err := run.Prepare(p.Context(), g, opts)
	p.check(err)
	return job
}

// keepOnDevice feeds each sum back in. The tensor is large, so that an op which did not
// wait for the kernel before it would overtake the copy.
func (p process) keepOnDevice() {
	const elements, steps = 1 << 20, 4
	job := p.prepare(run.Options{DeviceKernels: map[string]run.DeviceKernel{
		"Copy": func(_ context.Context, c *run.DeviceCall) error {
			if err := c.Alloc(tensor.Int32, c.Inputs[0].Shape); err != nil {
				return err
			}
			return c.Stream.Copy(c.Output.Buffer, c.Inputs[0].Buffer)
		},
	}})
	first, err := tensor.FromSlice(tensor.Shape{elements}, slices.Repeat([]int32{int32(1 + p.rank)}, elements))
	p.check(err)
	owner, err := nccl.OpenDevice(p.gpu)
	p.check(err)
	own, err := owner.Alloc(4 * elements)
	p.check(err)
	device, _ := job.Device(p.rank)
	borrowed, err := device.WrapBuffer(own.Pointer(), own.Len())
	p.check(errors.Join(err, own.Write(first.Bytes())))

	next := &run.DeviceTensor{DType: tensor.Int32, Shape: first.Shape(), Buffer: borrowed}
	for range steps {
		p.check(errors.Join(job.FeedDevice(p.rank, input, next), job.Step(p.Context())))
		next = job.DeviceValue(p.rank, summed)
	}
	got, err := tensor.View[int32](job.Value(p.rank, summed))
	p.check(err)
	if want := int32(3 << (steps - 1)); slices.Min(got) != want || slices.Max(got) != want {
		p.Errorf("the sums range from %d to %d, and should all be %d", slices.Min(got), slices.Max(got), want)
	}
	p.check(errors.Join(job.Close(), own.Free(), owner.Close()))
}

func (p process) loseRank1() {
	job := p.prepare(run.Options{Timeout: 3 * time.Second})
	for range 3 {
		p.check(job.Step(p.Context()))
	}
	if p.rank == 1 {
		time.Sleep(100 * time.Millisecond) // for rank 0 to be in the next sum
		p.pass()
		p.check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	}
	// NCCL notices the loss of a socket, and not that of a peer on NVLink.
	if err := job.Step(p.Context()); !errors.Is(err, run.ErrHang) &&
		(err == nil || !strings.Contains(err.Error(), "NCCL error")) {
		p.Errorf("a step without rank 1 gave %v, want a hang or an error of NCCL's", err)
	}
	p.check(job.Close())

	again, err := gpu.Open(p.Context(), backend.Config{World: 1, Groups: [][]int{{0}}, FirstGPU: p.gpu})
	p.check(err)
	ticket, err := again.Lane(0, 0).Issue([]backend.Op{{Kind: backend.Barrier}})
	p.check(err)
	p.check(errors.Join(again.Lane(0, 0).Wait(p.Context(), ticket), again.Close()))
}
