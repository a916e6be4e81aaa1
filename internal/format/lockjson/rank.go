package lockjson

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// local is what the reader knows of the current rank. Its memory serves the next.
type local struct {
	rank    int
	first   graph.NodeID
	ids     map[string]graph.NodeID
	nodes   []summary // from first
	refs    []reference
	batches map[string]int
	dims    [8]int64
}

type summary struct {
	name      string
	at        uint32
	batch     int32
	op, async bool
}

// A reference is a name in "inputs", "after" or "wait".
type reference struct {
	name  string
	to    graph.NodeID
	at    uint32
	field fieldSet
}

func (r *reader) readNodes(rank int) {
	if !r.opens('[', `"nodes" must be a list`) {
		return
	}
	// Clearing a map costs its capacity, so one large rank must not tax the rest.
	if r.ids == nil || len(r.nodes) < cap(r.nodes)/8 {
		r.ids, r.batches, r.nodes = map[string]graph.NodeID{}, map[string]int{}, nil
	}
	clear(r.ids)
	clear(r.batches)
	r.rank, r.first, r.nodes, r.refs = rank, graph.NodeID(r.b.Len()), r.nodes[:0], r.refs[:0]
	for at := range r.Elements() {
		if r.opens('{', "a node must be an object") {
			var n node
			r.readNode(&n)
			r.add(&n, at)
		}
	}
	for _, ref := range r.refs {
		if r.failed() {
			return
		}
		r.link(ref)
	}
	r.edges += len(r.refs)
	for name, ids := range r.targets {
		if id, ok := r.ids[name]; ok {
			r.targets[name] = append(ids, id)
		}
	}
}

// failNode reports a fault in a node of the current rank.
func (r *reader) failNode(at int, name, cause string, args ...any) {
	who := fmt.Sprintf("node %q", name)
	if name == "" {
		who = "a node"
	}
	if len(r.ranks) > 0 {
		who += fmt.Sprint(" of rank ", r.rank)
	}
	r.failf(at, "%s: %s", who, fmt.Sprintf(cause, args...))
}

func (r *reader) add(n *node, at int) {
	n.op.Kind = r.kindOf(n)
	if len(r.details) > 0 {
		r.applyDetails(n)
	}
	r.check(n, at)
	if n.fault.cause != "" {
		r.failNode(n.fault.at, n.Name, "%s", n.fault.cause)
	}
	if r.failed() {
		return
	}
	id := graph.NodeID(r.b.Len())
	if id == sample {
		r.reserve()
	}
	r.ids[n.Name] = id
	if len(r.ids) == len(r.nodes) {
		first := r.nodes[slices.IndexFunc(r.nodes, func(s summary) bool { return s.name == n.Name })]
		r.failNode(at, n.Name, "the name is used twice; the first is at %v", r.pos(int(first.at)))
	}
	n.Pos = r.pos(at)
	if !r.spmd {
		n.Rank = r.rank
	}
	r.b.Add(n.Node)
	if n.op.Kind != graph.Compute {
		r.addOp(id, n)
	}
	r.doubtNode(id, n)
	r.nodes = append(r.nodes, summary{n.Name, uint32(at), int32(n.op.Batch), n.op.Kind != graph.Compute, n.op.Async})
	r.layout.sites = append(r.layout.sites, n.site)
}

// sample is how many nodes are read before the size of the rest is guessed.
const sample = 1 << 13

// reserve spares the copying that growing by steps would cost.
func (r *reader) reserve() {
	done := r.Pos
	for _, f := range r.layout.files[:len(r.layout.files)-1] {
		done += len(f.data)
	}
	scale := 1.05 * float64(len(r.Data)-r.Pos+r.unread) / float64(done)
	more := func(n int) int { return int(float64(n) * scale) }
	r.b.Grow(more(sample), more(r.ops), more(r.edges+len(r.refs)))
	r.layout.sites = slices.Grow(r.layout.sites, more(sample))
}

