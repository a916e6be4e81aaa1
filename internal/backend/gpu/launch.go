package gpu

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// launch puts a batch on the GPU, with an event behind it.
func (l *lane) launch(batch []backend.Op) error {
	event, err := l.inFlight.begin()
	if err != nil {
		return err
	}
	err = l.launchBefore(event, batch)
	l.inFlight.end(event, err == nil)
	return err
}

func (l *lane) launchBefore(event *nccl.Event, batch []backend.Op) error {
	l.batchGroups = l.batchGroups[:0]
	for i := range batch {
		if !slices.Contains(l.batchGroups, batch[i].Group) {
			l.batchGroups = append(l.batchGroups, batch[i].Group)
		}
		if after, _ := batch[i].After.(*nccl.Event); after != nil {
			if err := l.stream.After(after); err != nil {
				return err
			}
		}
	}

	// NCCL runs a kernel for each communicator. On one stream they would take turns,
	// so all but the first get a side stream, which forks from the lane's and rejoins it.
	for len(l.streams) < len(l.batchGroups) {
		side, err := l.rank.device.NewStream()
		if err != nil {
			return err
		}
		l.streams = append(l.streams, side)
	}
	sides := l.streams[1:len(l.batchGroups)]
	for _, side := range sides {
		if err := follow(side, l.stream, event); err != nil {
			return err
		}
	}
	if err := l.enqueueAll(batch); err != nil {
		return err
	}
	for _, g := range l.batchGroups {
		if err := l.settle(l.rank.comms[g]); err != nil {
			return err
		}
	}
	for _, side := range sides {
		if err := follow(l.stream, side, event); err != nil {
			return err
		}
	}
	return l.stream.Record(event)
}

// follow makes a stream's later work wait for what another now holds.
func follow(s, leader *nccl.Stream, scratch *nccl.Event) error {
	if err := leader.Record(scratch); err != nil {
		return err
	}
	return s.After(scratch)
}

// settle waits until a launch has reached the stream. On a blocking communicator it has.
func (l *lane) settle(comm *nccl.Comm) error {
	for pace := l.rank.job.pace(); ; pace.Pause() {
		if ready, err := comm.Ready(); ready || err != nil {
			return err
		}
		if err := l.rank.job.Err(); err != nil {
			return err
		}
	}
}

func (l *lane) enqueueAll(batch []backend.Op) error {
	if len(batch) == 1 {
		return l.enqueue(&batch[0])
	}
	return nccl.Group(func() error {
		for i := range batch {
			if err := l.enqueue(&batch[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *lane) enqueue(op *backend.Op) error {
	comm, in, out := l.rank.comms[op.Group], Memory(op.In), Memory(op.Out)
	peer := l.rank.job.layout.Position(op.Group, op.Peer)
	stream := l.streams[slices.Index(l.batchGroups, op.Group)]
	switch op.Kind {
	case backend.AllReduce:
		return comm.AllReduce(in, out, op.Count, op.DType, op.Reduce, stream)
	case backend.AllGather:
		return comm.AllGather(in, out, op.Count, op.DType, stream)
	case backend.ReduceScatter:
		return comm.ReduceScatter(in, out, op.Count, op.DType, op.Reduce, stream)
	case backend.AllToAll:
		return comm.AllToAll(in, out, op.Count, op.DType, stream)
	case backend.Broadcast:
		return comm.Broadcast(in, out, op.Count, op.DType, peer, stream)
	case backend.Reduce:
		return comm.Reduce(in, out, op.Count, op.DType, op.Reduce, peer, stream)
	case backend.Send:
		return comm.Send(in, op.Count, op.DType, peer, stream)
	case backend.Recv:
		return comm.Recv(out, op.Count, op.DType, peer, stream)
	default: // NCCL has no barrier
		return comm.AllReduce(l.token, l.token, 1, tensor.Uint8, tensor.Max, stream)
	}
}
