package graphfile

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestSplits(t *testing.T) {
	const safe, mismatch = schedule.Safe, schedule.Mismatch
	for _, c := range []struct {
		op      string
		ranks   []string // the fields of each rank's op; one stands for an SPMD graph
		want    schedule.Verdict
		mention string
	}{
		{"alltoall", []string{`"shape": [3], "send_counts": [1, 2], "recv_counts": [1, 5]`,
			`"shape": [9], "send_counts": [5, 4], "recv_counts": [2, 4]`}, safe, ""},
		{"alltoall", []string{`"send_counts": [1, 2], "recv_counts": [1, 5]`,
			`"send_counts": [5, 4], "recv_counts": [3, 4]`},
			mismatch, "rank 0 sends 2 elements to rank 1, which expects 3"},
		{"alltoall", []string{`"send_counts": [1, 2], "recv_counts": [1, 2]`, `"shape": [4]`}, safe, ""},
		{"alltoall", []string{`"send_counts": [1, 3], "recv_counts": [1, 2]`, `"shape": [4]`}, mismatch,
			"sending [1,3]"},
		{"alltoall", []string{`"send_counts": [1, 2]`, `"send_counts": [3, 4]`}, safe, "sizes"},
		{"alltoall", []string{`"send_counts": [1, null]`, `"recv_counts": [7, 4]`}, safe, "sizes"},
		{"alltoall", []string{`"send_counts": [1, 2, 3]`, `"shape": [4]`}, mismatch, "do not fit"},
		{"alltoall", []string{`"shape": [4], "send_counts": [1, 2]`}, mismatch, "do not fit"},
		{"alltoall", []string{`"send_counts": [2, 2], "recv_counts": [2, 2]`}, safe, ""},
		{"alltoall", []string{`"send_counts": [1, 3], "recv_counts": [1, 3]`}, mismatch, "to rank 1, which expects 1"},
		{"allgather", []string{`"shape": [1], "recv_counts": [1, 3]`, `"shape": [3], "recv_counts": [1, 3]`}, safe, ""},
		{"allgather", []string{`"shape": [1], "recv_counts": [1, 3]`, `"shape": [3]`}, mismatch, "which expects 3"},
		{"allgather", []string{`"recv_counts": [1, 3]`, `"recv_counts": [1, 2]`}, mismatch, "receiving [1,3]"},
		{"allgather", []string{`"recv_counts": [1, 3]`}, safe, ""},
		{"gather", []string{`"shape": [1], "recv_counts": [1, 3]`, `"shape": [3]`}, safe, ""},
		{"gather", []string{`"shape": [1], "recv_counts": [1, 3]`, `"shape": [2]`}, mismatch, "rank 1 sends 2"},
		{"gather", []string{`"shape": [1]`, `"shape": [3]`}, mismatch, "size"},
		{"scatter", []string{`"shape": [1], "send_counts": [1, 3]`, `"shape": [3]`}, safe, ""},
		{"scatter", []string{`"shape": [1], "send_counts": [1, 3]`, `"shape": [1]`}, mismatch, "rank 0 sends 3"},
		{"reducescatter", []string{`"shape": [4], "send_counts": [1, 3]`}, safe, ""},
		{"reducescatter", []string{`"send_counts": [1, 3]`, `"send_counts": [3, 1]`}, mismatch, "expects"},
		{"alltoall", []string{`"send_counts": "even"`}, schedule.Unknown, "no list of counts"},
		{"alltoall", []string{`"output_split_sizes": [1, 3]`}, schedule.Unknown, `may stand for "recv_counts"`},
		{"alltoall", []string{`"split_dim": 0, "split_count": 2`}, safe, ""},
	} {
		var ranks [][]string
		for _, fields := range c.ranks {
			op := fmt.Sprintf(`"op": %q, "group": "w", "root": 0, "dtype": "int8", %s`, c.op, fields)
			ranks = append(ranks, []string{op})
		}
		wantInBoth(t, c.want, c.mention, "", ranks...)
	}
}

// Whichever count of a sound all-to-all is changed, and only then, it is a mismatch.
func TestEveryCountIsCompared(t *testing.T) {
	const n = 4
	random := rand.New(rand.NewPCG(1, 2))
	var sent [n][n]int
	for i := range n * n {
		sent[i/n][i%n] = random.IntN(5)
	}
	for changed := -1; changed < n*n; changed++ {
		var text strings.Builder
		for rank := range n {
			var expected [n]int
			for from := range n {
				expected[from] = sent[from][rank]
				if changed == from*n+rank {
					expected[from]++
				}
			}
			fmt.Fprintf(&text, `r%d [name=a, rank=%[1]d, op=alltoall, send_counts="%d", recv_counts="%d"];`,
				rank, sent[rank], expected)
		}
		g := parsed(t, `digraph { "group.world"="2,0,3,1"; `+text.String()+"}")
		if changed < 0 {
			formattest.Verdict(t, g, schedule.Safe)
			continue
		}
		f := formattest.Verdict(t, g, schedule.Mismatch).Findings[0]
		if f.Code != "splits-differ" || f.Nodes[0].Rank != changed/n || f.Nodes[1].Rank != changed%n {
			t.Errorf("with count %d changed: %v", changed, f)
		}
	}
}

