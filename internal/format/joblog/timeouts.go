package joblog

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A stuck is one call that timed out, with all that the lines on it say.
type stuck struct {
	*event
	timeout
	in *seenGroup
}

// addTimeouts makes traces of the watchdog's lines.
func (b *builder) addTimeouts() {
	g, calls := b.newGlimpse(), b.stuckCalls()
	g.findStrides(calls)
	for e, st := range records[*status](b.events) {
		group := g.tagged(&st.group, e.rank)
		finished := st.seq - 1
		if st.seq >= 0 {
			b.addWait(e, "the watchdog detected a failure at work "+strconv.Itoa(st.seq), nil, false)
		} else if finished = st.completed; finished > st.enqueued { // before any call completes, it may be garbage
			finished = 0
		}
		if st.seq < 0 {
			b.Counted = append(b.Counted, e.quote(fmt.Sprintf(
				"last enqueued work %d of the default group, and last completed %d", st.enqueued, finished)))
		}
		group.transfers = group.transfers || st.enqueued < st.seq
		g.count(e.rank, group, e, st.enqueued, finished)
	}
	g.placeCalls(calls)
	g.addStuck(calls)
	g.addDesync(calls)
	b.Timeouts = g.finish(finding.Watchdog)
}

// addStuck adds the calls that timed out, and marks the groups in which they cannot be compared.
func (g *glimpse) addStuck(calls []*stuck) {
	type position struct {
		use
		seq      int
		transfer bool
	}
	taken, ops, varied := map[position]bool{}, map[meeting]string{}, map[meeting]bool{}
	for _, c := range calls {
		at := meeting{c.in, int32(c.seq)}
		ops[at] = cmp.Or(ops[at], c.op)
		varied[at] = varied[at] || c.op != ops[at]
	}
	for _, c := range calls {
		op, known := torchOp(c.op)
		at := position{use{c.rank, c.in}, c.seq, op.Kind.PointToPoint()}
		c.in.Misnumbered = c.in.Misnumbered || taken[at] && !at.transfer // two groups were taken for one
		taken[at] = true
		if sizesAgree(op) && c.count >= 0 {
			op.Tensors = []trace.Tensor{{Shape: tensor.Shape{c.count}}}
		}
		c.in.transfers = c.in.transfers || !known || op.Kind.PointToPoint()
		// A call of a kind that is not known may be the same as any other.
		c.in.Misnumbered = c.in.Misnumbered || c.seq < 0 || !known && varied[meeting{c.in, int32(c.seq)}]
		if op.Kind.PointToPoint() {
			op.Self, op.Peer = g.pairIn(c.in, c.rank)
		}
		g.addCall(c.rank, c.in, c.event, c.seq, op, c.frames)
		g.addWait(c.event, "Watchdog caught collective operation timeout", c.frames, true)
	}
}

// stuckCalls folds the lines that are on one call of one rank. Each rank's come in the order of their numbers.
func (b *builder) stuckCalls() (calls []*stuck) {
	type key struct {
		rank, seq int
		op        string
	}
	index, last := map[key]*stuck{}, map[int][]*stuck{}
	for _, e := range b.events {
		switch r := e.record.(type) {
		case *timeout:
			c := index[key{e.rank, r.seq, r.op}]
			if c == nil {
				c = &stuck{event: e, timeout: *r}
				index[key{e.rank, r.seq, r.op}], calls, last[e.rank] = c, append(calls, c), append(last[e.rank], c)
			}
			c.group, c.count, c.out = cmp.Or(c.group, r.group), max(c.count, r.count), max(c.out, r.out)
		case calledFrom:
			if own := last[e.rank]; own != nil && own[len(own)-1].frames == nil {
				own[len(own)-1].frames = r.stack
			}
		}
	}
	for e, st := range records[*status](b.events) {
		for _, c := range last[e.rank] {
			if c.seq == st.seq && c.group == nil {
				c.group = &st.group
			}
		}
	}
	for _, c := range calls {
		// A batch has no sizes. Coalesced collectives have those of their first tensor, which show their kind.
		if c.op == "COALESCED" && min(c.count, c.out) > 0 && c.count != c.out {
			c.op = map[bool]string{true: "ALLGATHER", false: "REDUCE_SCATTER"}[c.count < c.out]
		}
	}
	slices.SortStableFunc(calls, func(a, b *stuck) int { return cmp.Compare(a.seq, b.seq) })
	return calls
}

