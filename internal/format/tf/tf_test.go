package tf

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// expect checks a verdict and some words of its report, and that a racy graph
// is safe once rewritten, and stays as it is when rewritten again.
func expect(
	t *testing.T, opts format.Options, files []string, verdict schedule.Verdict, words string,
) *schedule.Report {
	t.Helper()
	report := verify(t, opts, files...)
	said := fmt.Sprint(report.Findings, report.Assumptions)
	if report.Verdict != verdict || !strings.Contains(said, words) {
		t.Fatalf("got %s, want %s and %q:\n%s", report.Verdict, verdict, words, said)
	}
	if verdict == schedule.Racy {
		files = rewrite(t, opts, files...)
		if after := verify(t, opts, files...); after.Verdict != schedule.Safe {
			t.Fatalf("the rewrite is %s: %v", after.Verdict, after.Findings)
		}
	}
	if (verdict == schedule.Racy || verdict == schedule.Safe) && !slices.Equal(rewrite(t, opts, files...), files) {
		t.Error("rewriting an ordered graph changed it")
	}
	return report
}

func TestGraphsThatTensorFlowWrote(t *testing.T) {
	for _, c := range []struct {
		files, targets string
		verdict        schedule.Verdict
		collectives    int
		words          string
	}{
		{"multi_device.pb", "", schedule.Racy, 6, ""},
		{"kinds_v1.*", "", schedule.Racy, 6, ""},
		{"kinds_v2.*", "", schedule.Racy, 8, ""},
		{"race_v3.*", "", schedule.Racy, 4, ""},
		{"pair_skewed.*", "out:0", schedule.Racy, 4, ""},
		{"pair_skewed.rank1.*", "", schedule.Racy, 2, "every rank runs the graph in g0"},
		{"pair_crossed.*", "", schedule.Deadlock, 4, "g0:46"},
		{"nccl_ops.*", "out", schedule.Racy, 8, ""},
		{"horovod.*", "train sync", schedule.Racy, 26, ""},
		{"horovod.rank1.*", "train", schedule.Racy, 13, "group horovod has ranks 0-1"},
		{"blocksparse.*", "train", schedule.Racy, 30, ""},
		{"mwms.*", "", schedule.Safe, 8, "fed or computed at run time"},
		{"init_and_train.*", "init out metric", schedule.Racy, 14, ""},
		{"init_and_train.*", "", schedule.Racy, 14, "train_op"},
		{"init_and_train.rank1.*", "init", schedule.Racy, 7, "one sender"},
		{"saved_model_v1/*.pb", "", schedule.Racy, 12, "signatures"},
		{"saved_model_v2/*.pb", "", schedule.Racy, 6, ""},
		{"fn_call.*", "out", schedule.Racy, 6, ""},
		{"fn_twice.*", "out", schedule.Racy, 2, ""},
		{"fn_if.*", "out", schedule.Racy, 10, ""},
		{"fn_while.*", "out", schedule.Racy, 8, ""},
		{"fn_while_overlap.*", "", schedule.Racy, 8, ""},
		{"cond_v1.*", "out", schedule.Racy, 10, ""},
		{"while_v1.*", "out", schedule.Racy, 8, ""},
		{"while_v1_split.*", "", schedule.Mismatch, 2, "do not correspond"},
		{"while_v1_cross_frame.*", "", schedule.Deadlock, 8, "crosses loop frames"},
		{"cond_v1_dead.*", "", schedule.Deadlock, 10, "keeps d0/outer_b from running"},
	} {
		t.Run(c.files, func(t *testing.T) {
			report := expect(t, targets(strings.Fields(c.targets)...), fixture(t, c.files), c.verdict, c.words)
			if report.Collectives != c.collectives {
				t.Errorf("got %d collectives, want %d", report.Collectives, c.collectives)
			}
		})
	}
}

// loopV1 is a TensorFlow 1 loop with the counter i and these variables, each
// "name=first:next". In its body a variable is "name/in", and after it "name/out".
func loopV1(parallel int, vars string) string {
	lines := "zero Const; more Less i/merge; go LoopCond more; step AddV2 i/in\n"
	for _, v := range strings.Fields("i=zero:step " + vars) {
		parts := strings.FieldsFunc(v, func(r rune) bool { return r == '=' || r == ':' })
		lines += strings.NewReplacer("$", parts[0], "FIRST", parts[1], "NEXT", parts[2], "N",
			fmt.Sprint(parallel)).Replace(
			"$/enter enter FIRST frame_name=loop parallel_iterations=N; $/merge Merge $/enter $/next;" +
				"$/switch Switch $/merge go; $/in Identity $/switch:1; $/next next NEXT; $/out Exit $/switch\n")
	}
	return nodes(strings.NewReplacer(" enter ", " Enter ", " next ", " NextIteration ").Replace(lines))
}

