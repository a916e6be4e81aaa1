package tf

import (
	"slices"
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
		return library("f", "u", "a:data:0 b:data:0", "a sum1 u; b sum2 u") +
			nodes("x Placeholder; c PartitionedCall x f=&f; out AddN "+inputs)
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
	said := warnings(t, targets("out", "metric"), first+nodes("metric Neg c:1"))
	if !strings.Contains(said, "step metric now always runs a,") {
		t.Errorf("got the warnings %s", said)
	}
}

func TestConstantKeyAgainstAFedOne(t *testing.T) {
	job := func(keyOfA, keyOfB string) string {
		return nodes("x Placeholder; fed Placeholder; one Const value=1; two Const value=2; three Const value=3\n" +
			"a CollectiveReduceV2 x two one " + keyOfA + "; b CollectiveReduceV2 a two one " + keyOfB)
	}
	expect(t, format.Options{}, []string{job("one", "two"), job("fed", "fed")}, schedule.Safe, "")
	expect(t, format.Options{}, []string{job("one", "fed"), job("fed", "two")}, schedule.Safe, "")
	expect(t, format.Options{}, []string{job("one", "two"), job("one", "fed")}, schedule.Safe, "")
	// A fed key excuses no pair of constants that differ, and no missing op.
	expect(t, format.Options{}, []string{job("one", "fed"), job("three", "fed")}, schedule.Mismatch, "")
	short := nodes("x Placeholder; fed Placeholder; one Const value=1; two Const value=2;" +
		"a CollectiveReduceV2 x two one fed")
	expect(t, format.Options{}, []string{job("one", "two"), short}, schedule.Mismatch, "never joins")
}

// Rank 0 sums b before a. On rank 1, b's input comes from a call that is also
// given the result of a.
func TestCallThatIsNotInlinedWaitsForAllItsArguments(t *testing.T) {
	f := library("f", "u v", "n:y:0 m:y:0", "n Neg u; m Neg v")
	first := nodes("x Placeholder; b sum2 x; a sum1 b")
	second := func(attrs string) string {
		return f + nodes("x Placeholder; a sum1 x; c PartitionedCall x a f=&f "+attrs+"; b sum2 c")
	}
	if report := verify(t, format.Options{}, first, second("")); report.Verdict != schedule.Racy {
		t.Errorf("with the call inlined, got %v", report)
	}
	expect(t, format.Options{}, []string{first, second("_noinline=true")}, schedule.Deadlock, "")
}

// Here mystery follows a on one rank and precedes b on the other. If it is a
// collective, the edge from b to a that the keys ask for would hang the job.
func TestNoEdgeGoesAroundAnOpThatMayCommunicate(t *testing.T) {
	ranks := []string{
		nodes("x Placeholder; a sum2 x; mystery MyAllReduce a; b sum1 x"),
		nodes("x Placeholder; a sum2 x; mystery MyAllReduce x; b sum1 mystery"),
	}
	if got := rewrite(t, format.Options{}, ranks...); !slices.Equal(got, ranks) {
		t.Errorf("the rewrite is\n%s", got)
	}
	if got := rewrite(t, format.Options{}, ranks[0], ranks[0]); got[0] == ranks[0] {
		t.Error("an op that precedes no collective kept the others from being ordered")
	}
}
