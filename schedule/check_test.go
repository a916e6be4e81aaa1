package schedule_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// This file holds the product to the oracle, on one sample.

// A subject is the code under test, so that faults can be planted in it.
type subject struct {
	read      func(*layout) (*graph.Graph, error)
	verify    func(*graph.Graph, schedule.Options) (*schedule.Report, error)
	serialize func(*graph.Graph, schedule.Options) (*schedule.Plan, error)
}

var product = subject{(*layout).graph, schedule.Verify, schedule.Serialize}

// A trial is one subject on one sample.
type trial struct {
	subject
	source
	opts   schedule.Options
	random *rand.Rand
	truths []truth        // by step
	seen   map[string]int // counts what came up
}

// A listing is a source with its nodes in one order, and its graph.
type listing struct {
	*layout
	g *graph.Graph
}

func (t *trial) list(s source) (listing, error) {
	l := s.shuffled(t.random).layOut()
	g, err := t.read(l)
	return listing{l, g}, err
}

// check holds a subject to the oracle on one sample, and counts what came of it.
func (sub subject) check(s source, policy schedule.Policy, seen map[string]int) (err error) {
	t := &trial{
		subject: sub, source: s, opts: schedule.Options{Model: schedule.Model(s.model), Policy: policy},
		random: rand.New(rand.NewPCG(uint64(len(s.nodes)), 1)), seen: seen,
	}
	if !withinReach(func() { err = t.run() }) {
		seen["too large"]++
	}
	return err
}

func (t *trial) run() error {
	for _, targets := range t.targets() {
		t.truths = append(t.truths, t.judge(t.fetch(targets, true)))
	}
	one, err := t.list(t.source)
	if err != nil {
		return err
	}
	other, err := t.list(t.source)
	if err != nil {
		return err
	}
	if err := t.checkVerdicts(one, other); err != nil {
		return err
	}
	return t.checkRewrite(one, other)
}

func graver(a, b string) string {
	verdicts := []string{"safe", "unknown", "racy", "deadlock", "mismatch"}
	return verdicts[max(slices.Index(verdicts, a), slices.Index(verdicts, b))]
}

func (t truth) unsafe() bool { return t.verdict != "safe" }

// hopeless reports whether a step has a fault that no edge can mend.
func (t truth) hopeless() bool {
	return t.unsafe() && (t.verdict != "racy" || slices.ContainsFunc(t.jobs, job.neverCompletes))
}

func (t *trial) checkVerdicts(one, other listing) error {
	report, err := t.checkReport(one, t.opts)
	if err != nil {
		return err
	}
	t.seen[string(report.Verdict)]++
	again, err := t.checkReport(other, t.opts)
	if err != nil {
		return fmt.Errorf("listed otherwise: %w", err)
	}
	if again.Verdict != report.Verdict {
		return fmt.Errorf("the verdict depends on the listing: %v\nand then %v", report, again)
	}
	// With no budget, only an argument about the gaps can show that they are harmless.
	opts := t.opts
	opts.Budget = 1
	hasty, err := t.checkReport(one, opts)
	if err != nil {
		return fmt.Errorf("with no budget: %w", err)
	}
	if report.Verdict == schedule.Safe && slices.ContainsFunc(t.truths, func(truth truth) bool { return truth.gap }) {
		how := "harmless by search"
		if hasty.Verdict == schedule.Safe {
			how = "harmless by argument"
		}
		t.seen[how]++
		if t.any(func(n node) bool { return n.batch != "" }) {
			t.seen[how+", with batches"]++
		}
	}
	return nil
}

func (s source) any(is func(node) bool) bool { return slices.ContainsFunc(s.nodes, is) }

func (s source) anyEdge(is func(to node, e edge) bool) bool {
	return s.any(func(n node) bool { return slices.ContainsFunc(n.after, func(e edge) bool { return is(n, e) }) })
}

func (t *trial) checkReport(l listing, opts schedule.Options) (*schedule.Report, error) {
	report, err := t.verify(l.g, opts)
	if err != nil {
		return nil, err
	}
	gravest := "safe"
	for step := range t.truths {
		got, err := t.checkStep(l, step, report, opts.Budget != 0)
		if err != nil {
			return nil, fmt.Errorf("%s: %w, in the report\n%v", stepName(step), err, report)
		}
		gravest = graver(gravest, got)
	}
	if string(report.Verdict) != gravest {
		return nil, fmt.Errorf("the gravest finding is %s, but the verdict is %s", gravest, report.Verdict)
	}
	if err := t.checkSuspects(report); err != nil {
		return nil, fmt.Errorf("%w, but the suspects are %v in the report\n%v", err, report.Suspects, report)
	}
	return report, nil
}

