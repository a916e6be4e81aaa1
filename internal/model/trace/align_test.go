package trace

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

// nodes lists the names of each rank's nodes, with "|" between the ranks.
func nodes(g *graph.Graph) string {
	ranks := make([][]string, len(g.Ranks()))
	for id := range graph.NodeID(g.Len()) {
		ranks[g.Rank(id)] = append(ranks[g.Rank(id)], g.Name(id))
	}
	var lines []string
	for _, names := range ranks {
		lines = append(lines, strings.Join(names, " "))
	}
	return strings.Join(lines, "|")
}

func TestWhichCallsAreCompared(t *testing.T) {
	lost, terse := Limits{StartLost: true}, Limits{FinishedLeftOut: true}
	for name, c := range map[string]struct {
		zero, one    string
		limits       Limits // of rank 1
		nodes, notes string
	}{
		"whole traces": {
			zero: "world 1 barrier; world 2 barrier", one: "world 2 barrier",
			nodes: "barrier#1 barrier#2|barrier#2",
		},
		"a lost start": {
			zero: "world 1 barrier; world 2 barrier", one: "world 2 barrier", limits: lost,
			nodes: "barrier#2|barrier#2",
		},
		"a lost call that is unfinished": {
			zero: "world 1 barrier issued; world 2 barrier", one: "world 2 barrier", limits: lost,
			nodes: "barrier#1 barrier#2|barrier#2", notes: "rank-lags",
		},
		"a group that is all lost": {
			zero: "world 1 barrier; world 2 barrier issued", limits: lost,
			nodes: "barrier#2|", notes: "rank-idle",
		},
		"finished calls left out": {
			zero: "world 1 barrier; world 2 barrier; world 3 barrier issued",
			one:  "world 2 barrier issued", limits: terse,
			nodes: "barrier#2 barrier#3|barrier#2", notes: "rank-lags",
		},
		"an earlier group of that name": {
			zero: "world 1 reduce; world 2 reduce; world 1 barrier", one: "world 1 barrier",
			nodes: "barrier#1|barrier#1", notes: "groups-restarted",
		},
		"a batch": {
			zero: "world 1 reduce; world 1 reduce batched", one: "world 1 reduce; world 1 reduce batched",
			nodes: "reduce#1 reduce#1.1|reduce#1 reduce#1.1",
		},
		"transfers": {
			zero: "world 7 send peer=1; world 8 send peer=1", one: "world 3 recv peer=0; world 4 recv peer=0",
			nodes: "send#7 send#8|recv#3 recv#4",
		},
		"transfers after a lost start": {
			zero: "world 7 send peer=1; world 8 send peer=1 issued", one: "world 4 recv peer=0 issued", limits: lost,
			nodes: "send#8|recv#4", notes: "work-unfinished",
		},
		"a rank in another slot than the list says": {
			zero:  "world 1 send self=1 peer=0",
			nodes: "|", notes: "peer-unknown",
		},
		"a call that ended, and then another": {
			zero: "world 1 reduce ended; world 2 barrier", one: "world 1 reduce ended; world 2 barrier",
			nodes: "reduce#1 barrier#2|reduce#1 barrier#2",
		},
		"a last call that ended": {
			zero: "world 1 reduce ended", one: "world 1 reduce",
			nodes: "reduce#1|reduce#1", notes: "last-call-may-have-failed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, notes := align(t, Job{Traces: []*Trace{script(0, Limits{}, c.zero), script(1, c.limits, c.one)}})
			if nodes(g) != c.nodes || notes.faults() != c.notes {
				t.Errorf("got %q with %q, want %q with %q", nodes(g), notes.faults(), c.nodes, c.notes)
			}
		})
	}
}

func TestWhatTheGraphShows(t *testing.T) {
	const send, recv = "world 1 send peer=1; world 1 recv peer=1", "world 1 send peer=0; world 1 recv peer=0"
	for _, c := range []struct {
		zero, one string
		verdict   schedule.Verdict
	}{
		{"world 1 allreduce n=2 n=3", "world 1 allreduce n=5", schedule.Safe},
		{"world 1 allreduce n=2 n=3", "world 1 allreduce n=2", schedule.Mismatch},
		{"world 1 allreduce reduce=sum", "world 1 allreduce reduce=max", schedule.Mismatch},
		{"world 1 broadcast root=1", "world 1 broadcast root=1", schedule.Safe},
		{"world 1 broadcast root=0", "world 1 broadcast root=1", schedule.Mismatch},
		{"unlisted 1 broadcast root=2", "unlisted 1 broadcast root=2", schedule.Safe},
		{"unlisted 1 broadcast root=2", "unlisted 1 broadcast root=3", schedule.Mismatch},
		{"a 1 barrier; b 1 barrier", "b 1 barrier; a 1 barrier", schedule.Deadlock},
		{send, recv, schedule.Safe},
		{send + " batched", recv + " batched", schedule.Safe},
	} {
		g, _ := align(t, Job{Traces: scripts(Limits{}, c.zero, c.one)})
		if got := verdictOf(t, g); got != c.verdict {
			t.Errorf("%q against %q: got %v, want %v", c.zero, c.one, got, c.verdict)
		}
	}
}

func TestLimitsBecomeAssumptions(t *testing.T) {
	const call = "world 1 barrier line=1"
	_, notes := align(t, Job{Size: 2, Traces: scripts(Limits{}, call, call)})
	if len(notes) != 1 {
		t.Errorf("whole traces need only their extent, but got %+v", notes)
	}
	limited := script(1, Limits{StartLost: true, NoRoots: true}, "world 1 barrier")
	_, notes = align(t, Job{Size: 2, Traces: []*Trace{script(0, Limits{}, call), limited}})
	only[finding.EarlierCallsAgree](t, notes)
	only[finding.NotSwapped](t, notes)
	if got := only[finding.Unrecorded](t, notes); got != (finding.Unrecorded{Roots: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestDropKeepsBatchesApart(t *testing.T) {
	trace := script(0, Limits{}, "g 1 reduce; g 2 reduce; g 2 reduce batched; g 2 reduce batched")
	trace.Drop(func(i int, _ Call) bool { return i == 1 })
	if c := trace.Calls; len(c) != 3 || c[1].Batched || !c[2].Batched {
		t.Errorf("got %+v", c)
	}
}
