package program_test

import (
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

func steps(g *graph.Graph) []program.Part { return slices.Collect(program.Parts(g)) }

func TestStepRunsItsInputsAndItsBatches(t *testing.T) {
	d := newDraft(t)
	d.add("0:x", compute)
	d.add("0:a", batched(sum("a")))
	d.add("0:b", batched(sum("b")))
	d.add("0:c", batched(sum("c")), "0:x")
	d.add("0:unused", sum("unused"), "0:b")
	target := d.add("0:target", compute, "0:b")
	d.AddEdge(d.add("0:perhaps", compute), target, graph.Weak)
	d.AddStep("train", target)
	g := d.graph()
	step := steps(g)[0]
	equal(t, step.Name, labels(g, step.Live.Has), "0:a 0:b 0:c 0:perhaps 0:target 0:x")
	equal(t, "launches", launches(lower(t, g, program.Device, step.Live)), "0:a+0:b+0:c")
	equal(t, "unfetched", sorted(program.Unfetched(g)), "unused")
}

func TestGraphWithoutStepsRunsWhole(t *testing.T) {
	d := newDraft(t)
	d.add("0:a", sum("a"))
	g := d.graph()
	all := steps(g)
	demand := program.NewDemand(program.NewNeeds(g))
	if len(all) != 1 || !all[0].Live.Has(0) || program.Unfetched(g) != nil || demand != nil {
		t.Errorf("got %+v", all)
	}
}

func TestWholeScopeRunsOpsThatMayBePruned(t *testing.T) {
	for whole, want := range map[bool]string{false: "0:needed", true: "0:extra 0:input 0:needed"} {
		d := newDraft(t)
		d.add("0:input", sum("input"))
		d.scope = d.AddScope(graph.Scope{Whole: whole})
		d.AddStep("one result", d.add("0:needed", sum("needed")))
		d.scope = d.AddScope(graph.Scope{Parent: d.scope})
		d.add("0:extra", sum("extra"), "0:input")
		g := d.graph()
		step := steps(g)[0]
		equal(t, "live", labels(g, step.Live.Has), want)
		keeps := func(id graph.NodeID) bool { return step.Live[id] && (step.Prunable == nil || !step.Prunable[id]) }
		equal(t, "kept", labels(g, keeps), "0:needed")
	}
}

func TestCycleMattersOnlyToTheStepsThatMeetIt(t *testing.T) {
	d := newDraft(t)
	d.AddStep("clear", d.add("0:a", sum("a")))
	x := d.add("0:x", compute, "0:a")
	d.AddEdge(d.add("0:y", compute, "0:x"), x, graph.Control)
	d.AddStep("caught", x)
	g := d.graph()
	for _, step := range steps(g) {
		equal(t, step.Name, lower(t, g, program.Device, step.Live).Acyclic, step.Name == "clear")
	}
}

func TestDemand(t *testing.T) {
	d := newDraft(t)
	loss, grad, norm := d.add("0:loss", sum("loss")), d.add("0:grad", sum("grad")), d.add("0:norm", sum("norm"))
	d.AddStep("train", loss, grad)
	d.AddStep("metric", loss, norm)
	demand := program.NewDemand(program.NewNeeds(d.graph()))
	for _, c := range []struct {
		from, to graph.NodeID
		objector string
	}{{loss, grad, ""}, {grad, grad, ""}, {grad, loss, "metric"}, {norm, grad, "train"}} {
		from, to := demand.Of(c.from), demand.Of(c.to)
		objector := demand.Objector(from, to)
		if objector != c.objector || demand.Allows(from, to) != (c.objector == "") {
			t.Errorf("%+v: got the objector %q", c, objector)
		}
	}
	counts := []int32{demand.Size(demand.Of(loss)), demand.Size(demand.Of(grad))}
	if !slices.Equal(counts, []int32{2, 1}) {
		t.Errorf("got the counts %v", counts)
	}
}
