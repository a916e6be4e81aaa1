package nccl

import (
	"fmt"
	"runtime"

	"github.com/lockstep-sched/lockstep/tensor"
)

// Group launches the operations that f makes as one batch, whose transfers on
// one communicator progress independently. Communicators that share a stream take
// turns on it. Groups nest. One must not mix blocking and non-blocking communicators.
func Group(f func() error) (err error) {
	lib, err := ncclLibrary.get()
	if err != nil {
		return err
	}
	runtime.LockOSThread() // an open group belongs to its thread
	defer runtime.UnlockOSThread()
	if err := lib.groupStart(); err != nil {
		return err
	}
	defer func() {
		end := lib.groupEnd()
		if err == nil {
			err = end
		}
	}()
	return f()
}

const (
	allReduce     = "ncclAllReduce"
	reduceScatter = "ncclReduceScatter"
	reduce        = "ncclReduce"
	allGather     = "ncclAllGather"
	broadcast     = "ncclBroadcast"
	send          = "ncclSend"
	recv          = "ncclRecv"
)

type call struct {
	name      string
	in, out   Buffer
	count     int
	dtype     tensor.DType
	reduction tensor.Reduction
	peer      int
}

// AllReduce reduces in across the ranks into every rank's out, which may be in.
func (c *Comm) AllReduce(in, out Buffer, count int, t tensor.DType, r tensor.Reduction, s *Stream) error {
	return c.launch(call{allReduce, in, out, count, t, r, 0}, 1, 1, s)
}

// ReduceScatter reduces in across the ranks, and gives block i to rank i.
func (c *Comm) ReduceScatter(in, out Buffer, count int, t tensor.DType, r tensor.Reduction, s *Stream) error {
	return c.launch(call{reduceScatter, in, out, count, t, r, 0}, c.size, 1, s)
}

// Reduce reduces in across the ranks into the root's out; other ranks need none.
func (c *Comm) Reduce(in, out Buffer, count int, t tensor.DType, r tensor.Reduction, root int, s *Stream) error {
	return c.launch(call{reduce, in, out, count, t, r, root}, 1, c.blocksAt(root), s)
}

// AllGather copies rank i's in to block i of every rank's out.
func (c *Comm) AllGather(in, out Buffer, count int, t tensor.DType, s *Stream) error {
	return c.launch(call{allGather, in, out, count, t, "", 0}, 1, c.size, s)
}

// Broadcast copies the root's in to every rank's out; other ranks need no in.
func (c *Comm) Broadcast(in, out Buffer, count int, t tensor.DType, root int, s *Stream) error {
	return c.launch(call{broadcast, in, out, count, t, "", root}, c.blocksAt(root), 1, s)
}

// Send sends in to a peer. It holds the stream until the peer receives.
func (c *Comm) Send(in Buffer, count int, t tensor.DType, peer int, s *Stream) error {
	return c.launch(call{send, in, Buffer{}, count, t, "", peer}, 1, 0, s)
}

// Recv receives a peer's next Send into out.
func (c *Comm) Recv(out Buffer, count int, t tensor.DType, peer int, s *Stream) error {
	return c.launch(call{recv, Buffer{}, out, count, t, "", peer}, 0, 1, s)
}

// AllToAll copies block j of rank i's in to block i of rank j's out. It is a group
// of sends and receives, which every version of NCCL has.
func (c *Comm) AllToAll(in, out Buffer, count int, t tensor.DType, s *Stream) error {
	if err := c.check(&call{"all-to-all", in, out, count, t, "", 0}, c.size, c.size, s); err != nil {
		return err
	}
	block := count * t.Size()
	return Group(func() error {
		for peer := range c.size {
			lo, hi := peer*block, (peer+1)*block
			if err := c.Send(in.Slice(lo, hi), count, t, peer, s); err != nil {
				return err
			}
			if err := c.Recv(out.Slice(lo, hi), count, t, peer, s); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Comm) blocksAt(root int) int {
	if c.rank == root {
		return 1
	}
	return 0
}

func (c *Comm) launch(op call, inBlocks, outBlocks int, s *Stream) error {
	if err := c.check(&op, inBlocks, outBlocks, s); err != nil {
		return err
	}
	return c.lib.launch(op, c.handle, s.handle)
}

// check refuses what NCCL cannot see: it would write past a short buffer.
func (c *Comm) check(op *call, inBlocks, outBlocks int, s *Stream) error {
	size := op.dtype.Size()
	fits := func(b Buffer, blocks int) bool {
		return blocks == 0 || op.count == 0 || c.device.is(b.device) && op.count <= b.size/size/blocks
	}
	switch {
	case c.ended():
		return errEnded
	case s == nil || s.closed || !c.device.is(s.device):
		return fmt.Errorf("%s: the stream is not an open one of GPU %d", op.name, c.device.ordinal)
	case size == 0:
		return fmt.Errorf("%s: unsupported type %v", op.name, op.dtype)
	case op.peer < 0 || op.peer >= c.size:
		return fmt.Errorf("%s: rank %d is outside a communicator of %d", op.name, op.peer, c.size)
	case op.count < 0 || !fits(op.in, inBlocks) || !fits(op.out, outBlocks):
		return fmt.Errorf(
			"%s: needs %d blocks in and %d out, each of %d %v on GPU %d; the buffers hold %d and %d bytes",
			op.name, inBlocks, outBlocks, op.count, op.dtype, c.device.ordinal, op.in.size, op.out.size)
	}
	return nil
}
