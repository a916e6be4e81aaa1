// Package mpi binds the non-blocking calls of Open MPI or MPICH, whichever
// launched the process. LOCKSTEP_MPI_LIBRARY names the library in place of the
// system's search.
//
// MPI starts once in a process. Call Shutdown before a successful exit: launchers
// take an exit without it for a crash, and end the other ranks.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Comm is a communicator; zero is none.
type Comm uintptr

// A Request is a call in progress.
type Request uintptr

// A Kind selects the MPI function of a Call.
type Kind int

// The kinds. A Send ends only once it is received.
const (
	AllReduce Kind = iota
	AllGather
	ReduceScatter
	AllToAll
	Broadcast // of the root's Out
	Reduce
	Send
	Recv
)

// A Call describes one operation. Its memory must come from Alloc, and its type
// and reduction be ones that package kernel has. An average is only summed.
type Call struct {
	Kind    Kind
	Comm    Comm
	In, Out []byte
	Count   int // at most MaxCount
	DType   tensor.DType
	Reduce  tensor.Reduction
	Peer    int // within Comm
}

// MaxCount is the most elements in a buffer: MPI counts in ints.
const MaxCount = math.MaxInt32

type library interface {
	initialize() (all Comm, rank, size int, err error)
	finalize() error
	split(c Comm, position int) (Comm, error)
	freeComm(Comm) error
	start(Call) (Request, error)
	test(Request) (bool, error)
	alloc(n int) ([]byte, error)
	free([]byte)
}

type family string

const (
	openMPI family = "Open MPI"
	mpich   family = "MPICH"
	either  family = "either"
)

var found = sync.OnceValues(func() (library, error) {
	var launcher family
	switch set := func(name string) bool { return os.Getenv(name) != "" }; {
	case set("OMPI_COMM_WORLD_SIZE"):
		launcher = openMPI
	case set("MPI_LOCALRANKID"):
		launcher = mpich
	case set("PMI_SIZE"), set("PMIX_RANK"), set("SLURM_STEP_ID"):
		launcher = either
	default:
		return nil, errors.New("MPI is not available: the process was not started by mpirun, mpiexec or srun")
	}
	lib, err := load(launcher)
	if err != nil {
		return nil, fmt.Errorf("MPI is not available: %w", err)
	}
	return lib, nil
})

// Available returns why MPI cannot be used, or nil. It does not start MPI.
func Available() error {
	_, err := found()
	return err
}

// A World is this process's place among those that were launched together. It is
// safe for concurrent use.
type World struct {
	Rank, Size int

	lib library
	all Comm

	mu      sync.Mutex  // MPI takes one call at a time
	pending int         // requests not yet done
	dead    atomic.Bool // shut down, or stuck in a call that was given up on
}

var errDead = errors.New("MPI was shut down, or is stuck in a call that timed out")

var process struct {
	once      sync.Once
	begun     atomic.Bool
	ready     chan struct{}
	world     *World
	err       error
	finalize  chan struct{}
	finalized chan error
}

// Init starts MPI, or returns the World of an earlier call.
func Init(ctx context.Context) (*World, error) {
	lib, err := found()
	if err != nil {
		return nil, err
	}
	p := &process
	p.once.Do(func() {
		p.ready, p.finalize, p.finalized = make(chan struct{}), make(chan struct{}), make(chan error, 1)
		go func() {
			runtime.LockOSThread() // the thread that starts MPI must also end it
			w := &World{lib: lib}
			if w.all, w.Rank, w.Size, p.err = lib.initialize(); p.err == nil {
				p.world = w
				p.begun.Store(true)
			}
			close(p.ready)
			<-p.finalize
			p.finalized <- lib.finalize()
		}()
	})
	select {
	case <-p.ready:
		return p.world, p.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for all ranks to start MPI: %w", context.Cause(ctx))
	}
}

// Shutdown ends MPI, together with the other ranks. It does nothing if MPI never
// started, or if a call was abandoned, which MPI has no way to cancel.
func Shutdown(ctx context.Context) error {
	p := &process
	if !p.begun.Load() || p.world.dead.Swap(true) {
		return nil
	}
	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	if p.world.pending > 0 {
		return nil
	}
	close(p.finalize)
	select {
	case err := <-p.finalized:
		return err
	case <-ctx.Done():
		return fmt.Errorf("waiting for all ranks to end MPI: %w", context.Cause(ctx))
	}
}

func (w *World) do(f func() error) error {
	if w.dead.Load() {
		return errDead
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dead.Load() {
		return errDead
	}
	return f()
}

// Alloc returns zeroed memory that MPI may hold on to, unlike Go's.
func (w *World) Alloc(n int) ([]byte, error) { return w.lib.alloc(n) }

// Free releases what Alloc returned. No unfinished call may be using it.
func (w *World) Free(p []byte) { w.lib.free(p) }

// Start begins a call.
func (w *World) Start(c Call) (r Request, err error) {
	err = w.do(func() error {
		if r, err = w.lib.start(c); err == nil {
			w.pending++
		}
		return err
	})
	return r, err
}

// Test drives MPI and reports whether the request is done, after which it is gone.
func (w *World) Test(r Request) (done bool, err error) {
	err = w.do(func() error {
		done, err = w.lib.test(r)
		if done {
			w.pending--
		}
		return err
	})
	return done, err
}

// AllGather returns each rank's data, which has one length on all and is not empty.
// It is how ranks that share nothing else find each other.
func (w *World) AllGather(ctx context.Context, own []byte) ([][]byte, error) {
	memory, err := w.Alloc((w.Size + 1) * len(own))
	if err != nil {
		return nil, err
	}
	in, out := memory[:copy(memory, own)], memory[len(own):]
	r, err := w.Start(Call{Kind: AllGather, Comm: w.all, In: in, Out: out, Count: len(own), DType: tensor.Uint8})
	if err == nil {
		err = poll.Until(ctx, func() (bool, error) { return w.Test(r) })
	}
	if err != nil {
		return nil, err // MPI may yet write to the memory
	}
	defer w.Free(memory)
	return slices.Collect(slices.Chunk(slices.Clone(out), len(own))), nil
}

// Split makes a communicator of the ranks that give a position, in that order. All
// ranks call it; those that give -1 get none.
func (w *World) Split(ctx context.Context, position int) (Comm, error) {
	// MPI_Comm_split blocks, and giving up on it leaves MPI unusable.
	var c Comm
	done := make(chan error, 1)
	go func() {
		done <- w.do(func() (err error) {
			c, err = w.lib.split(w.all, position)
			return err
		})
	}()
	select {
	case err := <-done:
		return c, err
	case <-ctx.Done():
		w.dead.Store(true)
		return 0, context.Cause(ctx)
	}
}

// FreeComm releases a communicator.
func (w *World) FreeComm(c Comm) error { return w.do(func() error { return w.lib.freeComm(c) }) }
