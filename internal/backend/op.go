package backend

import (
	"errors"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Kind is a kind of communication.
type Kind uint8

// The kinds, each with the elements that it reads and writes in a group of n.
const (
	AllReduce     Kind = iota + 1 // In Count, Out Count; may be one buffer
	AllGather                     // In Count, Out n×Count
	ReduceScatter                 // In n×Count, Out Count
	AllToAll                      // In n×Count, Out n×Count
	Broadcast                     // In Count on the root only, Out Count; may be one buffer
	Reduce                        // In Count, Out Count on the root only; may be one buffer
	Barrier                       // no data
	Send                          // In Count
	Recv                          // Out Count
)

var kindNames = [...]string{
	"", "allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "barrier", "send", "recv",
}

func (k Kind) String() string {
	if k < AllReduce || k > Recv {
		return fmt.Sprintf("kind(%d)", k)
	}
	return kindNames[k]
}

// Reduces reports whether ops of this kind need a reduction.
func (k Kind) Reduces() bool { return k == AllReduce || k == ReduceScatter || k == Reduce }

// Rooted reports whether ops of this kind have a root.
func (k Kind) Rooted() bool { return k == Broadcast || k == Reduce }

// PointToPoint reports whether the kind is Send or Recv.
func (k Kind) PointToPoint() bool { return k == Send || k == Recv }

// An Op is one rank's part in a collective or a transfer. Fields that its kind
// does not use are ignored.
type Op struct {
	Kind    Kind
	Group   int // index into Config.Groups
	DType   tensor.DType
	Reduce  tensor.Reduction
	Count   int // elements, per rank as in NCCL; see Kind
	Peer    int // the global rank of the root, or of the other end of a transfer
	In, Out Buffer
	// After, if set, is an event of the backend's own kind that the op waits for. Only GPUs have them.
	After interface{ Done() (bool, error) }
}

// Sizes returns the bytes that the op reads and writes on a rank, in a group of n.
func (op *Op) Sizes(rank, n int) (in, out int) {
	block := op.Count * op.DType.Size()
	switch op.Kind {
	case AllReduce:
		return block, block
	case AllGather:
		return block, n * block
	case ReduceScatter:
		return n * block, block
	case AllToAll:
		return n * block, n * block
	case Broadcast:
		if rank == op.Peer {
			return block, block
		}
		return 0, block
	case Reduce:
		if rank == op.Peer {
			return block, block
		}
		return block, 0
	case Send:
		return block, 0
	case Recv:
		return 0, block
	}
	return 0, 0
}

// MaxBytes bounds one buffer, so that an absurd shape is an error, not a crash.
const MaxBytes = min(1<<36, int(^uint(0)>>2))

// CheckAlloc validates the arguments of Job.Alloc.
func (l *Layout) CheckAlloc(rank, bytes int) error {
	if _, ok := l.local[rank]; !ok {
		return fmt.Errorf("rank %d does not run in this process", rank)
	}
	if bytes < 0 || bytes > MaxBytes {
		return fmt.Errorf("rank %d: cannot allocate %d bytes; the limit is %d", rank, bytes, MaxBytes)
	}
	return nil
}

// Check validates a batch for a lane. owns reports whether a buffer was
// allocated by this job for that rank.
func (l *Layout) Check(lane LaneID, batch []Op, owns func(b Buffer, rank int) bool) error {
	if len(batch) == 0 {
		return fmt.Errorf("rank %d: empty batch", lane.Rank)
	}
	for i := range batch {
		if err := l.check(lane, &batch[i], owns); err != nil {
			return fmt.Errorf("rank %d: %v in group %d: %w", lane.Rank, batch[i].Kind, batch[i].Group, err)
		}
	}
	return nil
}

func (l *Layout) check(lane LaneID, op *Op, owns func(Buffer, int) bool) error {
	switch id, member := l.LaneOf(lane.Rank, op.Group); {
	case op.Kind < AllReduce || op.Kind > Recv:
		return errors.New("unknown kind")
	case !member:
		return errors.New("the rank is not a member")
	case id != lane:
		return fmt.Errorf("issued on the lane of group %d", lane.Group)
	case op.Kind == Barrier:
		return nil
	case !kernel.HasType(op.DType):
		return fmt.Errorf("unsupported type %v", op.DType)
	case op.Kind.Reduces() && !kernel.HasReduction(op.Reduce):
		return fmt.Errorf("unsupported reduction %q", op.Reduce)
	case op.Count < 0 || op.Count > MaxBytes:
		return fmt.Errorf("count %d is out of range", op.Count)
	case (op.Kind.Rooted() || op.Kind.PointToPoint()) && l.Position(op.Group, op.Peer) < 0:
		return fmt.Errorf("rank %d is not a member", op.Peer)
	}
	in, out := op.Sizes(lane.Rank, len(l.Groups[op.Group]))
	if err := checkBuffer("input", op.In, in, lane.Rank, owns); err != nil {
		return err
	}
	if err := checkBuffer("output", op.Out, out, lane.Rank, owns); err != nil {
		return err
	}
	if in > 0 && op.In == op.Out && (op.Kind == AllGather || op.Kind == ReduceScatter || op.Kind == AllToAll) {
		return errors.New("input and output must be different buffers")
	}
	return nil
}

func checkBuffer(role string, b Buffer, need, rank int, owns func(Buffer, int) bool) error {
	switch {
	case need == 0:
		return nil
	case b == nil:
		return fmt.Errorf("no %s buffer", role)
	case !owns(b, rank):
		return fmt.Errorf("the %s buffer belongs to another rank or job", role)
	case b.Len() < need:
		return fmt.Errorf("the %s buffer holds %d bytes, and %d are needed", role, b.Len(), need)
	}
	return nil
}
