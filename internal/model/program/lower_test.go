package program_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

func launches(p *program.Program) string {
	return partition(p, func(op program.Op) program.LaunchID { return op.Launch })
}

func lanes(p *program.Program) string {
	return partition(p, func(op program.Op) program.LaneID { return p.Launches[op.Launch].Lane })
}

func TestModelFollowsTheGraph(t *testing.T) {
	for _, c := range []struct {
		traits      graph.Traits
		asked, want program.Model
	}{
		{graph.Traits{}, "", program.Device},
		{graph.Traits{Exclusive: true}, "", program.Exclusive},
		{graph.Traits{Exclusive: true}, program.Device, program.Device},
		{graph.Traits{Prefix: true}, program.Exclusive, program.Device},
		{graph.Traits{Prefix: true}, program.Group, program.Group},
	} {
		d := newDraft(t)
		d.SetTraits(c.traits)
		if got := lower(t, d.graph(), c.asked, nil).Model; got != c.want {
			t.Errorf("%q with %+v: got %s, want %s", c.asked, c.traits, got, c.want)
		}
	}
}

func TestLanes(t *testing.T) {
	d := newDraft(t)
	d.add("0:a", sum("a"))
	d.add("0:b", in(second, sum("b")))
	d.add("1:a", batched(sum("a")))
	d.add("1:b", batched(in(second, sum("b"))))
	d.add("1:c", in(second, sum("c")))
	g := d.graph()
	for model, want := range map[program.Model]string{
		program.Device:    "0:a+0:b 1:a+1:b+1:c",
		program.Exclusive: "0:a+0:b 1:a+1:b+1:c",
		program.Group:     "0:a 0:b 1:a+1:b+1:c", // the batch joins rank 1's
	} {
		p := lower(t, g, model, nil)
		equal(t, string(model), lanes(p), want)
		equal(t, "joined", p.JoinedLanes, model == program.Group)
		for _, l := range p.Launches {
			equal(t, "the lane's rank", p.Lanes[l.Lane].Rank, g.Rank(l.Node))
		}
	}
}

func TestRelease(t *testing.T) {
	d := newDraft(t)
	blocking, awaited := d.add("0:blocking", sum("a")), d.add("0:awaited", sum("b"))
	forgotten := d.add("0:forgotten", graph.Op{Kind: graph.AllReduce, Key: "c", Async: true})
	done := d.add("0:done", compute)
	d.SetDone(awaited, done)
	g := d.graph()
	for _, c := range []struct {
		model   program.Model
		op      graph.NodeID
		release program.Release
		tail    graph.NodeID
	}{
		{program.Device, blocking, program.OnLeaving, blocking},
		{program.Device, awaited, program.OnIssue, awaited},
		{program.Group, forgotten, program.OnIssue, forgotten},
		{program.Exclusive, blocking, program.OnLeaving, blocking},
		{program.Exclusive, awaited, program.OnReady, done},
		{program.Exclusive, forgotten, program.OnReady, graph.None},
	} {
		p := lower(t, g, c.model, nil)
		launch, what := p.LaunchOf(c.op), g.Name(c.op)+" under "+string(c.model)
		equal(t, "the release of "+what, p.Launches[launch].Release, c.release)
		equal(t, "the tail of "+what, p.Tail(launch), c.tail)
	}
}

func TestFirstOfSeveralWaits(t *testing.T) {
	d := newDraft(t)
	op := d.add("0:op", sum("a"))
	d.add("0:work", compute, "0:op")
	late, b, a := d.add("0:0late", compute, "0:work"), d.add("0:b", compute), d.add("0:a", compute)
	for _, done := range []graph.NodeID{late, b, a} {
		d.SetDone(op, done)
	}
	d.AddStep("only the late one", late)
	g := d.graph()
	p := lower(t, g, program.Exclusive, nil)
	if got := slices.Collect(p.Dones(0)); !slices.Equal(got, []graph.NodeID{late, b, a}) {
		t.Errorf("got the waits %v", got)
	}
	equal(t, "the earliest, and then by name", p.Tail(0), a)
	equal(t, "one that the step runs", lower(t, g, program.Exclusive, steps(g)[0].Live).Tail(0), late)
}

