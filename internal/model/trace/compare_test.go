package trace

import (
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func TestWhatProgramsMustAgreeOn(t *testing.T) {
	const sum = "g 0 allreduce n=4 reduce=sum"
	for _, c := range []struct {
		zero, one string
		agree     bool
	}{
		{sum + " label=a line=1", sum + " label=z line=9", true},
		{sum, "h 0 allreduce n=4 reduce=sum", false},
		{sum, "g 0 allreduce n=4 reduce=max", false},
		{sum, "g 0 allreduce n=2 n=2 reduce=sum", false},
		{sum, "g 0 reducescatter n=4 reduce=sum", false},
		{sum, sum + ";" + sum, false},
		{sum, "g 0 while loop;" + sum, false},
		{"g 0 while loop=3", "g 0 while loop", true},
		{"g 0 while loop=3", "g 0 while loop=4", false},
	} {
		var notes causes
		result := Compare(scripts(Limits{}, c.zero, c.one), &notes)
		if result.Agree != c.agree || (notes == nil) != c.agree {
			t.Errorf("%q against %q: got %+v and %q", c.zero, c.one, result, notes.faults())
		}
	}
}

func TestEveryDifferenceIsEvidence(t *testing.T) {
	const start = "g 0 while loop; g 0 barrier;"
	var notes causes
	Compare(scripts(Limits{}, start+"g 0 reduce", start+"g 0 gather", start, start+"g 0 gather", "g 0 barrier"), &notes)
	type summary struct {
		common      int
		most, other string
	}
	var got []summary
	for _, d := range only[finding.ProgramsDiffer](t, notes).Differences {
		got = append(got, summary{d.Common, d.Entries[0].Type, d.Entries[1].Type})
	}
	want := []summary{{1, "gather", "reduce"}, {1, "gather", ""}, {0, "while", "barrier"}}
	if !slices.Equal(got, want) || !slices.Equal(notes.suspects(), []int{0, 2, 4}) {
		t.Errorf("got %v, with the suspects %v", got, notes.suspects())
	}
}

func TestAnOpenOrderMayYetAgree(t *testing.T) {
	open := Limits{OrderOpen: true}
	traces := scripts(open, "g 0 reduce; g 0 gather", "g 0 gather; g 0 reduce")
	var notes causes
	if result := Compare(traces, &notes); result.Agree || notes != nil {
		t.Errorf("got %+v and %q", result, notes.faults())
	}
	if _, differ := Differences(traces); !differ {
		t.Error("the orders that they list differ")
	}
	Compare(scripts(open, "g 0 reduce; g 0 gather", "g 0 gather; g 0 gather"), &notes)
	only[finding.ProgramsDiffer](t, notes)
}
