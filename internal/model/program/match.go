package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// A Channel is a sequence in which ops pair by position at run time: a group's
// collectives, or its transfers from one rank to another.
type Channel struct {
	Group            graph.GroupID
	Sender, Receiver int32 // -1 for collectives
}

// Transfer reports whether the channel carries sends and receives.
func (c Channel) Transfer() bool { return c.Sender >= 0 }

// A Rule is a way to tell which ops belong together. Rules combine as bits.
type Rule uint8

// The rules, from the strongest.
const (
	ByKey Rule = 1 << iota
	ByName
	ByOrder
)

// A FaultKind is a way in which ops fail to match.
type FaultKind uint8

// The kinds of fault.
const (
	Differs   FaultKind = iota // the members disagree
	Missing                    // a member is lacking
	Outsider                   // Ops[0] is on a rank outside its group
	Duplicate                  // Ops are on one rank and have one key
	Misplaced                  // Ops are members in scopes that do not correspond
	Split                      // Ops are in two scopes that are one on another rank
	Ambiguous                  // nothing tells Ops apart
	Uneven                     // the members' splits do not agree
)

// A Fault is an instance that cannot meet as it should, or may not.
type Fault struct {
	Kind     FaultKind
	Instance InstanceID
	Ops      []OpID
}

// Matching is the outcome of sorting ops into instances.
type Matching struct {
	Instances []Instance
	members   *dag.Lists[InstanceID, OpID]
	Channels  []Channel
	Rules     []Rule // by group
	Faults    []Fault
	Unsized   int // instances with a member whose type or size is not known

	operandUses map[operandUse]bool // once two members have differed in one
}

// An Instance is one collective, or one send with its receive.
type Instance struct {
	Key     string // the key, or else the name by which it was matched
	Channel ChannelID
}

// Members returns the ops of an instance.
func (m *Matching) Members(instance InstanceID) []OpID { return m.members.Out(instance) }

// A matcher sorts ops into instances, one channel at a time.
//
// An instance has a slot for each member. Those of a collective are its group's
// ranks in rising order, and those of a transfer are the sender and the receiver.
type matcher struct {
	*Program
	channel ChannelID
	slots   int     // on this channel
	slot    []int32 // by op; -1 for a rank outside the group
	filled  []int32 // by slot: the last set of ops that was found to fill it
	sets    int32
	labels  map[string]int32
	reach   *Reach
}

func (p *Program) match() {
	p.Rules = make([]Rule, len(p.Graph.Groups()))
	m := &matcher{Program: p, slot: make([]int32, len(p.Ops)), labels: map[string]int32{}}
	channels, keys := m.findChannels()
	if p.Graph.Traits().SPMD {
		p.Instances = make([]Instance, 0, len(p.Ops))
	}
	for m.channel = range ChannelID(len(p.Channels)) {
		ops := channels.Out(m.channel)
		if p.Graph.Traits().SPMD {
			m.matchAlone(ops, keys)
			continue
		}
		m.assignSlots(ops)
		m.chainBatches(ops)
		m.poolWithUnkeyed(ops, keys)
		for _, same := range m.sortBy(ops, func(op OpID) string { return keys[op] }) {
			m.matchKey(same, keys[same[0]])
		}
	}
	p.members = dag.Buckets(len(p.Instances), len(p.Ops), func(op OpID) InstanceID { return p.Ops[op].Instance })
	if !p.Graph.Traits().SPMD {
		p.compareMembers()
		p.correspond()
	} else if p.Graph.HasDetails() {
		p.compareOwnSplits()
	}
}

// findChannels lists the ops of each channel, and the key of each op. It also
// gives senders and receivers their slots.
func (m *matcher) findChannels() (*dag.Lists[ChannelID, OpID], []string) {
	g := m.Graph
	keys, channelOf := make([]string, len(m.Ops)), make([]ChannelID, len(m.Ops))
	collectives, transfers := dag.Filled[ChannelID](len(g.Groups()), None), map[Channel]ChannelID{}
	for i, o := range m.Ops {
		op, next := g.Op(o.Node), ChannelID(len(m.Channels))
		c, id := Channel{op.Group, -1, -1}, next
		if op.Kind.PointToPoint() && !g.Traits().SPMD {
			c.Sender, c.Receiver = int32(g.Rank(o.Node)), int32(op.Peer)
			if op.Kind == graph.Recv {
				c.Sender, c.Receiver, m.slot[i] = c.Receiver, c.Sender, 1
			}
			if known, ok := transfers[c]; ok {
				id = known
			} else {
				transfers[c] = id
			}
		} else if known := collectives[op.Group]; known >= 0 {
			id = known
		} else {
			collectives[op.Group] = id
		}
		if id == next {
			m.Channels = append(m.Channels, c)
		}
		keys[i], channelOf[i] = op.Key, id
	}
	return dag.Buckets(len(m.Channels), len(m.Ops), func(op OpID) ChannelID { return channelOf[op] }), keys
}

func (m *matcher) assignSlots(ops []OpID) {
	m.slots = 2
	if c := m.Channels[m.channel]; !c.Transfer() {
		ranks := slices.Sorted(slices.Values(m.Graph.Groups()[c.Group].Ranks))
		last, slot := -1, int32(0)
		for _, op := range ops {
			if rank := m.RankOf(op); rank != last {
				i, ok := slices.BinarySearch(ranks, rank)
				last, slot = rank, int32(i)
				if !ok {
					slot = -1
				}
			}
			m.slot[op] = slot
		}
		m.slots = len(ranks)
	}
	m.filled = append(m.filled, make([]int32, max(m.slots-len(m.filled), 0))...)
}

