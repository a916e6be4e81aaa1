package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

const oddName = "</script><b><!--/*data*/"

// job has two ranks, each a chain of compute from which unordered sums branch off.
func job(t *testing.T, sums, between int, cyclic bool) *graph.Graph {
	t.Helper()
	var b graph.Builder
	group := b.AddGroup(graph.Group{Name: oddName, Ranks: []int{0, 1}})
	for rank := range 2 {
		first := b.Add(graph.Node{Name: "input", Rank: rank})
		last := first
		for i := range sums {
			for k := range between {
				id := b.Add(graph.Node{
					Name: fmt.Sprintf("block%d/op%d", i, k), Type: "MatMul", Rank: rank,
					Cost: time.Microsecond, HasCost: true,
				})
				b.AddEdge(last, id, graph.Data)
				last = id
			}
			name := fmt.Sprint("sum", i)
			if i == 0 {
				name = oddName
			}
			op := graph.Op{Kind: graph.AllReduce, Group: group, Key: name, DType: tensor.Float32, Shape: []int64{8}}
			b.AddEdge(last, b.AddOp(graph.Node{Name: name, Type: oddName, Rank: rank}, op), graph.Data)
		}
		if cyclic {
			b.AddEdge(last, first, graph.Control)
		}
	}
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestColourMarksOps(t *testing.T) {
	var out strings.Builder
	if err := WriteText(&out, job(t, 1, 1, false), [][]graph.NodeID{{1}, {2}}, true); err != nil {
		t.Fatal(err)
	}
	want := "MatMul block0/op0 ? ?\n\n\x1b[1;36m" + oddName + " " + oddName + " ? ?\x1b[0m\n\n"
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestTraceKeepsSlicesApart(t *testing.T) {
	const us = time.Microsecond
	var out bytes.Buffer
	err := WriteTrace(&out, []Event{
		{"a", 3, -1, 0, 5 * us, nil}, {"send", 3, 0, 0, 2 * us, nil}, {"recv", 3, 0, us, 3 * us, nil},
		{oddName, 3, 0, 3 * us, 4 * us, nil}, {"b", allRanks, 1, 1500, 2 * us, nil},
	})
	var trace struct{ TraceEvents []traceEvent }
	if err != nil || json.Unmarshal(out.Bytes(), &trace) != nil {
		t.Fatalf("%v in %s", err, &out)
	}
	var got []string
	names := map[int]any{}
	for _, e := range trace.TraceEvents {
		if strings.HasSuffix(e.Name, "_name") {
			names[e.Thread] = e.Args["name"]
		} else if e.Phase == "X" {
			got = append(got, fmt.Sprintf("%s %v+%v on %v, %v #%d",
				e.Name, e.Start, e.Duration, names[e.Process], names[e.Thread], e.Thread))
		}
	}
	want := []string{
		"a 0+5 on rank 3, compute #2", "send 0+2 on rank 3, communication #3", "recv 1+2 on rank 3, communication #4",
		oddName + " 3+1 on rank 3, communication #3", "b 1.5+0.5 on every rank, communication, lane 1 #6",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestTraceTimesSurviveTruncation(t *testing.T) {
	var events []Event
	for start := time.Duration(0); len(events) < 2000; start = events[len(events)-1].End {
		events = append(events, Event{Name: "n", Start: start, End: start + time.Duration(1000+len(events))})
	}
	var out bytes.Buffer
	var trace struct{ TraceEvents []traceEvent }
	if err := WriteTrace(&out, events); err != nil || json.Unmarshal(out.Bytes(), &trace) != nil {
		t.Fatalf("%v in %.200s", err, &out)
	}
	for i, e := range trace.TraceEvents[len(trace.TraceEvents)-len(events):] {
		start, took := time.Duration(e.Start*1e3), time.Duration(e.Duration*1e3)
		if start != events[i].Start || start+took != events[i].End {
			t.Fatalf("Perfetto reads %v as %v and %v more", events[i], start, took)
		}
	}
}
