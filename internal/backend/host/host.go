// Package host is the backend that runs every rank in this process, on the CPU.
//
// It takes the model literally. Nothing is buffered: data moves only when all
// the members of an instance head their lanes, straight from buffer to buffer.
// Ops that meet and disagree hang, as they do in NCCL.
//
// Lanes have no threads. A small instance is carried out by the rank that
// arrives last. A large one is cut into a slice per member; each waiting rank
// takes its own, and a goroutine takes those that nobody came for.
//
// Each element is computed once, in rank order, so all ranks get the same bits.
package host

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
)

type job struct {
	backend.Failure
	layout *backend.Layout
	lanes  map[backend.LaneID]*lane
	spin   bool // whether each lane can have a core to itself

	_        [64]byte // keeps the lock off the cache line that everyone reads
	mu       sync.Mutex
	ready    []*channel // those with an op from every member, yet to be started
	channels map[backend.Channel]*channel
	running  sync.WaitGroup // instances that move data outside the lock
}

// Open starts a job whose ranks are all local.
func Open(c backend.Config) (backend.Job, error) {
	layout, err := backend.NewLayout(c)
	if err != nil {
		return nil, err
	}
	if len(layout.Local) != c.World {
		return nil, backend.Unavailable(fmt.Errorf(
			"host runs all ranks in one process, and this one has %d of %d; use nccl or mpi",
			len(layout.Local), c.World))
	}
	j := &job{layout: layout, lanes: map[backend.LaneID]*lane{}, channels: map[backend.Channel]*channel{}}
	for _, id := range layout.Lanes() {
		j.lanes[id] = &lane{job: j, id: id}
	}
	j.spin = len(j.lanes) <= min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	return j, nil
}

func (j *job) Alloc(rank, bytes int) (backend.Buffer, error) {
	if err := j.layout.CheckAlloc(rank, bytes); err != nil {
		return nil, err
	}
	return &backend.Memory{Owner: j, Rank: rank, Data: kernel.Alloc(bytes)}, nil
}

func (j *job) owns(b backend.Buffer, rank int) bool {
	m, ok := b.(*backend.Memory)
	return ok && m.Owner == j && m.Rank == rank
}

func (j *job) Lane(rank, group int) backend.Lane {
	return backend.FindLane(j.layout, j.lanes, rank, group)
}

func (j *job) Close() error {
	j.mu.Lock() // so that no instance starts after the wait below has begun
	j.Abort(backend.ErrClosed)
	j.mu.Unlock()
	j.running.Wait()
	return nil
}

// lock takes j.mu. Ranks in lockstep arrive together, and hold it for less time
// than it takes to park.
func (j *job) lock() {
	for i := 0; j.spin && i < 4096; i++ {
		if j.mu.TryLock() {
			return
		}
	}
	j.mu.Lock()
}

type lane struct {
	job *job
	id  backend.LaneID

	_        [64]byte
	progress backend.Progress
	slice    atomic.Pointer[slice] // this rank's share of the latest large instance
	large    atomic.Bool           // whether the latest op with data was large

	_       [64]byte
	batches backend.Queue[[]member] // guarded, like the next, by job.mu
	unmet   int                     // ops of the first batch that have not finished
}

func (l *lane) Issue(batch []backend.Op) (backend.Ticket, error) {
	j := l.job
	if err := j.layout.Check(l.id, batch, j.owns); err != nil {
		return 0, err
	}
	j.lock()
	defer j.mu.Unlock()
	if err := j.Err(); err != nil {
		return 0, err
	}
	members := l.batches.Push()
	*members = (*members)[:0]
	for i := range batch {
		m := j.member(l, &batch[i])
		*members = append(*members, m)
		if size := len(m.in) + len(m.out); size > 0 {
			l.large.Store(size*len(m.channel.queues) > inlineBytes)
		}
	}
	ticket := l.progress.Enter()
	if l.batches.Len() == 1 {
		l.offer()
		j.advance()
	}
	return ticket, nil
}

// offer shows the first batch's ops to their channels.
func (l *lane) offer() {
	members := *l.batches.At(0)
	l.unmet = len(members)
	for i := range members {
		l.job.arrive(&members[i])
	}
}

// finish records that one op of the first batch is done.
func (l *lane) finish() {
	l.unmet--
	if l.unmet > 0 {
		return
	}
	clear(*l.batches.At(0)) // let go of the buffers
	l.batches.Pop()
	l.progress.Leave()
	if l.batches.Len() > 0 {
		l.offer()
	}
}

func (l *lane) Wait(ctx context.Context, t backend.Ticket) error {
	// A rank spins to be there for its slice. A small instance has none, and the
	// scheduler hands one core from rank to rank faster than two can share it:
	// after one yield it has often met, which saves parking and waking.
	if l.job.spin && l.large.Load() {
		l.progress.Spin(t, l.help)
	} else if !l.progress.Left(t) {
		runtime.Gosched()
	}
	if !l.progress.Left(t) {
		l.help()
	}
	return l.progress.Wait(ctx, t, &l.job.Failure)
}

// help moves this rank's slice, if it has one, and reports whether it had.
func (l *lane) help() bool {
	if l.slice.Load() == nil {
		return false
	}
	s := l.slice.Swap(nil)
	return s != nil && s.run()
}
