package tf

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A member is one rank's part in a collective, while its group is being found.
type member struct {
	graph.Op
	id    graph.NodeID
	node  int32
	rank  int
	group groupKey
	size  int64 // that it declares for its group, or 0
}

func (c *copier) addCollective(v int32, scope graph.ScopeID) {
	placement := c.placement(v)
	id := c.add(v, scope, placement.rank)
	c.record(v, id)
	if placement.candidates > 1 {
		device := c.device(v).within(c.on).String()
		c.r.notes.Add(finding.DeviceAmbiguous{Op: c.describe(v), Device: device, Candidates: placement.candidates}, id)
	}
	var m member
	c.readMember(v, &m)
	if c.op(v).family != ncclFamily {
		c.join(&m)
		return
	}
	m.id, m.rank = id, placement.rank
	c.addNccl(v, scope, m)
}

// readMember reads a collective's attributes and constants. It adds nothing.
func (c *copier) readMember(v int32, m *member) {
	t := c.op(v)
	c.attrs = pb.AppendAttrs(c.attrs[:0], c.def(v))
	*m = member{}
	m.node, m.Kind, m.DType, m.Root = v, t.kind, c.attrs.Get("T").Type().DType(), graph.NoRank
	in := c.operands(v)
	if len(in) > 0 && (t.shape == sameShape || t.shape == unknownShape) {
		m.Shape = c.value(in[0], 0).shape
	}
	if !m.Shape.Known() && t.shape != unknownShape && (t.shape != sameShape || c.attrs.Get(outputShapes) != nil) {
		m.Shape = c.value(ref{node: v}, 0).shape
	}
	switch t.family {
	case v1Family, v2Family, v3Family:
		c.readCollective(v, m)
	case blocksparseFamily:
		c.readBlocksparse(v, m)
	case horovodFamily:
		c.readHorovod(v, m)
	case customFamily:
		if t.kind.PointToPoint() {
			c.fail(c.errorf(v, "cannot be a %v: the file does not say who its peer is", t.kind))
		}
		m.group, m.Shape = groupKey{prefix: "world", everyone: true}, nil
	}
}

// join makes the latest copy of a member's node an op of its group.
func (c *copier) join(m *member) {
	r, t := c.r, c.op(m.node)
	m.id, m.rank, m.group.module = c.ids[m.node], c.placement(m.node).rank, c.index
	switch {
	case t.family == customFamily:
		r.notes.Add(finding.AllRanksTakePart{Type: t.name})
	case t.family == v2Family && m.Key == "":
		r.notes.Add(finding.KeysAtRunTime{})
	}
	if m.group.prefix == unknownGroup && r.opts.Groups[unknownGroup] == nil {
		r.notes.Add(finding.GroupAtRunTime{Group: unknownGroup}, m.id)
	}
	if m.Root == ownRank {
		m.Root = m.rank
	}
	r.predicates.addUniform(m.id, m.Kind)
	r.groups.ops = append(r.groups.ops, m.id)
	r.groups.addMember(&r.Builder, m)
}

const (
	unknownGroup = "unknown"
	ownRank      = graph.OtherRank - 1 // as a root, until the rank is known
)

// required returns an integer attribute that the op cannot do without.
func (c *copier) required(v int32, name string) int64 {
	n, ok := c.attrs.Get(name).Int()
	if !ok {
		c.fail(c.errorf(v, "lacks the integer attribute %q", name))
	}
	return n
}

func (c *copier) groupSize(v int32, size int64) int64 {
	if size < 1 || size > maxGroup {
		c.fail(c.errorf(v, "has a group of %d, where 1 to %d is allowed", size, maxGroup))
		return 0
	}
	return size
}

var reductions = map[string]tensor.Reduction{
	"Add": tensor.Sum, "Mul": tensor.Prod, "Min": tensor.Min, "Max": tensor.Max,
}

