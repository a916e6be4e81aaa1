package program_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

func TestScopesMustCorrespond(t *testing.T) {
	call := graph.Scope{Name: "f"}
	for name, c := range map[string]struct {
		other graph.Scope
		split bool
		want  []program.FaultKind
	}{
		"another name": {other: graph.Scope{Name: "g"}},
		"another key":  {other: graph.Scope{Key: "k"}, want: []program.FaultKind{program.Misplaced, program.Misplaced}},
		"another kind": {
			other: graph.Scope{Kind: graph.Loop}, want: []program.FaultKind{program.Misplaced, program.Misplaced},
		},
		"two for one": {other: call, split: true, want: []program.FaultKind{program.Split}},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDraft(t)
			d.scope = d.AddScope(call)
			d.add("0:a", sum("a"))
			d.add("0:b", sum("b"))
			d.scope = d.AddScope(c.other)
			d.add("1:a", sum("a"))
			if c.split {
				d.scope = d.AddScope(c.other)
			}
			d.add("1:b", sum("b"))
			wantFaults(t, d.lower(), c.want...)
		})
	}
}

func TestRanksTakeTheSameBranches(t *testing.T) {
	d := newDraft(t)
	for _, rank := range []string{"0", "1"} {
		d.scope = 0
		d.add(rank+":top", compute)
		yes, no := d.choice()
		d.scope = yes
		d.add(rank+":yes", sum("yes"))
		d.scope = no
		_, d.scope = d.choice()
		d.add(rank+":inner", sum("inner"))
	}
	p := d.lower()
	running := func(c program.Choice) string { return labels(p.Graph, p.Running(p.Taken(c)).Has) }
	equal(t, "by default", running(nil), "0:top 0:yes 1:top 1:yes")
	choice := program.Choice{}
	p.Choose(choice, p.Graph.ScopeOf(d.id("1:inner")))
	equal(t, "by rank 1's choice", running(choice), "0:inner 0:top 1:inner 1:top")
	equal(t, "two branches exclude each other", p.Excludes(d.id("0:inner"), d.id("0:yes")), true)
	equal(t, "a branch excludes the top level", p.Excludes(d.id("0:top"), d.id("0:yes")), false)
}

func TestIterationsBetweenScopes(t *testing.T) {
	d := newDraft(t)
	d.scope = d.AddScope(graph.Scope{Kind: graph.Loop})
	var bodies, inner []graph.ScopeID
	for i := range 3 {
		again, _ := d.choice()
		d.scope = d.AddScope(graph.Scope{Parent: again, Repeat: i > 0})
		chosen, _ := d.choice() // a choice within the body is no iteration
		bodies, inner, d.scope = append(bodies, d.scope), append(inner, chosen), again
	}
	p := d.lower()
	for _, c := range []struct {
		from, to, iteration graph.ScopeID
		n                   int
	}{
		{inner[0], inner[2], bodies[0], 2}, {bodies[1], inner[2], bodies[1], 1},
		{bodies[0], inner[0], 0, 0}, {0, inner[2], 0, 0}, {inner[0], 0, 0, 0},
	} {
		if n, iteration := p.Iterations(c.from, c.to); n != c.n || iteration != c.iteration {
			t.Errorf("%+v: got %d, from scope %d", c, n, iteration)
		}
	}
	equal(t, "the first repeats", p.Repeats(inner[0]), false)
	equal(t, "the second repeats", p.Repeats(inner[1]), true)
}
