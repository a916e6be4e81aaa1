package fxorder

import (
	"fmt"
	"math/big"
	"math/bits"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The names of fx nodes count up in each rank's own order, so they cannot match
// collectives. Each gets two identities that can:
//
//	its key, which is equal on all ranks:      allreduce sum float32[4] of a
//	its name, which also outlasts new sizes:   allreduce sum float32 of a in group 0

type groupKey struct {
	group graph.GroupID
	key   string
}

// identify gives each collective its key and its name.
func (g *fxGraph) identify() error {
	feeding := g.feeding()
	alike, owners := map[groupKey]*big.Int{}, map[groupKey]graph.NodeID{}
	namesakes := map[groupKey]int{}
	for id := range graph.NodeID(g.Len()) {
		group, key, name := g.Op(id).Group, g.signature(id, true), g.signature(id, false)
		same := alike[groupKey{group, key}]
		if same == nil {
			same = new(big.Int)
			alike[groupKey{group, key}] = same
		}
		// If two have the same key and one uses the other's result, that tells them apart.
		if earlier := ones(new(big.Int).And(same, feeding[id])); earlier > 0 {
			key, name = fmt.Sprintf("%s #%d", key, earlier+1), fmt.Sprintf("%s #%d", name, earlier+1)
			g.sizedNames = true
		}
		same.SetBit(same, int(id), 1)
		if other, taken := owners[groupKey{group, key}]; taken {
			return report.Error{Cause: finding.CallsIndistinct{
				Rank: g.rank, Key: key, Group: g.groupOf(id).Name,
				Ops: [2]finding.Node{g.describe(other), g.describe(id)},
			}}
		}
		owners[groupKey{group, key}] = id
		namesakes[groupKey{group, name}]++
		g.keys, g.names = append(g.keys, key), append(g.names, name)
	}
	for id := range graph.NodeID(g.Len()) {
		if namesakes[groupKey{g.Op(id).Group, g.names[id]}] > 1 { // only their shapes tell them apart
			g.names[id], g.sizedNames = g.keys[id], true
		}
		g.names[id] += " in group " + g.groupOf(id).Name
	}
	return nil
}

// feeding returns, for each collective, a bit for each one whose result it uses at any remove.
func (g *fxGraph) feeding() []*big.Int {
	sets := make([]*big.Int, g.Len())
	for id := range graph.NodeID(g.Len()) {
		set := new(big.Int)
		for from, kind := range g.Inputs(id) {
			if kind == graph.Data {
				set.Or(set, sets[from]).SetBit(set, int(from), 1)
			}
		}
		sets[id] = set
	}
	return sets
}

func ones(set *big.Int) (n int) {
	for _, word := range set.Bits() {
		n += bits.OnesCount(uint(word))
	}
	return n
}

// signature spells what a collective does, and what it does it to.
func (g *fxGraph) signature(id graph.NodeID, shaped bool) string {
	op, more := g.Op(id), &g.extras[id]
	var words []string
	if !op.Kind.PointToPoint() { // the two ends of a transfer differ in their kind
		words = append(words, op.Kind.String())
	}
	if op.Reduce != "" {
		words = append(words, string(op.Reduce))
	}
	if op.Kind.Rooted() {
		words = append(words, fmt.Sprint("root ", op.Root))
	}
	add := func(dtype tensor.DType, shape tensor.Shape) {
		if shaped && shape != nil {
			words = append(words, dtype.String()+shape.String())
		} else {
			words = append(words, dtype.String())
		}
	}
	for _, t := range more.Tensors {
		add(t.DType, shapeOf(t.Shape))
	}
	if more.Tensors == nil && op.Kind != graph.Barrier {
		add(op.DType, op.Shape)
	}
	switch op.Kind {
	case graph.Send:
		words = append(words, fmt.Sprintf("%d->%d tag %d", g.rank, op.Peer, more.Tag))
	case graph.Recv:
		words = append(words, fmt.Sprintf("%d->%d tag %d", op.Peer, g.rank, more.Tag))
	}
	if more.Tagged != nil {
		words = append(words, "tagged", *more.Tagged)
	} else if op.Call != nil && op.Call.Operand != "" {
		words = append(words, "of", op.Call.Operand)
	}
	return strings.Join(words, " ")
}

func shapeOf(sizes []*int64) tensor.Shape {
	if sizes == nil {
		return nil
	}
	shape := make(tensor.Shape, len(sizes))
	for i, size := range sizes {
		shape[i] = -1
		if size != nil {
			shape[i] = *size
		}
	}
	return shape
}

// describe leaves out a node's place in the description, which the user never sees.
func (g *fxGraph) describe(id graph.NodeID) finding.Node {
	return finding.Node{ID: graph.None, Rank: g.rank, Name: g.Name(id), Source: g.Node(id).Source}
}

// part returns what the graph's rank is told.
func (g *fxGraph) part(edges []Edge) Part {
	names := make(map[string]string, g.Len())
	for id, name := range g.names {
		names[g.Name(graph.NodeID(id))] = name
	}
	return Part{edges, names, !g.sizedNames}
}
