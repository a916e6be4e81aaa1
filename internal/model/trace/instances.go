package trace

import (
	"math"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A tabulation sorts all calls into the instances that package schedule would match them in,
// at a few bytes a call where a node takes a few hundred.
type tabulation struct {
	instances []instance
	// of holds each call's instance, by rank in the roster's order.
	of [][]step
	// irregular is set if a rank's numbers do not rise in some group. The keys may then repeat.
	irregular bool

	collectives map[*group]*index[instanceID]
	transfers   map[route]*index[instanceID]
	distinct    []values
	idOf        map[values]valuesID
	known       map[*Op]valuesID
}

type (
	instanceID int32
	valuesID   int32
)

// An instance is one collective, or one send with its receive.
type instance struct {
	values    valuesID // of its first member
	members   int32
	absent    int32
	agreement agreement
	transfer  bool
}

// An agreement says how the values of an instance's members compare.
type agreement uint8

const (
	agreed      agreement = iota
	unsure                // only package schedule can tell
	conflicting           // it would find a mismatch
)

// values are those on which an instance's members must agree.
type values struct {
	kind   graph.Kind // Send for both ends of a transfer
	dtype  tensor.DType
	count  int64 // or -1
	reduce tensor.Reduction
	attrs  string
	root   Slot
	// intricate is set if members that show the same may yet disagree.
	intricate bool
}

func valuesOf(op *Op) values {
	whole := op.inGraph()
	s := values{kind: op.Kind, dtype: whole.DType, count: -1, reduce: op.Reduce, attrs: op.Attrs, root: NoSlot}
	if n, known := whole.Shape.Count(); known {
		s.count = n
	}
	if op.Kind == graph.Recv {
		s.kind = graph.Send
	} else if op.Kind.Rooted() {
		s.root = op.Root
	}
	s.intricate = s.root < NoSlot || op.Pairs != nil || op.hasSplits()
	return s
}

func (s values) sized() bool { return s.count >= 0 && s.dtype != "" || s.kind == graph.Barrier }

func (s values) conflicts(t values) bool {
	return s.kind != t.kind || s.dtype != t.dtype && s.dtype != "" && t.dtype != "" ||
		s.count != t.count && min(s.count, t.count) >= 0 && !s.intricate && !t.intricate
}

// A route is the transfers of a group from one rank to another.
type route struct {
	group    *group
	from, to int
}

// A cursor is how far one member has got in an index.
type cursor struct {
	*index[instanceID]
	guess int
	key   int64
}

func (r *roster) tabulate() *tabulation {
	t := &tabulation{
		collectives: map[*group]*index[instanceID]{}, transfers: map[route]*index[instanceID]{},
		idOf: map[values]valuesID{}, known: map[*Op]valuesID{},
	}
	for _, g := range r.groups {
		t.collectives[g] = new(index[instanceID])
	}
	for _, rank := range r.ranks {
		t.of = append(t.of, t.addRank(r, rank))
	}
	return t
}

func (t *tabulation) addRank(all *roster, r *rank) []step {
	steps, ids := make([]step, len(r.Calls)), make([]valuesID, len(r.ops))
	for i, op := range r.ops {
		ids[i] = t.intern(op)
	}
	inGroup, onChannel := make([]cursor, len(r.joined)), map[channel]*cursor{}
	for i, g := range r.joined {
		inGroup[i] = cursor{index: t.collectives[g], key: math.MinInt64}
	}
	inBatch := int64(0)
	for i, c := range r.Calls {
		inBatch++
		if !c.Batched || i == 0 {
			inBatch = 0
		}
		at, key := &inGroup[c.Group], int64(c.Seq)<<32|inBatch
		fresh := instance{values: ids[c.Op], absent: int32(len(r.joined[c.Group].members))}
		if r.IsTransfer(c) {
			on := r.channelOf(c)
			if onChannel[on] == nil {
				onChannel[on] = &cursor{index: t.indexOf(on, r.Rank, all.canPair(r, on.peer))}
			}
			at = onChannel[on]
			key, fresh.absent, fresh.transfer = at.key+1, 2, true
		}
		t.irregular, at.key = t.irregular || key <= at.key, key
		id, found := at.find(key, &at.guess, instanceID(len(t.instances)))
		if !found {
			t.instances = append(t.instances, fresh)
		}
		steps[i] = stepOf(id, inBatch > 0)
		t.join(&t.instances[id], fresh.values)
	}
	return steps
}

// indexOf returns the index that a channel shares with its other end, if the two can be paired.
func (t *tabulation) indexOf(on channel, rank int, paired bool) *index[instanceID] {
	if !paired {
		return new(index[instanceID])
	}
	way := route{on.group, rank, on.peer}
	if on.kind == graph.Recv {
		way.from, way.to = way.to, way.from
	}
	if t.transfers[way] == nil {
		t.transfers[way] = new(index[instanceID])
	}
	return t.transfers[way]
}

func (t *tabulation) join(in *instance, own valuesID) {
	in.members++
	in.absent--
	switch first := &t.distinct[in.values]; {
	case own == in.values && !first.intricate:
	case first.conflicts(t.distinct[own]):
		in.agreement = conflicting
	default:
		in.agreement = max(in.agreement, unsure)
	}
}

func (t *tabulation) intern(op *Op) valuesID {
	id, ok := t.known[op]
	if ok {
		return id
	}
	s := valuesOf(op)
	if id, ok = t.idOf[s]; !ok {
		id = valuesID(len(t.distinct))
		t.distinct, t.idOf[s] = append(t.distinct, s), id
	}
	t.known[op] = id
	return id
}
