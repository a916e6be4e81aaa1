package schedule_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"
	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// TestMain seeds the properties. -rapid.seed and -rapid.checks still apply.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var families = map[string]features{
	"collectives": {},
	"transfers":   {transfers: true},
	"async":       {transfers: true, async: true},
	"cross-rank":  {transfers: true, async: true, crossRank: true},
	"branches":    {transfers: true, branches: true},
	"async arms":  {async: true, branches: true},
	"spmd":        {async: true, spmd: true},
	"spmd arms":   {branches: true, spmd: true},
}

var policies = []schedule.Policy{schedule.Wave, schedule.Key, schedule.Overlap}

// A subject is the code under test, so that faults can be planted in it.
type subject struct {
	verify    func(*graph.Graph, schedule.Options) (*schedule.Report, error)
	serialize func(*graph.Graph, schedule.Options) (*schedule.Plan, error)
}

var product = subject{schedule.Verify, schedule.Serialize}

func TestAgainstOracle(t *testing.T) {
	for name, f := range families {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			seen := map[string]int{}
			rapid.Check(t, func(t *rapid.T) {
				s := samples(f).Draw(t, "job")
				outcome, err := product.check(s, rapid.SampledFrom(policies).Draw(t, "policy"))
				if seen[outcome]++; err != nil {
					t.Fatal(err)
				}
			})
			if t.Log(seen); seen["safe"] == 0 || seen["racy"] == 0 {
				t.Errorf("the samples are too tame: %v", seen)
			}
		})
	}
}

// check holds a subject to the oracle on one sample, and says what came of it.
func (sub subject) check(s sample, policy schedule.Policy) (string, error) {
	random := rand.New(rand.NewPCG(uint64(len(s.nodes)), 1))
	order, opts := s.listing(random), schedule.Options{Model: schedule.Model(s.model), Policy: policy}
	g, err := s.build(order)
	if err != nil || !slices.ContainsFunc(s.nodes, func(n node) bool { return n.op != "" }) {
		return "empty", err
	}
	report, err := sub.verify(g, opts)
	if err != nil {
		return "", err
	}
	want := s.whole().verdict()
	// The search stops at the first arm that can fail; another may always fail.
	if got := string(report.Verdict); got != want && (len(s.arms()) == 1 || got != "racy" || want != "deadlock") {
		return "", fmt.Errorf("the oracle says %s, but got %v", want, report)
	}
	if report.Verdict == schedule.Racy && !s.failsAs(report.Findings[0].Witness, g, order) {
		return "", fmt.Errorf("the witness does not fail: %+v", report.Findings[0].Witness)
	}
	plan, err := sub.serialize(g, opts)
	var refusal *schedule.Refusal
	switch {
	case errors.As(err, &refusal) && (want == "deadlock" || want == "mismatch"):
		return want, nil
	case errors.As(err, &refusal) && s.mayBeRefused():
		return "refused", nil
	case err != nil:
		return "", fmt.Errorf("a %s job: %w", want, err)
	}
	return want, sub.checkPlan(s, order, plan, opts, s.listing(random))
}

// mayBeRefused reports whether edges may be unable to fix a job that can complete.
// Its ops may be forced to overlap, or to interleave with those of a scope; and an
// edge waits for a whole op, which is more than lanes that are tied together need.
func (s sample) mayBeRefused() bool {
	return s.model != "device" && slices.ContainsFunc(s.nodes, func(n node) bool { return n.async || n.batch != 0 }) ||
		slices.ContainsFunc(s.nodes, func(n node) bool {
			return slices.ContainsFunc(n.after, func(i int) bool { return s.nodes[i].rank != n.rank })
		}) || len(s.arms()) > 1
}

func (sub subject) checkPlan(s sample, order []int, plan *schedule.Plan, opts schedule.Options, other []int) error {
	after := s.patched(order, plan.Patch)
	if verdict := after.whole().verdict(); verdict != "safe" || !plan.Proved {
		return fmt.Errorf("the rewrite %v is %s", plan.Patch, verdict)
	}
	replan := func(s sample, order []int) (*schedule.Plan, error) {
		g, err := s.build(order)
		if err != nil {
			return nil, err
		}
		return sub.serialize(g, opts)
	}
	if again, err := replan(after, other); err != nil || len(again.Patch) > 0 {
		return fmt.Errorf("a second rewrite gives %+v, %w", again, err)
	}
	shuffled, err := replan(s, other)
	if err != nil {
		return fmt.Errorf("listed otherwise: %w", err)
	}
	if a, b := edgeNames(s, order, plan.Patch), edgeNames(s, other, shuffled.Patch); !slices.Equal(a, b) || plan.Digest != shuffled.Digest {
		return fmt.Errorf("the plan depends on the listing: %v %v, then %v %v", a, plan.Order, b, shuffled.Order)
	}
	for i, e := range plan.Patch {
		if rest := s.patched(order, slices.Delete(slices.Clone(plan.Patch), i, i+1)); len(s.arms()) == 1 && rest.follows(order[e.To], order[e.From]) {
			return fmt.Errorf("edge %d of %v is redundant", i, edgeNames(s, order, plan.Patch))
		}
	}
	return nil
}

