package dot

import (
	"context"
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/tensor"
)

func readTexts(texts ...string) (*format.Document, error) {
	var files []format.File
	for i, text := range texts {
		files = append(files, format.File{Name: "g.dot", Data: []byte(text), Rank: i})
	}
	return read(files, format.Options{})
}

func mustRead(t *testing.T, texts ...string) *graph.Graph {
	t.Helper()
	doc, err := readTexts(texts...)
	if err != nil {
		t.Fatalf("%v in %s", err, texts)
	}
	return doc.Graph
}

func draw(t *testing.T, g *graph.Graph, waves ...[]graph.NodeID) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, g, waves); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// describe lists all of a graph that bears on its verdict.
func describe(g *graph.Graph) []string {
	lines := []string{fmt.Sprint(g.Traits(), g.Steps(), g.Outputs(), g.Notes(), g.Ranks())}
	for id := range graph.NodeID(g.Len()) {
		op, line := g.Op(id), fmt.Sprintf("%q %d %v %v %v", g.Name(id), g.Rank(id), slices.Collect(g.Dones(id)),
			g.Effect(id), g.Feed(id))
		if op.Kind != graph.Compute {
			line += fmt.Sprint(g.Groups()[op.Group])
			op.Group = 0
			line += fmt.Sprint(op)
		}
		var inputs []string
		for from, kind := range g.Inputs(id) {
			inputs = append(inputs, fmt.Sprint(from, kind))
		}
		lines = append(lines, line+fmt.Sprint(slices.Sorted(slices.Values(inputs))))
	}
	return lines
}

const twoRanks = `// a sketch {
strict digraph "job" {
  subgraph cluster_0 { rank=0; grad -> {a0 "b0"}
    a0 [op=allreduce, key=a, dims="8x4", shape=box]
    b0 [op=broadcast, root=1, async=true] }
  subgraph cluster_1 { node [rank=1, op=allreduce]; a1 [name=a, label=<<b>}</b>>] }
  edge [kind=wait]; b0 -> end
} # the end }`

func TestRead(t *testing.T) {
	g := mustRead(t, twoRanks)
	want := graph.Op{Kind: graph.AllReduce, Key: "a", Shape: tensor.Shape{8, 4}}
	if !reflect.DeepEqual(g.Op(1), want) {
		t.Errorf("a0 is %+v", g.Op(1))
	}
	got := fmt.Sprint(g.Traits().SPMD, g.Groups()[0].Ranks, g.NumEdges(), g.Node(1).Pos,
		slices.Collect(g.Dones(2))[0], g.Op(3).Key, g.Rank(3), g.Rank(4))
	if want := "false [0 1] 3 g.dot:4 4a1 -1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	const plain = `digraph { a [op=barrier]; b [op=all_reduce] }`
	if g := mustRead(t, plain); !g.Traits().SPMD || len(g.Ranks()) != 2 || g.Notes()[1].Kind != graph.Doubt {
		t.Errorf("alone: %v", describe(g))
	}
	if g := mustRead(t, plain, plain, plain); g.Traits().SPMD || g.Rank(5) != 2 || len(g.Groups()[0].Ranks) != 3 {
		t.Errorf("a file for each rank: %v", describe(g))
	}
}

func TestShapeStandsInForDims(t *testing.T) {
	for attrs, want := range map[string]tensor.Shape{
		`shape="8,4"`: {8, 4}, `shape="[?,2]"`: {-1, 2}, "shape=8, dims=2": {2}, "shape=box3d": nil,
	} {
		if got := mustRead(t, `digraph { a [op=allreduce, `+attrs+`] }`).Op(0).Shape; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", attrs, got, want)
		}
	}
}

func TestErrors(t *testing.T) {
	many := func(prefix string) (s string) {
		for i := range 4100 {
			s += fmt.Sprint(prefix, i, " ")
		}
		return "{" + s + "}"
	}
	for text, want := range map[string]string{
		"digraph {\n a -> }":                               "g.dot:2:7: expected",
		"digraph { a [label=\"}":                           "ends too soon",
		"graph { a -- b }":                                 "undirected",
		"digraph {} digraph {}":                            "2 graphs",
		"digraph {\n a [op=send] }":                        `g.dot:2: node "a" of rank 0: it needs peer`,
		"digraph { a [op=reduce, root=x] }":                `root must be a rank`,
		"digraph { a [op=barrier, group=tp] }":             `group "tp" has no members`,
		"digraph { a [op=barrier]; b [rank=0] }":           "it needs a rank",
		"digraph { partial=yes }":                          "partial must be true or false",
		"digraph { a [key=k] }":                            "no op",
		"digraph { a [dims=big] }":                         "dims must be",
		"digraph { a [cost_us=NaN] }":                      "cost_us must be",
		"digraph { a -> b [kind=soft] }":                   `kind "soft"`,
		`digraph { "group.w"="0,x" }`:                      "must list ranks",
		`digraph { "group.w"="0,0" }`:                      `g.dot: group "w" lists rank 0 twice`,
		"digraph " + strings.Repeat("{", 1001):             "nested more than",
		"digraph {" + strings.Repeat("a->", maxChain+1):    "arrows",
		"digraph {" + many("a") + "->" + many("b") + "\n}": "edges",
	} {
		if _, err := readTexts(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", text, err, want)
		}
	}
}

func TestSniff(t *testing.T) {
	for text, want := range map[string]bool{
		twoRanks: true, "DIGRAPH{": true, "graph g { a -- b }": true,
		"graph { node {} }": false, "digraph is a word": false, "": false,
	} {
		if sniff([]byte(text)) != want {
			t.Errorf("sniff(%q) is not %v", text, want)
		}
	}
}

