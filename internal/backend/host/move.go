package host

import (
	"sync"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
)

// An instance is one collective or transfer: a member for each position.
type instance []*member

// tileBytes is how much is reduced at a time, so that partial results stay in
// the first-level cache.
const tileBytes = 16 << 10

type workspace struct {
	ins, outs [][]byte
	scratch   []byte
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// move carries out the bytes from lo to hi of each block.
func (members instance) move(lo, hi int, w *workspace) {
	if lo == hi {
		return
	}
	first := members[0]
	block := first.block
	switch first.kind {
	case backend.Send:
		copy(members[1].out[lo:hi], first.in[lo:hi])
	case backend.Broadcast:
		for _, to := range members {
			copy(to.out[lo:hi], members[first.root].in[lo:hi])
		}
	case backend.AllGather:
		for i, from := range members {
			for _, to := range members {
				copy(to.out[i*block+lo:], from.in[lo:hi])
			}
		}
	case backend.AllToAll:
		for i, from := range members {
			for k, to := range members {
				copy(to.out[i*block+lo:], from.in[k*block+lo:k*block+hi])
			}
		}
	case backend.AllReduce:
		members.reduce(members, 0, lo, hi, w)
	case backend.Reduce:
		members.reduce(members[first.root:first.root+1], 0, lo, hi, w)
	case backend.ReduceScatter:
		for k := range members {
			members.reduce(members[k:k+1], k*block, lo, hi, w)
		}
	}
}

// reduce combines the inputs, from offset on, into the receivers' outputs. Each
// element is computed once, so all ranks get the same bits.
func (members instance) reduce(receivers instance, offset, lo, hi int, w *workspace) {
	k := kernel.For(members[0].dtype, members[0].reduce)
	if w.scratch == nil {
		w.scratch = kernel.Alloc(tileBytes)
	}
	for ; lo < hi; lo += tileBytes {
		end := min(lo+tileBytes, hi)
		w.ins, w.outs = w.ins[:0], w.outs[:0]
		for _, m := range members {
			w.ins = append(w.ins, m.in[offset+lo:offset+end])
		}
		for _, m := range receivers {
			w.outs = append(w.outs, m.out[lo:end])
		}
		k.Reduce(w.outs, w.ins, w.scratch[:end-lo])
	}
	clear(w.ins) // let go of the buffers
	clear(w.outs)
}
