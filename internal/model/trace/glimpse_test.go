package trace

import (
	"fmt"
	"testing"
)

func TestGlimpsesAccuseOnlyOnEvidence(t *testing.T) {
	const waits = "world 7 allreduce issued"
	for name, c := range map[string]struct {
		size           int
		ranks          []string
		last           *Counters // of the last rank
		want, suspects string
	}{
		"a rank without a trace": {
			size: 3, ranks: []string{waits, waits}, want: "work-unfinished traces-missing", suspects: "[]",
		},
		"a rank that shows no call": {ranks: []string{waits, waits, ""}, want: "work-unfinished", suspects: "[]"},
		"different numbers": {
			ranks: []string{"world 3 allreduce issued", waits}, want: "work-unfinished", suspects: "[]",
		},
		"counters that are behind": {
			ranks: []string{waits, waits, ""}, last: &Counters{Issued: 6, Finished: 6},
			want: "call-never-issued", suspects: "[2]",
		},
		"both send": {
			ranks: []string{"world 1 send peer=1 issued", "world 1 send peer=0 issued"},
			want:  "hang-cycle", suspects: "[0 1]",
		},
		"a send and its receive": {
			ranks: []string{"world 1 send peer=1 issued", "world 9 recv peer=0 issued"},
			want:  "work-unfinished", suspects: "[]",
		},
	} {
		traces := scripts(Limits{FinishedLeftOut: true}, c.ranks...)
		if c.last != nil {
			traces[len(traces)-1].AddGroup(Group{Name: "world", World: true, Counters: c.last})
		}
		_, notes := align(t, Job{Traces: traces, Size: c.size, Glimpsed: true})
		if got := fmt.Sprint(notes.suspects()); notes.faults() != c.want || got != c.suspects {
			t.Errorf("%s: got %q and %s, want %q and %s", name, notes.faults(), got, c.want, c.suspects)
		}
	}
}