// As in "while i < n and sum(error) > limit", where the sum does not read i.
func TestCollectiveInALoopsTest(t *testing.T) {
	loop := strings.Replace(loopV1(10, "e=x:b"), `input: "i/merge"`, `input: "i/merge" input: "t"`, 1)
	g := loop + nodes("x Placeholder; a sum1 x; t sum2 e/merge; b sum3 i/in; c sum4 a")
	expect(t, format.Options{}, []string{g, g}, schedule.Racy, "")
	g = loop + nodes("x Placeholder; a sum1 x; t sum2 e/merge; b Neg e/in; c sum4 i/in")
	expect(t, format.Options{}, []string{g, g}, schedule.Racy, "")

	// Each device sums a variable of its own.
	loop = strings.Replace(loopV1(10, "e=x:b0 f=x:b1"), `input: "i/merge"`, `input: "t0" input: "t1"`, 1)
	g = loop + nodes(`x Placeholder; a0 sum1 x @/cpu:0; t0 sum2 e/merge @/cpu:0; b0 sum3 i/in @/cpu:0
		a1 sum1 x @/cpu:1; t1 sum2 f/merge @/cpu:1; b1 sum3 i/in @/cpu:1`)
	expect(t, format.Options{}, []string{g}, schedule.Racy, "")
}

// Each graph is safe only if b waits for a in TensorFlow, however it runs.
func TestOnlyRealDependenciesProveOrder(t *testing.T) {
	var (
		start    = nodes("x Placeholder; p Placeholder; a sum1 x")
		first    = library("first", "u v", "u", "")
		second   = library("second", "u v", "v", "")
		test     = library("test", "i u v", "less:z:0", "less Less i")
		inner    = func(results string) string { return library("f", "u", results, "a sum1 u") }
		branches = "s Switch x p; t Identity s:1; f Identity s;"
	)
	for name, c := range map[string]struct {
		graph string
		safe  bool
	}{
		"argument that is used": {start + first + nodes("c PartitionedCall a x f=&first; b sum2 c"), true},
		"argument that is not":  {start + second + nodes("c PartitionedCall a x f=&second; b sum2 c"), false},
		"control edge into a call": {start + second + nodes("c PartitionedCall x x ^a f=&second; b sum2 c"),
			true},
		"control edge beside a data edge": {start + second + nodes("c PartitionedCall a x ^a f=&second; b sum2 c"),
			false},
		"control edge beside a copy": {nodes("x Placeholder; c PartitionedCall x f=&f; i Identity c; b sum2 i ^c") +
			inner("u ^a"), false},
		"control output": {nodes("x Placeholder; c PartitionedCall x f=&f; b sum2 x ^c") + inner("a:data:0 ^a"),
			true},
		"no control output": {nodes("x Placeholder; c PartitionedCall x f=&f; b sum2 x ^c") + inner("a:data:0"),
			false},
		"result past the collective": {nodes("x Placeholder; c PartitionedCall x f=&f; b sum2 c") + inner("u ^a"),
			false},
		"call by name, by its result": {nodes("x Placeholder; c f x; b sum2 x ^c") + inner("a:data:0"), true},
		"both branches of an If": {start + first + nodes("c If p a x then_branch=&first else_branch=&first; b sum2 c"),
			true},
		"one branch of an If": {start + first + second +
			nodes("c If p a x then_branch=&first else_branch=&second; b sum2 c"), false},
		"predicate of an If": {start + first + nodes("c If a x x then_branch=&first else_branch=&first; b sum2 c"),
			true},
		"variable of a While": {start + test + library("keep", "i u v", "i u v", "") +
			nodes("w While x a x cond=&test body=&keep; b sum2 w:1"), true},
		"other variable of a While": {start + test + library("keep", "i u v", "i u v", "") +
			nodes("w While x a x cond=&test body=&keep; b sum2 w:2"), false},
		"variable that a While overwrites": {start + test + library("shift", "i u v", "i v v", "") +
			nodes("w While x a x cond=&test body=&shift; b sum2 w:1"), false},
		"both inputs of a Merge":           {start + nodes("s Switch a p; m Merge s s:1; b sum2 m"), true},
		"one input of a Merge":             {start + nodes(branches+"sa Switch a p; m Merge sa:1 f; b sum2 m"), false},
		"Merge of no cond":                 {start + nodes("m Merge a x; b sum2 m"), false},
		"variable of a frame":              {start + loopV1(10, "u=a:u/in") + nodes("b sum2 u/out"), true},
		"frame that may make no iteration": {start + loopV1(10, "u=x:v/in v=a:v/in") + nodes("b sum2 u/out"), false},
		"variable lost on the third iteration": {start + loopV1(10, "u=a:v/in v=a:w/in w=a:z/in z=x:z/in") +
			nodes("b sum2 u/out"), false},
		"variable lost on the fourth iteration": {start + loopV1(10, "u=a:v/in v=a:w/in w=a:y/in y=a:z/in z=x:z/in") +
			nodes("b sum2 u/out"), false},
		"iterations that overlap": {nodes("x Placeholder; a sum1 u/in; b sum2 a") + loopV1(10, "u=x:u/in v=x:b"),
			false},
		"iteration that skips the op and passes its value on": {
			nodes("x Placeholder; s Switch u/in i/in; t Identity s:1; f Identity s; a sum1 t; m Merge a f") +
				loopV1(10, "u=x:m"), true},
		"iteration that skips the op and drops its value": {
			nodes("x Placeholder; s Switch u/in i/in T=DT_FLOAT; t Identity s:1;"+
				"r Switch i/in i/in T=DT_FLOAT; f Identity r; a sum1 t; m Merge a f") +
				loopV1(10, "u=x:m"), false},
		"iterations one by one": {nodes("x Placeholder; a sum1 u/in; b sum2 a") + loopV1(1, "u=x:u/in v=x:b"), true},
	} {
		t.Run(name, func(t *testing.T) {
			verdict := schedule.Racy
			if c.safe {
				verdict = schedule.Safe
			}
			expect(t, format.Options{}, []string{c.graph, c.graph}, verdict, "")
		})
	}
}

