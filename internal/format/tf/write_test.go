package tf

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
	"github.com/lockstep-sched/lockstep/schedule"
)

func addEdge(t *testing.T, content, from, to string) (string, error) {
	t.Helper()
	doc, err := parse(format.Options{}, content)
	check(t, err)
	edits, err := doc.Edits(graph.Patch{{From: nodeNamed(t, doc.Graph, from), To: nodeNamed(t, doc.Graph, to)}})
	if err != nil {
		return "", err
	}
	return splice([]string{content}, edits)[0], nil
}

func TestTextKeepsItsLayout(t *testing.T) {
	const a = "# a comment }\nnode { name: 'a' op: 'X' }\n"
	for _, want := range []string{ // the new text is between bars
		"node {\n  name: \"b\"\n  op: \"X\"\n  input: \"a\"  # why|\n  input: \"^a\"|\n  device: \"/cpu:0\"\n}\n",
		"node {\r\n\tname: \"b\"\r\n\top: \"X\"|\r\n\tinput: \"^a\"|\r\n}\r\n",
		`node: < op: "X", name: "" "\142", input: ["a", "a:1"];| input: "^a"| attr { key: "}" } >`,
		`node [{ name: "b" op: "X"| input: "^a"|}]`,
		`node { name: "b" op: "X" device: "" input: []| input: "^a"| }`,
		`node { input: "a" op: "Y" device: "" name: "b" attr { key: "name" } op: "X"| input: "^a"| device: "" }`,
	} {
		for _, want := range []string{a + want, a + want + nodes("c X")} { // a last node is always read to its end
			parts := strings.Split(want, "|")
			got, err := addEdge(t, parts[0]+parts[2], "a", "b")
			check(t, err)
			if got != strings.Join(parts, "") {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		}
	}
}

func TestBinaryLengthsMayGrow(t *testing.T) {
	node := func(name string) []byte {
		return appendField(appendField(nil, pb.NodeName, name), pb.NodeOp, "X")
	}
	wrap := func(b []byte) string {
		graphDef := appendField(appendField(nil, graphNode, node("a")), graphNode, b)
		return string(appendField([]byte{8, 1}, savedMetaGraphs, appendField(nil, metaGraphDef, graphDef)))
	}
	for n := 95; n < 130; n++ { // each of the three lengths crosses 127 in turn
		name := strings.Repeat("b", n)
		got, err := addEdge(t, wrap(node(name)), "a", name)
		check(t, err)
		if want := wrap(appendField(node(name), pb.NodeInput, "^a")); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func TestNewOpsAreDeclaredOnce(t *testing.T) {
	text := `meta_info_def { stripped_op_list { op { name: "Switch" } } } graph_def {` + nodes(`
		x Placeholder; p Placeholder; s Switch x p T=DT_FLOAT; a sum1 s:1; m Merge a s; b sum2 x
		t Switch x m T=DT_FLOAT; c sum3 t:1; y Neg b; z Neg y; z2 Neg z; z3 Neg z2; d sum4 z3`) + "}"
	wire, err := prototext.Translate([]byte(text), metaGraphSchema)
	check(t, err)
	for _, content := range []string{text, string(wire)} {
		doc, err := parse(format.Options{}, content)
		check(t, err)
		plan, err := schedule.Serialize(doc.Graph, schedule.Options{Policy: schedule.Key, Whole: true})
		check(t, err)
		edits, err := doc.Edits(plan.Patch)
		check(t, err)
		after := splice([]string{content}, edits)
		if n := strings.Count(after[0], "Identity"); n != 5 {
			t.Errorf("Identity is named %d times, want in four branches and one definition:\n%q", n, after)
		}
		expect(t, format.Options{}, after, schedule.Safe, "")
	}
}

func TestCycleThroughACallIsRefused(t *testing.T) {
	// The result does not wait for v once inlined, but the file must be acyclic too.
	f := library("f", "u v", "a:data:0", "a sum1 u")
	_, err := addEdge(t, f+nodes("x Placeholder; b sum2 x; c PartitionedCall x b f=&f; d Neg c"), "d", "b")
	if err == nil || !strings.Contains(err.Error(), "cycle") {
		t.Errorf("got %v, want a cycle", err)
	}
	expect(t, format.Options{}, []string{f + nodes("x Placeholder; b Neg c; c PartitionedCall x b f=&f")},
		schedule.Deadlock, "cycle")
}

// A flat graph is written from its bytes alone, since the reader has dropped its tables.
func TestFlatGraphGainsOnlyWhatItLacks(t *testing.T) {
	for _, want := range []string{ // the new text is between bars
		`node { op: "X" name: "a" } node { name: "b" op: "X" input: "^a"|| }`,
		`node { name: "a" op: "X" } node { name: "aa" op: "X" } node { name: "b" op: "X" input: "^aa"| input: "^a"| }`,
		`node { name: "old" op: "X" name: "a" } node { name: "b" op: "X"| input: "^a"| }`,
	} {
		parts := strings.Split(want, "|")
		got, err := addEdge(t, parts[0]+parts[2], "a", "b")
		check(t, err)
		if got != strings.Join(parts, "") {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}
