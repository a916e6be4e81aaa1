package trace

import (
	"fmt"
	"math"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A nodeWriter turns calls into the nodes of a graph.
type nodeWriter struct {
	*graph.Builder
	*roster
	// names holds the strings that the nodes of all ranks share.
	names map[nodeNumber]nodeName
	calls map[*Origin]*graph.CallInfo
	ops   []graph.Op // of the rank at hand, by OpID; each is made when first needed

	selection *selection
	kept      []graph.NodeID // see addNodes
}

// A nodeNumber is what the members of a collective agree on.
type nodeNumber struct {
	op      string
	seq     int32
	inBatch int32 // the calls before it in its batch
}

// A nodeName is "all_reduce#7.1" with the key "7.1", by which package schedule matches it.
// A transfer's key is instead its place among those between its two ranks.
type nodeName struct{ name, key string }

func (w *nodeWriter) name(n nodeNumber) nodeName {
	name, ok := w.names[n]
	if !ok {
		name.key = strconv.Itoa(int(n.seq))
		if n.inBatch > 0 {
			name.key += "." + strconv.Itoa(int(n.inBatch))
		}
		name.name = n.op + "#" + name.key
		w.names[n] = name
	}
	return name
}

// addNodes adds a node for each call that is selected. If some are not, it returns the nodes
// that the others would have had with them, and how many they are.
func (r *roster) addNodes(b *graph.Builder, s *selection) (kept []graph.NodeID, skipped int) {
	calls := 0
	for _, t := range r.Traces {
		calls += len(t.Calls)
	}
	nodes := s.size(calls)
	b.Grow(nodes, nodes, nodes)
	for _, g := range r.groups {
		g.id = b.AddGroup(graph.Group{Name: g.label, Ranks: g.members, Independent: g.independent})
	}
	w := nodeWriter{
		Builder: b, roster: r, selection: s, names: map[nodeNumber]nodeName{}, calls: map[*Origin]*graph.CallInfo{},
	}
	for i, rank := range r.ranks {
		w.addRank(i, rank)
		rank.Calls = nil
	}
	return w.kept, calls - nodes
}

// addRank chains a rank's calls in the order in which it issued them. A trace does not
// say when the rank waited for one, so all are taken to be asynchronous.
func (w *nodeWriter) addRank(place int, r *rank) {
	w.ops = append(w.ops[:0], make([]graph.Op, len(r.ops))...)
	transfers, details := map[channel]int32{}, &detailer{r, map[usedOp]*graph.Splits{}, w.calls}
	// The first call of this launch; the first node of it, and of the last that has one; and those that have none.
	start, head, previous, omitted := 0, graph.None, graph.None, 0
	for i, c := range r.Calls {
		if !c.Batched && i > 0 {
			if head != graph.None {
				previous, omitted = head, -1
			}
			start, head, omitted = i, graph.None, omitted+1
		}
		called, g := r.Op(c), r.joined[c.Group]
		if called.Kind.PointToPoint() {
			transfers[r.channelOf(c)]++
		}
		if !w.selection.has(place, i) {
			continue
		}
		if w.ops[c.Op].Kind == graph.Compute {
			w.ops[c.Op] = called.inGraph()
		}
		op, number := w.ops[c.Op], nodeNumber{called.Name, c.Seq, int32(i - start)}
		op.Group = g.id
		details.add(&op, c)
		if c.Batched || i+1 < len(r.Calls) && r.Calls[i+1].Batched {
			op.Batch = start + 1
		}
		name := w.name(number)
		op.Key = name.key
		if op.Kind.Rooted() {
			r.setRoot(&op, called.Root, g)
		} else if op.Kind.PointToPoint() {
			on := r.channelOf(c)
			op.Peer, op.Key = on.peer, w.name(nodeNumber{seq: transfers[on]}).key
			if !w.canPair(r, on.peer) { // no other end can have this key
				op.Key = op.Kind.String() + op.Key
			}
		}
		n := graph.Node{Name: name.name, Type: called.Type, Rank: r.Rank, Pos: r.place(c), Source: r.origin(c).Source}
		if !w.SkipShapes {
			n.DType, n.Shape = op.DType, op.Shape
		}
		if head == graph.None {
			head, n.Omitted = graph.NodeID(w.Len()), omitted
		}
		if w.selection != nil {
			w.kept = append(w.kept, ref{r, i}.id())
		}
		id := w.AddOp(n, op)
		if previous != graph.None {
			w.AddEdge(previous, id, graph.Recorded)
		}
	}
}

// setRoot turns the slot of a root into its rank.
func (r *rank) setRoot(op *graph.Op, root Slot, g *group) {
	complete := g.whole()
	number, known := g.rankIn(root)
	switch {
	case root == ThisRank:
		op.Root = r.Rank
	case root == OtherRank && complete: // otherwise it may be a rank that has no trace
		op.Root = graph.OtherRank
	case known && complete && contains(g.members, number):
		op.Root = number
	case root >= 0: // the members can still be held to one slot
		op.Attrs += fmt.Sprintf("root=%d", root)
	}
}

// inGraph returns those values of an op that do not depend on its group.
func (op *Op) inGraph() graph.Op {
	dtype, shape := op.Total()
	return graph.Op{
		Kind: op.Kind, DType: dtype, Shape: shape, Reduce: op.Reduce, Attrs: op.Attrs, Pairs: op.Pairs,
		Root: graph.NoRank, Async: true,
	}
}

// Total describes the tensors of an op as one, since one launch moves them all.
func (op *Op) Total() (tensor.DType, tensor.Shape) {
	if len(op.Tensors) == 0 {
		return "", nil
	}
	dtype, shape := op.Tensors[0].DType, op.Tensors[0].Shape
	sum, known := int64(0), true
	for _, t := range op.Tensors {
		if t.DType != dtype {
			dtype = ""
		}
		const most = math.MaxInt64 / 16 // so that the size in bytes fits too
		n, ok := t.Shape.Count()
		known = known && ok && n <= most-sum
		sum += n
	}
	switch {
	case !known:
		return dtype, nil
	case len(op.Tensors) > 1:
		return dtype, tensor.Shape{sum}
	}
	return dtype, shape
}