func TestRanksAndGroups(t *testing.T) {
	one := func(words string) string { return nodes("x Placeholder; a sum1 x " + words) }
	two := func(first, second string) string {
		return nodes("x Placeholder; a sum1 x " + first + "; b sum1 x " + second)
	}
	const worker = "@/job:worker/task:1"
	horovod := nodes("x Placeholder; a HorovodAllreduce x")
	horovodOnBoth := nodes("x Placeholder; a HorovodAllreduce x @/gpu:0; b HorovodAllgather x @/cpu:0")
	for name, c := range map[string]struct {
		files   []string
		verdict schedule.Verdict
		ranks   int
		words   string
	}{
		"spellings of one device": {[]string{nodes("x Placeholder; a sum1 x @/gpu:0; b sum2 a " + worker +
			"/device:GPU:0; c sum3 b; d sum4 c " + worker)}, schedule.Safe, 2, "every rank runs"},
		"alone in groups of one": {[]string{one("group_size=1")}, schedule.Safe, 1, ""},
		"one worker's devices": {[]string{two("group_size=4 "+worker+"/gpu:0", "group_size=4 "+worker+"/gpu:1")},
			schedule.Safe, 2, "other workers run the same"},
		"one worker's CPU and GPU": {[]string{two("@/gpu:0", "group_key=2 @/cpu:0")}, schedule.Safe, 2,
			"other workers run the same"},
		"devices of no worker": {[]string{two("group_size=4 @/gpu:0", "group_size=4 @/gpu:1")}, schedule.Mismatch, 2,
			"size 4, but only 2 ranks"},
		"group not filled": {[]string{one("group_size=3"), one("group_size=3")}, schedule.Mismatch, 2,
			"size 3, but only 2 ranks"},
		"group overfilled":       {[]string{one(""), one(""), one("")}, schedule.Mismatch, 3, "size 2, but 3 ranks"},
		"sizes differ":           {[]string{one(""), one("group_size=3")}, schedule.Mismatch, 2, "size 3 on rank 1"},
		"Horovod on two devices": {[]string{horovodOnBoth, horovodOnBoth}, schedule.Racy, 2, ""},
		"rank without ops":       {[]string{horovod, horovod, nodes("x Placeholder")}, schedule.Mismatch, 3, "rank 2"},
		"reductions differ": {[]string{one("merge_op=Add"), one("merge_op=Add final_op=Div")}, schedule.Mismatch, 2,
			"avg"},
		"types differ": {[]string{one("T=DT_HALF"), one("T=DT_FLOAT")}, schedule.Mismatch, 2, "float16"},
		"device left open": {[]string{two("@/gpu:0", "@/gpu:1") + nodes("c sum2 a group_key=2 group_size=1")},
			schedule.Unknown, 2, "leaves open"},
		"too few Nccl nodes": {[]string{nodes("x Placeholder; a NcclAllReduce x num_devices=3 shared_name=c @/gpu:0;" +
			"b NcclAllReduce x num_devices=3 shared_name=c @/gpu:1")}, schedule.Mismatch, 2, "num_devices 3"},
		"body on its caller's device": {[]string{library("f", "u", "a:data:0", "a sum1 u") +
			nodes("x Placeholder; c PartitionedCall x f=&f @/gpu:0; d PartitionedCall x f=&f @/gpu:1")}, schedule.Safe,
			2, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if report := expect(t, format.Options{}, c.files, c.verdict, c.words); report.Ranks != c.ranks {
				t.Errorf("got %d ranks, want %d", report.Ranks, c.ranks)
			}
		})
	}
}