func parsed(t *testing.T, text string) *graph.Graph {
	t.Helper()
	set, err := Parse("g", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return set.Graph()
}

func spmd(nodes string) string {
	return `{"lockstep": 1, "groups": {"w": [0, 1]}, "nodes": [` + nodes + "]}"
}

// The ranks that show a race are only some of the members that the splits count.
func TestARaceAmongOpsWithSplits(t *testing.T) {
	formattest.Verdict(t, parsed(t, `digraph { "group.world"="0,1,2"
		node [op=allgather, recv_counts="1,2,3"]; a; b }`), schedule.Racy)
}

func TestOperands(t *testing.T) {
	moving := func(operands ...string) (nodes []string) {
		for i, operand := range operands {
			nodes = append(nodes, fmt.Sprintf(`%s, "batch": 1, "key": "k%d", "operand": %q`, allReduce, i, operand))
		}
		return nodes
	}
	wantInBoth(t, schedule.Safe, "", "", moving("a", "b"), moving("a", "b"))
	wantInBoth(t, schedule.Safe, "", "", moving("a", "b"), moving("buffer", "buffer"))
	wantInBoth(t, schedule.Mismatch, "rank 1: n0 [key k0, operand b]", "", moving("a", "b"), moving("b", "a"))
}

func TestThreadsAndStreamsGiveNoOrder(t *testing.T) {
	op := allReduce + `, "thread": "main", "stream": 7, "stack": ["sync.py:3"]`
	wantInBoth(t, schedule.Racy, "n0 [thread main, stream 7]", "", []string{op, op})
	wantInBoth(t, schedule.Racy, "from sync.py:3", "", []string{op, op})
}

func TestADrawingKeepsAllOfACall(t *testing.T) {
	g := parsed(t, spmd(`{"name": "a", "op": "scatter", "group": "w", "root": 1, "send_counts": [null, 3],
			"async": true, "operand": "w1", "thread": 4, "stream": "comm",
			"stack": ["sync.py:3 in f", "train.py:9"]},
		{"name": "first", "op": "Use", "wait": ["a"]},
		{"name": "second", "op": "Use", "wait": ["a"], "source": "use.py:1"}`))
	call := &graph.CallInfo{Operand: "w1", Thread: "4", Stream: "comm", Stack: []string{"sync.py:3 in f", "train.py:9"}}
	want := graph.Op{
		Kind: graph.Scatter, Key: "a", Root: 1, Async: true, Splits: &graph.Splits{Send: []int64{-1, 3}}, Call: call,
	}
	for range 2 {
		if got := g.Op(0); !reflect.DeepEqual(got, want) || !g.Awaits(1, 0) || !g.Awaits(2, 0) ||
			g.Node(0).Source != call.Stack[0] || g.Node(2).Source != "use.py:1" {
			t.Errorf("got %+v with %+v and %+v", got, got.Splits, got.Call)
		}
		formattest.Verdict(t, g, schedule.Safe)
		var drawing bytes.Buffer
		if err := dot.Write(&drawing, g, nil); err != nil {
			t.Fatal(err)
		}
		g = parsed(t, drawing.String())
	}
}

// Version 1 of JSON lets a file use any op and any field for things of its own.
func TestNamesThatAFileUsesForItself(t *testing.T) {
	const sum = `{"name": "s", ` + allReduce + `, "stack": true, "thread": {"id": 1}, "operand": [1], "source": 3,
		"send_counts": "none"}, `
	for node, want := range map[string]schedule.Verdict{
		`"op": "gather", "inputs": ["s"], "stream": 1, "stack": [1]`: schedule.Safe,
		`"op": "scatter", "reduce": "sum", "send_counts": [1]`:       schedule.Safe,
		`"op": "permute", "dims": [1, 0]`:                            schedule.Safe,
		`"op": "gather", "group": "unlisted"`:                        schedule.Unknown,
		`"op": "gather", "group": "w", "root": 0`:                    schedule.Racy,
		`"op": "permute", "group": "w", "pairs": [[0, 1]]`:           schedule.Racy,
	} {
		formattest.Verdict(t, parsed(t, spmd(sum+`{"name": "b", `+node+"}")), want)
	}
}
