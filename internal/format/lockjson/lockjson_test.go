package lockjson

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/tensor"
)

func readTexts(opts format.Options, texts ...string) (*format.Document, error) {
	var files []format.File
	for i, text := range texts {
		files = append(files, format.File{Name: fmt.Sprintf("r%d.json", i), Data: []byte(text), Rank: i})
	}
	return read(files, opts)
}

func mustRead(t *testing.T, opts format.Options, texts ...string) *graph.Graph {
	t.Helper()
	doc, err := readTexts(opts, texts...)
	if err != nil {
		t.Fatal(err)
	}
	return doc.Graph
}

// spmd puts nodes on the second line of a file.
func spmd(nodes string) string {
	return `{"lockstep": 1, "groups": {"w": [0, 1]}, "nodes": [` + "\n" + nodes + `]}`
}

func oneRank(groups string, rank int, nodes string) string {
	return fmt.Sprintf(`{"lockstep": 1, "groups": {%s}, "ranks": [{"rank": %d, "nodes": [%s]}]}`, groups, rank, nodes)
}

const sum = `{"name": "s", "op": "allreduce", "group": "w"}`

// sorted has its keys as json.dump(sort_keys=True) might, and its groups last.
const sorted = `{"ranks": [
{"nodes": [
 {"after": ["g"], "async": true, "dtype": "int32", "group": "w", "name": "b", "op": "broadcast", ` +
	`"root": 3, "shape": [2, null]},
 {"cost_us": 1.5, "group": 2, "key": [], "name": "g", "op": "Conv"},
 {"name": "d", "op": "Wait", "wait": ["b"], "inputs": null}], "rank": 3},
{"nodes": [{"batch": 7, "group": "w", "key": 12, "name": "b", "op": "send", "peer": 3}], "rank": 0}],
"lockstep": 1, "groups": {"w": [0, 3]}}`

func TestRead(t *testing.T) {
	g := mustRead(t, format.Options{Targets: [][]string{{"b"}, {"d", "g"}}}, sorted)
	check := func(what string, got, want any) {
		t.Helper()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v, want %+v", what, got, want)
		}
	}
	check("broadcast", g.Op(0), graph.Op{
		Kind: graph.Broadcast, Key: "b", DType: "int32", Shape: tensor.Shape{2, -1}, Root: 3, Async: true,
	})
	check("compute", g.Node(1), graph.Node{Name: "g", Type: "Conv", Rank: 3, Cost: 1500 * time.Nanosecond,
		HasCost: true, Pos: graph.Pos{File: "r0.json", Line: 4}})
	check("done", slices.Collect(g.Dones(0)), []graph.NodeID{2})
	check("send", g.Op(3), graph.Op{Kind: graph.Send, Key: "12", Peer: 3, Batch: 1})
	check("edges", edges(g), []string{"1>0:1", "0>2:0"})
	check("steps", g.Steps(),
		[]graph.Step{{Name: "b", Targets: []graph.NodeID{0, 3}}, {Name: "d,g", Targets: []graph.NodeID{2, 1}}})
	check("notes", len(g.Notes()), 0)
}

func edges(g *graph.Graph) (list []string) {
	for to := range graph.NodeID(g.Len()) {
		for from, kind := range g.Inputs(to) {
			list = append(list, fmt.Sprintf("%d>%d:%d", from, to, kind))
		}
	}
	return list
}

