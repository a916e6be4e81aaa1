package run

import "github.com/lockstep-sched/lockstep/internal/model/finding"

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
		return j.faultAt(finding.TensorsDiffer{
			Rank: j.rank(o.node.Rank), Op: j.describe(o).withValues(),
			OtherRank: j.rank(first.node.Rank), Other: j.describe(first).withValues(),
		}, o, first)
	}
	return nil
}

// A checksum shows whether the ops that met across processes were meant to, and costs
// a step no message. Each member of an instance adds a hash of its key, type and size,
// weighted so that the sum over all processes is zero if they agree. In a group of
// three, the first member adds -2h and the other two add h. A send adds h, and its
// receive -h.
type checksum uint64

// checksumBits keeps a sum over all ranks within the store's 64-bit counter.
const checksumBits = 44

func (c *checksum) add(o *op) {
	what := uint64(o.count)
	for _, s := range [...]string{o.Key, string(o.dtype)} {
		for i := range len(s) {
			what = mix(what, int(s[i]))
		}
	}
	for _, t := range o.endpoints {
		hash := mix(mix(mix(mix(what, t.Group), t.From), t.To), t.position)
		switch {
		case t.Receives:
			hash = -hash
		case t.From < 0 && o.place == 0:
			hash *= uint64(1 - len(o.group))
		}
		*c += checksum(hash)
	}
}

func (c checksum) reduced() int64 { return int64(c & (1<<checksumBits - 1)) }