func (r *reader) kindOf(n *node) graph.Kind {
	if kind, ok := r.opts.Ops[n.Type]; ok {
		return kind
	}
	// These name compute ops too, and communicate only with all the fields for it.
	var needs fieldSet
	kind, _ := graph.ParseKind(n.Type)
	switch kind {
	case graph.Gather, graph.Scatter:
		needs = fGroup | fRoot
	case graph.Permute:
		needs = fGroup | fPairs
	}
	if n.has&needs != needs {
		return graph.Compute
	}
	return kind
}

// check finds the faults that lie between a node's fields.
func (r *reader) check(n *node, at int) {
	kind, f := n.op.Kind, &n.fault
	switch {
	case n.has&fName == 0:
		f.set(at, `it has no "name"`)
	case n.has&fOp == 0:
		f.set(at, `it has no "op"`)
	case kind == graph.Compute:
		if n.has&fBatch != 0 {
			f.set(at, `only an op that communicates can be in a "batch", and %q is compute%s`,
				n.Type, format.Suggest(n.Type, format.Collectives))
		}
	case n.opFault.cause != "":
		f.set(n.opFault.at, "%s", n.opFault.cause)
	case n.has&fGroup == 0:
		f.set(at, `%v needs a "group"`, kind)
	case n.has&fWait != 0:
		f.set(at, `only a compute node can "wait"; put one before this %v`, kind)
	case kind.Rooted() && n.has&fRoot == 0:
		f.set(at, `%v needs a "root"`, kind)
	case kind == graph.Permute && n.has&fPairs == 0:
		f.set(at, `%v needs "pairs"`, kind)
	case !kind.PointToPoint():
	case n.has&(fPeer|fPairs) == 0:
		f.set(at, `%v needs a "peer", or "pairs" in an SPMD graph`, kind)
	case n.has&fPeer != 0 && n.has&fPairs != 0:
		f.set(at, `it has both "peer" and "pairs"`)
	}
}

func (r *reader) addOp(id graph.NodeID, n *node) {
	op := &n.op
	op.Group, op.DType, op.Shape = r.groups.use(n.group, &n.Node), n.DType, n.Shape
	if op.Key == "" {
		op.Key = n.Name
	}
	if n.batch != "" {
		op.Batch = r.batches[n.batch]
		if op.Batch == 0 {
			op.Batch = len(r.batches) + 1
			r.batches[n.batch] = op.Batch
		}
	}
	if !op.Kind.Rooted() {
		op.Root = 0
	}
	if !op.Kind.PointToPoint() {
		op.Peer = 0
	}
	r.hasPeer = r.hasPeer || op.Kind.PointToPoint() && op.Pairs == nil
	r.ops++
	r.b.SetOp(id, *op)
}

func (r *reader) link(ref reference) {
	to, at := &r.nodes[ref.to-r.first], int(ref.at)
	// Most edges come from the node just before, which saves a look-up.
	id, ok := ref.to-1, true
	if id < r.first || r.nodes[id-r.first].name != ref.name {
		id, ok = r.ids[ref.name]
	}
	if !ok {
		field := map[fieldSet]string{fInputs: "inputs", fAfter: "after", fWait: "wait"}[ref.field]
		others := slices.DeleteFunc(slices.Collect(maps.Keys(r.ids)), func(name string) bool { return name == to.name })
		r.failNode(at, to.name, "%q names %q, but there is no such node%s",
			field, ref.name, format.Suggest(ref.name, others))
		return
	}
	switch from := &r.nodes[id-r.first]; {
	case from.batch != 0 && from.batch == to.batch && from != to:
		r.failNode(at, to.name, "it depends on %q, which is in the same batch; a batch is launched at once", ref.name)
	case ref.field == fInputs:
		r.b.AddEdge(id, ref.to, graph.Data)
	case ref.field == fAfter:
		r.b.AddEdge(id, ref.to, graph.Control)
	case from.op && !from.async:
		r.failNode(at, to.name, `it waits for %q, which lacks "async": true`, ref.name)
	default:
		r.b.SetDone(id, ref.to)
	}
}