// checkStep checks the findings about one step, and returns the verdict that they come to.
func (t *trial) checkStep(l listing, step int, report *schedule.Report, hasty bool) (string, error) {
	want, targets, got := t.truths[step], t.targets()[step], "safe"
	for _, f := range report.Findings {
		if len(t.steps) > 1 && f.Step != stepName(step) {
			continue
		}
		kind := f.Kind
		if kind == "race" {
			kind = "racy"
			if !l.failsAs(f.Witness, t.fetch(targets, true)) {
				return "", fmt.Errorf("the witness %+v does not fail", f.Witness)
			}
		}
		got = graver(got, kind)
	}
	pruned := "safe"
	if targets != nil && len(t.bodies) > 1 && (got == "safe" || got == "unknown") {
		pruned = t.judge(t.fetch(targets, false)).verdict
	}
	switch {
	case got == "safe" && pruned != "safe":
		return "", fmt.Errorf("it is %s if the runtime prunes blocks", pruned)
	case got == want.verdict:
	case got == "racy" && want.verdict == "deadlock" && (len(want.jobs) > 1 || hasty):
		// The search stops at the first run that fails; with other choices, all may.
	case got == "deadlock" && want.verdict == "racy" && slices.ContainsFunc(want.jobs, job.neverCompletes):
	case got == "unknown" && want.verdict != "mismatch" && (hasty || pruned == "mismatch" || t.mayBeUnknown(want)):
	default:
		return "", fmt.Errorf("the oracle says %s", want.verdict)
	}
	return got, nil
}

// mayBeUnknown reports whether the product may be unable to settle a step.
func (s source) mayBeUnknown(want truth) bool {
	open := want.gap || want.unsafe()
	// A loop may run for longer than it is unrolled, and a branch in it may even
	// skip an op for longer than the oracle runs it.
	endless := s.has("loop") && (open || s.has("cond") && !s.atomic)
	// The product does not try each subset of the weak edges, which matters if lanes wait for each other.
	subsets := s.anyEdge(func(_ node, e edge) bool { return e.kind == weak }) && (s.model == "group" || s.tied())
	return endless || subsets
}

// tied reports whether an edge joins two ranks.
func (s source) tied() bool {
	return s.anyEdge(func(to node, e edge) bool { return s.nodes[e.from].rank != to.rank })
}

// failsAs reports whether the runs that keep to a witness all fail, with some of the weak edges.
func (l listing) failsAs(w *schedule.Witness, f fetch) bool {
	chosen := map[string]int{}
	for _, branch := range w.Branches {
		chosen[l.choices[l.scopes[branch].Parent]] = l.ways[branch]
	}
	return slices.ContainsFunc(l.optimized(), func(s source) bool {
		in := s.execute(func(name string, _ int) int {
			if way, ok := chosen[name]; ok {
				return way
			}
			return 1 // a loop ends where its unrolling does
		})
		j, before := s.jobOf(in, f), map[int]int{}
		launches := j.launches()
		for _, order := range w.Orders {
			for _, rank := range order.Ranks {
				last := nobody
				for _, id := range order.Ops {
					name := l.copies[id].name
					i := slices.IndexFunc(j.nodes, func(n node) bool { return n.rank == rank && n.name == name })
					if i == nobody {
						return false // the op does not run
					}
					if j.nodes[i].op == "" || launches[i][0] == last {
						continue
					}
					if last != nobody {
						before[launches[i][0]] = last
					}
					last = launches[i][0]
				}
			}
		}
		return !j.explore(before).completes
	})
}

func (t *trial) checkSuspects(report *schedule.Report) error {
	named := len(report.Suspects) > 0
	switch report.Verdict {
	case schedule.Safe, schedule.Unknown:
		if named {
			return errors.New("nothing is known to be wrong")
		}
		return nil
	case schedule.Racy, schedule.Deadlock, schedule.Mismatch:
		if !named {
			return errors.New("some rank is at fault")
		}
	}
	_, differs := t.mismatches()
	if !t.trace || differs || t.model == "group" {
		return nil
	}
	// A cycle of waits counts too if it will close once the missing calls are made.
	traced := t.truths[0].jobs[0]
	culprits := append(traced.suspects(), traced.continued().suspects()...)
	for _, suspect := range report.Suspects {
		if !slices.Contains(culprits, suspect.Rank) {
			return fmt.Errorf("only %v hold the job up", culprits)
		}
	}
	return nil
}

func (t *trial) checkRewrite(one, other listing) error {
	plan, err := t.serialize(one.g, t.opts)
	shuffled, otherErr := t.serialize(other.g, t.opts)
	refusal := new(schedule.Refusal)
	refused := errors.As(err, &refusal)
	switch {
	case (err == nil) != (otherErr == nil):
		return fmt.Errorf("a refusal depends on the listing: %w", errors.Join(err, otherErr))
	case refused && (refusal.Report.Verdict == schedule.Deadlock || refusal.Report.Verdict == schedule.Mismatch):
		return nil // the same verdict has been checked
	case refused && (t.mayBeRefused() || slices.ContainsFunc(t.truths, truth.hopeless)):
		t.seen["refused"]++
		return nil
	case err != nil:
		return fmt.Errorf("the job can be ordered, but: %w", err)
	}
	a, b := one.names(plan.Patch), other.names(shuffled.Patch)
	if !slices.Equal(a, b) || plan.Digest != shuffled.Digest {
		return fmt.Errorf("the plan depends on the listing: %v %v, then %v %v", a, plan.Order, b, shuffled.Order)
	}
	if len(plan.Patch) > 0 && plan.Proved {
		t.seen["rewritten"]++
	}
	if err := t.checkPlan(one, plan); err != nil {
		return fmt.Errorf("with the edges %v and the warnings %q, %w", one.names(plan.Patch), plan.Warnings, err)
	}
	return nil
}