func rewrite(t *testing.T, doc *format.Document, text string, p graph.Patch) string {
	t.Helper()
	edits, err := doc.Edits(p)
	if err != nil {
		t.Fatal(err)
	}
	e := edits[0][0]
	return text[:e.Start] + string(e.Text) + text[e.End:]
}

func TestRewrite(t *testing.T) {
	const edge = `a -> "b c" [kind=control, style=dashed];`
	for before, after := range map[string]string{
		`digraph { a "b c" } // }`:                   `digraph { a "b c" ` + edge + ` } // }`,
		"digraph {\r\n\ta; \"b c\" // note\r\n}\r\n": "digraph {\r\n\ta; \"b c\" // note\r\n\t" + edge + "\r\n}\r\n",
	} {
		doc, err := readTexts(before)
		if err != nil {
			t.Fatal(err)
		}
		if got := rewrite(t, doc, before, graph.Patch{{From: 0, To: 1}}); got != after {
			t.Errorf("got %q, want %q", got, after)
		}
	}
}

const hostile = "a\"]; x -> y [\\N\\\n\x1b[2J&lt;\xff\u202e\\"

func TestWriteReadsBack(t *testing.T) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true, Exclusive: true, Prefix: true, Lone: true, Unscheduled: true})
	group := b.AddGroup(graph.Group{Name: hostile, Parts: [][]int{{0, 1}, {2, 3}}, ReusesKeys: true})
	x := b.AddOp(graph.Node{Name: hostile}, graph.Op{
		Kind: graph.Gather, Group: group, Root: graph.OtherRank, Shape: tensor.Shape{}, Attrs: "x",
	})
	y := b.AddOp(graph.Node{Name: "y", Feed: true}, graph.Op{Kind: graph.Send, Group: group, Key: hostile,
		Pairs: [][2]int{{0, 1}, {1, 0}}, Shape: tensor.Shape{-1, 2}, Batch: 1})
	done := b.Add(graph.Node{Name: "y", Type: "allreduce", Implicit: true, Effect: true})
	b.SetDone(x, done)
	b.AddEdge(x, y, graph.Recorded)
	b.AddEdge(y, done, graph.Control)
	b.AddStep("train", y, done)
	b.AddOutput("metric", x)
	b.Annotate(graph.Note{Kind: graph.Extent, Text: "this module"})
	b.Annotate(graph.Note{Kind: graph.Doubt, Text: "who knows: not we", Nodes: []graph.NodeID{y}})
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	text := draw(t, g, []graph.NodeID{x}, []graph.NodeID{y, done})
	if got, want := describe(mustRead(t, text)), describe(g); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if strings.ContainsAny(text, "\x1b\u202e") || !strings.Contains(text, "&amp;lt;") ||
		!strings.Contains(text, "{rank=same; n1; n2;}") {
		t.Errorf("badly drawn:\n%s", text)
	}
}

func TestGraphvizRendersADrawing(t *testing.T) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	ranks := make([]int, 8000)
	for i := range ranks {
		ranks[i] = i
	}
	x := b.Add(graph.Node{Name: hostile, Source: strings.Repeat(`\`, maxRun) + strings.Repeat("é", 2*maxRun)})
	y := b.AddOp(graph.Node{Name: "sum"}, graph.Op{
		Kind: graph.AllReduce, Group: b.AddGroup(graph.Group{Name: world, Ranks: ranks}),
	})
	b.AddEdge(x, y, graph.Control)
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	text := draw(t, g, []graph.NodeID{x}, []graph.NodeID{y})
	again := mustRead(t, text)
	if !slices.Equal(describe(again), describe(g)) || again.Node(x).Source != g.Node(x).Source {
		t.Error("long strings read back changed")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, testenv.Tool(t, "dot"), "-Tsvg")
	cmd.Stdin = strings.NewReader(text)
	svg, err := cmd.CombinedOutput()
	if err != nil || strings.Count(string(svg), `class="node"`) != 2 ||
		strings.Count(string(svg), `class="edge"`) != 1 {
		t.Errorf("%v:\n%s", err, svg)
	}
}

func TestScopesReadBackAsADoubt(t *testing.T) {
	var b graph.Builder
	b.Add(graph.Node{Name: "a", Scope: b.AddScope(graph.Scope{Kind: graph.Loop})})
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	notes := mustRead(t, draw(t, g)).Notes()
	if len(notes) != 1 || notes[0].Kind != graph.Doubt || notes[0].Nodes != nil {
		t.Errorf("the notes are %v", notes)
	}
}

// Whatever reads can be drawn and read again, and takes a new edge.
func FuzzRead(f *testing.F) {
	f.Add(twoRanks)
	f.Add(`digraph { "group.g"="0,1"; "note.0"="doubt: x"; ` +
		`a [op=send, group=g, pairs="0,1", steps=s] a:n -> b /* } */ }`)
	f.Fuzz(func(t *testing.T, text string) {
		sniff([]byte(text))
		doc, err := readTexts(text)
		if err != nil || doc.Graph.Len() == 0 {
			return
		}
		again := mustRead(t, draw(t, doc.Graph))
		if again.Len() != doc.Graph.Len() || again.NumEdges() != doc.Graph.NumEdges() {
			t.Fatalf("drawn, it is %q", describe(again))
		}
		p := graph.Patch{{From: 0, To: graph.NodeID(doc.Graph.Len() - 1)}}
		want, _ := doc.Graph.Apply(p)
		if got := mustRead(t, rewrite(t, doc, text, p)); !slices.Equal(describe(got), describe(want)) {
			t.Fatalf("got %q, want %q", describe(got), describe(want))
		}
	})
}