func TestLoopInAGroupOfOne(t *testing.T) {
	g := loopV1(10, "") + nodes("a sum1 i/in group_size=1; b sum2 zero group_size=1")
	if report := verify(t, format.Options{}, g); report.Verdict != schedule.Safe {
		t.Errorf("got %s: %v", report.Verdict, report.Findings)
	}
}

// The workers that are not given may take the other order.
func TestOneWorkerMustForceItsOrder(t *testing.T) {
	const on = " @/job:worker/task:0/gpu:"
	for name, second := range map[string]string{"across workers": "b sum2 x" + on + "0",
		"within the worker": "b sum1 x group_key=3" + on + "0; d sum1 x group_key=3" + on + "1"} {
		t.Run(name, func(t *testing.T) {
			g := nodes("x Placeholder; a sum1 x" + on + "0; c sum1 x group_key=2" + on + "1;" + second)
			expect(t, format.Options{}, []string{g}, schedule.Unknown, "in either order")
			expect(t, format.Options{}, rewrite(t, format.Options{}, g), schedule.Safe, "other workers run the same")
		})
	}
}

func TestDoubts(t *testing.T) {
	start := nodes("x Placeholder; rank HorovodRank; first Equal rank x") +
		library("f", "u", "a:sum:0", "a HorovodAllreduce u") + library("skip", "u", "u", "")
	for words, graph := range map[string]string{
		`node b and 1 other: op "MyAllGather"`: start + nodes("a HorovodAllreduce x; b MyAllGather a"),
		`node r and 1 other: op "_Recv"`:       start + nodes("r _Recv; a HorovodAllreduce r"),
		"when a MapDataset runs":               start + nodes("a HorovodAllreduce x; b MapDataset a f=&f"),
		"XLA compiles":                         start + nodes("c PartitionedCall x f=&f _XlaMustCompile=true"),
		"of c (g0:":                            start + nodes("c If first x then_branch=&f else_branch=&skip"),
		"the rank, by way of rank (g0:":        start + nodes("s Switch x first; a HorovodAllreduce s:1"),
		"only at run time":                     nodes("x Placeholder; a CollectiveReduceV2 x x x x"),
	} {
		t.Run(words, func(t *testing.T) {
			expect(t, format.Options{}, []string{graph, graph}, schedule.Unknown, words)
		})
	}
	agreed := start + nodes("all HorovodAllreduce first; c If all x then_branch=&f else_branch=&skip")
	expect(t, format.Options{}, []string{agreed, agreed}, schedule.Safe, "")
}

func TestCustomOps(t *testing.T) {
	g := nodes("x Placeholder; a Mine x; b Mine x; c NotAnAllreduce x")
	opts := format.Options{Ops: map[string]graph.Kind{"Mine": graph.AllReduce, "NotAnAllreduce": graph.Compute}}
	expect(t, opts, []string{g, g}, schedule.Racy, "all ranks take part in each Mine")
	opts.Groups = map[string][]int{"world": {0, 1, 2, 3}}
	if report := expect(t, opts, []string{g}, schedule.Racy, ""); report.Ranks != 4 {
		t.Errorf("got %d ranks, want 4", report.Ranks)
	}
}

func TestShapes(t *testing.T) {
	doc, err := parse(format.Options{}, nodes(`
		x Placeholder dtype=DT_FLOAT shape=[-1,3]; row Placeholder dtype=DT_FLOAT shape=[8,1]
		handle VarHandleOp shape=[3]; w ReadVariableOp handle dtype=DT_FLOAT
		add AddV2 x w T=DT_FLOAT; grid Mul row w T=DT_FLOAT; half Cast grid DstT=DT_HALF; less Less grid w
		all Const value=-1; flat Reshape grid all T=DT_FLOAT; product MatMul x w T=DT_FLOAT; mixed Mul product w
		told MatMul x w T=DT_FLOAT _output_shapes=[5,5]; other Mine x T=DT_FLOAT
		call PartitionedCall half f=&f`)+library("f", "u", "a:data:0", "a sum1 u T=DT_HALF"))
	check(t, err)
	for name, want := range map[string]string{
		"add": "float32 [?,3]", "grid": "float32 [8,3]", "half": "float16 [8,3]", "less": "bool [8,3]",
		"flat": "float32 [24]", "product": "float32 ?", "mixed": "? ?", "told": "float32 [5,5]", "other": "? ?",
		"a": "float16 [8,3]",
	} {
		if n := doc.Graph.Node(nodeNamed(t, doc.Graph, name)); fmt.Sprint(n.DType.String(), " ", n.Shape) != want {
			t.Errorf("%s is %v %v, want %s", name, n.DType, n.Shape, want)
		}
	}
}
