// Package prove decides whether every run of a program completes, with like paired
// with like. Its result is evidence in the program's own indexes, which package
// explain turns into findings.
//
// One rule underlies it: order is proved in the graph as written (sweep.go), and
// deadlock is sought where the ranks meet (waits.go).
//
//  1. The sweep reads each lane off a topological order, and asks whether each op waits for the one before it. Any
//     path between two nodes lies between them in that order, so a lane's searches together visit the graph once.
//  2. In the wait graph each launch heads its lane and leaves it, and each instance meets. Its edges are head →
//     meet → leave for each member, the graph's own, the forced part of each lane, and meet → meet between a
//     batch's transfers on one channel. A cycle is a deadlock.
//  3. With no gap and no cycle the job has one run, and it completes. It is safe too if no gap can lie on a ring of
//     lanes that wait for each other (harmless.go).
//  4. Otherwise the search runs the model (search.go). It takes one gap backwards, then all lanes at random, then a
//     ring of lanes that all turn one way (rings.go), then every run depth first (explore.go). A lane that no edge
//     ties to another is branched on alone, so independent gaps cost their sum and not their product. A run that
//     ends stuck is the witness.
//
// A graph with weak edges is judged twice, with them and without. An SPMD graph is swept once, as one rank
// (spmd.go).
package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// An Outcome says what a proof came to, and so which fields of its Result are set.
type Outcome uint8

// The outcomes.
const (
	Safe             Outcome = iota
	Unmatched                // Faults
	Cyclic                   // the graph's own edges form a cycle
	Deadlocks                // Cycles, which the edges force
	SendsToItself            // Transfer
	NeverCompletes           // Cycles holds that of one run, and Witness the run
	Races                    // the same, but some other run completes
	Undecided                // Gap
	TooLargeToExpand         // it has transfers, and too many ranks to copy it for each
)

// A Result is the outcome for one step, with its evidence.
type Result struct {
	Outcome Outcome
	// Program is what the evidence refers to: the one given, or a copy of an SPMD
	// program for some of its ranks.
	Program *program.Program

	Faults   []program.Fault // in the order in which a run would meet them
	Cycles   [][]Hop
	Transfer program.InstanceID
	Gap      Pair
	Witness  *finding.Witness
	// Issued gives the place of each launch in the witness.
	Issued []int32
}

// Step judges one step. The budget bounds the search for a run that fails; if it is
// 0, that gets a fraction of a second or a few passes over the graph.
func Step(p *program.Program, budget int) (Result, error) {
	if r := Orderable(p); r.Outcome != Safe {
		return r, nil
	}
	// Weak edges can close a cycle where they stay, and open a gap where they go.
	r, err := Order(p, budget)
	loose := p.Loosened()
	if loose == p || err != nil || r.Outcome != Safe {
		return r, err
	}
	r, err = Order(loose, budget)
	// Those two cases stand for all others, unless a wait between lanes can stay
	// while the edge that made it harmless goes.
	if err == nil && r.Outcome == Safe && slices.Contains(p.Isolated(), false) && !meetsNobody(p) {
		if gaps := sweepAlong(loose, p.Order).Gaps; len(gaps) > 0 {
			r = Result{Outcome: Undecided, Program: p, Gap: gaps[0]}
		}
	}
	return r, err
}

// Order is Step for a program that is Orderable, with all its edges as they are.
func Order(p *program.Program, budget int) (Result, error) {
	if p.Graph.Traits().SPMD {
		return orderOfSPMD(p, budget)
	}
	// With no gap each lane has one order, and so the job has one run. That
	// run completes unless something in it waits for itself.
	s := sweepAlong(p, p.Order)
	if cycles := WaitCycles(p, p.Live, s.Forced); cycles != nil {
		return Result{Outcome: Deadlocks, Program: p, Cycles: cycles}, nil
	}
	if len(s.Gaps) == 0 || meetsNobody(p) {
		return Result{Program: p}, nil
	}
	if transfer := unbatchedSelfSend(p); transfer != program.None {
		return Result{Outcome: SendsToItself, Program: p, Transfer: transfer}, nil
	}
	if gapsAreHarmless(p) {
		return Result{Program: p}, nil
	}
	return searchRuns(p, budget), nil
}

// meetsNobody reports whether every group has one member, so that no op can wait.
func meetsNobody(p *program.Program) bool {
	return !p.PointToPoint && !p.Graph.Traits().Partial &&
		!slices.ContainsFunc(p.Graph.Groups(), func(g graph.Group) bool { return len(g.Ranks) != 1 })
}

// unbatchedSelfSend finds a transfer whose two ends are launched apart on one
// lane. In either order, the first holds the lane for good.
func unbatchedSelfSend(p *program.Program) program.InstanceID {
	for i := range program.InstanceID(len(p.Instances)) {
		c, ends := p.Channels[p.Instances[i].Channel], p.Members(i)
		if c.Transfer() && c.Sender == c.Receiver && p.Ops[ends[0]].Launch != p.Ops[ends[1]].Launch {
			return i
		}
	}
	return program.None
}