// readCollective reads TensorFlow's own Collective ops.
func (c *copier) readCollective(v int32, m *member) {
	t := c.op(v)
	receives := strings.HasPrefix(t.name, "CollectiveBcastRecv")
	var size, group, instance int64
	var hasSize, hasGroup, hasInstance bool
	switch t.family {
	case v1Family:
		size, group, instance = c.required(v, "group_size"), c.required(v, "group_key"), c.required(v, "instance_key")
		hasSize, hasGroup, hasInstance = true, true, true
	case v2Family:
		first := 1
		if receives {
			first = 0
		}
		if len(c.operands(v)) < first+3 {
			c.fail(c.errorf(v, "needs %d data inputs", first+3))
		}
		size, hasSize = c.scalar(v, first)
		group, hasGroup = c.scalar(v, first+1)
		instance, hasInstance = c.scalar(v, first+2)
	default:
		if in := c.operands(v); len(in) < 2 {
			c.fail(c.errorf(v, "needs a communicator"))
		} else if owner, init := c.origin(in[1]); owner.op(init).name == "CollectiveInitializeCommunicator" {
			group, hasGroup = owner.scalar(init, 0)
			size, hasSize = owner.scalar(init, 2)
		}
	}
	m.group = (groupKey{number: group, numbered: true})
	if !hasGroup {
		m.group = groupKey{prefix: unknownGroup}
	}
	if hasSize && hasGroup {
		m.size = c.groupSize(v, size)
	}
	if hasInstance {
		m.Key = strconv.FormatInt(instance, 10)
	}
	switch {
	case receives:
		m.Root = graph.OtherRank
	case m.Kind == graph.Broadcast:
		m.Root = ownRank
	case t.family == v3Family:
		m.Reduce = reductions[c.attrs.Get("reduction").Text()]
	default:
		m.Reduce = reductions[c.attrs.Get("merge_op").Text()]
		if divides := c.attrs.Get("final_op").Text() == "Div"; divides && m.Reduce == tensor.Sum {
			m.Reduce = tensor.Avg
		} else if divides {
			m.Reduce += " divided by the group's size"
		}
	}
}

func (c *copier) readBlocksparse(v int32, m *member) {
	number := c.required(v, "op_num")
	m.Key = strconv.FormatInt(number, 10)
	if m.Kind != graph.AllGather {
		m.Reduce = tensor.Sum
	}
	switch ranks := c.attrs.Get("mpi_ranks").Ints(); {
	case m.Kind != graph.AllReduce:
		m.Key = m.Kind.String() + m.Key // each type of op counts for itself
		m.size = c.groupSize(v, c.required(v, "group_size"))
		index, _ := c.attrs.Get("group_indx").Int()
		m.group = groupKey{prefix: fmt.Sprintf("shards%d.", m.size), number: index, numbered: true}
	case ranks != nil:
		id, _ := c.attrs.Get("comm_id").Int()
		m.group = groupKey{prefix: fmt.Sprintf("comm%d.%s", id, joinRanks(ranks))}
		m.size = c.groupSize(v, int64(len(ranks)))
	default:
		comms, _ := c.attrs.Get("num_comms").Int()
		m.group = groupKey{prefix: "comm", number: number % max(comms, 1), numbered: true, everyone: true}
	}
}

// horovodReductions is indexed by the attribute reduce_op.
var horovodReductions = []tensor.Reduction{tensor.Avg, tensor.Sum, "adasum", tensor.Min, tensor.Max, tensor.Prod}

func (c *copier) readHorovod(v int32, m *member) {
	m.Key = c.name(v)
	if c.attrs.Get("ignore_name_scope").Bool() {
		m.Key = m.Key[strings.LastIndexByte(m.Key, '/')+1:]
	}
	m.group = groupKey{prefix: "horovod", everyone: true}
	if set, _ := c.attrs.Get("process_set_id").Int(); set != 0 {
		m.group = groupKey{prefix: "horovod", number: set, numbered: true}
	}
	if op, ok := c.attrs.Get("reduce_op").Int(); ok && uint64(op) < uint64(len(horovodReductions)) {
		m.Reduce = horovodReductions[op]
	}
	if n, ok := c.attrs.Get("num_tensors").Int(); ok && n != 1 {
		m.Shape, m.Attrs = nil, fmt.Sprint("num_tensors=", n)
	}
	switch m.Kind {
	case graph.AllGather, graph.AllToAll:
		m.Shape = nil // ranks may differ in the first dimension
	case graph.Broadcast:
		root := c.required(v, "root_rank")
		m.Attrs = strings.TrimSpace(fmt.Sprint(m.Attrs, " root_rank=", root))
		if 0 <= root && root < maxGroup {
			m.Root = int(root)
		}
		if c.op(v).shape == unknownShape {
			m.Shape = nil // its input is a handle
		}
	case graph.Barrier:
		m.DType, m.Shape = "", nil
	}
}
