package runplan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

const (
	// defaultElements is what an op moves where the graph gives no size.
	defaultElements = 1024
	// barrierElements lets a barrier show which instance it met.
	barrierElements = 2
	maxCount        = 1 << 36
	// blockOverhead bounds what it takes to hold the expected start of a block,
	// which adds up where every rank gets a block from every other.
	blockOverhead = 512
)

// resolve fills in the step's ops. What a member leaves open comes from another
// that says it, so members differ only where the graph makes them.
func (c *compiler) resolve(s *step) error {
	s.ops = make([]Op, len(s.Ops))
	for instance := range program.InstanceID(len(s.Instances)) {
		members, said := s.Members(instance), Op{Root: -1, Count: -1}
		for _, m := range members {
			op := c.op(s, m)
			op.Members = len(members)
			said.DType, said.Reduce = cmp.Or(said.DType, op.DType), cmp.Or(said.Reduce, op.Reduce)
			if said.Root < 0 {
				said.Root = op.Root
			}
			// Formats differ on whether a scatter's root gives one share or all.
			if op.Kind == graph.Scatter && op.Root == c.dense[s.RankOf(m)] && said.Count >= 0 {
				op.Count = -1
			}
			if op.Count >= 0 && (said.Count < 0 || op.Kind == graph.Scatter) {
				said.Count, said.Shape = op.Count, op.Shape
			}
			s.ops[m] = op
		}
		if said.Root < 0 && slices.ContainsFunc(members, func(m program.OpID) bool { return s.ops[m].Kind.Rooted() }) {
			said.Root = c.common.Groups[s.ops[members[0]].Group].Ranks[0]
			// The root may be the one member that does not rule itself out.
			roots := slices.DeleteFunc(slices.Clone(members), func(m program.OpID) bool {
				return s.Graph.Op(s.Ops[m].Node).Root == graph.OtherRank
			})
			if len(roots) > 0 {
				said.Root = c.dense[s.RankOf(roots[0])]
			}
			if node := s.Ops[members[0]].Node; c.Tensors && len(roots) != 1 && s.runs.Has(node) {
				return &graph.NodeError{Node: s.Graph.Node(node), Cause: "nothing says which rank is its root"}
			}
		}
		for _, m := range members {
			op := &s.ops[m]
			op.DType, op.Reduce = cmp.Or(op.DType, said.DType), cmp.Or(op.Reduce, said.Reduce, tensor.Sum)
			if op.Root < 0 {
				op.Root = said.Root
			}
			if op.Count < 0 || op.Kind == graph.Scatter {
				op.Count = said.Count
				if op.Kind != graph.Scatter {
					op.Shape = said.Shape
				}
			}
			op.Sized = op.Shape.Known()
		}
		if err := c.padSplits(s, members); err != nil {
			return err
		}
	}
	return nil
}

// op returns what one member says. Root and Count are -1 if it does not.
func (c *compiler) op(s *step, member program.OpID) Op {
	node, instance := s.Ops[member].Node, s.Ops[member].Instance
	o, rank := s.Graph.Op(node), s.Graph.Rank(node)
	op := Op{
		Instance: int32(instance), Key: s.Instances[instance].Key, Kind: o.Kind, Group: c.group(s, node, o),
		Root: -1, To: -1, From: -1, Reduce: o.Reduce, DType: o.DType, Shape: o.Shape, Count: -1,
	}
	switch {
	case o.Kind.Rooted() && o.Root >= 0:
		op.Root = c.dense[o.Root]
	case o.Kind == graph.Send:
		op.To = c.dense[o.Peer]
	case o.Kind == graph.Recv:
		op.From = c.dense[o.Peer]
	}
	for _, pair := range o.Pairs {
		if pair[0] == rank {
			op.To = c.dense[pair[1]]
		}
		if pair[1] == rank {
			op.From = c.dense[pair[0]]
		}
	}
	if n, ok := o.Shape.Count(); ok {
		op.Count = boundedCount(n)
		if o.Kind == graph.ReduceScatter || o.Kind == graph.AllToAll || o.Kind == graph.Scatter && o.Root == rank {
			size := len(c.common.Groups[op.Group].Ranks)
			op.Count = (op.Count + size - 1) / size
		}
	}
	return op
}