func edgeNames(s sample, order []int, p graph.Patch) (names []string) {
	for _, e := range p {
		from, to := s.nodes[order[e.From]], s.nodes[order[e.To]]
		names = append(names, fmt.Sprint(from.rank, from.name, ">", to.rank, to.name))
	}
	slices.Sort(names)
	return names
}

func (j job) follows(later, earlier int) bool {
	return slices.ContainsFunc(j.nodes[later].after, func(i int) bool { return i == earlier || j.follows(i, earlier) })
}

// failsAs reports whether a run that keeps to the witness can fail, and none can complete.
func (s sample) failsAs(w *schedule.Witness, g *graph.Graph, order []int) bool {
	j, before, arm := s.whole(), map[int]int{}, 0
	for _, o := range w.Orders {
		for _, rank := range o.Ranks {
			last := -1
			for _, id := range o.Ops {
				i := order[id]
				if s.spmd {
					i += rank * len(s.nodes)
				}
				if j.nodes[i].op != "" && j.launch(i)[0] == i {
					if last >= 0 {
						before[i] = last
					}
					last = i
				}
			}
		}
	}
	if len(w.Branches) > 0 {
		arm = int(w.Branches[0] - g.Scopes()[w.Branches[0]].Parent)
	}
	e := j.explore(arm, before)
	return e.fails && !e.completes
}

// contracted returns the graph with each instance, and each batch, as one vertex.
func contracted(g *graph.Graph) (*simple.DirectedGraph, func(graph.NodeID) simple.Node) {
	class := make([]graph.NodeID, g.Len())
	for id := range graph.NodeID(g.Len()) {
		class[id] = id
		for other := range id {
			if a, b := g.Op(id), g.Op(other); a.Key != "" && (a.Key == b.Key || a.Batch != 0 && a.Batch == b.Batch && g.Rank(id) == g.Rank(other)) {
				for k, old := 0, class[id]; k <= int(id); k++ {
					if class[k] == old {
						class[k] = class[other]
					}
				}
			}
		}
	}
	c, vertex := simple.NewDirectedGraph(), func(id graph.NodeID) simple.Node { return simple.Node(class[id]) }
	for id := range graph.NodeID(g.Len()) {
		for from := range g.Inputs(id) {
			// A loop is drawn through a vertex of its own, since gonum has none.
			via := simple.Node(int(id)*g.Len() + int(from) + g.Len())
			c.SetEdge(simple.Edge{F: vertex(from), T: via})
			c.SetEdge(simple.Edge{F: via, T: vertex(id)})
		}
	}
	return c, vertex
}

// The properties must be able to fail, so each of the two classic mistakes is
// planted and must be caught.
func TestOracleCatchesTraps(t *testing.T) {
	traps := map[string]subject{
		"ordered once contracted is ordered": {schedule.Verify, func(g *graph.Graph, opts schedule.Options) (*schedule.Plan, error) {
			plan, err := schedule.Serialize(g, opts)
			if c, vertex := contracted(g); err == nil {
				plan.Patch = slices.DeleteFunc(plan.Patch, func(e graph.Edge) bool { return topo.PathExistsIn(c, vertex(e.From), vertex(e.To)) })
			}
			return plan, err
		}},
		"a contracted cycle is a deadlock": {func(g *graph.Graph, opts schedule.Options) (*schedule.Report, error) {
			report, err := schedule.Verify(g, opts)
			c, _ := contracted(g)
			if _, cycle := topo.Sort(c); cycle != nil && err == nil && report.Verdict != schedule.Mismatch {
				report.Verdict = schedule.Deadlock
			}
			return report, err
		}, schedule.Serialize},
	}
	for name, planted := range traps {
		caught := false
		for seed := 0; seed < 300 && !caught; seed++ {
			s := samples(families["transfers"]).Example(seed)
			s.model = "device"
			_, err := planted.check(s, schedule.Wave)
			caught = err != nil
		}
		if !caught {
			t.Errorf("nothing noticed the belief that %s", name)
		}
	}
}

func TestChainedInputsMakeNoCycle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := samples(families["transfers"]).Draw(t, "job")
		order := s.listing(rand.New(rand.NewPCG(1, 1)))
		g, err := s.build(order)
		if err != nil {
			t.Fatal(err)
		}
		opts := schedule.Options{Model: schedule.Model(s.model)}
		plain, err := schedule.Serialize(g, opts)
		if err != nil || !plain.Proved {
			return
		}
		for chain, allowed := range map[schedule.Chain][]string{schedule.Both: {"safe"}, schedule.Inputs: {"safe", "racy"}} {
			opts.Chain = chain
			plan, err := schedule.Serialize(g, opts)
			if err != nil {
				t.Fatalf("--chain %s: %v", chain, err)
			}
			after := s.patched(order, plan.Patch)
			if verdict := after.verdict(); !slices.Contains(allowed, verdict) || plan.Proved && verdict != "safe" {
				t.Fatalf("--chain %s gives a job that is %s", chain, verdict)
			}
			patched, _ := g.Apply(plan.Patch)
			if again, err := schedule.Serialize(patched, opts); err != nil || len(again.Patch) > 0 {
				t.Fatalf("--chain %s gives %v, and then %v, %v", chain, edgeNames(s, order, plan.Patch), edgeNames(s, order, again.Patch), err)
			}
		}
	})
}
