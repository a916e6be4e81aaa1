package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Verify decides whether every run of g completes with like paired with like.
// Each step is judged alone. The error is for options or batches that make no
// sense; whatever is wrong with the job is in the report.
func Verify(g *graph.Graph, opts Options) (*Report, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	r, ops := newReport(g), 0
	for _, step := range program.Steps(g) {
		p, err := opts.lower(g, step.Live)
		if err != nil {
			return nil, err
		}
		findings, err := judge(p, opts)
		if err != nil {
			return nil, err
		}
		if g.Traits().Unscheduled {
			awaitCompiler(g, findings)
		}
		r.add(inStep(g, step, append(findings, prunedApart(p, step)...))...)
		r.add(notedFindings(p)...)
		r.Assumptions = appendNew(r.Assumptions, assumptions(p)...)
		ops += len(p.Ops)
	}
	unfetched := program.Unfetched(g)
	r.Assumptions, r.Extent = append(r.Assumptions, unfetched...), extent(g, unfetched)
	if opts.alone(g) {
		r.Condition = sameGraph
	}
	if ops == 0 && r.Verdict == Safe {
		r.add(newFinding(Unknown, nil, nothingToOrder(r)))
	}
	return r, nil
}

// awaitCompiler turns races into doubts. An order that is open before compilation
// fails only if two compilations settle it differently.
func awaitCompiler(g *graph.Graph, findings []Finding) {
	for i, f := range findings {
		if f.verdict() != Racy {
			continue
		}
		first, then := text.Name(f.Nodes[0].Name), text.Name(f.Nodes[1].Name)
		findings[i] = newFinding(Unknown, f.Nodes[:2],
			"the compiler has not chosen the order of the collectives yet",
			"  "+first+" and "+then+" may still go in either order"+at(g, f.Nodes[0].ID, f.Nodes[1].ID),
			"That is usual, and harmless if every process compiles alike. Verify the compiled module to see its order.",
			"Otherwise "+rewriteHint)
		findings[i].Witness = f.Witness
	}
}

func nothingToOrder(r *Report) string {
	if r.Collectives > 0 {
		return "the targets need none of the graph's " + text.Count(r.Collectives, "collective")
	}
	return "the graph holds no collective. If it uses an op type of its own for them, name that with --op Type=kind."
}

// inStep says which step the findings are about, if the graph has several.
func inStep(g *graph.Graph, step program.Step, findings []Finding) []Finding {
	for i := range findings {
		f := &findings[i]
		if len(g.Steps()) > 1 {
			f.Message = "in step " + text.Name(step.Name) + ", " + f.Message
		}
		if f.Witness != nil {
			f.Witness.Step = step.Name
		}
	}
	return findings
}

// judge returns what is wrong with one step: nothing if it is safe.
func judge(p *program.Program, opts Options) ([]Finding, error) {
	a := analyze(p)
	if f, ok := a.unorderable(); ok {
		return []Finding{f}, nil
	}
	// Weak edges can close a cycle where they stay, and open a gap where they go.
	findings, err := a.judgeOrder(opts)
	if loose := p.Loosened(); loose != p && err == nil && findings == nil {
		return analyze(loose).judgeOrder(opts)
	}
	return findings, err
}

func (a *analysis) judgeOrder(opts Options) ([]Finding, error) {
	p := a.Program
	if p.Graph.Traits().SPMD {
		return judgeSPMD(p, opts)
	}
	// With no gap each lane has one order, and so the job has one run. That
	// run completes unless something in it waits for itself.
	s := a.sweepOrder(p.Order)
	if cycle := a.waitCycle(p.Live, s.forced); cycle != nil {
		return []Finding{a.explainDeadlock(cycle)}, nil
	}
	if len(s.gaps) == 0 || meetsNobody(p) {
		return nil, nil
	}
	if f, ok := a.unbatchedSelfSend(); ok {
		return []Finding{f}, nil
	}
	if a.gapsAreHarmless() {
		return nil, nil
	}
	return a.search(opts.Budget), nil
}

// meetsNobody reports whether every group has one member, so that no op can wait.
func meetsNobody(p *program.Program) bool {
	return !p.PointToPoint && !p.Graph.Traits().Partial &&
		!slices.ContainsFunc(p.Graph.Groups(), func(g graph.Group) bool { return len(g.Ranks) != 1 })
}

// unorderable reports a fault that comes before any question of order.
func (a *analysis) unorderable() (Finding, bool) {
	faults := slices.DeleteFunc(slices.Clone(a.Faults), func(f program.Fault) bool { return f.Kind == program.Ambiguous })
	if a.Graph.Traits().Prefix && a.Acyclic && len(faults) > 0 {
		faults = a.rootFaults(faults)
		if !slices.ContainsFunc(faults, func(f program.Fault) bool { return f.Kind != program.Missing }) {
			if cycle := a.waitCycle(a.Live, a.sweepOrder(a.Order).forced); cycle != nil {
				return a.explainDeadlock(cycle), true
			}
		}
	}
	switch {
	case len(faults) > 0:
		return a.explainFault(a.firstFault(faults), len(faults)-1), true
	case !a.Acyclic:
		return a.explainLoop(), true
	case len(a.Faults) > 0:
		return a.explainFault(a.firstFault(a.Faults), 0), true
	}
	return Finding{}, false
}

// rootFaults drops the members that a trace lacks only because their rank is
// stuck in another faulty instance. If all are such, it drops none.
func (a *analysis) rootFaults(faults []program.Fault) []program.Fault {
	stuck := map[int]bool{}
	for _, f := range faults {
		for _, op := range a.Members(f.Instance) {
			stuck[a.RankOf(op)] = true
		}
	}
	roots := slices.DeleteFunc(slices.Clone(faults), func(f program.Fault) bool {
		return f.Kind == program.Missing && !slices.ContainsFunc(a.Absent(f.Instance), func(rank int) bool { return !stuck[rank] })
	})
	if len(roots) == 0 {
		return faults
	}
	return roots
}

// firstFault returns the fault that a run would meet first.
func (a *analysis) firstFault(faults []program.Fault) program.Fault {
	earlier := a.byDepth()
	return slices.MinFunc(faults, func(x, y program.Fault) int {
		if x.Instance == y.Instance {
			return int(y.Kind) - int(x.Kind)
		}
		return earlier(x.Instance, y.Instance)
	})
}

// notes returns the graph's notes of one kind that concern the step.
func notes(p *program.Program, kind graph.NoteKind) []graph.Note {
	return slices.DeleteFunc(slices.Clone(p.Graph.Notes()), func(n graph.Note) bool {
		return n.Kind != kind || len(n.Nodes) > 0 && !slices.ContainsFunc(n.Nodes, p.Live.Has)
	})
}

func notedFindings(p *program.Program) []Finding {
	var findings []Finding
	for kind, verdict := range []Verdict{graph.Doubt: Unknown, graph.Mismatch: Mismatch, graph.Deadlock: Deadlock} {
		if verdict == "" {
			continue
		}
		for _, n := range notes(p, graph.NoteKind(kind)) {
			findings = append(findings, newFinding(verdict, refs(p.Graph, n.Nodes...), noteText(n)))
		}
	}
	return findings
}