func TestOptions(t *testing.T) {
	opts := format.Options{Ops: map[string]graph.Kind{"Fused": graph.AllGather}, Groups: map[string][]int{"tp": {4, 5}}}
	g := mustRead(t, opts, spmd(`{"name": "a", "op": "Fused", "group": "tp"}`))
	if op := g.Op(0); op.Kind != graph.AllGather || !slices.Equal(g.Groups()[op.Group].Ranks, []int{4, 5}) {
		t.Errorf("got %+v in %+v", op, g.Groups())
	}
	for want, opts := range map[string]format.Options{

		`the options give it ranks 0, 2`: {Groups: map[string][]int{"w": {0,
			2}}},
		`unknown target "ss": no node of r0.json has that name; did you mean "s"?`: {Targets: [][]string{{"s", "ss"}}},
	} {
		if _, err := readTexts(opts, spmd(sum)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRanksAndNotes(t *testing.T) {
	const w, send = `"w": [0, 1]`, `{"name": "s", "op": "send", "group": "w", "peer": 1}`
	for name, c := range map[string]struct {
		files []string
		spmd  bool
		notes []graph.NoteKind
	}{
		"nodes":               {[]string{spmd(sum)}, true, nil},
		"nodes in each file":  {[]string{spmd(sum), spmd(sum)}, false, nil},
		"a rank in each file": {[]string{oneRank(w, 1, sum), oneRank(w, 0, sum)}, false, nil},
		"lone rank":           {[]string{oneRank(w, 1, sum)}, true, []graph.NoteKind{graph.Assumption}},
		"lone rank of a mesh": {[]string{oneRank(w+`, "x": [0, 2]`, 0, sum)}, true,
			[]graph.NoteKind{graph.Assumption, graph.Doubt}},
		"lone rank with peers": {[]string{oneRank(w, 0, send)}, false, []graph.NoteKind{graph.Assumption}},
		"lone outsider":        {[]string{oneRank(w, 2, sum)}, false, nil},
		"job of one rank":      {[]string{oneRank(`"w": [0]`, 0, sum)}, false, nil},
		"misspelt op": {[]string{spmd(`{"name": "a", "op": "all_reduce", "group": "typo"}`)}, true,
			[]graph.NoteKind{graph.Doubt}},
		"misspelt, no group": {[]string{spmd(`{"name": "a", "op": "AllGather"}`)}, true,
			[]graph.NoteKind{graph.Doubt}},
		"a library's name": {[]string{spmd(`{"name": "a", "op": "c10d.allreduce_"}`)}, true,
			[]graph.NoteKind{graph.Doubt}},
		"custom op in a group": {[]string{spmd(`{"name": "a", "op": "gather", "group": "w"}`)}, true,
			[]graph.NoteKind{graph.Doubt}},
		"plain compute": {[]string{spmd(`{"name": "a", "op": "ReduceMax", "note": 1}, ` +
			`{"name": "b", "op": "gather", "layer": 2}`)}, true, nil},
		"misspelt field": {[]string{spmd(`{"name": "a", "op": "x", "input": []}`)}, true,
			[]graph.NoteKind{graph.Doubt}},
	} {
		g := mustRead(t, format.Options{}, c.files...)
		var notes []graph.NoteKind
		for _, n := range g.Notes() {
			notes = append(notes, n.Kind)
		}
		if lone := c.spmd && strings.HasPrefix(name, "lone"); g.Traits().Lone != lone {
			t.Errorf("%s: Lone is not %v", name, lone)
		}
		if g.Traits().SPMD != c.spmd || !slices.Equal(notes, c.notes) {
			t.Errorf("%s: SPMD is %v, with notes %v", name, g.Traits().SPMD, g.Notes())
		}
	}
}

func TestErrors(t *testing.T) {
	op := func(fields string) string { return spmd(`{` + fields + `, "name": "a", "group": "w"}`) }
	for _, c := range [][]string{ // the files, then the message
		{`{"lockstep": 2, "nodes": []}`, `r0.json:1:14: "lockstep" is 2`},
		{`{"nodes": []}`, `the version is missing`},
		{`{"lockstep": 1}`, `neither "ranks" nor "nodes"`},
		{`{"lockstep": 1, "nodes": [], "ranks": []}`, `not both`},
		{`{"lockstep": 1, "nodes": {}}`, `"nodes" must be a list, not {}`},
		{`{"lockstep": 1, "nodes": [{"name": "a`, `r0.json:1:38: the file ends too soon`},
		{spmd(sum) + "x", `expected the end of the file`},
		{spmd(sum + ","), `no comma before ']'`},
		{spmd(sum + ",\n" + sum), `r0.json:3:1: node "s": the name is used twice; the first is at r0.json:2`},
		{spmd(`{"name": "grad", "op": "x"}, {"name": "b", "op": "x", "inputs": ["grab"]}`),
			`node "b": "inputs" names "grab", but there is no such node; did you mean "grad"?`},
		{spmd(`{"op": "x"}`), `a node: it has no "name"`},
		{spmd(`{"name": "a", "op": "allreduce"}`), `allreduce needs a "group"`},
		{spmd(`{"name": "a", "op": "barrier", "group": "ww"}`),
			`r0.json:2: node "a" of rank 0: group "ww" has no members; did you mean "w"?`},
		{op(`"op": "x", "after": "b"`), `r0.json:2:22: node "a": "after" must be a list of node names, not "b"`},
		{op(`"op": "x", "after": [], "after": []`), `"after" is given twice`},
		{op(`"op": "x", "cost_us": -1`), `"cost_us" must be`},
		{op(`"op": "x", "cost_us": 1e999`), `"cost_us" must be`},
		{op(`"op": "sned", "batch": "b"`), `only an op that communicates can be in a "batch"`},
		{op(`"op": "barrier", "key": ""`), `"key" must be`},
		{op(`"op": "barrier", "async": 1`), `"async" must be true or false`},
		{op(`"op": "allreduce", "shape": [-4]`), `"shape" must be`},
		{op(`"op": "allreduce", "shape": [4294967296, 4294967296]`), `node "a" of rank 0: the size of shape`},
		{op(`"op": "reduce"`), `reduce needs a "root"`},
		{op(`"op": "reduce", "root": 2`), `root 2 is not in group "w"`},
		{op(`"op": "send"`), `send needs a "peer"`},
		{op(`"op": "send", "peer": "1"`), `"peer" must be a rank`},
		{op(`"op": "send", "pairs": [[0]]`), `"pairs" must be`},
		{op(`"op": "barrier", "wait": []`), `only a compute node can "wait"`},
		{spmd(sum + `, {"name": "d", "op": "x", "wait": ["s"]}`), `lacks "async": true`},
		{spmd(`{"name": "a", "op": "barrier", "group": "w", "batch": 1}, ` +
			`{"name": "b", "op": "barrier", "group": "w", "batch": 1, "after": ["a"]}`),
			`node "b": it depends on "a", which is in the same batch`},
		{oneRank(`"w": []`, 0, sum), `node "s" of rank 0: group "w" is empty`},
		{oneRank(`"u": [1, 1]`, 0, ""), `r0.json:1: group "u" lists rank 1 twice`},
		{oneRank(`"w": [0.5]`, 0, ""), `group "w" lists 0.5`},
		{oneRank("", -1, ""), `"rank" must be a whole number`},
		{oneRank("", 0, ""), oneRank("", 0, ""), `r1.json:1:50: rank 0 is listed twice; the first is at r0.json:1`},
		{oneRank(`"w": [0, 1]`, 0, ""), oneRank(`"w": [1, 2]`, 1, ""),
			`group "w" has ranks 1-2 here, but ranks 0-1 at r0.json:1`},
	} {
		files, want := c[:len(c)-1], c[len(c)-1]
		if _, err := readTexts(format.Options{}, files...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s:\n got %v\nwant %s", files, err, want)
		}
	}
}

func TestSniff(t *testing.T) {
	for text, want := range map[string]bool{
		sorted: true, ` {"lockstep"`: true, `{"groups": {"w": [0,`: true, `{"nodes": [{}]}`: true,
		`{"nodes": 4}`: false, `{"entries": ["lockstep"]}`: false, `[]`: false, `lockstep`: false,
	} {
		if sniff([]byte(text)) != want {
			t.Errorf("sniff(%s) is not %v", text, want)
		}
	}
}

func rewrite(t *testing.T, doc *format.Document, text string, p graph.Patch) string {
	t.Helper()
	edits, err := doc.Edits(p)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range slices.Backward(edits[0]) {
		text = text[:e.Start] + string(e.Text) + text[e.End:]
	}
	return text
}

func TestRewriteFollowsLayout(t *testing.T) {
	const others = `,{"name":"a","op":"x"},{"name":"b\"","op":"x"}`
	for before, after := range map[string]string{
		`{"name": "c", "op": "x"}`:                     `{"name": "c", "op": "x", "after": ["a", "b\""]}`,
		`{"name":"c","op":"x"}`:                        `{"name":"c","op":"x","after":["a","b\""]}`,
		`{"after": [], "name": "c", "op": "x"}`:        `{"after": ["a", "b\""], "name": "c", "op": "x"}`,
		`{"name": "c", "after": null, "op": "x"}`:      `{"name": "c", "after": ["a", "b\""], "op": "x"}`,
		`{ "name": "c", "op": "x", "after": [ "c" ] }`: `{ "name": "c", "op": "x", "after": [ "c", "a", "b\"" ] }`,

		"{\r\n\t\"name\": \"c\",\r\n\t\"op\": \"x\"\r\n}": "{\r\n\t\"name\": \"c\",\r\n\t\"op\": \"x\"," +
			"\r\n\t\"after\": [\"a\", \"b\\\"\"]\r\n}",
		`{"name": "c", "op": "x",` + "\n \"shape\": [\n  1\n ]\n}": `{"name": "c", "op": "x",` +
			"\n \"shape\": [\n  1\n ],\n \"after\": [\n  \"a\",\n  \"b\\\"\"\n ]\n}",
		`{"name": "c", "op": "x",` + "\n \"after\": [\n  \"c\"\n ]}": `{"name": "c", "op": "x",` +
			"\n \"after\": [\n  \"c\",\n  \"a\",\n  \"b\\\"\"\n ]}",
	} {
		doc, err := readTexts(format.Options{}, spmd(before+others))
		if err != nil {
			t.Fatal(err)
		}
		got := rewrite(t, doc, spmd(before+others), graph.Patch{{From: 2, To: 0}, {From: 1, To: 0}})
		if got != spmd(after+others) {
			t.Errorf("got  %s\nwant %s", got, spmd(after+others))
		}
	}
}

func TestNoEdgeBetweenRanks(t *testing.T) {
	doc, err := readTexts(format.Options{}, sorted)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := doc.Edits(graph.Patch{{From: 0, To: 3}}); err == nil {
		t.Error("an edge between ranks was written")
	}
}

// Whatever reads is valid JSON, and takes a new edge without losing another.
func FuzzRead(f *testing.F) {
	f.Add(sorted)
	f.Add(oneRank(`"w": [0, 1]`, 1, sum))
	f.Add(spmd(`{"name": "a", "op": "send", "group": "w", "pairs": [[0, 1]], "after": [ ], "x": {"y": [null]}}`))
	f.Fuzz(func(t *testing.T, text string) {
		sniff([]byte(text))
		doc, err := readTexts(format.Options{}, text)
		if err != nil {
			return
		}
		if !json.Valid([]byte(text)) {
			t.Fatal("read invalid JSON")
		}
		var p graph.Patch
		for id := range graph.NodeID(doc.Graph.Len()) {
			p = append(p, graph.Edge{From: id, To: id})
		}
		want, _ := doc.Graph.Apply(p)
		got := mustRead(t, format.Options{}, rewrite(t, doc, text, p))
		if !slices.Equal(slices.Sorted(slices.Values(edges(got))), slices.Sorted(slices.Values(edges(want)))) {
			t.Fatalf("edges are %v, want %v", edges(got), edges(want))
		}
	})
}