// Orderable looks for the faults that come before any question of order. Its
// outcome is Safe if there are none.
func Orderable(p *program.Program) Result {
	ambiguous := func(f program.Fault) bool { return f.Kind == program.Ambiguous }
	faults := slices.DeleteFunc(slices.Clone(p.Faults), ambiguous)
	if p.Graph.Traits().Prefix && p.Acyclic && len(faults) > 0 {
		faults = rootFaults(p, faults)
		if !slices.ContainsFunc(faults, func(f program.Fault) bool { return f.Kind != program.Missing }) {
			if cycles := WaitCycles(p, p.Live, sweepAlong(p, p.Order).Forced); cycles != nil {
				return Result{Outcome: Deadlocks, Program: p, Cycles: cycles}
			}
		}
	}
	switch {
	case len(faults) > 0:
	case !p.Acyclic:
		return Result{Outcome: Cyclic, Program: p}
	case len(p.Faults) > 0:
		faults = slices.Clone(p.Faults)
	default:
		return Result{Program: p}
	}
	return unmatched(p, faults)
}

// Disagreements looks only for members that disagree. It is for the traces of a job whose
// hang is already explained, and with it the members that are missing.
func Disagreements(p *program.Program) Result {
	faults := slices.DeleteFunc(slices.Clone(p.Faults), func(f program.Fault) bool { return f.Kind == program.Missing })
	if len(faults) == 0 {
		return Result{Program: p}
	}
	return unmatched(p, faults)
}

func unmatched(p *program.Program, faults []program.Fault) Result {
	earlier := p.ByDepth()
	slices.SortStableFunc(faults, func(x, y program.Fault) int {
		if x.Instance == y.Instance {
			return int(y.Kind) - int(x.Kind)
		}
		return earlier(x.Instance, y.Instance)
	})
	return Result{Outcome: Unmatched, Program: p, Faults: faults}
}

// Stuck returns the ranks of a trace that have a member in an instance which cannot
// meet: one with a fault, or one that some rank has queued behind such an instance.
func Stuck(p *program.Program) map[int]bool {
	stuck, blocked := map[int]bool{}, make([]bool, len(p.Instances))
	var todo []program.InstanceID
	block := func(instance program.InstanceID) {
		if !blocked[instance] {
			blocked[instance], todo = true, append(todo, instance)
		}
	}
	for _, f := range p.Faults {
		if f.Kind != program.Ambiguous {
			block(f.Instance)
		}
	}
	behind := dag.Filled[program.LaunchID](len(p.Launches), program.None)
	last := dag.Filled[program.LaunchID](len(p.Lanes), program.None)
	for _, launch := range slices.Backward(p.LaunchesIn(p.Order)) {
		lane := p.Launches[launch].Lane
		behind[launch], last[lane] = last[lane], launch
	}
	for ; len(todo) > 0; todo = todo[1:] {
		for _, op := range p.Members(todo[0]) {
			stuck[p.RankOf(op)] = true
			if next := behind[p.Ops[op].Launch]; next != program.None {
				behind[p.Ops[op].Launch] = program.None
				for _, queued := range p.OpsOf(next) {
					block(queued.Instance)
				}
			}
		}
	}
	return stuck
}

// rootFaults drops the members that a trace lacks only because their rank is
// stuck in another faulty instance. If all are such, it drops none.
func rootFaults(p *program.Program, faults []program.Fault) []program.Fault {
	stuck := Stuck(p)
	roots := slices.DeleteFunc(slices.Clone(faults), func(f program.Fault) bool {
		free := func(rank int) bool { return !stuck[rank] }
		return f.Kind == program.Missing && !slices.ContainsFunc(p.Absent(f.Instance), free)
	})
	if len(roots) == 0 {
		return faults
	}
	return roots
}

// PrunedApart returns, for each instance that only some of its ranks may prune, a
// member that may be pruned and one that is kept.
func PrunedApart(p *program.Program, step program.Step) (found [][2]program.OpID) {
	if step.Prunable == nil {
		return nil
	}
	prunable := func(op program.OpID) bool { return step.Prunable[p.Ops[op].Node] }
	for i := range program.InstanceID(len(p.Instances)) {
		members := p.Members(i)
		pruned := slices.IndexFunc(members, prunable)
		kept := slices.IndexFunc(members, func(op program.OpID) bool { return !prunable(op) })
		if pruned >= 0 && kept >= 0 {
			found = append(found, [2]program.OpID{members[pruned], members[kept]})
		}
	}
	return found
}

// release is a launch's Release, or one that comes to the same and is cheaper to
// follow. On an isolated lane, all that an early release lets in would queue behind
// the launch anyway, so there it may as well block.
func release(p *program.Program, launch program.LaunchID) program.Release {
	l := &p.Launches[launch]
	if l.Release == program.OnIssue && p.Isolated()[l.Lane] {
		return program.OnLeaving
	}
	return l.Release
}

// eagerLanes reports for each lane whether any of its launches releases on issue.
func eagerLanes(p *program.Program) []bool {
	eager := make([]bool, len(p.Lanes))
	for i := 0; p.Async && i < len(p.Launches); i++ {
		if release(p, program.LaunchID(i)) == program.OnIssue {
			eager[p.Launches[i].Lane] = true
		}
	}
	return eager
}
