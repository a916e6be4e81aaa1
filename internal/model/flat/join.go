package flat

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Same reports whether two graphs differ in nothing but where they were written.
func Same(a, b *Graph) bool {
	sameNode := func(x, y Node) bool {
		x.Pos, x.Source, x.Op, y.Op = y.Pos, y.Source, placeless(x.Op), placeless(y.Op)
		return reflect.DeepEqual(x, y)
	}
	x, y := *a, *b
	x.Nodes, y.Nodes = nil, nil
	return slices.EqualFunc(a.Nodes, b.Nodes, sameNode) && reflect.DeepEqual(x, y)
}

// placeless returns an op without its stack, thread and stream, which bear on no plan.
func placeless(op *graph.Op) *graph.Op {
	if op == nil || op.Call == nil {
		return op
	}
	bare := *op
	bare.Call = &graph.CallInfo{Operand: op.Call.Operand}
	return &bare
}

// Join makes one graph of the graphs that ranks 0, 1, 2 and so on each hold,
// and returns with it the ID of each rank's first node. A rank's graph is SPMD,
// or has no node of another rank. Groups are one if they have one name and the
// same members.
func Join(graphs []*Graph) (*graph.Graph, []graph.NodeID, error) {
	j := &joiner{groups: map[string]graph.GroupID{}}
	first, nodes := make([]graph.NodeID, len(graphs)), 0
	for _, f := range graphs {
		nodes += len(f.Nodes)
	}
	j.Nodes = make([]Node, 0, nodes)
	for rank, f := range graphs {
		first[rank] = graph.NodeID(len(j.Nodes))
		// Once it builds alone, none of its IDs can stray into another rank's nodes.
		_, err := f.Build()
		if err == nil {
			err = j.add(rank, f)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the graph of rank %d: %w", rank, err)
		}
	}
	g, err := j.Build()
	return g, first, err
}

type joiner struct {
	Graph
	groups map[string]graph.GroupID

	// Of the rank being added:
	rank  int
	node  graph.NodeID
	scope graph.ScopeID
}

func (j *joiner) id(id graph.NodeID) graph.NodeID {
	if id == graph.None {
		return id
	}
	return j.node + id
}

func (j *joiner) ids(ids []graph.NodeID) (moved []graph.NodeID) {
	for _, id := range ids {
		moved = append(moved, j.id(id))
	}
	return moved
}

func (j *joiner) scopeID(s graph.ScopeID) graph.ScopeID {
	if s == 0 {
		return 0
	}
	return j.scope + s
}

func (j *joiner) add(rank int, f *Graph) error {
	j.rank, j.node, j.scope = rank, graph.NodeID(len(j.Nodes)), graph.ScopeID(len(j.Scopes))
	j.Traits.Prefix, j.Traits.Exclusive = j.Traits.Prefix || f.Traits.Prefix, j.Traits.Exclusive || f.Traits.Exclusive
	groups := make([]graph.GroupID, len(f.Groups))
	for i, g := range f.Groups {
		groups[i] = j.group(g)
	}
	for _, n := range f.Nodes {
		if !f.Traits.SPMD && n.Rank != rank && n.Rank != graph.NoRank {
			return fmt.Errorf("node %s is on rank %d; either each rank holds only its own nodes, or all hold one graph",
				text.Name(n.Name), n.Rank)
		}
		n.Rank, n.Scope, n.Done, n.Origin = rank, j.scopeID(n.Scope), j.id(n.Done), j.id(n.Origin)
		n.MoreDones, n.Inputs = j.ids(n.MoreDones), slices.Clone(n.Inputs)
		for i := range n.Inputs {
			n.Inputs[i].From += j.node
		}
		if n.Op != nil {
			j.localize(&n, groups[n.Op.Group])
		}
		j.Nodes = append(j.Nodes, n)
	}
	for _, s := range f.Scopes {
		s.Parent = j.scopeID(s.Parent)
		s.Ports = graph.Ports{Enter: j.id(s.Ports.Enter), Return: j.id(s.Ports.Return), Exit: j.id(s.Ports.Exit)}
		j.Scopes = append(j.Scopes, s)
	}
	for _, n := range f.Notes {
		n.Nodes = j.ids(n.Nodes)
		j.Notes = append(j.Notes, n)
	}
	for _, o := range f.Outputs {
		j.Outputs = append(j.Outputs, graph.Step{Name: o.Name, Targets: j.ids(o.Targets)})
	}
	return j.addSteps(f.Steps)
}

// group returns the communicator of a group that the rank uses, or -1 if the
// group has parts and the rank is in none.
func (j *joiner) group(g graph.Group) graph.GroupID {
	if g.Parts != nil {
		i := slices.IndexFunc(g.Parts, func(part []int) bool { return slices.Contains(part, j.rank) })
		if i < 0 {
			return -1
		}
		g.Name, g.Ranks, g.Parts = fmt.Sprintf("%s[%d]", g.Name, i), g.Parts[i], nil
	}
	key := fmt.Appendf(nil, "%q%t%t", g.Name, g.ReusesKeys, g.Independent)
	for _, rank := range g.Ranks {
		key = binary.AppendUvarint(key, uint64(rank))
	}
	id, ok := j.groups[string(key)]
	if !ok {
		id = graph.GroupID(len(j.Groups))
		j.groups[string(key)], j.Groups = id, append(j.Groups, g)
	}
	return id
}

// localize fits a node's op to the rank. An op of a group that does not list the
// rank stays, to be reported: the list may be no more than a reader's guess.
func (j *joiner) localize(n *Node, group graph.GroupID) {
	op, takesPart := *n.Op, group >= 0
	op.Group = group
	if takesPart && n.Paired && op.Kind.PointToPoint() {
		side := int(op.Kind - graph.Send)
		i := slices.IndexFunc(op.Pairs, func(pair [2]int) bool { return pair[side] == j.rank })
		takesPart = i >= 0
		if takesPart {
			op.Peer, op.Pairs, n.Paired = op.Pairs[i][1-side], nil, false
		}
	}
	n.Op = &op
	if !takesPart {
		n.Op, n.Done, n.MoreDones = nil, graph.None, nil
	}
}

func (j *joiner) addSteps(steps []graph.Step) error {
	if j.rank == 0 {
		for _, s := range steps {
			j.Steps = append(j.Steps, graph.Step{Name: s.Name})
		}
	}
	if !slices.EqualFunc(steps, j.Steps, func(a, b graph.Step) bool { return a.Name == b.Name }) {
		return fmt.Errorf("its steps are %s, but those of rank 0 are %s", stepNames(steps), stepNames(j.Steps))
	}
	for i, s := range steps {
		j.Steps[i].Targets = append(j.Steps[i].Targets, j.ids(s.Targets)...)
	}
	return nil
}

func stepNames(steps []graph.Step) string {
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i] = s.Name
	}
	return fmt.Sprintf("%q", names)
}