func TestBatchIsOneLaunchThatHoldsAllItsEdges(t *testing.T) {
	d := newDraft(t)
	send := graph.Op{Kind: graph.Send, Peer: 1, Batch: 1}
	d.add("0:x", compute)
	first := d.add("0:first", send)
	d.add("0:in", graph.Op{Kind: graph.Recv, Peer: 1, Batch: 1}, "0:x")
	last := d.add("0:last", send)
	d.AddEdge(first, last, graph.Recorded) // which is only their listed order
	d.add("1:y", compute, "0:last")
	d.add("1:other", batched(sum("a")))
	d.scope = d.AddScope(graph.Scope{})
	d.add("0:called", batched(sum("a")))
	p := d.lower()
	equal(t, "launches", launches(p), "0:called 0:first+0:in+0:last 1:other")
	equal(t, "edges", edges(p.Graph, p.Next), "0:first>1:y 0:x>0:first")
	equal(t, "the holder", p.Holder(last), first)
	equal(t, "what the last op starts", p.Starts(last), program.None)
	var after []program.OpID
	for _, op := range p.OpsOf(p.Starts(first)) {
		after = append(after, op.After)
	}
	if want := []program.OpID{program.None, program.None, 0}; !slices.Equal(after, want) {
		t.Errorf("only the two sends share a channel, but got %v", after)
	}
}

func TestBatchesThatMakeNoSense(t *testing.T) {
	for name, c := range map[string]struct {
		async bool
		after []string
	}{"half async": {async: true}, "direct input": {after: []string{"0:a"}}, "far input": {after: []string{"0:x"}}} {
		d := newDraft(t)
		d.add("0:a", batched(sum("a")))
		d.add("0:x", compute, "0:a")
		d.add("0:b", graph.Op{Kind: graph.AllReduce, Batch: 1, Async: c.async}, c.after...)
		_, err := program.New(d.graph(), program.Device, nil)
		if fault, ok := errors.AsType[*graph.NodeError](err); !ok || fault.Node.Name != "b" {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestKindsOfEdge(t *testing.T) {
	d := newDraft(t)
	from := d.add("0:a", sum("a"))
	for name, kind := range map[string]graph.EdgeKind{"c": graph.Control, "r": graph.Recorded, "w": graph.Weak} {
		d.AddEdge(from, d.add("0:"+name, compute), kind)
	}
	p := d.lower()
	equal(t, "loosened", edges(p.Graph, p.Loosened().Next), "0:a>0:c 0:a>0:r")
	equal(t, "next", edges(p.Graph, p.Next), "0:a>0:c 0:a>0:r 0:a>0:w")
	equal(t, "firm", edges(p.Graph, p.Firm), "0:a>0:c 0:a>0:r")
	equal(t, "enforced", edges(p.Graph, p.Enforced()), "0:a>0:c")
}

func TestWithMoreEdges(t *testing.T) {
	d := newDraft(t)
	a, b := d.add("0:a", sum("a")), d.add("1:a", sum("a"))
	p := d.lower()
	equal(t, "isolated at first", slices.Contains(p.Isolated(), false), false)
	with := func(patch ...graph.Edge) *program.Program {
		g, err := p.Graph.Apply(patch)
		if err != nil {
			t.Fatal(err)
		}
		return p.With(g)
	}
	tied := with(graph.Edge{From: b, To: a})
	equal(t, "isolated once tied", slices.Contains(tied.Isolated(), true), false)
	equal(t, "the first node", tied.Order[0], b)
	equal(t, "acyclic", with(graph.Edge{From: b, To: a}, graph.Edge{From: a, To: b}).Acyclic, false)
	equal(t, "the edges of the original", edges(p.Graph, p.Next), "")
}
