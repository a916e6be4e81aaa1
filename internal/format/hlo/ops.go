package hlo

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// op describes a collective under a key.
func (b *builder) op(c *computation, in *instruction, key string) graph.Op {
	comm := in.comm
	op := graph.Op{
		Kind: comm.kind, Group: b.group(comm), Key: key, Reduce: in.reduction(),
		Root: graph.NoRank, Pairs: comm.pairs, Async: in.starts(),
	}
	if parts := comm.groups.parts; comm.kind.Rooted() && len(parts) == 1 && in.action() != "custom-call" {
		op.Root = parts[0][0]
	}
	// Several operands are one launch, which moves them all.
	for i, shape := range c.payload(in) {
		a := b.array(shape)
		if i == 0 {
			op.DType, op.Shape = a.dtype, a.shape
			continue
		}
		n, known := op.Shape.Count()
		m, alsoKnown := a.shape.Count()
		op.Shape = nil
		if known && alsoKnown && m <= math.MaxInt64-n {
			op.Shape = tensor.Shape{n + m}
		}
		if a.dtype != op.DType {
			op.DType = ""
		}
	}
	return op
}

// keyedOp gives an op a key of its own, or the one of its transfer.
func (b *builder) keyedOp(at site, name string, transfers map[*instruction]string) graph.Op {
	in := at.instruction()
	key, paired := transfers[in]
	if !paired {
		key = b.key(name)
	}
	op := b.op(at.comp, in, key)
	if !op.Kind.PointToPoint() || paired {
		return op
	}
	// What cannot be paired must still keep its place in the order, as a permute would.
	switch {
	case op.Pairs == nil:
		b.notes.Add(finding.PairsUnknown{Op: at.describe()})
		op.Kind = graph.Permute
	case b.module.answers(in.comm):
		b.notes.Add(finding.TransferSpansComputations{Op: at.describe()})
		op.Kind = graph.Permute
	}
	return op
}

// key makes a name unique, since computations may share names and have copies.
func (b *builder) key(name string) string {
	b.keys[name]++
	if b.keys[name] > 1 {
		return fmt.Sprintf("%s#%d", name, b.keys[name])
	}
	return name
}

// group returns the group of a collective's communicators.
func (b *builder) group(c *collective) graph.GroupID {
	id, ok := b.groups[c.groups.digest]
	if !ok {
		name := text.Lists(c.groups.parts, 40)
		if b.names[name] {
			name = fmt.Sprintf("%s#%d", name, len(b.groups))
		}
		id = b.AddGroup(graph.Group{Name: name, Parts: c.groups.parts})
		b.groups[c.groups.digest], b.names[name] = id, true
	}
	return id
}

// answers reports whether any instruction could be the other side of a transfer.
func (m *module) answers(c *collective) bool {
	return m.sides[side{c.ids.digest, graph.Send + graph.Recv - c.kind}]
}

// pairTransfers gives each send and its recv one key. A channel_id is no
// identity, but where two transfers have the same peers it breaks the tie.
func (b *builder) pairTransfers(members []site) map[*instruction]string {
	type queue struct {
		side
		channel string
	}
	keys := map[*instruction]string{}
	for _, byChannel := range []bool{true, false} {
		waiting := map[queue][]*instruction{}
		for _, at := range members {
			in := at.instruction()
			if _, paired := keys[in]; paired || !in.comm.kind.PointToPoint() || in.comm.pairs == nil {
				continue
			}
			own := queue{side: side{in.comm.ids.digest, in.comm.kind}}
			if byChannel {
				own.channel = in.attr("channel_id")
			}
			other := own
			other.kind = graph.Send + graph.Recv - own.kind
			if len(waiting[other]) == 0 {
				waiting[own] = append(waiting[own], in)
				continue
			}
			partner := waiting[other][0]
			key := b.key(partner.name)
			keys[in], keys[partner], waiting[other] = key, key, waiting[other][1:]
		}
	}
	return keys
}

// collectives lists those that a computation holds itself.
func (c *computation) collectives() (sites []site) {
	for _, i := range c.launches {
		if c.body[i].comm != nil {
			sites = append(sites, site{c, i})
		}
	}
	return sites
}

func (m *module) countCollectives() (n int) {
	for _, c := range m.computations {
		n += len(c.collectives())
	}
	return n
}

// batchOf returns the collectives that a wrapper launches together, or nil if
// it runs them as any call would.
func batchOf(at site) []site {
	in := at.instruction()
	grouped := attribute(in.attr("frontend_attributes"), "_collectives_group") != ""
	if !in.starts() && !grouped {
		return nil
	}
	for depth := 0; depth < 4 && len(in.callees) == 1; depth++ { // as in async, call, fusion
		if action := in.action(); action != "async" && action != "call" && action != "fusion" {
			break
		}
		c := in.callees[0]
		members := c.collectives()
		var callers []*instruction
		for i := range c.body {
			if c.body[i].calls {
				callers = append(callers, &c.body[i])
			}
		}
		if callers == nil && (grouped || c.independent()) {
			return members
		}
		if members != nil || len(callers) != 1 {
			break
		}
		in = callers[0]
		grouped = grouped || attribute(in.attr("frontend_attributes"), "_collectives_group") != ""
	}
	return nil
}

// independent reports whether no launch of a computation follows another.
func (c *computation) independent() bool {
	follows := make([]bool, len(c.body))
	for i := range c.body {
		in := &c.body[i]
		after := slices.ContainsFunc(in.inputs(), func(j int32) bool { return follows[j] })
		if after && in.launches() {
			return false
		}
		follows[i] = after || in.launches()
	}
	return true
}

// addBatch adds the collectives of a wrapper, in the wrapper's place.
func (b *builder) addBatch(at site, members []site, scope graph.ScopeID) span {
	wrapper, head := at.instruction(), graph.NodeID(b.Len())
	b.batch++
	transfers := b.pairTransfers(members)
	for c := wrapper.callees[0]; c != nil; c = c.callee() {
		b.wrapped[c] = true
	}
	for _, member := range members {
		shown := at
		if len(members) > 1 {
			shown = member
		}
		op := b.keyedOp(member, shown.instruction().name, transfers)
		op.Async = wrapper.starts()
		if len(members) > 1 {
			op.Batch = b.batch
		}
		id := b.addNode(shown, scope, false)
		b.SetOp(id, op)
		b.sites[id] = at
	}
	return span{head: head, tail: head, ops: graph.NodeID(len(members))}
}

// callee returns the first computation that communicates among those that c calls.
func (c *computation) callee() (callee *computation) {
	for i := range c.body {
		if c.body[i].calls {
			callee = cmp.Or(callee, c.body[i].callees[0])
		}
	}
	return callee
}
