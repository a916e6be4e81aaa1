package schedule_test

import (
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// The properties must be able to fail. So this file plants mistakes in the product, by
// changing what it is shown or what it answers, and each must be caught.

// misreading returns a subject that is shown a changed graph.
func misreading(change func(l *layout)) subject {
	planted := product
	planted.read = func(l *layout) (*graph.Graph, error) {
		shown, in := *l, *l.inliner
		in.copies, shown.inliner = slices.Clone(in.copies), &in
		shown.scopes, shown.ports = slices.Clone(l.scopes), slices.Clone(l.ports)
		change(&shown)
		return shown.graph()
	}
	return planted
}

// misreadingEdges returns a subject that is shown each edge as change leaves it, if that returns true.
func misreadingEdges(change func(l *layout, to int, e *edge) bool) subject {
	return misreading(func(l *layout) {
		for to := range l.copies {
			var kept []edge
			for _, e := range l.copies[to].after {
				if change(l, to, &e) {
					kept = append(kept, e)
				}
			}
			l.copies[to].after = kept
		}
	})
}

// misjudging returns a subject whose reports are changed.
func misjudging(change func(*graph.Graph, *schedule.Report)) subject {
	planted := product
	planted.verify = func(g *graph.Graph, opts schedule.Options) (*schedule.Report, error) {
		report, err := schedule.Verify(g, opts)
		if err == nil {
			change(g, report)
		}
		return report, err
	}
	return planted
}

// overlooking returns a subject that calls a job safe if it has only such findings.
func overlooking(overlooked func(*graph.Graph, schedule.Finding) bool) subject {
	return misjudging(func(g *graph.Graph, r *schedule.Report) {
		if !slices.ContainsFunc(r.Findings, func(f schedule.Finding) bool { return !overlooked(g, f) }) {
			r.Verdict, r.Findings, r.Suspects = schedule.Safe, nil, nil
		}
	})
}

// omitting returns a subject whose plans lack some edges.
func omitting(omitted func(*graph.Graph, graph.Edge) bool) subject {
	planted := product
	planted.serialize = func(g *graph.Graph, opts schedule.Options) (*schedule.Plan, error) {
		plan, err := schedule.Serialize(g, opts)
		if err == nil {
			plan.Patch = slices.DeleteFunc(plan.Patch, func(e graph.Edge) bool { return omitted(g, e) })
		}
		return plan, err
	}
	return planted
}

// contracted returns the graph with each instance, and each batch, as one vertex.
func contracted(g *graph.Graph) (*simple.DirectedGraph, func(graph.NodeID) simple.Node) {
	class := make([]graph.NodeID, g.Len())
	for id := range graph.NodeID(g.Len()) {
		class[id] = id
		for other := range id {
			a, b := g.Op(id), g.Op(other)
			if a.Key != "" && (a.Key == b.Key || a.Batch != 0 && a.Batch == b.Batch && g.Rank(id) == g.Rank(other)) {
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

// A trap is a mistaken belief, a subject that holds it, and how the oracle must catch it in a family.
type trap struct {
	belief, family, caughtBy string
	subject
}

const (
	wrongVerdict = "the oracle says"
	wrongRewrite = "step0 is racy"
)

var traps = []trap{
	{"ordered once contracted is ordered", "transfers", wrongRewrite, omitting(func(g *graph.Graph, e graph.Edge) bool {
		c, vertex := contracted(g)
		return topo.PathExistsIn(c, vertex(e.From), vertex(e.To))
	})},
	{"a contracted cycle is a deadlock", "transfers", wrongVerdict,
		misjudging(func(g *graph.Graph, r *schedule.Report) {
			c, _ := contracted(g)
			if _, cycle := topo.Sort(c); cycle != nil && r.Verdict == schedule.Safe {
				r.Verdict, r.Findings = schedule.Deadlock, []schedule.Finding{{Kind: "deadlock"}}
			}
		})},
	{"any order is a witness", "async", "does not fail", misjudging(func(_ *graph.Graph, r *schedule.Report) {
		if r.Verdict == schedule.Racy {
			r.Findings[0].Witness.Orders = nil
		}
	})},
	{"a gap next to a batch is harmless", "wide", wrongVerdict,
		overlooking(func(g *graph.Graph, f schedule.Finding) bool {
			batched := func(n schedule.NodeRef) bool { return g.Op(n.ID).Batch != 0 }
			return f.Code == "race-to-hang" && slices.ContainsFunc(f.Nodes, batched)
		})},
	{"only one node waits for an op", "several waits", wrongVerdict, misreading(func(l *layout) {
		awaited := map[int]bool{}
		for to := range l.copies {
			l.copies[to].after = slices.Clone(l.copies[to].after)
			for k, e := range l.copies[to].after {
				if e.kind == awaits && awaited[e.from] {
					l.copies[to].after[k].kind = plain
				}
				awaited[e.from] = awaited[e.from] || e.kind == awaits
			}
		}
	})},

	{"weak edges always stay", "weak edges", wrongVerdict, misreadingEdges(func(_ *layout, _ int, e *edge) bool {
		if e.kind == weak {
			e.kind = plain
		}
		return true
	})},
	{"weak edges always go", "weak edges", wrongVerdict, misreadingEdges(func(_ *layout, _ int, e *edge) bool {
		return e.kind != weak
	})},

	{"a call's exit waits for all its ops", "calls", wrongRewrite, omitting(func(g *graph.Graph, e graph.Edge) bool {
		return e.To == g.Ports(g.ScopeOf(e.To)).Return
	})},
	{"an edge may cross into a closed scope", "calls", "cannot be written", misreading(func(l *layout) {
		for s := range l.scopes[1:] {
			l.scopes[s+1].Open, l.ports[s+1].Enter = true, graph.None
		}
	})},
	{"two calls of a function never overlap", "calls", wrongVerdict,
		overlooking(func(g *graph.Graph, f schedule.Finding) bool {
			return f.Kind == "race" && g.Origin(f.Nodes[0].ID) == g.Origin(f.Nodes[1].ID)
		})},

	{"one iteration stands for all", "loops", wrongVerdict, misreading(func(l *layout) {
		for i, n := range l.copies {
			for s := l.sites[i].scope; s != 0 && n.op != ""; s = int(l.scopes[s].Parent) {
				if l.scopes[s].Repeat {
					l.copies[i].op = ""
				}
			}
		}
	})},
	{"three iterations stand for all", "shifting loops", wrongVerdict,
		overlooking(func(_ *graph.Graph, f schedule.Finding) bool { return f.Code == "order-undecided" })},
	{"an iteration waits for the last", "loops", wrongRewrite, omitting(func(g *graph.Graph, e graph.Edge) bool {
		return g.Name(e.To) == "end" && g.Scopes()[g.ScopeOf(e.To)].Name == "body"
	})},

	{"the first step stands for all", "steps", wrongVerdict,
		overlooking(func(_ *graph.Graph, f schedule.Finding) bool { return f.Step > stepName(0) })},
	{"a step runs every node", "steps", wrongVerdict, misreading(func(l *layout) {
		l.steps = slices.Clone(l.steps)
		for _, n := range l.copies {
			l.steps[0] = append(slices.Clip(l.steps[0]), n.label())
		}
	})},
	{"an edge may make a step run more", "steps", "runs another op", subject{
		(*layout).graph, schedule.Verify, func(g *graph.Graph, opts schedule.Options) (*schedule.Plan, error) {
			plan, err := schedule.Serialize(g, opts)
			for i := 0; err == nil && i < len(plan.Patch); i++ {
				e := &plan.Patch[i]
				e.From, e.To = e.To, e.From
			}
			return plan, err
		},
	}},
	{"a step runs only what it needs of a call", "steps with calls", wrongVerdict, misreading(func(l *layout) {
		for s := range l.scopes {
			l.scopes[s].Whole = false
		}
	})},

	{"a trace shows a rank's whole run", "traces", wrongVerdict, misreading(func(l *layout) { l.trace = false })},
	{"a recorded order needs no edges", "traces", wrongRewrite, omitting(func(*graph.Graph, graph.Edge) bool {
		return true
	})},
	{"every rank that waits is a suspect", "traces", "hold the job up",
		misjudging(func(_ *graph.Graph, r *schedule.Report) {
			for _, f := range r.Findings {
				r.Suspects = append(r.Suspects, schedule.Suspect{Rank: f.Nodes[0].Rank})
			}
		})},
	{"a safe job has suspects", "collectives", "nothing is known", misjudging(func(_ *graph.Graph, r *schedule.Report) {
		r.Suspects = append(r.Suspects, schedule.Suspect{})
	})},
}

func TestOracleCatchesTraps(t *testing.T) {
	for _, trap := range traps {
		t.Run(trap.belief, func(t *testing.T) {
			t.Parallel()
			models := []string{"device", "exclusive", "group"}
			for seed := range uint64(1000) {
				s := generate(families[trap.family].features, models[seed%3], seed)
				err := trap.check(s, schedule.Wave, map[string]int{})
				if err != nil && strings.Contains(err.Error(), trap.caughtBy) {
					t.Logf("sample %d caught it", seed)
					return
				}
			}
			t.Error("nothing noticed")
		})
	}
}
