package run

import "fmt"

// The graph cannot say what size the caller's tensors will have, nor which steps each
// process will ask for. NCCL pairs whatever comes, and may return a wrong result
// for ops that disagree. These checks make that an error.

// An instance is one collective or transfer, as far as this process has its members.
type instance struct {
	launches []*launch
	first    *op // to be staged in this step
}

// checkMembers compares an op that has been staged with the others of its instance
// that this process has staged in this step.
func (j *Job) checkMembers(o *op) error {
	first := o.instance.first
	if first == nil {
		o.instance.first = o
		return nil
	}
	if first.count != o.count || first.dtype != o.dtype {
		return fmt.Errorf("%w: %s on rank %d [%s] faces %s on rank %d [%s]", ErrWrong,
			label(o.node.Name, o.Key), j.rank(o.node.Rank), o.signature(),
			label(first.node.Name, first.Key), j.rank(first.node.Rank), first.signature())
	}
	return nil
}

// A balance shows whether the ops that met across processes were meant to. Each
// member of a meeting adds a hash of what it took the meeting for, weighted so that
// the sum over all processes is zero if they agree. It costs a step no message.
type balance uint64

// balanceBits leaves room in the store's 64-bit counter for a sum over all ranks.
const balanceBits = 44

func (b *balance) add(o *op) {
	what := uint64(o.count)
	for _, s := range [...]string{o.Key, string(o.dtype)} {
		for i := range len(s) {
			what = mix(what, int(s[i]))
		}
	}
	for _, t := range o.seats {
		hash := mix(mix(mix(mix(what, t.Group), t.From), t.To), t.position)
		switch {
		case t.Receives:
			hash = -hash
		case t.From < 0 && o.place == 0:
			hash *= uint64(1 - len(o.group))
		}
		*b += balance(hash)
	}
}

func (b balance) reduced() int64 { return int64(b & (1<<balanceBits - 1)) }

var errUnbalanced = fmt.Errorf("%w: ops met that were not meant to, so the job's results cannot be trusted. "+
	"Every process must run the same steps in the same order, and give an op tensors of one type and size", ErrWrong)
