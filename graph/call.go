package graph

import "slices"

// Splits count the elements that an op exchanges with each member of its communicator,
// where those may differ. The members are in rising order of rank. A list that is not
// known is nil, and a count that is not known is -1.
//
// In an all-to-all of ranks 0 and 1, rank 0's Send[1] must be rank 1's Recv[0].
type Splits struct{ Send, Recv []int64 }

// Splittable reports which of the lists of [Splits] an op of this kind may have. Of a
// gather or a scatter, only the root's list counts.
func (k Kind) Splittable() (send, recv bool) {
	return k == AllToAll || k == ReduceScatter || k == Scatter, k == AllToAll || k == AllGather || k == Gather
}

// fault says why the splits do not suit a kind of op, if they do not. Lists of the wrong
// length are a fault of the job, and so are left for the verdict.
func (s *Splits) fault(kind Kind) string {
	if s == nil {
		return ""
	}
	send, recv := kind.Splittable()
	negative := func(n int64) bool { return n < -1 }
	switch {
	case len(s.Send) > 0 && !send:
		return kind.String() + " has no counts to send"
	case len(s.Recv) > 0 && !recv:
		return kind.String() + " has no counts to receive"
	case slices.ContainsFunc(s.Send, negative) || slices.ContainsFunc(s.Recv, negative):
		return "a count is negative"
	}
	return ""
}

// A CallInfo says how a program came to issue an op. Findings show it. It gives no order:
// two ops of one thread or stream still need an edge between them.
type CallInfo struct {
	// Operand names what the op moves, as a parameter's name or a bucket's number does.
	// Members may differ in it, unless each also uses the other's: that is a swap.
	Operand string
	// Thread is the thread that issued it, and Stream the device's queue that it went to.
	Thread, Stream string
	// Stack holds the lines of the program that led to it, innermost first.
	Stack []string
}

// details are the parts of an Op that most graphs lack.
type details struct {
	splits *Splits
	call   *CallInfo
}

// internDetails returns 0 for an op that has none. The calls of a trace share theirs.
func (b *Builder) internDetails(d details) int32 {
	if d == (details{}) {
		return 0
	}
	id, ok := b.detailIDs[d]
	if !ok {
		id = int32(len(b.g.details))
		b.g.details, b.detailIDs[d] = append(b.g.details, d), id
	}
	return id
}
