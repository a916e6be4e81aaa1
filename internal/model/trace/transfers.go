package trace

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// The two ends of a transfer share no number, so they can only be counted from the first.
// If either trace may lack some, they are not paired at all. Even the first unfinished send
// need not be for the first unfinished receive: an earlier send may wait in a buffer.

// A channel is one rank's sends to a peer in a group, or its receives from it.
type channel struct {
	group *group
	kind  graph.Kind
	peer  int // or graph.NoRank
}

func (r *rank) channelOf(c Call) channel {
	on := channel{r.joined[c.Group], r.Op(c).Kind, graph.NoRank}
	if peer, known := r.peerOf(c); known {
		on.peer = peer
	}
	return on
}

// facing returns the channel that holds the other ends of a rank's transfers.
func (on channel) facing(rank int) channel {
	if on.kind == graph.Send {
		return channel{on.group, graph.Recv, rank}
	}
	return channel{on.group, graph.Send, rank}
}

// peerOf returns the rank at the other end of a transfer. The group's list of members is
// trusted only if it has this rank in the slot that the transfer says.
func (r *rank) peerOf(c Call) (peer int, known bool) {
	op, g := r.Op(c), r.joined[c.Group]
	self, selfKnown := g.rankIn(op.Self)
	peer, known = g.rankIn(op.Peer)
	return peer, known && selfKnown && self == r.Rank
}

func (g *group) rankIn(s Slot) (rank int, known bool) {
	if s < 0 || int(s) >= len(g.slots) {
		return graph.NoRank, false
	}
	return g.slots[s], true
}

// listTransfers sorts a rank's transfers into channels.
func (r *rank) listTransfers() {
	r.countable = !r.partial()
	if !slices.ContainsFunc(r.ops, func(op *Op) bool { return op.Kind.PointToPoint() }) {
		return
	}
	r.transfers, r.firstUnfinished = map[channel][]int32{}, map[channel]int32{}
	for i, c := range r.Calls {
		if !r.IsTransfer(c) {
			continue
		}
		on := r.channelOf(c)
		r.transfers[on], r.countable = append(r.transfers[on], int32(i)), r.countable && on.peer != graph.NoRank
		if _, ok := r.firstUnfinished[on]; !ok && c.State.unfinished() {
			r.firstUnfinished[on] = int32(i)
		}
	}
}

// canPair reports whether the transfers between a rank and a peer can be paired.
func (r *roster) canPair(rank *rank, peer int) bool {
	return rank.countable && r.byRank[peer] != nil && r.byRank[peer].countable
}

// pair says how far the peer got with a transfer, which is the nth of its channel.
func (r *roster) pair(w *wait, on channel, n int) {
	w.peer, w.seq, w.paired = on.peer, int32(n), r.canPair(w.rank, on.peer)
	peer := r.byRank[on.peer]
	_, found := r.otherEnd(w)
	switch {
	case on.peer == graph.NoRank:
		w.theirs = joined
	case peer == nil, r.Glimpsed && peer.Limits.FinishedLeftOut && !found:
		w.theirs = silent
	case found:
		w.theirs = pending
	case !w.paired:
		w.theirs = unseen
	case n > len(peer.transfers[on.facing(w.Rank)]):
		w.theirs = never
	}
}

// otherEnd returns the index of the peer's call, if that is unfinished.
func (r *roster) otherEnd(w *wait) (index int32, found bool) {
	peer, facing := r.byRank[w.peer], w.channelOf(w.call).facing(w.Rank)
	switch {
	case peer == nil:
	case !w.paired:
		index, found = peer.firstUnfinished[facing]
	case int(w.seq) <= len(peer.transfers[facing]):
		index = peer.transfers[facing][w.seq-1]
		found = peer.Calls[index].State.unfinished()
	}
	return index, found
}

// findOtherEnd links a transfer to the peer's end, once all waits are listed.
func (r *roster) findOtherEnd(w *wait) {
	if index, found := r.otherEnd(w); found {
		theirs := r.byRank[w.peer].waits
		i, _ := slices.BinarySearchFunc(theirs, int(index), func(w *wait, index int) int { return w.index - index })
		w.other = theirs[i]
	}
}
