package relay

import (
	"errors"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
)

// bitwise holds the reductions that package kernel lacks. They do not depend on the type.
var bitwise = map[tensor.Reduction]func(a, b byte) byte{
	"band": func(a, b byte) byte { return a & b },
	"bor":  func(a, b byte) byte { return a | b },
	"bxor": func(a, b byte) byte { return a ^ b },
}

func (k Kind) reduces() bool { return k == AllReduce || k == Reduce || k == ReduceScatter }

func (op *Op) hasParts() bool {
	return op.Kind == AllToAll || op.Kind == ReduceScatter || op.Kind == Scatter && op.Slot == op.Peer
}

func (op *Op) check() error {
	switch op.Kind {
	case AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, Gather, Scatter, AllToAll, Barrier, Send, Recv:
	default:
		return errors.New("there is no such kind of op")
	}
	switch {
	case op.Members > MaxMembers || op.Slot < 0 || op.Slot >= op.Members:
		return fmt.Errorf("there is no member %d of %d", op.Slot, op.Members)
	case op.Peer >= op.Members || op.Peer < 0 && (op.Peer != Anyone || op.Kind != Recv):
		return fmt.Errorf("there is no peer %d among %d members", op.Peer, op.Members)
	case !op.Hollow && len(op.Data) != op.Gives:
		return fmt.Errorf("it gives %d bytes, and has %d", op.Gives, len(op.Data))
	case op.Kind.reduces() && !op.Hollow && !op.canReduce():
		return fmt.Errorf("there is no %s of %d bytes of %s", op.Reduction, op.Gives, op.DType)
	case !op.hasParts():
		return nil
	}
	op.offsets = make([]int, 1, len(op.Parts)+1)
	for i, part := range op.Parts {
		if part < 0 || part > op.Gives {
			return fmt.Errorf("a part has %d bytes", part)
		}
		op.offsets = append(op.offsets, op.offsets[i]+part)
	}
	if len(op.Parts) != op.Members || op.offsets[op.Members] != op.Gives {
		return fmt.Errorf("its %d parts do not divide %d bytes among %d members", len(op.Parts), op.Gives, op.Members)
	}
	return nil
}

func (op *Op) canReduce() bool {
	return bitwise[op.Reduction] != nil ||
		kernel.HasType(op.DType) && kernel.HasReduction(op.Reduction) && op.Gives%op.DType.Size() == 0
}

// part returns what the op has for a member, of data that is laid out as its own.
func (op *Op) part(data []byte, slot int) []byte {
	if len(data) == 0 {
		return nil
	}
	return data[op.offsets[slot]:op.offsets[slot+1]]
}

// An instance is one collective: an op for each slot.
type instance []*Op

// agree reports whether the members make one call, and each takes as much as the others give it.
func (members instance) agree() bool {
	first, total := members[0], 0
	for _, m := range members {
		if m.Kind != first.Kind || m.Peer != first.Peer ||
			m.Kind.reduces() && (m.DType != first.DType || m.Reduction != first.Reduction || m.Gives != first.Gives) {
			return false
		}
		total += m.Gives
	}
	for slot, m := range members {
		if m.Takes != members.due(slot, total) {
			return false
		}
	}
	return true
}

// due returns the bytes that come to a member.
func (members instance) due(slot, total int) (bytes int) {
	root := members[members[0].Peer]
	isRoot := root.Slot == slot
	switch kind := root.Kind; {
	case kind == AllReduce, kind == Reduce && isRoot, kind == Broadcast && !isRoot:
		return root.Gives
	case kind == AllGather, kind == Gather && isRoot:
		return total
	case kind == ReduceScatter, kind == Scatter:
		return root.Parts[slot]
	case kind == AllToAll:
		for _, from := range members {
			bytes += from.Parts[slot]
		}
	}
	return bytes
}

// passOn returns a result that depends on what all these members give.
func (members instance) passOn(data [][]byte) Result {
	r := Result{From: members[0].Slot, Data: data}
	for _, m := range members {
		r.Hollow, r.MadeUp = r.Hollow || m.Hollow, r.MadeUp || m.MadeUp
	}
	return r
}

func (members instance) results() []Result {
	root, givers := members[members[0].Peer], members
	if root.Kind == Broadcast || root.Kind == Scatter {
		givers = instance{root}
	}
	common := givers.passOn(nil)
	var whole []byte
	switch {
	case common.Hollow:
	case root.Kind.reduces():
		whole = members.reduce()
	case root.Kind != AllToAll:
		for _, m := range givers {
			whole = append(whole, m.Data...)
		}
	}
	results := make([]Result, len(members))
	for slot, m := range members {
		if m.Takes == 0 {
			continue
		}
		r := common
		switch root.Kind {
		case AllToAll:
			for _, from := range members {
				r.Data = append(r.Data, from.part(from.Data, slot))
			}
		case ReduceScatter, Scatter:
			r.Data = [][]byte{root.part(whole, slot)}
		default:
			r.Data = [][]byte{whole}
		}
		results[slot] = r
	}
	return results
}

// reduce combines the members' data once, so that all get the same bits.
func (members instance) reduce() []byte {
	first := members[0]
	out := kernel.Alloc(first.Gives)
	copy(out, first.Data)
	if combine := bitwise[first.Reduction]; combine != nil {
		for _, m := range members[1:] {
			for i, b := range m.Data {
				out[i] = combine(out[i], b)
			}
		}
		return out
	}
	k := kernel.For(first.DType, first.Reduction)
	for _, m := range members[1:] {
		k.Combine(out, out, out, m.Data)
	}
	k.Finish(out, len(members))
	return out
}
