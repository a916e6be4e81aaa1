package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// alike makes a script of calls of one kind, which differ in the options between the commas.
func alike(kind, options string) string {
	var calls []string
	for i, option := range strings.Split(options, ",") {
		calls = append(calls, fmt.Sprint("world ", i+1, " ", kind, " ", option))
	}
	return strings.Join(calls, ";")
}

func TestSwaps(t *testing.T) {
	const swapped = "calls-swapped"
	for name, c := range map[string]struct {
		zero, one     string
		run, compiled string // the findings of Align, and of Compare
	}{
		"same lines":           {"line=1, line=2", "line=1, line=2", "", ""},
		"other lines":          {"line=1, line=1", "line=2, line=2", "", ""},
		"lines swapped":        {"line=1, line=2", "line=2, line=1", swapped, swapped},
		"lines rotated":        {"line=1, line=2, line=3", "line=2, line=3, line=1", swapped, swapped},
		"lines out of step":    {"line=1, line=2, line=3", "line=2, line=3, line=4", swapped, ""},
		"operands swapped":     {"operand=p, operand=q", "operand=q, operand=p", swapped, swapped},
		"labels swapped":       {"label=a, label=b", "label=b, label=a", swapped, swapped},
		"sizes differ as well": {"line=1 n=1, line=2 n=2", "line=2 n=2, line=1 n=1", "", "programs-differ"},
		"operands swapped under their labels": {
			"label=a operand=p, label=b operand=q", "label=a operand=q, label=b operand=p",
			"swapped-or-renamed", "swapped-or-renamed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			zero, one := alike("allreduce", c.zero), alike("allreduce", c.one)
			if _, notes := align(t, Job{Traces: scripts(Limits{}, zero, one)}); notes.faults() != c.run {
				t.Errorf("in a run: got %q, want %q", notes.faults(), c.run)
			}
			var notes causes
			result := Compare(scripts(Limits{Compiled: true}, zero, one), &notes)
			if notes.faults() != c.compiled || result.Swapped[1] != strings.Contains(c.compiled, "swapped") {
				t.Errorf("compiled: got %q and %+v, want %q", notes.faults(), result, c.compiled)
			}
		})
	}
}

func TestLinesMayDifferWithTheRoot(t *testing.T) {
	zero, one := alike("broadcast", "line=1, line=2"), alike("broadcast", "line=2, line=1")
	_, notes := align(t, Job{Traces: scripts(Limits{NoRoots: true}, zero, one)})
	if notes.faults() != "swapped-or-root-changes" || notes.suspects() != nil {
		t.Errorf("got %+v", notes)
	}
}

func TestARunHasNoSwapAcrossGroups(t *testing.T) {
	const zero, one = "a 1 barrier line=1; b 1 barrier line=2", "a 1 barrier line=2; b 1 barrier line=1"
	if _, notes := align(t, Job{Traces: scripts(Limits{}, zero, one)}); notes.faults() != "" {
		t.Errorf("got %+v", notes)
	}
}

func TestASwapBlamesTheMinority(t *testing.T) {
	right, wrong := alike("allreduce", "line=1, line=2"), alike("allreduce", "line=2, line=1")
	elsewhere := alike("allreduce", "line=8, line=9")
	for _, c := range []struct {
		ranks    []string
		suspects []int
	}{
		{[]string{right, wrong, right}, []int{1}},
		{[]string{wrong, right, right}, []int{0}},
		{[]string{right, wrong}, []int{0, 1}},
		{[]string{wrong, right, right, elsewhere, elsewhere}, []int{0}},
	} {
		g, notes := align(t, Job{Traces: scripts(Limits{}, c.ranks...)})
		swaps := only[finding.CallsSwapped](t, notes).Swaps
		if len(swaps) != 1 || !slices.Equal(notes.suspects(), c.suspects) {
			t.Fatalf("got the suspects %v, want %v, in %+v", notes.suspects(), c.suspects, swaps)
		}
		for _, op := range swaps[0].Meetings[1].Ops {
			if g.Rank(op.ID) != op.Rank || g.Name(op.ID) != "allreduce#2" {
				t.Errorf("%+v is node %s of rank %d", op, g.Name(op.ID), g.Rank(op.ID))
			}
		}
	}
}
