package schedule_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/schedule"
)

// callTwice adds a function that sums its argument, and two calls of it. It returns the second.
func (w *writer) callTwice() block {
	in, arguments := w.begin()
	function := []int{in.finish(nil, []int{in.sum("sum", arguments...)})}
	w.addBlock(block{kind: "call", name: "a", bodies: function}, nil)
	return w.addBlock(block{kind: "call", name: "b", bodies: function}, nil)
}

// onePlan returns the edges that a source gains, and checks that they do not depend on its listing.
func onePlan(t *testing.T, s source) (edges []string) {
	t.Helper()
	s.checked(t, schedule.Wave)
	var order []string
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 30 {
		l := s.shuffled(random).layOut()
		g, err := l.graph()
		if err != nil {
			t.Fatal(err)
		}
		plan, _, _ := serialize(t, g, schedule.Options{Model: schedule.Model(s.model)})
		if i > 0 && (!slices.Equal(l.names(plan.Patch), edges) || !slices.Equal(plan.Order, order)) {
			t.Fatalf("got %v for %v, and then %v for %v", edges, order, l.names(plan.Patch), plan.Order)
		}
		edges, order = l.names(plan.Patch), plan.Order
	}
	return edges
}

// The two calls have the same keys, and so the digests of both orders are equal. Ranks
// that plan alone would not notice if they differed.
func TestCallsOfOneFunctionGoByName(t *testing.T) {
	w := newWriter(1)
	w.spmd = true
	w.callTwice()
	if edges := onePlan(t, w.source); !slices.Equal(edges, []string{"0:a/sum>0:a/end", "0:a_exit>0:b"}) {
		t.Errorf("got %v", edges)
	}
}

// Each rank passes one call's result to the other, which ignores it.
func TestCallsThatFeedEachOtherGoByName(t *testing.T) {
	w, names := newWriter(1), []string{"a", "b"}
	for w.rank = range 2 {
		in, _ := w.begin()
		in.sum("sum")
		function := []int{in.finish(nil, nil)}
		first := w.addBlock(block{kind: "call", name: names[w.rank], bodies: function}, nil)
		w.addBlock(block{kind: "call", name: names[1-w.rank], bodies: function}, first.outputs)
	}
	if edges := onePlan(t, w.source); !slices.Contains(edges, "1:a_exit>1:b") {
		t.Errorf("got %v", edges)
	}
}

// The ranks disagree on whether the conditional comes first, but only by values that
// nothing reads. The edge that settles it is written once, however often it is called.
func TestEdgeInAFunctionIsAddedOnce(t *testing.T) {
	w := newWriter(1)
	w.model = "group"
	for w.rank = range 2 {
		in, _ := w.begin()
		skipped, _ := w.begin()
		chosen, _ := w.begin()
		chosen.sum("y")
		x := in.sum("x")
		cond := block{kind: "cond", name: "if", bodies: []int{skipped.finish(nil, nil), chosen.finish(nil, nil)}}
		if w.rank == 0 {
			in.addBlock(cond, []int{x})
		} else {
			w.follow(x, in.addBlock(cond, nil).exit)
		}
		function := []int{in.finish(nil, nil)}
		w.addBlock(block{kind: "call", name: "a", bodies: function}, nil)
		w.addBlock(block{kind: "call", name: "b", bodies: function}, nil)
	}
	if edges := onePlan(t, w.source); !slices.Contains(edges, "0:a/if_exit>0:a/x") {
		t.Errorf("got %v", edges)
	}
}

// Call b is ready later than a, but an edge from a would make the metric run a too.
func TestCallThatMoreStepsNeedGoesFirst(t *testing.T) {
	w := newWriter(1)
	w.spmd = true
	b := w.callTwice()
	w.follow(b.enter, w.compute("late", w.compute("early")))
	w.steps = [][]string{{"0:b_output0"}, {"0:a_output0", "0:b_output0"}}
	if edges := onePlan(t, w.source); !slices.Contains(edges, "0:b_exit>0:a") {
		t.Errorf("got %v", edges)
	}
}

// One batch lists c before b, and another b before a. So a is third, whichever is read first.
func TestBatchesThatOverlapGiveOneOrder(t *testing.T) {
	w := newWriter(0)
	w.ranks, w.groups = 3, [][]int{{0, 1, 2}}
	add := func(rank int, op, key, batch string, peer int, after ...int) int {
		w.rank = rank
		return w.add(node{name: key, op: op, key: key, batch: batch, peer: peer}, after...)
	}
	var a [3]int
	for rank, batches := range [][]string{{"", "", ""}, {"cb", "cb", ""}, {"", "ba", "ba"}} {
		for k, key := range []string{"c", "b", "a"} {
			a[rank] = add(rank, "allreduce", key, batches[k], 0)
		}
	}
	add(2, "send", "q", "ba", 0)
	add(1, "recv", "p", "", 0, a[1])
	add(0, "recv", "q", "", 2, add(0, "send", "p", "", 1))
	if edges := onePlan(t, w.source); !slices.Contains(edges, "0:b>0:a") {
		t.Errorf("got %v", edges)
	}
}
