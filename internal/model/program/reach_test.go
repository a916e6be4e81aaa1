package program_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

func TestReachThroughAConditional(t *testing.T) {
	d := newDraft(t)
	d.add("0:both", compute)
	d.add("0:one", compute)
	yes, no := d.choice()
	d.scope = yes
	d.add("0:yes", compute, "0:both", "0:one")
	d.scope = no
	d.add("0:no", compute, "0:both")
	d.scope = 0
	d.add("0:join", compute, "0:yes", "0:no")
	d.add("0:leak", compute, "0:yes")
	p := d.lower()
	r := p.NewReach(p.Next, p.Order)
	for _, c := range []struct {
		from, to, given string
		want            bool
	}{
		{"0:both", "0:join", "0:join", true},
		{"0:one", "0:join", "0:join", false},
		{"0:one", "0:join", "0:yes", true},
		{"0:one", "0:join", "0:no", false},
		{"0:both", "0:leak", "0:leak", false},
		{"0:yes", "0:leak", "0:leak", true},
		{"0:join", "0:both", "0:both", false},
	} {
		from := d.id(c.from)
		if got := r.PrecedesGiven(from, d.id(c.to), from, d.id(c.given)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for given, want := range map[string]string{"0:one": "0:yes", "0:yes": "0:join 0:leak 0:yes"} {
		followers := r.Followers(d.id("0:one"), d.id(given))
		equal(t, "given "+given, labels(p.Graph, func(id graph.NodeID) bool { return followers[id] }), want)
	}
}

func TestReachFollowsAddedEdges(t *testing.T) {
	d := newDraft(t)
	a, b, c := d.add("0:a", compute), d.add("0:b", compute), d.add("0:c", compute)
	last := d.add("0:last", compute, "0:b")
	p := d.lower()
	r := p.NewReach(p.Next, p.Order)
	equal(t, "at first", r.Precedes(a, last) || r.Added(a, b), false)
	r.Add(a, b)
	r.Add(a, c)
	equal(t, "through the edge", r.Precedes(a, last), true)
	equal(t, "beside it", r.Precedes(c, last), false)
	equal(t, "both were added", r.Added(a, b) && r.Added(a, c), true)
	equal(t, "a path was added", r.Added(a, last), false)
}