// boundedCount cuts a number of elements to what an int holds with room to multiply.
func boundedCount(n int64) int { return int(min(n, maxCount, int64(^uint(0)>>8))) }

// listPairs gives each group the pairs that any rank's op names, so that both ends
// connect even where only one has the op.
func (c *compiler) listPairs() {
	listed := map[[3]int]bool{}
	add := func(group, from, to int) {
		if id := [3]int{group, from, to}; from >= 0 && to >= 0 && !listed[id] {
			listed[id], c.common.Groups[group].Pairs = true, append(c.common.Groups[group].Pairs, [2]int{from, to})
		}
	}
	for _, s := range c.steps {
		for i, op := range s.ops {
			if s.runs.Has(s.Ops[i].Node) {
				rank := c.dense[s.RankOf(program.OpID(i))]
				add(op.Group, rank, op.To)
				add(op.Group, op.From, rank)
			}
		}
	}
}

// size gives every op that runs its test data, within the bound on memory.
func (c *compiler) size() error {
	if c.Tensors {
		return nil
	}
	var (
		ops              []*Op
		unsized, swapped int
	)
	for _, s := range c.steps {
		for i := range s.ops {
			if s.runs.Has(s.Ops[i].Node) {
				op := &s.ops[i]
				guessed, replaced := c.sizeOp(op)
				ops = append(ops, op)
				if s.Members(s.Ops[i].Instance)[0] == program.OpID(i) {
					unsized, swapped = unsized+oneIf(guessed), swapped+oneIf(replaced)
				}
			}
		}
	}
	if unsized > 0 {
		c.common.Notes = append(c.common.Notes, finding.SizesGuessed{Instances: unsized, Elements: defaultElements})
	}
	if c.padded > 0 {
		c.common.Notes = append(c.common.Notes, finding.SplitsPadded{Instances: c.padded})
	}
	if swapped > 0 {
		c.common.Notes = append(c.common.Notes, finding.TypesReplaced{Instances: swapped})
	}

	budget := float64(c.Memory)
	if c.Spread {
		budget *= float64(len(c.dense))
	}
	fits := func(most int) bool {
		total := 0.0
		for _, op := range ops {
			in, out := Blocks(op.Kind, len(c.common.Groups[op.Group].Ranks))
			total += float64(min(op.Count, most)) * float64((in+out)*op.TestType.Size())
			total += float64(out-1) * blockOverhead
		}
		return total <= budget
	}
	if fits(int(^uint(0) >> 1)) {
		return nil
	}
	// The cap is a power of two, so that the report's figure is a round one.
	bits := sort.Search(30, func(bits int) bool { return !fits(1 << bits) })
	if bits == 0 {
		return fmt.Errorf("%s need more than %d bytes of test data, even at one element each",
			text.Count(len(ops), "op"), c.Memory)
	}
	most, cut := 1<<(bits-1), 0
	for _, op := range ops {
		cut += oneIf(op.Count > most)
		op.Count = min(op.Count, most)
	}
	c.common.Notes = append(c.common.Notes, finding.DataCutShort{MemoryBytes: c.Memory, Ops: cut, Elements: most})
	return nil
}

func (c *compiler) sizeOp(op *Op) (guessed, replaced bool) {
	op.TestType = cmp.Or(op.DType, tensor.Float32)
	if op.Kind == graph.Barrier {
		op.TestType, op.Count, op.Reduce = tensor.Int32, barrierElements, tensor.Sum
	}
	if guessed = op.Count < 0; guessed {
		in, _ := Blocks(op.Kind, len(c.common.Groups[op.Group].Ranks))
		op.Count = max(defaultElements/max(in, 1), 1)
	}
	if !kernel.HasType(op.TestType) || Reduces(op.Kind) && !kernel.HasReduction(op.Reduce) {
		op.Count *= max(op.TestType.Size(), 1)
		op.TestType, op.Reduce, replaced = tensor.Uint8, tensor.Sum, Reduces(op.Kind)
	}
	return guessed, replaced
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
