package schedule_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// shiftLoop unrolls three iterations of
//
//	while test { a, b = (sum(a, b) if chosen else 0), a }
//
// A sum holds back those of the next two iterations, and not that of the third.
func shiftLoop(t *testing.T) *graph.Graph {
	s := newSketch(2)
	s.SetTraits(graph.Traits{SPMD: true})
	origins := map[string]graph.NodeID{}
	written := func(name string, id graph.NodeID) graph.NodeID {
		if _, ok := origins[name]; !ok {
			origins[name] = id
		}
		s.SetOrigin(id, origins[name])
		return id
	}
	choose := func(parent graph.ScopeID, repeat bool) (yes, no graph.ScopeID) {
		cond := s.AddScope(graph.Scope{Kind: graph.Cond, Parent: parent, Repeat: repeat})
		branch := graph.Scope{Kind: graph.Branch, Parent: cond}
		return s.AddScope(branch), s.AddScope(branch)
	}
	outer, a, b, test := s.AddScope(graph.Scope{Kind: graph.Loop}), graph.None, graph.None, s.compute(0, "test")
	for iteration := range 3 {
		outer, _ = choose(outer, iteration > 0)
		body := s.AddScope(graph.Scope{Parent: outer})
		chosen, skipped := choose(body, false)
		s.scope = chosen
		sum := written("sum", s.sum(0, fmt.Sprint("sum", iteration), test, a, b))
		s.scope = skipped
		zero := s.compute(0, "zero", test)
		s.scope = body
		a, b = written("a", s.compute(0, "a", sum, zero)), s.compute(0, "b", a)
		test = written("next", s.compute(0, "next", test))
		s.SetPorts(body, graph.Ports{Enter: graph.None, Return: test, Exit: graph.None})
		s.SetPorts(chosen-1, graph.Ports{Enter: graph.None, Return: graph.None, Exit: a})
	}
	return s.graph(t)
}

func TestSkippedIterationsNeedTheLoopToWait(t *testing.T) {
	g := shiftLoop(t)
	expect(t, g, defaults, schedule.Unknown, "A rewrite would settle it")
	_, edges, patched := serialize(t, g, defaults)
	if !slices.Equal(edges, []string{"a>next"}) {
		t.Errorf("got %v", edges)
	}
	expect(t, patched, defaults, schedule.Safe)
}

// newWriter writes a source by hand. Its blocks each take and give so many values.
func newWriter(variables int) *writer {
	s := source{job: job{model: "device", groups: [][]int{{0, 1}}}, ranks: 2, bodies: []body{{}}, iterations: 5}
	return &writer{generator: &generator{source: s, variables: variables}}
}

func (w *writer) sum(key string, after ...int) int {
	return w.add(node{name: key, key: key, op: "allreduce"}, after...)
}

// The variables of loopThatSkips.
const (
	counter = iota
	newest
	older
	oldest
	kept
	variables
)

// loopThatSkips adds this loop, and returns the values with which it ends. Unless
// setsNewest is set, x is always 0.
//
//	while test(counter) {
//		x, kept = 0, kept
//		if chosen { x = kept = sum(newest, older, oldest, kept) }
//		newest, older, oldest = x, newest, x + newest + older
//	}
func (w *writer) loopThatSkips(first [][]int, setsNewest bool) (outputs []int) {
	test, _ := w.begin()
	body, v := w.begin()
	skipped, passed := w.begin()
	chosen, given := w.begin()
	sum := []int{chosen.sum("inner", given...)}
	branches := []int{chosen.finish(nil, sum, sum), skipped.finish(nil, nil, passed[1:2])}
	out := body.addBlock(block{kind: "cond", name: "if", bodies: branches}, v[newest:kept], v[kept:]).outputs
	next := [][]int{counter: {v[counter]}, older: {v[newest]}, oldest: v[newest:oldest], kept: out[1:]}
	if setsNewest {
		next[newest], next[oldest] = out[:1], []int{out[0], v[newest], v[older]}
	}
	bodies := []int{test.finish(nil), body.finish(nil, next...)}
	return w.addBlock(block{kind: "loop", name: "while", bodies: bodies}, first...).outputs
}

// Each of these loops keeps its order for the three iterations that are unrolled. An
// order that runs through the three values that shift is lost in the fourth.
func TestOrderAcrossTheEndsOfALoop(t *testing.T) {
	before := func(w *writer, through int) {
		first := make([][]int, variables)
		first[through] = []int{w.sum("before")}
		w.loopThatSkips(first, false)
	}
	after := func(w *writer, through int) {
		outputs := w.loopThatSkips(make([][]int, variables), through == newest)
		w.sum("after", outputs[max(through, oldest)])
	}
	for name, c := range map[string]struct {
		write   func(*writer, int)
		through int
		truth   string
		want    schedule.Verdict
	}{
		"into it, by a value that is dropped":   {before, newest, "racy", schedule.Unknown},
		"into it, by a value that is kept":      {before, kept, "safe", schedule.Safe},
		"out of it, by a value that is dropped": {after, newest, "racy", schedule.Unknown},
		"out of it, by a value that is kept":    {after, kept, "safe", schedule.Safe},
	} {
		for _, spmd := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", SPMD ", spmd), func(t *testing.T) {
				w := newWriter(variables)
				c.write(w, c.through)
				w.spmd = spmd
				if !spmd {
					w.rank = 1
					c.write(w, c.through)
				}
				if truth := w.judge(nil).verdict; truth != c.truth {
					t.Fatalf("the oracle says %s", truth)
				}
				expect(t, w.checked(t, schedule.Wave), defaults, c.want)
			})
		}
	}
}

// checked holds the product to the oracle on a source, and returns its graph.
func (s source) checked(t *testing.T, policy schedule.Policy) *graph.Graph {
	t.Helper()
	if err := product.check(s, policy, map[string]int{}); err != nil {
		t.Error(err)
	}
	g, err := s.layOut().graph()
	if err != nil {
		t.Fatal(err)
	}
	return g
}
