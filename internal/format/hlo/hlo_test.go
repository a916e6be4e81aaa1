package hlo

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

const sum = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"

// expand fills in what every test module repeats.
func expand(text string) string {
	return strings.NewReplacer(
		"$plain", "HloModule m, num_partitions=4\n"+sum,
		"$scheduled", "HloModule m, is_scheduled=true, num_partitions=4\n"+sum,
		"$all", "replica_groups={{0,1,2,3}}, channel_id=1, use_global_device_ids=true, to_apply=sum",
		"$rows", "replica_groups={{0,1},{2,3}}, channel_id=1, use_global_device_ids=true, to_apply=sum",
		"$columns", "replica_groups={{0,2},{1,3}}, channel_id=1, use_global_device_ids=true, to_apply=sum",
		"$chain", "channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs={{0,1},{1,2},{2,3}}}",
		"$ring", `channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,2},{2,3},{3,0}}"}`,
	).Replace(text)
}

func filesOf(texts ...string) []format.File {
	files := make([]format.File, len(texts))
	for i, text := range texts {
		files[i] = format.File{Name: fmt.Sprintf("rank%d.hlo", i), Rank: i, Data: []byte(expand(text))}
	}
	return files
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// open is the unknown of a module that leaves its order to XLA.
const open schedule.Verdict = "open"

func check(t *testing.T, files []format.File, verdict schedule.Verdict, mentions ...string) *schedule.Report {
	t.Helper()
	doc, err := read(files, format.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if verdict != open {
		return formattest.Verdict(t, doc.Graph, verdict, mentions...)
	}
	report := formattest.Verdict(t, doc.Graph, schedule.Unknown, append(mentions, "has not chosen the order")...)
	if strings.Contains(report.String(), "corrupted") {
		t.Errorf("a right module is said to fail: %v", report)
	}
	return report
}

func rewrite(files []format.File) ([]format.File, error) {
	doc, err := read(files, format.Options{SkipShapes: true})
	if err != nil {
		return nil, err
	}
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	if err != nil {
		return nil, err
	}
	edits, err := doc.Edits(plan.Patch)
	if err != nil {
		return nil, err
	}
	out := slices.Clone(files)
	for i, f := range files {
		var data []byte
		done := 0
		for _, e := range edits[i] {
			data, done = append(append(data, f.Data[done:e.Start]...), e.Text...), e.End
		}
		out[i].Data = slices.Concat(data, f.Data[done:])
	}
	return out, nil
}

// settle rewrites files, and checks that the result is safe and stays as it is.
func settle(t *testing.T, files []format.File) string {
	t.Helper()
	once, err := rewrite(files)
	if err != nil {
		t.Fatal(err)
	}
	if len(once) == 1 {
		check(t, once, schedule.Safe)
	} else {
		agree(t, once)
	}
	if twice, err := rewrite(once); err != nil || !reflect.DeepEqual(once, twice) {
		t.Errorf("a second rewrite changed it (%v):\n%s", err, once[0].Data)
	}
	return string(once[len(once)-1].Data)
}

// The groups in the fixture were found by running each spelling in XLA.
func TestReplicaGroups(t *testing.T) {
	var cases []struct {
		Replicas   int     `json:"replica_count"`
		Partitions int     `json:"num_partitions"`
		Spelling   string  `json:"replica_groups"`
		Groups     [][]int `json:"groups"`
	}
	if err := json.Unmarshal([]byte(fixture(t, "replica_groups.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	for _, c := range cases {
		doc, err := read(filesOf(fmt.Sprintf("HloModule m, replica_count=%d, num_partitions=%d\n"+
			"e { p = f32[1] parameter(0) g = f32[8] all-gather(p), replica_groups=%s, dimensions={0} }",
			c.Replicas, c.Partitions, c.Spelling)), format.Options{})
		if err != nil {
			t.Fatal(err)
		}
		slices.SortFunc(c.Groups, slices.Compare)
		if got := doc.Graph.Groups()[0].Parts; !reflect.DeepEqual(got, c.Groups) {
			t.Errorf("%s: got %v, want %v", c.Spelling, got, c.Groups)
		}
	}
}

const (
	two = "ENTRY e {\n p = f32[4] parameter(0)\n b = f32[4] all-reduce(p), $all\n" +
		" a = f32[4] all-reduce(p), $all\n}"
	transfer = `t = token[] after-all() p = f32[4] parameter(0)
		r = (f32[4], u32[], token[]) recv(t), PEERS  s = (f32[4], u32[], token[]) send(p, t), PEERS `
	branches = `quiet { p = f32[4] parameter(0) } loud { p = f32[4] parameter(0) r = f32[4] all-reduce(p), INNER }
		ENTRY e { x = f32[4] parameter(0), sharding={devices=[4]<=[4]} SOURCE
			c = f32[4] conditional(i, x, x), branch_computations={quiet, loud} }`
	loop = `test { s = (s32[], s32[]) parameter(0) i = s32[] get-tuple-element(s), index=0
			n = s32[] constant(9) ROOT c = pred[] compare(i, n), direction=LT }
		body { s = (s32[], s32[]) parameter(0) i = s32[] get-tuple-element(s), index=0
			id = s32[] get-tuple-element(s), index=1
			r = s32[] all-reduce(id), $all j = s32[] add(i, STEP) ROOT t = (s32[], s32[]) tuple(j, id) }
		ENTRY e { z = s32[] constant(0) id = u32[] partition-id()
			w = (s32[], s32[]) while(tuple(z, id)), body=body, condition=test }`
)

func fill(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

func TestVerdicts(t *testing.T) {
	grouped := "g { " + fill(transfer, "PEERS", "$ring") + ` ROOT o = () tuple(r, s) }
		ENTRY e { p = f32[4] parameter(0) s = () async-start(p), calls=g u = () async-update(s) d = () async-done(u) }`
	// The source computes i, which decides whether a sum over the groups runs.
	choice := func(groups, source string) string {
		return "$scheduled" + fill(branches, "INNER", groups, "SOURCE", source)
	}
	for name, c := range map[string]struct {
		text    string
		verdict schedule.Verdict
		mention string
	}{
		"unordered":          {"$plain" + two, open, "rank0.hlo:5"},
		"comment up to a CR": {"$plain// note\r" + fill(two, "\n", "\r"), open, ""},
		"scheduled":          {"$scheduled" + two, schedule.Safe, ""},
		"no device count": {"e { p = f32[4] parameter(0) a = f32[8] all-gather(p), dimensions={0} " +
			"b = f32[8] all-gather(p), dimensions={0} }", open, "runs on 2"},
		"async pairs":       {fixture(t, "async_pairs.before.hlo"), open, "models.py:23"},
		"conditionals":      {fixture(t, "conditional.before.hlo"), open, ""},
		"reduced loop test": {fixture(t, "while_cond.after.hlo"), schedule.Safe, ""},
		"axis index":        {fixture(t, "divergent.before.hlo"), schedule.Unknown, "partition-id"},
		"sharded predicate": {choice("$all", "i = s32[] convert(x)"),
			schedule.Unknown, "sharded data"},
		"sharded over a mesh": {choice("$all", "i = s32[] parameter(1), sharding={mesh['a'=4], [{'a'}]}"),
			schedule.Unknown, "sharded data"},
		"copied over a mesh": {choice("$all", "i = s32[] parameter(1), sharding={mesh['a'=4], [{}]}"),
			schedule.Safe, ""},
		"partial sums": {choice("$all", "i = s32[] parameter(1), sharding={unreduced}"),
			schedule.Unknown, "sharded data"},
		"asynchronous branch": {fill(choice("$all", "i = u32[] partition-id()"),
			"conditional(", "conditional-start(", "loud} }", "loud} d = f32[4] conditional-done(c) }"),
			schedule.Unknown, "partition-id"},
		"mesh, not partitioned": {"e { p = f32[4] parameter(0), sharding={mesh['a'=4], [{'a'}]} }",
			schedule.Unknown, "after_optimizations"},
		"host callback": {choice("$all",
			`i = s32[] custom-call(), custom_call_target="xla_ffi_python_cpu_callback"`),
			schedule.Unknown, "each device gets"},
		"infeed": {choice("$all",
			"f = (s32[], token[]) infeed(after-all()) i = s32[] get-tuple-element(f), index=0"),
			schedule.Unknown, "each device gets"},
		"manual parameter": {"$plain" +
			fill(branches, "INNER", "$all", "SOURCE", "i = s32[] parameter(1), sharding={manual}"),
			schedule.Unknown, "sharded data"},
		"uncounted replicas": {sum + fill(branches, "INNER", "$all", "SOURCE", "i = u32[] replica-id()"),
			schedule.Unknown, "replica-id"},
		"uncounted partitions": {sum + fill(two, "$all", "replica_groups={{0}}, channel_id=1, to_apply=sum"), open,
			"runs on 2"},
		"reduced over rows": {choice("$rows", "i = s32[] all-reduce(x), $rows"),
			schedule.Safe, ""},
		"reduced over others": {choice("$rows", "i = s32[] all-reduce(x), $columns"),
			schedule.Unknown, "sharded data"},
		"reduced over both": {choice("$all", "h = s32[] all-reduce(x), $rows i = s32[] all-reduce(h), $columns"),
			schedule.Safe, ""},
		"id beside a counter": {"$plain" + fill(loop, "STEP", "r"), schedule.Safe, ""},
		"id in a counter":     {"$plain" + fill(loop, "STEP", "id"), schedule.Unknown, "partition-id"},
		"chain of transfers": {"$scheduled e { " + fill(transfer, "PEERS", "$chain") +
			"a = () recv-done(r) b = () send-done(s) }", schedule.Safe, ""},
		"ring of transfers": {"$scheduled e { " + fill(transfer, "PEERS", "$ring") +
			"a = () recv-done(r) b = () send-done(s) }", schedule.Deadlock, ""},
		"ring in one group": {"$scheduled" + grouped, schedule.Safe, ""},
		"send without recv": {"$scheduled e { p = f32[4] parameter(0) s = () send(p, after-all()), $chain " +
			"d = () send-done(s) }", schedule.Mismatch, ""},
		"start without done": {"$scheduled e { p = f32[4] parameter(0) s = f32[4] all-reduce-start(p), $all }",
			schedule.Unknown, "nothing in computation e waits"},
		"host transfer": {"e { t = token[] after-all() r = () recv(t), channel_id=1, is_host_transfer=true }",
			schedule.Unknown, "0 communicating"},
		"not yet partitioned": {"e { p = f32[4] parameter(0), sharding={devices=[4]<=[4]} }", schedule.Unknown,
			"after_optimizations"},
		"shared callee": {"$plain f { p = f32[4] parameter(0) r = f32[4] all-reduce(p), $all } " +
			"e { p = f32[4] parameter(0) a = f32[4] call(p), to_apply=f b = f32[4] call(p), to_apply=f }",
			open, "1 communicating"},
		"inline callee": {"$plain e { p = f32[4] parameter(0) c = call(p), to_apply={ " +
			"q = f32[4] parameter(0) b = all-reduce(q), $all a = all-reduce(q), $all } }", open, ""},
		"asynchronous call": {`$plain f { p = f32[4] parameter(0) a = f32[4] all-reduce(p), $all
				b = f32[4] all-reduce(a), $all }
			e { p = f32[4] parameter(0) s = () call-start(p), to_apply=f
				x = f32[4] all-reduce(p), $rows d = f32[4] call-done(s) }`, open, ""},
		"two modules": {"$scheduled" + two + "\n// -----\n" + sum + two, open, "4 communicating"},
	} {
		t.Run(name, func(t *testing.T) {
			files := filesOf(c.text)
			if !sniff(files[0].Data) {
				t.Error("not recognised")
			}
			check(t, files, c.verdict, c.mention)
			if c.verdict == schedule.Safe || c.verdict == open {
				settle(t, files)
			}
		})
	}
}

func TestRewriteMovesLinesAndMarksTheRoot(t *testing.T) {
	got := settle(t, filesOf("$plain"+two))
	want := expand("$plainENTRY e {\n p = f32[4] parameter(0)\n ROOT a = f32[4] all-reduce(p), $all\n" +
		" b = f32[4] all-reduce(p), $all, control-predecessors={a}\n}")
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRewriteLeavesCommentsInPlace(t *testing.T) {
	const p, b, x, y, z, a = "p = f32[4] parameter(0)", "b = f32[4] all-reduce(p), $all", "x = f32[4] iota()",
		"y = f32[4] iota()", "z = f32[4] iota()", "a = f32[4] all-reduce(x, y, z), $all"
	const layout = "$plain ENTRY e {\n %s\n %s\n %s\n %s // fourth\n %s\n %s\n ROOT t = () tuple(a, b) }"
	files := filesOf(fmt.Sprintf(layout, p, b, x, y, z, a))
	got, want := settle(t, files), expand(fmt.Sprintf(layout, p, x, y, z, a, b+", control-predecessors={a}"))
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRewritePinsASchedule(t *testing.T) {
	const text = "$scheduled ENTRY %e {\r\n %p = f32[4] parameter(0)\r\n %b = f32[4] all-reduce-start(%p), $all\r\n" +
		" %a = f32[4] all-reduce-start(%p), control-predecessors={%pMORE}, $all // why\r\n" +
		" %x = f32[4] all-reduce-done(%a)\r\n %y = f32[4] all-reduce-done(%b)\r\n}"
	if got, want := settle(t, filesOf(fill(text, "MORE", ""))), expand(fill(text, "MORE", ", %b")); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRewriteKeepsEveryLine(t *testing.T) {
	for _, name := range []string{"async_pairs.before.hlo", "conditional.before.hlo", "while_cond.after.hlo"} {
		before := fixture(t, name)
		after := settle(t, filesOf(before))
		bare := regexp.MustCompile(`, control-predecessors=\{[^}]*\}`).ReplaceAllString(after, "")
		if bare == after || !slices.Equal(slices.Sorted(strings.Lines(before)), slices.Sorted(strings.Lines(bare))) {
			t.Errorf("%s gained no edge, or changed in another way", name)
		}
	}
}

func TestAModuleSaysWhatItCovers(t *testing.T) {
	for text, want := range map[string]string{
		"$scheduled" + two:                  "this module, unscheduled: false",
		"$plain" + two:                      "this module, unscheduled: true",
		"$scheduled" + two + "$plain" + two: "each of these 2 modules, unscheduled: true",
	} {
		doc, err := read(filesOf(text), format.Options{})
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(formattest.Extent(doc.Graph), ", unscheduled: ", doc.Graph.Traits().Unscheduled)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCustomCollective(t *testing.T) {
	doc, err := read(filesOf(`e { p = f32[4] parameter(0) a = f32[4] custom-call(p), custom_call_target="fused" }`),
		format.Options{Ops: map[string]graph.Kind{"fused": graph.AllGather}})
	if err != nil || doc.Graph.Op(1).Kind != graph.AllGather {
		t.Errorf("got %v", err)
	}
}

func TestComputeThatIsNamedLikeACollective(t *testing.T) {
	module := func(instruction string) []format.File {
		return filesOf("$scheduled f { p = f32[4] parameter(0) x = f32[4] " + instruction + ` }
			e { p = f32[4] parameter(0) a = f32[4] all-reduce(p), $all c = f32[4] call(p), to_apply=f }`)
	}
	const mpi = `custom-call(p), custom_call_target="mpi_allreduce"`
	check(t, module(mpi), schedule.Unknown, "rank0.hlo:3: node x", "mpi_allreduce as KIND")
	check(t, module("collective-shuffle(p)"), schedule.Unknown, "opcode collective-shuffle")
	check(t, module(`custom-call(p), custom_call_target="__cublas$gemm"`), schedule.Safe)
	doc, err := read(module(mpi), format.Options{Ops: map[string]graph.Kind{"mpi_allreduce": graph.Compute}})
	if err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, doc.Graph, schedule.Safe)
}

func TestEachReplicaHasItsOwnInputs(t *testing.T) {
	text := fill(expand("$scheduled"), "num_partitions", "replica_count") +
		fill(branches, "INNER", "to_apply=sum", "SOURCE", "i = s32[] parameter(1)")
	check(t, filesOf(text), schedule.Unknown, "each replica's own i")
	check(t, filesOf(fill(text, "parameter(1)", "parameter(1), parameter_replication={true}")), schedule.Safe)
}

func TestEffects(t *testing.T) {
	doc, err := read(filesOf(`e { p = f32[4] parameter(0) a = f32[4] custom-call(p), custom_call_target="f"
		b = f32[4] custom-call(a), custom_call_target="f", custom_call_has_side_effect=true }`),
		format.Options{Targets: [][]string{{"b"}}})
	if err != nil || doc.Graph.Node(1).Effect || !doc.Graph.Node(2).Effect {
		t.Errorf("only b changes state (%v)", err)
	}
}

func TestBadInput(t *testing.T) {
	doubling := "$plain f0 { p = f32[4] parameter(0) r = f32[4] all-reduce(p), $all }\n"
	for i := range 40 {
		doubling += fmt.Sprintf("f%d { p = f32[4] parameter(0) a = f32[4] call(p), to_apply=f%d "+
			"b = f32[4] call(a), to_apply=f%[2]d }\n", i+1, i)
	}
	gather := func(groups string) string {
		return "HloModule m, replica_count=4\n" +
			"e { p = f32[4] parameter(0) g = f32[8] all-gather(p), replica_groups=" + groups + " }"
	}
	for text, want := range map[string]string{
		"HloModule m\ne {\n p = f32[4] parameter(0)":                   "rank0.hlo:3:25: the file ends too soon",
		"e { a = f32[] call(), to_apply=e }":                           `no earlier computation is named "e"`,
		"e { a = f32[] iota() a = f32[] iota() }":                      "already an instruction",
		"e { a = f32[] iota(), control-predecessors={} }":              "is empty",
		`e { a = f32[] iota(), metadata={op_name="x} }`:                "never closed",
		"e { a = f32[] " + strings.Repeat("negate(", 2000):             "nested more than",
		"e { a = f32[] iota() w = f32[] while(a) }":                    "a while needs",
		gather("[1,999999999999]<=[999999999999]"):                     "a number from 0 to",
		gather("[1,4]<=[65536,65536]"):                                 "must give from 1 to",
		gather("[1,4]<=[2,2]T(0,0)"):                                   "no order of the axes",
		gather("{{0,4}}"):                                              "id 4 is out of range",
		gather("{{0,1},{1,2}}"):                                        "twice",
		gather("mesh['a'=4] {'a','a'}"):                                "overlap",
		"HloModule m, num_partitions=99999999\ne { a = f32[] iota() }": "num_partitions",
		"HloModule m, entry_computation_layout={()->f32[]}\n" + sum:    "ends too soon: expected the ENTRY",
		doubling:                    "called too often",
		"e { a = f32[] negate(b) }": `1:22: no earlier instruction of this computation is named "b"`,
	} {
		_, err := read(filesOf(text), format.Options{SkipShapes: true})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRewrite(f *testing.F) {
	for _, text := range []string{"$plain" + two, "$plain" + fill(loop, "STEP", "id"),
		"$scheduled e { " + fill(transfer, "PEERS", "$ring") + "}",
		"$plain" + fill(branches, "INNER", "replica_groups=mesh['a'=4], device_ids=([2,2]T(1,0)) {'a':(1)2}",
			"SOURCE", "i = s32[] convert(x)")} {
		f.Add([]byte(expand(text)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		sniff(data)
		if out, err := rewrite([]format.File{{Name: "m", Data: data}}); err == nil {
			if _, err := read([]format.File{out[0], {Name: "n", Rank: 1, Data: data}}, format.Options{}); err != nil {
				t.Fatalf("the rewrite does not read back: %v\n%s", err, out[0].Data)
			}
		}
	})
}

// FuzzPieces holds parsing in the smallest pieces to parsing in one.
func FuzzPieces(f *testing.F) {
	const first, second = "f {\n  p = f32[4] parameter(0)\n  r = f32[4] all-reduce(p), $all\n}\n",
		"g {\n  p = f32[4] parameter(0)\n  c = f32[4] call(p), to_apply=f\n}\n"
	for _, text := range []string{
		fixture(f, "conditional.before.hlo"), fixture(f, "while_cond.after.hlo"),
		"$plain" + first + "/*\n}\n" + second + "*/" + second,
		"$plain" + first + ", execution_thread=\"\n}\nhost\"\n" + second,
		"$plain" + first + "FileNames\n1 \"a.py\"\n" + second,
		"$plain" + first + "// -----\n" + sum + first + second,
		"$plain" + first + "$plain" + second,
		"$plain" + second + first,
		"$plain" + first + first,
		"$plain" + first + second[:30],
	} {
		f.Add(expand(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		file := &format.File{Name: "m", Data: []byte(text)}
		want, wantErr := parse(file, nil, len(text)+1)
		got, err := parse(file, nil, 1)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) || !reflect.DeepEqual(got, want) {
			t.Errorf("in pieces it reads otherwise: got %v, want %v", err, wantErr)
		}
	})
}

// BenchmarkRewrite shows that time grows in step with size.
func BenchmarkRewrite(b *testing.B) {
	for _, layers := range []int{2000, 20000} {
		var text strings.Builder
		text.WriteString("$plain ENTRY %e {\n  %x0 = f32[64,64]{1,0} parameter(0)\n")
		for i := range layers {
			fmt.Fprintf(&text, "  %%x%d = f32[64,64]{1,0} dot(%%x%d, %%x0), lhs_contracting_dims={1}, "+
				"rhs_contracting_dims={0}, metadata={op_name=\"jit(f)/dot\"}\n", i+1, i)
			fmt.Fprintf(&text, "  %%r%d = f32[64,64]{1,0} all-reduce(%%x%[1]d), $all, "+
				"metadata={op_name=\"jit(f)/psum\"}\n", i)
		}
		files := filesOf(text.String() + "}")
		b.Run(fmt.Sprint(layers), func(b *testing.B) {
			b.SetBytes(int64(len(files[0].Data)))
			for b.Loop() {
				if _, err := rewrite(files); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
