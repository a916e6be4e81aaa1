package timing_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// wantSpans checks a run against spans such as "a:0-5", with a star on those that are critical.
func (c costed) wantSpans(t *testing.T, run *timing.Run, want string) {
	t.Helper()
	var words []string
	var end time.Duration
	for _, s := range run.Spans() {
		star := map[bool]string{true: "*"}[s.Critical]
		words = append(words, fmt.Sprintf("%s:%d-%d%s", c.Graph.Name(s.Node), s.Start, s.End, star))
		end = max(end, s.End)
	}
	if got := strings.Join(words, " "); got != want || !run.Completed || run.Time != end {
		t.Errorf("got %s in %d ns, completed %v\nwant %s", got, run.Time, run.Completed, want)
	}
}

func TestComputeTakesTurnsByArrivalAndThenByName(t *testing.T) {
	s := newStep(true)
	s.compute("n10", 3)
	s.compute("a", 1, s.compute("n9", 2))
	c := s.cost(t, program.Device)
	c.wantSpans(t, c.follow(nil), "n9:0-2* n10:2-5* a:5-6*")
}

func TestInstanceWaitsForItsLastMember(t *testing.T) {
	s := newStep(false)
	s.compute("after", 1, s.sum("sum", graph.Op{}, 4, s.compute("fast", 2)))
	s.rank = 1
	s.sum("sum", graph.Op{}, 4, s.compute("slow", 9))
	c := s.cost(t, program.Device)
	c.wantSpans(t, c.follow(nil), "fast:0-2 slow:0-9* sum:9-13* sum:9-13 after:13-14*")
}

func TestLanesKeepTheirOrder(t *testing.T) {
	for _, c := range []struct {
		model program.Model
		order []string
		want  string
	}{
		{program.Device, []string{"early", "late"}, "x:0-3 early:0-5* late:5-9*"},
		{program.Device, []string{"late", "early"}, "x:0-3* late:3-7* early:7-12*"},
		{program.Group, []string{"late", "early"}, "x:0-3* early:0-5 late:3-7*"},
	} {
		s := newStep(true)
		s.sum("early", graph.Op{}, 5)
		s.sum("late", graph.Op{Group: 1}, 4, s.compute("x", 3))
		job := s.cost(t, c.model)
		job.wantSpans(t, job.follow(nil, c.order...), c.want)
	}
}

func TestAsyncOpOverlapsWhatFollowsIt(t *testing.T) {
	for async, want := range map[bool]struct {
		spans   string
		exposed time.Duration
	}{false: {"sum:0-10* work:10-14* use:14-15*", 10}, true: {"work:0-4 sum:0-10* use:10-11*", 6}} {
		s := newStep(true)
		sum := s.sum("sum", graph.Op{}, 10)
		use := s.compute("use", 1, s.compute("work", 4, sum))
		if async {
			s.SetDone(sum, use)
		}
		c := s.cost(t, program.Device)
		run := c.follow(nil)
		c.wantSpans(t, run, want.spans)
		if exposed := timing.Exposed(c.Graph, run.Spans()); exposed != want.exposed {
			t.Errorf("async %v: %v are exposed", async, exposed)
		}
	}
}

func TestBatchRunsSideBySideAndLeavesAsOne(t *testing.T) {
	s := newStep(true)
	s.compute("use", 1, s.sum("short", graph.Op{Batch: 1}, 2))
	s.sum("long", graph.Op{Batch: 1, Group: 1}, 6)
	s.sum("next", graph.Op{}, 3)
	c := s.cost(t, program.Device)
	c.wantSpans(t, c.follow(nil, "short", "next"), "short:0-2 long:0-6* use:6-7 next:6-9*")
}

func TestPatchHoldsNodesBack(t *testing.T) {
	s := newStep(true)
	a, x := s.sum("a", graph.Op{}, 5), s.compute("x", 2)
	s.sum("b", graph.Op{}, 1, x)
	c, patch := s.cost(t, program.Device), graph.Patch{{From: a, To: x}}
	c.wantSpans(t, c.follow(patch, "a", "b"), "a:0-5* x:5-7* b:7-8*")
	if c.follow(patch, "b", "a").Completed {
		t.Error("a run completed against its edges")
	}
}

func TestOnlyTheFirstBranchRuns(t *testing.T) {
	s := newStep(true)
	join, cond := s.compute("join", 1), s.AddScope(graph.Scope{Kind: graph.Cond})
	for i, name := range []string{"taken", "skipped"} {
		s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
		s.AddEdge(s.sum(name, graph.Op{}, time.Duration(2+i)), join, graph.Data)
	}
	c := s.cost(t, program.Device)
	c.wantSpans(t, c.follow(nil, "skipped", "taken"), "taken:0-2* join:2-3*")
}
