package tf

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// ordered returns the keys in the order planned, or else the text of the refusal.
func ordered(t *testing.T, opts format.Options, files ...string) string {
	t.Helper()
	doc, err := parse(opts, files...)
	check(t, err)
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	if errors.As(err, new(*schedule.Refusal)) {
		return err.Error()
	}
	check(t, err)
	expect(t, opts, rewrite(t, opts, files...), schedule.Safe, "")
	return strings.Join(plan.Order, " ")
}

func TestNoOutputGainsAFeedOrAnUpdate(t *testing.T) {
	// The metric is later by its wave and by its key.
	const metric = "x Placeholder; m1 Neg x; m2 Neg m1; m3 Neg m2; m4 Neg m3; metric sum2 m4\n"
	tick := library("tick", "u", "n:output:0", "n AssignAdd u")
	for name, c := range map[string]struct{ graph, want string }{
		"nothing to guard":  {nodes(metric + "grad sum1 x"), "1 2"},
		"labels":            {nodes(metric + "labels Placeholder; g Mul x labels; grad sum1 g"), "2 1"},
		"optional feed":     {nodes(metric + "k Const; p PlaceholderWithDefault k; grad sum1 p"), "1 2"},
		"counter":           {nodes(metric + "n AssignAdd x; grad sum1 n"), "2 1"},
		"next batch":        {nodes(metric + "it IteratorV2; n IteratorGetNext it; g Mul n x; grad sum1 g"), "2 1"},
		"counter in a call": {tick + nodes(metric+"n StatefulPartitionedCall x f=&tick; grad sum1 n"), "2 1"},
		"metric that feeds a summary": {
			nodes(metric + "labels Placeholder; g Mul x labels; grad sum1 g; out MergeSummary grad metric"), "2 1",
		},
		"variable": {nodes(metric + "w VarHandleOp; r ReadVariableOp w; g Mul x r; grad sum1 g"), "2 1"},
		"first values": {
			nodes(metric + "k Const; w VarHandleOp; first HorovodBroadcast k root_rank=0; " +
				"sync AssignVariableOp w first"),
			"found no order",
		},
		"ignored argument": {
			library("f", "u v", "a:data:0", "a sum1 v") +
				nodes(metric+"n AssignAdd x; c PartitionedCall n m1 f=&f; late sum3 metric ^m4; "+
					"out AddN c late; seen Neg n"),
			"drop n, which changes state",
		},
		"one output": {nodes(metric + "labels Placeholder; grad sum1 labels; out NoOp ^grad ^metric"), "1 2"},
		"no way": {nodes(metric + "labels Placeholder; grad sum1 labels"),
			"fetching metric would also need labels"},
		"argument of a call": {
			library("f", "u v", "a:data:0 n:y:0", "a sum1 u; n Neg v") +
				nodes(metric+"labels Placeholder; c PartitionedCall x labels f=&f"),
			"2 1",
		},
		"initializer": { // the other sum reads a variable that has no value yet
			nodes("k Const; w VarHandleOp; first sum2 k; w/Assign AssignVariableOp w first;" +
				"r ReadVariableOp w; m sum1 r"),
			"found no order",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := ordered(t, format.Options{}, c.graph, c.graph); !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}

	apart := nodes(metric + "labels Placeholder; grad sum1 labels")
	together := format.Options{Targets: [][]string{{"metric", "grad"}}}
	if got := ordered(t, together, apart, apart); got != "1 2" {
		t.Errorf("with both in one step, got %s", got)
	}
}

// What waits for a loop waits for all its variables, fetched or not.
func TestPrunedUpdateStaysPruned(t *testing.T) {
	loop := func(op, input string) string {
		return library("test", "i v n", "less:z:0", "less Less i i") +
			library("loop", "i v n", "i a:data:0 tick:output:0", "a sum1 v; tick "+op+" n") +
			nodes("x Placeholder; w While x x x cond=&test body=&loop; y Neg x; z Neg y; b sum2 "+input+
				"; out AddN w:1 b")
	}
	for g, want := range map[string]string{loop("AssignAdd", "z"): "2 1", loop("Neg", "z"): "1 2"} {
		if got := ordered(t, targets("out"), g, g); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	// Each sum follows an update, and each step fetches only one of them.
	f := library("f", "u", "a:data:0 b:data:0", "m AssignAdd u; n AssignSub u; a sum1 m; b sum2 n") +
		nodes("x Placeholder; c PartitionedCall x f=&f; one Neg c; two Neg c:1")
	if got := ordered(t, targets("one", "two"), f, f); !strings.Contains(got, "which changes state") {
		t.Errorf("got %s", got)
	}
}

func TestLoneRankOrdersByKeyOrNotAtAll(t *testing.T) {
	for _, extra := range []string{"a sum1 x; y Neg x; b sum2 y", "y Neg x; a sum1 y; b sum2 x"} {
		if got := ordered(t, format.Options{}, nodes("x Placeholder; "+extra)); got != "1 2" {
			t.Errorf("%s: got %s", extra, got)
		}
	}
	// A peer without this feed would keep the order of the keys.
	g := nodes("x Placeholder; own Placeholder; y Mul x own; a sum1 y; b sum2 x")
	if got := ordered(t, format.Options{}, g); !strings.Contains(got, "may only order by key") {
		t.Errorf("got %s", got)
	}
}

// Only the first rank has a summary, of a gradient and of a loss that training does not sum.
func TestSummaryOnOneRank(t *testing.T) {
	meta := func(more string) string {
		return "graph_def {" + nodes("k Const; a sum1 k; b sum2 k; train NoOp ^a ^b; loss sum3 k;"+more) +
			`} collection_def { key: "train_op" value { node_list { value: "train" } } }`
	}
	ranks := []string{meta("log MergeSummary loss b"), meta("")}
	expect(t, format.Options{}, ranks, schedule.Racy, "")
	expect(t, format.Options{Targets: [][]string{{"train", "loss"}}}, rewrite(t, format.Options{}, ranks...),
		schedule.Safe, "")

	alone := []string{rewrite(t, format.Options{}, ranks[0])[0], rewrite(t, format.Options{}, ranks[1])[0]}
	expect(t, targets("train", "loss"), alone, schedule.Safe, "")
	expect(t, format.Options{}, alone[:1], schedule.Unknown, "log needs collectives")
	if report := verify(t, format.Options{}, alone[1], alone[1]); !strings.Contains(report.Extent, "apart") {
		t.Errorf("got %v", report)
	}
}

func TestCollectivesOutsideTheDefaultSteps(t *testing.T) {
	meta := "graph_def {" + nodes(`k Const; v VarHandleOp; w VarHandleOp
		first_v sum1 k; v/Assign AssignVariableOp v first_v; first_w sum2 k; w/Assign AssignVariableOp w first_w
		init NoOp ^v/Assign ^w/Assign
		x Placeholder; grad sum3 x; train AssignSubVariableOp v grad
		held_out Placeholder; loss sum4 held_out; accuracy sum5 held_out`) +
		`} collection_def { key: "train_op" value { node_list { value: "train" } } }`
	expect(t, format.Options{}, []string{meta, meta}, schedule.Racy, "in step initialization")
	after := rewrite(t, format.Options{}, meta, meta)
	for _, step := range [][]string{nil, {"init"}, {"train"}, {"loss", "accuracy"}} {
		var opts format.Options
		if step != nil {
			opts.Targets = [][]string{step}
		}
		expect(t, opts, after, schedule.Safe, "")
	}
	if edges := strings.Count(after[0], "^") - strings.Count(meta, "^"); edges != 2 {
		t.Errorf("got %d edges, where the initializers need one and the metrics another:\n%s", edges, after[0])
	}
	if report := verify(t, targets("train"), meta, meta); !slices.Contains(strings.Split(report.String(), "\n"),
		"safe: every run completes, with like paired with like. This covers only the targets that were named.") {
		t.Errorf("got %v", report)
	}
}
