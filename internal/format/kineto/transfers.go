package kineto

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A channel is the transfers from one rank to another in a group, which pair by their position.
type channel struct {
	group            string
	sender, receiver int
}

// pairTransfers compares each send with its receive, and says which it could not. A profile does not
// show batches, and so not in what order transfers ran. So only the first two that differ join their ranks' calls.
func pairTransfers(ranks []*Profile, marked bool) (notes []finding.Cause) {
	ends, byRank := map[channel][2][]*call{}, map[int]*Profile{}
	for _, p := range ranks {
		byRank[p.rank] = p
		for i := range p.transfers {
			c := &p.transfers[i]
			on, side := channel{c.group, p.rank, c.peer}, 0
			if c.op.Kind == graph.Recv {
				on, side = channel{c.group, c.peer, p.rank}, 1
			}
			members := p.group(c.group).ranks
			c.op.Self, c.op.Peer = trace.Slot(slices.Index(members, p.rank)), trace.Slot(slices.Index(members, c.peer))
			if c.op.Self < 0 || c.op.Peer < 0 || c.peer == p.rank {
				notes = []finding.Cause{finding.TransfersUnprofiled{}}
				continue
			}
			both := ends[on]
			both[side] = append(both[side], c)
			ends[on] = both
		}
	}
	for _, on := range slices.SortedFunc(maps.Keys(ends), func(a, b channel) int {
		return cmp.Or(cmp.Compare(a.group, b.group), a.sender-b.sender, a.receiver-b.receiver)
	}) {
		both := ends[on]
		if len(both[0]) != len(both[1]) || !marked && !sameWindows(both[:]) {
			return append(notes, finding.WindowsDiffer{Group: cmp.Or(on.group, world)})
		}
		for i, send := range both[0] {
			if receive := both[1][i]; !sameOperand(send.op, receive.op) {
				byRank[on.sender].insert(*send, i+1)
				byRank[on.receiver].insert(*receive, i+1)
				return notes
			}
		}
	}
	return notes
}

func sameOperand(a, b trace.Op) bool {
	return a.Tensors[0].DType == b.Tensors[0].DType && slices.Equal(a.Tensors[0].Shape, b.Tensors[0].Shape)
}

// insert adds a transfer to the calls, with its position in its channel.
func (p *Profile) insert(c call, position int) {
	c.seq, c.finished = int64(position), true
	i, _ := slices.BinarySearchFunc(p.calls, c, byTime)
	p.calls = slices.Insert(p.calls, i, c)
}
