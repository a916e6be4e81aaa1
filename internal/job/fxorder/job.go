package fxorder

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A job is the graphs of the ranks that agree on an order.
type job struct {
	graphs []*fxGraph
	spmd   bool // there is one graph, which is taken to be every rank's
}

// build joins the graphs. Those that are kept get edges that hold them in their written order.
func (j job) build(kept func(*fxGraph) bool) (*graph.Graph, error) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: j.spmd})
	groups := map[string]graph.GroupID{}
	for _, g := range j.graphs {
		own := make([]graph.GroupID, len(g.Groups()))
		for i, group := range g.Groups() {
			own[i] = addGroup(&b, groups, group)
		}
		first, chained := graph.NodeID(b.Len()), kept(g)
		for id := range graph.NodeID(g.Len()) {
			from, op := g.Node(id), g.Op(id)
			op.Group, op.Key, op.Call = own[op.Group], g.keys[id], nil // the key holds the operand
			b.AddOp(graph.Node{Name: from.Name, Type: from.Type, Rank: g.rank, Source: from.Source}, op)
			for input, kind := range g.Inputs(id) {
				b.AddEdge(first+input, first+id, kind)
			}
			if start := g.launch[id]; chained && start > 0 {
				b.AddEdge(first+start-1, first+id, graph.Control)
			}
		}
	}
	return b.Build()
}

// addGroup adds a group unless one with its name and members is known.
func addGroup(b *graph.Builder, known map[string]graph.GroupID, group graph.Group) graph.GroupID {
	group.Ranks = slices.Sorted(slices.Values(group.Ranks))
	key := append([]byte(group.Name), 0)
	for _, rank := range group.Ranks {
		key = binary.AppendUvarint(key, uint64(rank))
	}
	id, ok := known[string(key)]
	if !ok {
		id = b.AddGroup(group)
		known[string(key)] = id
	}
	return id
}

// order plans the job, and returns the edges that each graph must gain. If no order is
// safe, the error is a [*schedule.Refusal].
func (j job) order(policy schedule.Policy, kept func(*fxGraph) bool) (edges [][]Edge, digest string, err error) {
	g, err := j.build(kept)
	if err != nil {
		return nil, "", err
	}
	plan, err := schedule.Serialize(g, schedule.Options{Policy: policy, ForCommand: true})
	if err != nil {
		return nil, "", advise(err)
	}
	if !plan.Proved {
		return nil, "", report.Error{Cause: finding.OrderUnproved{Warnings: plan.Warnings}}
	}
	edges = make([][]Edge, len(j.graphs))
	firsts := []graph.NodeID{0} // of each graph
	for i, own := range j.graphs {
		edges[i], firsts = []Edge{}, append(firsts, firsts[i]+graph.NodeID(own.Len()))
	}
	for _, e := range plan.Patch {
		after, _ := slices.BinarySearch(firsts, e.To+1)
		i := after - 1
		if edge := j.graphs[i].edge(e.From-firsts[i], e.To-firsts[i]); !kept(j.graphs[i]) && edge[0] != edge[1] {
			edges[i] = append(edges[i], edge)
		}
	}
	return edges, plan.Digest, nil
}

// advise adds to a refusal what only an fx graph can explain.
func advise(err error) error {
	refusal, ok := errors.AsType[*schedule.Refusal](err)
	if !ok {
		return err
	}
	var why finding.Cause = finding.EffectsKeepOrder{}
	if refusal.Report.Verdict == schedule.Mismatch {
		why = finding.KeysFromInputs{}
	}
	shown := refusal.Obstacle
	if shown == nil {
		shown = &refusal.Report.Findings[0]
	}
	shown.Advice = report.Command.AddAdvice(shown.Advice, why)
	return err
}
