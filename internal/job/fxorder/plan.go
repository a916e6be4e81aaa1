package fxorder

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A Meeting is the graphs of the ranks that agree on an order.
type Meeting struct {
	// Graphs are in rising order of rank.
	Graphs []json.RawMessage `json:"graphs"`
	// Fixed are the ranks that have an order already, and will not move anything.
	Fixed []int `json:"fixed"`
}

// A Part is what one rank is told.
type Part struct {
	Edges []Edge `json:"edges"`
	// Names tell its collectives apart in the later versions of its function too.
	// They are by the names of the description's nodes.
	Names map[string]string `json:"names"`
	// AnySize is set if the names, and so the order, hold for the same graph with other sizes.
	AnySize bool `json:"any_size"`
}

// An Agreement holds a Part for each graph of a [Meeting].
type Agreement struct {
	Parts []Part `json:"parts"`
}

// Plan keeps every rank's written order if that is safe, or else the first rank's, or else
// none. If no order is safe, the error is a [*schedule.Refusal].
func Plan(m Meeting) (*Agreement, error) {
	var j job
	for _, description := range m.Graphs {
		g, err := read(description, false)
		if err != nil {
			return nil, err
		}
		j.graphs = append(j.graphs, g)
	}
	if err := j.checkMembers(); err != nil {
		return nil, err
	}
	edges, err := j.agree(m.Fixed)
	if err != nil {
		return nil, err
	}
	agreement := new(Agreement)
	for i, g := range j.graphs {
		agreement.Parts = append(agreement.Parts, g.part(edges[i]))
	}
	return agreement, nil
}

func (j job) agree(fixed []int) ([][]Edge, error) {
	if !slices.ContainsFunc(j.graphs, func(g *fxGraph) bool { return g.Len() > 0 }) {
		return slices.Repeat([][]Edge{{}}, len(j.graphs)), nil
	}
	isFixed := func(g *fxGraph) bool { return slices.Contains(fixed, g.rank) }
	edges, _, err := j.order(schedule.Wave, func(*fxGraph) bool { return true })
	if !mayMove(err) {
		return edges, err
	}
	edges, _, err = j.order(schedule.Wave, func(g *fxGraph) bool { return g == j.graphs[0] || isFixed(g) })
	if mayMove(err) {
		edges, _, err = j.order(schedule.Wave, isFixed)
	}
	if err != nil {
		return nil, err
	}
	return edges, j.checkOpaqueCalls()
}

// mayMove reports whether a plan failed in a way that moving more collectives could mend.
func mayMove(err error) bool {
	refusal, ok := errors.AsType[*schedule.Refusal](err)
	return ok && refusal.Report.Verdict != schedule.Mismatch
}

// checkMembers refuses a group with a member that has not come.
func (j job) checkMembers() error {
	present := map[int]bool{}
	for _, g := range j.graphs {
		if present[g.rank] {
			return errors.New("two fx graphs are of one rank")
		}
		present[g.rank] = true
	}
	for _, g := range j.graphs {
		for _, group := range g.Groups() {
			if i := slices.IndexFunc(group.Ranks, func(rank int) bool { return !present[rank] }); i >= 0 {
				return report.Error{Cause: finding.MemberNotAgreeing{Group: group.Name, Rank: group.Ranks[i]}}
			}
		}
	}
	return nil
}

// checkOpaqueCalls is for ranks that differ in the order of the collectives that show. They
// may well differ in that of the hidden ones too.
func (j job) checkOpaqueCalls() error {
	type member struct {
		*fxGraph
		id graph.NodeID
	}
	firsts := map[[2]string]member{}
	for _, g := range j.graphs {
		for id := range graph.NodeID(g.Len()) {
			if g.Op(id).Kind.PointToPoint() { // a sender and its receiver do different work
				continue
			}
			instance := [2]string{g.groupOf(id).Name, g.keys[id]}
			first, seen := firsts[instance]
			if !seen {
				firsts[instance] = member{g, id}
			} else if callee := opaqueBetween(g.extras[id].Opaque, first.extras[first.id].Opaque); callee != "" {
				return report.Error{Cause: finding.OpaqueCallAstray{
					Callee: callee, Key: g.keys[id], Ops: [2]finding.Node{first.describe(first.id), g.describe(id)},
				}}
			}
		}
	}
	return nil
}

// A Lone is the graph of a rank that has no process group.
type Lone struct {
	Graph json.RawMessage `json:"graph"`
}

// A LonePlan is safe only under its assumptions.
type LonePlan struct {
	Edges       []Edge   `json:"edges"`
	Assumptions []string `json:"assumptions"`
}

// PlanAlone orders a graph by key, which takes no meeting.
func PlanAlone(l Lone) (*LonePlan, error) {
	g, err := read(l.Graph, true)
	if err != nil {
		return nil, err
	}
	edges, digest, err := job{[]*fxGraph{g}, true}.order(schedule.Key, func(*fxGraph) bool { return false })
	if err != nil {
		return nil, err
	}
	return &LonePlan{edges[0], []string{report.Command.Line(finding.NoProcessGroup{Digest: digest})}}, nil
}
