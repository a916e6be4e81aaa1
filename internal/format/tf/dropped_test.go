package tf

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Each graph leads from the sum a to the sum b. The keys favour b, so an order
// that went against the lead would make a cycle.
func TestEdgesThatTensorFlowMayDrop(t *testing.T) {
	for _, c := range []struct {
		name, between string
		verdict       schedule.Verdict
	}{
		{"its own input", "n IdentityN x a; b sum1 n:1", schedule.Safe},
		{"its only input", "n IdentityN a; b sum1 n", schedule.Safe},
		{"a control edge beside its own input", "n IdentityN x a; b sum1 n:1 ^a", schedule.Safe},
		{"a control edge beside another input", "n IdentityN x a; b sum1 n ^a", schedule.Racy},
		{"a guard beside another input", "n IdentityN x a; t Const ^a; g Merge t; b sum1 n ^g", schedule.Safe},
		{"a control edge that passes it by", "n IdentityN x a; c Neg n; b sum1 x ^a", schedule.Safe},
		{"another input", "n IdentityN x a; b sum1 n", schedule.Racy},
		{"a control edge", "n IdentityN x a; b sum1 x ^n", schedule.Racy},
		{"two in a row", "n IdentityN x a; m IdentityN n:1 n; b sum1 m:1", schedule.Racy},
		{"a fed default", "p PlaceholderWithDefault a; b sum1 p", schedule.Racy},
		{"a placeholder", "p Placeholder ^a; b sum1 p", schedule.Racy},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := nodes("x Placeholder; a sum2 x;" + c.between)
			for _, opts := range []format.Options{{}, targets("b")} {
				expect(t, opts, []string{g}, c.verdict, "")
				expect(t, opts, []string{g, g}, c.verdict, "")
			}
		})
	}
}

// A bare edge from b to d would complete a path from a to d through the IdentityN.
func TestRewriteCostsNoEdgeThatWasThere(t *testing.T) {
	before := nodes("x Placeholder; a sum1 x; n IdentityN x a; b sum2 n; d sum3 x ^a")
	doc, err := parse(format.Options{}, before)
	check(t, err)
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{Policy: schedule.Key})
	check(t, err)
	edits, err := doc.Edits(plan.Patch)
	check(t, err)
	doc, err = parse(format.Options{}, splice([]string{before}, edits)...)
	check(t, err)
	kinds := maps.Collect(doc.Graph.Inputs(nodeNamed(t, doc.Graph, "d")))
	for _, from := range []string{"a", "b/lockstep_then"} {
		if kind := kinds[nodeNamed(t, doc.Graph, from)]; kind != graph.Control {
			t.Errorf("the edge from %s to d is of kind %v", from, kind)
		}
	}
}

func TestIdentityNInAFunction(t *testing.T) {
	for port, verdict := range []schedule.Verdict{schedule.Racy, schedule.Safe} {
		body := fmt.Sprint("a sum2 u; n IdentityN u a:data:0; b sum1 n:output:", port)
		expect(t, targets("c"), []string{library("f", "u", "b:data:0", body) +
			nodes("x Placeholder; c PartitionedCall x f=&f")}, verdict, "")
	}
}

// TensorFlow may as well keep the wait, and then these ranks hang.
func TestDroppableEdgesStillCloseACycle(t *testing.T) {
	rank := func(first, then string) string {
		return nodes(fmt.Sprintf("x Placeholder; a %s x; n IdentityN x a; b %s n", first, then))
	}
	expect(t, format.Options{}, []string{rank("sum1", "sum2"), rank("sum2", "sum1")}, schedule.Deadlock, "")
}

func TestIdentityNTakesOneWave(t *testing.T) {
	doc, err := parse(format.Options{}, nodes("x Placeholder; y Neg x; n IdentityN x x ^x; a Neg n:1; b Neg y"))
	check(t, err)
	waves, err := schedule.Waves(doc.Graph, schedule.Options{})
	check(t, err)
	want := []graph.NodeID{nodeNamed(t, doc.Graph, "a"), nodeNamed(t, doc.Graph, "b")}
	if len(waves) != 3 || fmt.Sprint(waves[2]) != fmt.Sprint(want) {
		t.Errorf("got %v", waves)
	}
}

// A SavedModel's function has no caller to carry the attribute.
func TestFunctionThatXLACompiles(t *testing.T) {
	fn := library("f", "u", "b:data:0", "a sum1 u; b sum2 a:data:0")
	compiled := strings.Replace(fn, "node_def", `attr { key: "_XlaMustCompile" value { b: true } } node_def`, 1)
	model := func(library string) []string {
		return []string{"meta_graphs { graph_def { " + nodes("x Placeholder") + library + "} }"}
	}
	expect(t, format.Options{}, model(fn), schedule.Safe, "")
	expect(t, format.Options{}, model(compiled), schedule.Unknown, "XLA compiles the function f")
	expect(t, format.Options{}, []string{compiled + nodes("x Placeholder; c PartitionedCall x f=&f")}, schedule.Unknown,
		"XLA compiles")
}
