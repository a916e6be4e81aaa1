// Package gpu is the nccl backend: a GPU for each local rank, a communicator for
// each group, and a stream with a locked thread for each lane.
//
// Local rank i takes CUDA device i, unless CUDA_VISIBLE_DEVICES leaves the process just one. A barrier is an
// all-reduce of one byte, and an all-to-all is a group of sends and receives. The rest follows from how NCCL
// behaves:
//
//   - It makes a communicator collectively, and takes seconds over it. So they are made in sorted group order, with
//     30 s and 10 s more for each further group of a rank, or the job's timeout if that is longer.
//   - It connects two ranks at their first transfer, and holds back the whole batch until then. So a byte is sent
//     down each channel at the start.
//   - It runs a kernel for each communicator of a batch. So each gets a stream of its own or, under the exclusive
//     model, its turn. A collective still may not progress apart from its batch's other ops on one communicator.
//   - An abort waits for all the GPU's work, and from 2.28.3 for a batch that is connecting another communicator.
//     So each is aborted from a thread of its own, and if NCCL blocks all the same, it is left behind after 20 s.
//   - Members that disagree may get wrong data, and a small send may be buffered. So package run checks its
//     results.
//
// # Launching and aborting
//
// NCCL's guide allows an abort only while no call is in progress, and so recommends non-blocking communicators. But
// each launch on one starts a thread (ncclGroupEndInternal, in group.cc). So each group has a non-blocking parent,
// made with splitShare, whose joining can be aborted, and a blocking child that takes every launch.
//
// A launch blocks only while NCCL connects to a peer, so most hangs are on the GPU, and the lane aborts both
// itself. If its thread is still inside NCCL 100 ms after the job has failed, another thread aborts the parent. The
// two share an abort flag, so the launch returns, and nothing that it uses is freed under it. That they share it
// comes from NCCL's source (init.cc), and not from its guide; the GPU check tries it.
//
// Before NCCL 2.20, and with NCCL_COMM_BLOCKING=0 or NCCL_COMM_SPLIT_SHARE_RESOURCES=0, launches are non-blocking.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
)

// stuckAfter bounds the end of any one communicator. NCCL can block even in an abort,
// and always does while it waits for a peer to join if NCCL_COMM_BLOCKING=1.
var stuckAfter = 2 * closeTimeout

// ErrStuck is wrapped by the error of a Close that left NCCL behind.
var ErrStuck = errors.New("NCCL did not let go")

type job struct {
	backend.Failure
	layout     *backend.Layout
	ranks      map[int]*rank
	lanes      map[backend.LaneID]*lane
	spin       bool // whether each lane's thread and its waiter can have a core
	waiterSpin time.Duration
	keepsFreed bool // until Trim

	issuing     sync.RWMutex // held exclusively to keep the lanes idle
	threads     sync.WaitGroup
	commsClosed atomic.Int32
	close       func() error
}

// Place returns the CUDA ordinal for each of c's local ranks. Its error, which
// wraps backend.ErrUnavailable, says what this machine lacks.
func Place(c backend.Config) ([]int, error) {
	version, ncclErr := nccl.Version()
	gpus, cudaErr := nccl.DeviceCount()
	local := len(c.Ranks())
	// NCCL takes processes with different host IDs for different machines.
	share := os.Getenv("NCCL_MULTI_RANK_GPU_ENABLE") == "1" && version >= 23000 ||
		os.Getenv("NCCL_HOSTID") != "" && local == 1
	var err error
	switch {
	case cudaErr != nil:
		err = cudaErr
	case ncclErr != nil:
		err = ncclErr
	case gpus == 0:
		err = errors.New("CUDA sees no GPU")
	case c.FirstGPU < 0:
		err = fmt.Errorf("there is no GPU %d", c.FirstGPU)
	case gpus == 1 && local == 1 && c.World > 1 && os.Getenv("CUDA_VISIBLE_DEVICES") != "":
		// The launcher gave each process a GPU of its own. If it did not, NCCL will say.
	case c.FirstGPU+local > gpus && !share:
		err = fmt.Errorf("%d ranks need a GPU each, and CUDA sees %d "+
			"(NCCL 2.30 and later share one if NCCL_MULTI_RANK_GPU_ENABLE=1)", c.FirstGPU+local, gpus)
	}
	if err != nil {
		return nil, backend.Unavailable(err)
	}
	ordinals := make([]int, local)
	for i := range ordinals {
		ordinals[i] = (c.FirstGPU + i) % gpus
	}
	return ordinals, nil
}

