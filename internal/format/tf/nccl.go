package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// TensorFlow's Nccl ops join the devices of one process, and name no group.

// An ncclInstance is the NcclAllReduce nodes that share a name.
type ncclInstance struct {
	module *module
	name   string
}

// ncclPeers returns, if node v stands for several devices, the nodes whose
// devices take part: the producers of an NcclReduce's inputs, or the consumers
// of an NcclBroadcast.
func (b *body) ncclPeers(v int32) (peers []int32) {
	switch t := b.op(v); {
	case t.family != ncclFamily:
	case t.kind == graph.Reduce:
		for _, in := range b.operands(v) {
			peers = append(peers, in.node)
		}
	case t.kind == graph.Broadcast:
		if b.consumers.start == nil {
			b.consumers = b.successors(nil, 0)
		}
		for _, to := range b.consumers.of(v) {
			if slices.ContainsFunc(b.operands(to), func(in ref) bool { return in.node == v }) {
				peers = append(peers, to)
			}
		}
	}
	return peers
}

func (c *copier) addNccl(v int32, scope graph.ScopeID, m member) {
	gs := &c.r.groups
	c.r.predicates.addUniform(m.id, m.Kind)
	m.Reduce = tensor.Reduction(c.attrs.Get("reduction").Text())
	if m.Kind == graph.AllReduce {
		m.Key, m.size = c.attrs.Get("shared_name").Text(), c.groupSize(v, c.required(v, "num_devices"))
		key := ncclInstance{c.module, m.Key}
		if gs.nccl == nil {
			gs.nccl = map[ncclInstance][]member{}
		}
		if gs.nccl[key] == nil {
			gs.ncclOrder = append(gs.ncclOrder, key)
		}
		gs.nccl[key], gs.ops = append(gs.nccl[key], m), append(gs.ops, m.id)
		return
	}

	m.Key, m.Root = c.name(v), m.rank
	members, in := []member{m}, c.operands(v)
	s := &expansion{members: []graph.NodeID{m.id}, operands: make([][]ref, 1)}
	if m.Kind == graph.Broadcast {
		s.operands[0] = in
	}
	for k, peer := range c.ncclPeers(v) {
		placement := c.placement(peer)
		if placement.candidates != 1 {
			c.r.notes.Add(finding.NcclPeerUnplaced{Op: c.describe(v), Peer: c.describe(peer)}, m.id)
			placement.rank = m.Root
		}
		i := slices.IndexFunc(members, func(m member) bool { return m.rank == placement.rank })
		if i < 0 {
			i, m.rank, m.id = len(members), placement.rank, c.add(v, scope, placement.rank)
			c.r.SetOrigin(m.id, s.members[0])
			c.r.sites.add(m.id, site{body: c.body, node: v})
			members, s.members, s.operands = append(members, m), append(s.members, m.id), append(s.operands, nil)
		}
		if m.Kind == graph.Reduce {
			s.operands[i] = append(s.operands[i], in[k])
		}
	}
	c.expand(v, s)
	gs.ops = append(gs.ops, s.members...)
	c.r.joinNccl(c.module, members)
}

// joinNccl puts the members of one instance in the group of just their ranks.
func (r *reader) joinNccl(module *module, members []member) {
	var ranks []int
	for _, m := range members {
		ranks = append(ranks, m.rank)
	}
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	key := groupKey{module: module.index, local: true, prefix: "nccl." + joinRanks(ranks)}
	for _, m := range members {
		if m.size != 0 && m.size != int64(len(ranks)) {
			r.notes.Add(finding.NcclSizeWrong{Key: m.Key, Size: int(m.size), Members: ranks}, m.id)
		}
		m.group, m.size = key, int64(len(ranks))
		r.groups.addMember(&r.Builder, &m)
	}
}
