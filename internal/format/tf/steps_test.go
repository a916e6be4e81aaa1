package tf

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// warnings returns what a rewrite says of a graph that two ranks hold.
func warnings(t *testing.T, opts format.Options, g string) string {
	t.Helper()
	doc, err := parse(opts, g, g)
	check(t, err)
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	check(t, err)
	expect(t, opts, rewrite(t, opts, g, g), schedule.Safe, "")
	return strings.Join(plan.Warnings, "; ")
}

func TestSteps(t *testing.T) {
	g := nodes("x Placeholder; a sum1 x; b sum2 x")
	// Neither fetch runs both, and a target may exist on one rank alone.
	expect(t, targets("a", "b:0", "log"), []string{g + nodes("log Identity x"), g}, schedule.Safe, "")

	// A SavedModel's objects can call a function that no signature does.
	model := func(suffix string) string {
		return "meta_graphs { graph_def { " + nodes("x Placeholder") +
			library("__inference_train_"+suffix, "u", "a:data:0 b:data:0", "a sum1 u; b sum2 u") +
			`} signature_def { key: "serve" value { outputs { key: "y" value { name: "x:0" } } } } }`
	}
	expect(t, format.Options{}, []string{model("12"), model("345")}, schedule.Racy, "")
}

// TensorFlow inlines a call, and then prunes what no fetch needs.
func TestUnusedCollectiveInAFunction(t *testing.T) {
	caller := func(inputs string) string {
		return library("f", "u", "a:data:0 b:data:0", "a sum1 u; b sum2 u") + nodes("x Placeholder; c PartitionedCall x f=&f; out AddN "+inputs)
	}
	both, first := caller("c c:1"), caller("c")
	ordered := rewrite(t, targets("out"), both, first)
	expect(t, targets("out"), ordered, schedule.Unknown, "nothing that rank 1 fetches needs b")

	// Whichever result is fetched goes first, so that the other can still be pruned.
	for _, metric := range []string{"c", "c:1"} {
		if said := warnings(t, targets("out"), caller(metric)); said != "" {
			t.Errorf("fetching %s: %s", metric, said)
		}
		if said := warnings(t, targets("out", "metric"), both+nodes("metric Neg "+metric)); said != "" {
			t.Errorf("fetching %s or both: %s", metric, said)
		}
	}
	// A sum beside the call goes before it, though its key and its wave are later.
	beside := first + nodes("y Neg x; z Neg y; w Neg z; count sum3 w; metric AddN out count; train AddN metric c:1")
	if said := warnings(t, targets("metric", "train"), beside); said != "" {
		t.Errorf("with a sum beside the call: %s", said)
	}
	// Here an edge either way makes one step run more.
	if said := warnings(t, targets("out", "metric"), first+nodes("metric Neg c:1")); !strings.Contains(said, "step metric now always runs a,") {
		t.Errorf("got the warnings %s", said)
	}
}

// What waits for a loop waits for all its variables, fetched or not.
func TestWokenUpdateIsNamed(t *testing.T) {
	loop := func(op string) string {
		return library("test", "i v n", "less:z:0", "less Less i i") +
			library("trip", "i v n", "i a:data:0 tick:output:0", "a sum1 v; tick "+op+" n") +
			nodes("x Placeholder; w While x x x cond=&test body=&trip; y Neg x; z Neg y; b sum2 z; out AddN w:1 b")
	}
	if said := warnings(t, targets("out"), loop("AssignAdd")); !strings.Contains(said, "now always runs tick,") {
		t.Errorf("got the warnings %q", said)
	}
	if said := warnings(t, targets("out"), loop("Neg")); said != "" {
		t.Errorf("got the warnings %q", said)
	}
}