// Open starts a job, and returns once every group's members have joined it.
func Open(ctx context.Context, c backend.Config) (backend.Job, error) {
	layout, err := backend.NewLayout(c)
	if err != nil {
		return nil, err
	}
	ordinals, err := Place(c)
	if err != nil {
		return nil, err
	}
	ids, err := exchangeIDs(ctx, layout)
	if err != nil {
		return nil, err
	}
	j := &job{layout: layout, ranks: map[int]*rank{}, lanes: map[backend.LaneID]*lane{}}
	j.close = sync.OnceValue(j.shutDown)
	if err := j.start(ctx, ordinals, ids); err != nil {
		j.Abort(err)
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

// exchangeIDs returns an ID for each group with a local member. A group's first
// member makes it. All are published before any is awaited, so no wait can cycle.
func exchangeIDs(ctx context.Context, l *backend.Layout) ([]nccl.ID, error) {
	local := func(rank int) bool { return slices.Contains(l.Local, rank) }
	remote := func(rank int) bool { return !local(rank) }
	key := func(group int) string { return fmt.Sprintf("nccl/id/%d", group) }
	ids := make([]nccl.ID, len(l.Groups))
	for g, members := range l.Groups {
		split := slices.ContainsFunc(members, local) && slices.ContainsFunc(members, remote)
		if split && l.Exchange == nil {
			return nil, fmt.Errorf("group %v spans processes, and there is no store to pass its NCCL ID through",
				members)
		}
		if remote(members[0]) {
			continue
		}
		var err error
		if ids[g], err = nccl.NewID(); err == nil && split {
			err = l.Exchange.Set(ctx, key(g), ids[g][:])
		}
		if err != nil {
			return nil, fmt.Errorf("publishing the NCCL ID of group %v: %w", members, err)
		}
	}
	for g, members := range l.Groups {
		if local(members[0]) || !slices.ContainsFunc(members, local) {
			continue
		}
		value, err := l.Exchange.Get(ctx, key(g))
		if err == nil && len(value) != len(ids[g]) {
			err = fmt.Errorf("got %d bytes, not %d", len(value), len(ids[g]))
		}
		if err != nil {
			return nil, fmt.Errorf("waiting for rank %d to publish the NCCL ID of group %v: %w",
				members[0], members, err)
		}
		ids[g] = nccl.ID(value)
	}
	return ids, nil
}

func (j *job) start(ctx context.Context, ordinals []int, ids []nccl.ID) error {
	for i, id := range j.layout.Local {
		device, err := nccl.OpenDevice(ordinals[i])
		if err != nil {
			return err
		}
		r := &rank{job: j, id: id, device: device, comms: make([]*nccl.Comm, len(ids)), buffers: map[*buffer]struct{}{}}
		j.ranks[id] = r
	}
	for _, id := range j.layout.Lanes() {
		l, err := newLane(j.ranks[id.Rank], id)
		if err != nil {
			return err
		}
		j.lanes[id] = l
	}
	j.spin, j.waiterSpin = 2*len(j.lanes) <= runtime.GOMAXPROCS(0), spinFor
	if 4*len(j.lanes) <= runtime.GOMAXPROCS(0) {
		j.waiterSpin = watchFor
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var joining sync.WaitGroup
	for _, r := range j.ranks {
		joining.Go(func() {
			if err := r.start(ctx, ids); err != nil {
				j.Abort(err)
				cancel(err)
			}
		})
	}
	joining.Wait()
	return j.Err()
}

func (j *job) Lane(rank, group int) backend.Lane {
	return backend.FindLane(j.layout, j.lanes, rank, group)
}

func (j *job) Close() error { return j.close() }

func (j *job) shutDown() error {
	j.Abort(backend.ErrClosed)
	if !j.awaitThreads() {
		return fmt.Errorf("%w within %v, so its GPU memory stays in use until the process ends", ErrStuck, stuckAfter)
	}
	var errs []error
	for _, l := range j.lanes {
		errs = append(errs, l.close())
	}
	for _, r := range j.ranks {
		errs = append(errs, r.close())
	}
	return errors.Join(errs...)
}

// awaitThreads waits for the lanes to end, for as long as they go on closing communicators.
func (j *job) awaitThreads() bool {
	ended := make(chan struct{})
	go func() {
		j.threads.Wait()
		close(ended)
	}()
	for {
		before := j.commsClosed.Load()
		select {
		case <-ended:
			return true
		case <-time.After(stuckAfter):
			if j.commsClosed.Load() == before {
				return false
			}
		}
	}
}
