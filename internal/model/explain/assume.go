package explain

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

var models = map[program.Model]finding.Assumed{
	program.Device: finding.DeviceModel, program.Exclusive: finding.ExclusiveModel, program.Group: finding.GroupModel,
	program.Backend: finding.BackendModel,
}

// Assumptions lists what a verdict on one step takes for granted.
func Assumptions(p *program.Program) (list []finding.Cause) {
	proved := len(p.Ops) > 0 && !Hung(p.Graph) // a hang was seen, whatever the model
	assume := func(when bool, what finding.Cause) {
		if when && proved {
			list = append(list, what)
		}
	}
	assume(true, models[p.Model])
	assume(p.Graph.Traits().SPMD, finding.SameGraph)
	byKey, byName, byOrder := matchedBy(p, program.ByKey), matchedBy(p, program.ByName), matchedBy(p, program.ByOrder)
	assume(byKey != nil, finding.MatchedByKey{Groups: byKey})
	assume(byName != nil, finding.MatchedByName{Groups: byName})
	assume(byOrder != nil, finding.MatchedByOrder{Groups: byOrder})
	assume(p.Unsized > 0, finding.SizesAgree)
	assume(p.PointToPoint && p.Model != program.Backend, finding.SendsUnbuffered)
	assume(p.Batched && !p.TakesTurns(), finding.BatchesProgress)
	assume(p.TakesTurns(), finding.BatchesTakeTurns)
	assume(p.JoinedLanes, finding.BatchJoinsLanes)
	assume(p.Branches, finding.SameBranches)
	assume(len(p.Graph.Steps()) > 1, finding.StepsInTurn)
	for _, f := range Notes(p, finding.Assumption) {
		list = append(list, f.Cause)
	}
	return list
}

func matchedBy(p *program.Program, rule program.Rule) (groups []string) {
	for id, rules := range p.Rules {
		if rules&rule != 0 {
			groups = append(groups, p.Graph.Groups()[id].Name)
		}
	}
	slices.SortFunc(groups, text.Compare)
	return groups
}

// TimingAssumptions lists what a prediction for one step takes for granted, beside its costs.
func TimingAssumptions(p *program.Program) (list []finding.Cause) {
	if p.Graph.Traits().SPMD {
		list = append(list, finding.SamePace)
		if p.PointToPoint {
			list = append(list, finding.TransfersAtOnce)
		}
	}
	if p.Loops {
		list = append(list, finding.ShownIterations)
	}
	if p.Branches {
		list = append(list, finding.FirstBranchTaken)
	}
	return list
}

// Extent returns how much of a job a graph's steps are, or nil if they are all of
// it; and the assumption that the ops which they leave out never run, if there are any.
func Extent(g *graph.Graph) (extent finding.Cause, assumptions []finding.Cause) {
	if ops := program.Unfetched(g); ops != nil {
		extent, assumptions = finding.NamedTargets{}, []finding.Cause{finding.Unfetched{Ops: ops}}
	}
	if i := slices.IndexFunc(g.Notes(), func(n graph.Note) bool { return n.Kind == graph.Extent }); i >= 0 {
		extent = finding.FromNote(g.Notes()[i])
	}
	return extent, assumptions
}
