// Package view draws graphs and runs: as a web page, as a trace for Perfetto,
// and as lines for a terminal.
package view

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// allRanks is the rank of a node that every rank runs.
const allRanks = -2

func rankOf(g *graph.Graph, id graph.NodeID) int {
	if g.Traits().SPMD {
		return allRanks
	}
	return g.Rank(id)
}

// An Event is one slice of a trace.
type Event struct {
	Name       string
	Rank       int
	Lane       int // -1 for the compute stream
	Start, End time.Duration
	Args       map[string]any
}

// PredictedEvents lays the steps of a simulation end to end.
func PredictedEvents(g *graph.Graph, steps []schedule.Prediction) []Event {
	// Events share these, since a trace may hold millions.
	args := map[[2]bool]map[string]any{}
	for _, critical := range []bool{false, true} {
		args[[2]bool{true, critical}] = map[string]any{"cost": "given", "critical": critical}
		args[[2]bool{false, critical}] = map[string]any{"cost": "assumed", "critical": critical}
	}
	var (
		events []Event
		begin  time.Duration
	)
	for _, step := range steps {
		for _, s := range step.Spans {
			events = append(events, Event{
				g.Name(s.Node), rankOf(g, s.Node), s.Lane, begin + s.Start, begin + s.End,
				args[[2]bool{s.Given, s.Critical}],
			})
		}
		begin += step.Time
	}
	return events
}

func rankName(rank int) string {
	switch rank {
	case allRanks:
		return "every rank"
	case graph.NoRank:
		return "no rank"
	}
	return fmt.Sprint("rank ", rank)
}

type traceEvent struct {
	Phase    string         `json:"ph"`
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Start    float64        `json:"ts"`
	Duration float64        `json:"dur"`
	Args     map[string]any `json:"args,omitempty"`
}

// traceTime returns d in microseconds. Perfetto multiplies by 1,000 and rounds
// down, so it would read 1.001 as 1,000 ns, and start a slice inside the last.
func traceTime(d time.Duration) float64 {
	us := float64(d) / 1e3
	if time.Duration(us*1e3) < d {
		return math.Nextafter(us, math.Inf(1))
	}
	return us
}

// WriteTrace writes events, which on each track must rise by their starts, in
// the Trace Event Format. A rank is a process, with a thread for its compute
// stream and one for each lane. Perfetto drops slices that overlap without
// nesting, so a batch's transfers get a thread each.
func WriteTrace(w io.Writer, events []Event) error {
	type track struct{ rank, lane int }
	type thread struct {
		id   int
		free time.Duration
	}
	out, separator := bufio.NewWriter(w), "" // it keeps its first error for Flush
	enc := json.NewEncoder(out)
	emit := func(e traceEvent) {
		_, _ = out.WriteString(separator)
		_, separator = enc.Encode(e), ","
	}
	describe := func(kind string, pid, tid int, name string, place int) {
		metadata := func(key string, value any) {
			args := map[string]any{key: value}
			emit(traceEvent{Phase: "M", Name: kind + "_" + key, Process: pid, Thread: tid, Args: args})
		}
		metadata("name", name)
		metadata("sort_index", place)
	}
	_, _ = out.WriteString("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n")
	pids, tracks, ids := map[int]int{}, map[track][]thread{}, 0
	for _, e := range events {
		if pids[e.Rank] == 0 {
			ids++
			pids[e.Rank] = ids
			describe("process", ids, ids, rankName(e.Rank), e.Rank)
		}
		category, at := "communication", track{e.Rank, e.Lane}
		if e.Lane < 0 {
			category = "compute"
		}
		threads, i := tracks[at], 0
		for i < len(threads) && threads[i].free > e.Start {
			i++
		}
		if i == len(threads) {
			name := category
			if e.Lane > 0 {
				name += fmt.Sprint(", lane ", e.Lane)
			}
			ids++
			threads = append(threads, thread{id: ids})
			tracks[at] = threads
			describe("thread", pids[e.Rank], ids, name, e.Lane)
		}
		threads[i].free = e.End
		emit(traceEvent{
			"X", e.Name, category, pids[e.Rank], threads[i].id, traceTime(e.Start), traceTime(e.End - e.Start), e.Args,
		})
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}