// chainBatches sets After. A launch's ops are adjacent, and fill at most two
// slots of a channel: both only if a rank sends to itself.
func (m *matcher) chainBatches(ops []OpID) {
	if !m.Batched {
		return
	}
	last := [2]OpID{None, None}
	for _, op := range ops {
		side := m.slot[op] & 1
		if before := last[side]; before >= 0 && m.Ops[before].Launch == m.Ops[op].Launch {
			m.Ops[op].After = before
		}
		last[side] = op
	}
}

// sortBy splits ops into sets that have one label, keeping their order.
func (m *matcher) sortBy(ops []OpID, label func(op OpID) string) [][]OpID {
	if len(m.labels) > 4*len(ops) {
		m.labels = map[string]int32{} // clearing costs as much as a map has ever held
	}
	clear(m.labels)
	class, names := make([]int32, len(ops)), []string(nil)
	for i, op := range ops {
		name := label(op)
		// Ranks mostly list their ops alike, so the next set is a good guess.
		if i > 0 && int(class[i-1])+1 < len(names) && names[class[i-1]+1] == name {
			class[i] = class[i-1] + 1
		} else if c, ok := m.labels[name]; ok {
			class[i] = c
		} else {
			class[i], m.labels[name], names = int32(len(names)), int32(len(names)), append(names, name)
		}
	}
	// The buckets hold places in ops, and then the ops themselves.
	buckets := dag.Buckets(len(names), len(ops), func(i OpID) int32 { return class[i] })
	sets := make([][]OpID, len(names))
	for c := range sets {
		sets[c] = buckets.Out(int32(c))
		for j, i := range sets[c] {
			sets[c][j] = ops[i]
		}
	}
	return sets
}

// repeated returns an op that shares its slot with an earlier one, or None.
func (m *matcher) repeated(ops []OpID) OpID {
	m.sets++
	for _, op := range ops {
		if slot := m.slot[op]; slot >= 0 {
			if m.filled[slot] == m.sets {
				return op
			}
			m.filled[slot] = m.sets
		}
	}
	return None
}

// matchKey makes instances of the ops that share a key, or that have none.
func (m *matcher) matchKey(ops []OpID, key string) {
	group := m.Channels[m.channel].Group
	again := m.repeated(ops)
	outsider := slices.IndexFunc(ops, func(op OpID) bool { return m.slot[op] < 0 })
	switch {
	case outsider >= 0:
		m.fault(Outsider, m.instance(ops, key), ops[outsider])
	case key != "" && again < 0:
		m.Rules[group] |= ByKey
		m.expect(ops, key)
	case key != "" && !m.Graph.Groups()[group].ReusesKeys:
		first := slices.IndexFunc(ops, func(op OpID) bool { return m.slot[op] == m.slot[again] })
		m.fault(Duplicate, m.instance(ops, key), ops[first], again)
	case m.slots == 1:
		for i := range ops {
			m.instance(ops[i:i+1], key)
		}
	default:
		m.matchUnkeyed(ops, key)
	}
}

// matchAlone makes an instance of each op of an SPMD graph, but for a send and
// its receive, which are ordered as one.
func (m *matcher) matchAlone(ops []OpID, keys []string) {
	type transfer struct {
		key   string
		scope graph.ScopeID
	}
	transfers := map[transfer]InstanceID{}
	for i, op := range ops {
		node := m.Ops[op].Node
		if m.PointToPoint && keys[op] != "" && m.Graph.Op(node).Kind.PointToPoint() {
			t := transfer{keys[op], m.Graph.ScopeOf(node)}
			if instance, ok := transfers[t]; ok {
				m.Ops[op].Instance = instance
				continue
			}
			transfers[t] = InstanceID(len(m.Instances))
		}
		m.instance(ops[i:i+1], keys[op])
	}
}

// instance makes an instance. Without a key it goes by its least name.
func (m *matcher) instance(ops []OpID, key string) InstanceID {
	id, named := InstanceID(len(m.Instances)), key == ""
	for _, op := range ops {
		m.Ops[op].Instance = id
		if named && (key == "" || m.Graph.Name(m.Ops[op].Node) < key) {
			key = m.Graph.Name(m.Ops[op].Node)
		}
	}
	m.Instances = append(m.Instances, Instance{key, m.channel})
	return id
}

// expect makes an instance of ops in different slots, which should fill them all.
func (m *matcher) expect(ops []OpID, key string) {
	id := m.instance(ops, key)
	if len(ops) < m.slots {
		m.fault(Missing, id)
	}
}

func (m *Matching) fault(kind FaultKind, instance InstanceID, ops ...OpID) {
	m.Faults = append(m.Faults, Fault{kind, instance, ops})
}

// Absent returns the ranks that should have a member in an instance and do not.
func (p *Program) Absent(instance InstanceID) []int {
	c, members := p.Channels[p.Instances[instance].Channel], p.Members(instance)
	switch {
	case c.Transfer() && len(members) > 1:
		return nil
	case c.Transfer():
		return []int{p.Graph.Op(p.Ops[members[0]].Node).Peer}
	}
	present := map[int]bool{}
	for _, op := range members {
		present[p.RankOf(op)] = true
	}
	return slices.DeleteFunc(slices.Clone(p.GroupOf(instance).Ranks), func(rank int) bool { return present[rank] })
}
