package trace

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

type lists = map[string][]int

// user makes a trace that uses groups, and lists some.
func user(rank int, groups string, listed lists) *Trace {
	t := &Trace{Rank: rank, Listed: listed}
	for name := range strings.FieldsSeq(groups) {
		t.AddGroup(Group{Name: name, World: name == "world"})
	}
	return t
}

func spell(groups []graph.Group) string {
	var words []string
	for _, g := range groups {
		words = append(words, fmt.Sprint(g.Name, g.Ranks))
	}
	return strings.Join(words, " ")
}

// An outcome is the groups with their members, and the codes of the doubts.
type outcome struct{ groups, notes string }

func TestMembers(t *testing.T) {
	pair := lists{"g": {1, 0}}
	for name, c := range map[string]struct {
		job         Job
		run, graphs outcome // from Align and from Members; the second is left out if it is the same
	}{
		"listed by one rank": {
			job: Job{Traces: []*Trace{user(0, "g", nil), user(1, "", pair)}},
			run: outcome{"g[0 1]", ""},
		},
		"given": {
			job: Job{Given: lists{"g": {0}}, Traces: []*Trace{user(0, "g", pair), user(1, "", pair)}},
			run: outcome{"g[0]", ""},
		},
		"the world": {
			job: Job{Traces: []*Trace{user(0, "world", nil), user(1, "", nil)}},
			run: outcome{"world[0 1]", ""},
		},
		"split from one group": {
			job: Job{Traces: []*Trace{user(0, "g", pair), user(1, "g", nil), user(2, "g", lists{"g": {2}})}},
			run: outcome{"g[0 1] g#2[2]", ""},
		},
		"inferred": {
			job:    Job{Traces: []*Trace{user(0, "g", nil), user(1, "", nil), user(2, "g", nil)}},
			run:    outcome{"g[0 2]", ""},
			graphs: outcome{"g[0 2]", "in-fewer-groups"},
		},
		"one user": {
			job: Job{Traces: []*Trace{user(0, "a", nil), user(1, "b", nil)}},
			run: outcome{"a[0] b[1]", "groups-with-one-user"},
		},
		"an absent member": {
			job: Job{Size: 3, Traces: []*Trace{user(0, "world", nil), user(1, "world", nil)}},
			run: outcome{"world[0 1]", "traces-missing"},
		},
		"an absent rank that nobody waits for": {
			job:    Job{Size: 3, Traces: []*Trace{user(0, "g", pair), user(1, "g", pair)}},
			run:    outcome{"g[0 1]", "traces-missing"},
			graphs: outcome{"g[0 1]", ""},
		},
		"a user that is no member": {
			job:    Job{Traces: []*Trace{user(0, "g", pair), user(1, "g", pair), user(2, "g", pair)}},
			run:    outcome{"g[0 1 2]", "traces-misnumbered"},
			graphs: outcome{"g[0 1]", ""}, // package schedule finds the op outside its group
		},
		"alone": {
			job:    Job{Traces: []*Trace{user(0, "g", nil)}},
			run:    outcome{"g[0]", "only-one-trace"},
			graphs: outcome{"g[0 1]", ""},
		},
		"alone in part of the job": {
			job:    Job{Size: 4, Traces: []*Trace{user(0, "g", pair)}},
			run:    outcome{"g[0]", "traces-missing"},
			graphs: outcome{"g[0 1]", "outsiders-unseen"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var notes causes
			groups, missing := c.job.Members(&notes)
			if c.graphs == (outcome{}) {
				c.graphs = c.run
			}
			got := outcome{spell(groups), notes.faults()}
			if got != c.graphs || (missing != nil) != (got.notes == "traces-missing") {
				t.Errorf("of graphs: got %q and %v, want %q", got, missing, c.graphs)
			}
			c.run.notes = cmp.Or(c.run.notes, "nothing-compared") // these traces hold no calls
			g, notes := align(t, c.job)
			if got := (outcome{spell(g.Groups()), notes.faults()}); got != c.run {
				t.Errorf("of a run: got %q, want %q", got, c.run)
			}
		})
	}
}

func TestAnUnreadableTraceIsNotAlsoMissing(t *testing.T) {
	g, notes := align(t, Job{Unreadable: []int{1}, Traces: []*Trace{user(0, "world", nil), user(2, "world", nil)}})
	if got := (outcome{spell(g.Groups()), notes.faults()}); got != (outcome{"world[0 2]", "nothing-compared"}) {
		t.Errorf("got %q", got)
	}
}