// mayBeRefused reports whether edges may be unable to fix a job that can complete.
func (s source) mayBeRefused() bool {
	// Its ops may be forced to overlap; and an edge waits for a whole op, which is more
	// than lanes that are tied together need.
	overlaps := s.model != "device" && s.any(func(n node) bool { return n.async || n.batch != "" })
	// An edge cannot enter a block halfway, and it binds every step that enters the block.
	halfway := len(s.bodies) > 1 && (!s.spmd || s.steps != nil)
	// The ranks may need different orders of one graph.
	oneGraph := s.spmd && s.any(func(n node) bool { return n.pairs != nil })
	return overlaps || s.tied() || halfway || oneGraph
}

func (t *trial) checkPlan(l listing, plan *schedule.Plan) error {
	after, err := l.patched(plan.Patch)
	if err != nil {
		return err
	}
	if len(plan.Patch) == 0 && plan.Proved && !t.trace && !slices.ContainsFunc(t.truths, truth.unsafe) {
		return nil // nothing has changed
	}
	for step := range t.truths {
		if err := t.checkPatchedStep(after, step, plan); err != nil {
			return fmt.Errorf("%s %w", stepName(step), err)
		}
	}
	relisted, err := t.list(after)
	if err != nil {
		return err
	}
	again, err := t.serialize(relisted.g, t.opts)
	if err != nil {
		return fmt.Errorf("a second rewrite fails: %w", err)
	}
	// An edge in one call of a function can reorder the ops around another. A step that
	// keeps some gaps, and so has been warned of, may be left with that gap too.
	if len(again.Patch) > 0 && (plan.Proved || !t.has("call")) {
		return fmt.Errorf("a second rewrite adds %v", relisted.names(again.Patch))
	}
	if report, err := t.verify(relisted.g, t.opts); err != nil || plan.Proved && report.Verdict != schedule.Safe {
		return fmt.Errorf("the rewrite does not verify: %v %w", report, err)
	}
	for i, e := range plan.Patch {
		rest, err := l.patched(slices.Delete(slices.Clone(plan.Patch), i, i+1))
		if err != nil {
			return err
		}
		if len(t.bodies) == 1 && rest.follows(l.written[e.To], l.written[e.From]) {
			return fmt.Errorf("%v is redundant", l.names(graph.Patch{e}))
		}
	}
	return nil
}

// checkPatchedStep holds that a step is safe and runs the ops that it did, unless the plan warns of it.
func (t *trial) checkPatchedStep(after source, step int, plan *schedule.Plan) error {
	warns := func(code string) bool {
		return slices.ContainsFunc(plan.Findings, func(f schedule.Finding) bool {
			named, ok := f.Evidence["step"]
			return f.Code == code && (!ok || named == stepName(step))
		})
	}
	// An order that was only recorded must now hold by the added edges.
	after, targets := after.withoutEdges(func(e edge) bool { return e.kind == recorded }), t.targets()[step]
	for _, wholeBlocks := range []bool{true, false} {
		if !wholeBlocks && (targets == nil || len(t.bodies) == 1) {
			break
		}
		f := after.fetch(targets, wholeBlocks)
		if !maps.Equal(t.opsOf(f), t.opsOf(t.fetch(targets, wholeBlocks))) && (wholeBlocks || !warns("ops-woken")) {
			return errors.New("runs another op")
		}
		switch verdict := after.judge(f).verdict; {
		case verdict == "safe":
		case !plan.Proved && verdict == "racy" && warns("step-keeps-gaps"):
			t.seen["gaps kept"]++
		case !plan.Proved && verdict == "mismatch" && !wholeBlocks && warns("pruned-on-one-rank"):
		default:
			return fmt.Errorf("is %s", verdict)
		}
	}
	if !plan.Proved && (t.steps == nil || len(plan.Findings) == 0) {
		return errors.New("is not proved")
	}
	return nil
}

func (s source) opsOf(f fetch) fetch {
	if f == nil {
		return nil
	}
	ops := fetch{}
	for _, n := range s.execute(func(string, int) int { return everyBranch }).copies {
		if n.op != "" && f[n.label()] {
			ops[n.label()] = true
		}
	}
	return ops
}

// follows reports whether edges that the runtime enforces lead from one node to another.
func (j job) follows(later, earlier int) bool {
	return slices.ContainsFunc(j.nodes[later].after, func(e edge) bool {
		return e.kind != weak && e.kind != recorded && (e.from == earlier || j.follows(e.from, earlier))
	})
}