// findStrides sorts out the groups of PyTorch 2.3. Each process numbers its own, so that all groups of a kind,
// such as those for tensors, share one number.
func (g *glimpse) findStrides(calls []*stuck) {
	seats := map[string][]seat{}
	for _, c := range calls {
		if c.group != nil && c.group.local && !c.guessed && (len(seats) < maxKinds || seats[c.group.name] != nil) {
			seats[c.group.name] = append(seats[c.group.name], seat{c.rank, c.group.slot})
		}
	}
	g.strides = map[string]int{}
	for name, own := range seats {
		g.strides[name] = strideOf(own, 0, g.Size)
	}
}

// tagged returns the group that a rank's line names.
func (g *glimpse) tagged(tag *groupTag, rank int) *seenGroup {
	name, stride, given, several := tag.name, g.strides[tag.name], g.given[tag.name], false
	first := seat{rank, tag.slot}.first(stride)
	switch {
	case !tag.local, slices.Index(given, rank) == tag.slot, given == nil && tag.slot == rank:
	case stride == 0 || first < 0:
		name, several = name+" of other ranks", true
	case first > 0 || given != nil:
		name, g.meshed = fmt.Sprintf("%s of rank %d", name, first), true
	default:
		g.meshed = true
	}
	group := g.group(name)
	group.Description, group.World = cmp.Or(group.Description, tag.description), tag.isWorld()
	group.Misnumbered = group.Misnumbered || several
	group.seat(tag.slot, rank)
	return group
}

// placeCalls gives each call a group. Calls whose lines name none are taken to be in one group only
// if they have one number, and their ranks are the same in the group as in the job.
func (g *glimpse) placeCalls(calls []*stuck) {
	named := map[int][]*seenGroup{} // by number
	for _, c := range calls {
		if c.group != nil {
			if c.in = g.tagged(c.group, c.rank); c.group.slot == c.rank && !slices.Contains(named[c.seq], c.in) {
				named[c.seq] = append(named[c.seq], c.in)
			}
		}
	}
	own, byFirst := map[int]*seenGroup{}, map[int]*seenGroup{}
	for _, c := range calls {
		switch {
		case c.in != nil:
			continue
		case c.slot != c.rank:
			c.in = g.group("(some subgroup)")
			c.in.Misnumbered = true
		case len(named[c.seq]) == 1:
			c.in = named[c.seq][0]
		case own[c.rank] != nil: // old releases print each call that is pending
			c.in = own[c.rank]
		case byFirst[c.seq] == nil && len(byFirst) > 0:
			byFirst[c.seq] = g.namelessGroup("(unnamed, at " + strconv.Itoa(c.seq) + ")")
		case byFirst[c.seq] == nil:
			byFirst[c.seq] = g.namelessGroup(unnamed)
		}
		c.in = cmp.Or(c.in, byFirst[c.seq])
		if c.slot == c.rank {
			own[c.rank] = c.in
			c.in.seat(c.slot, c.rank)
		}
	}
}

// pairIn returns the ends of a transfer. No line names a peer, but in a group of two there is only one.
func (g *glimpse) pairIn(group *seenGroup, rank int) (self, peer trace.Slot) {
	members := g.given[group.Name]
	if members == nil && g.Size == 2 && !group.Misnumbered {
		members, group.World = []int{0, 1}, true
	}
	if slot := slices.Index(members, rank); len(members) == 2 && slot >= 0 {
		return trace.Slot(slot), trace.Slot(1 - slot)
	}
	return trace.NoSlot, trace.NoSlot
}
