package tf

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// causes returns what the reader found, by code.
func causes(t *testing.T, contents ...string) map[string][]finding.Cause {
	t.Helper()
	doc, err := parse(format.Options{}, contents...)
	check(t, err)
	found := map[string][]finding.Cause{}
	for _, note := range doc.Graph.Notes() {
		c := note.Cause.(finding.Cause)
		if line := report.Library.Line(c); strings.Contains(line, "--") || strings.Contains(line, "%!") {
			t.Errorf("a Go program is told: %s", line)
		}
		found[c.Class().Code] = append(found[c.Class().Code], c)
	}
	return found
}

func TestFindingsAndTheirSuspects(t *testing.T) {
	sum := func(size int) string {
		return nodes(fmt.Sprintf("x Const; a CollectiveReduce x group_size=%d group_key=1 instance_key=1", size))
	}
	with := func(lines string) string { return sum(2) + nodes("p Placeholder; s Switch x p;"+lines) }
	branches := "yes Identity s:1; no Identity s; "
	cycle := sum(2) + library("f", "u", "u", "") + nodes("c PartitionedCall d f=&f; d Neg e; e Add c a; z Neg d")
	for _, c := range []struct {
		code, words string
		files       []string
		suspects    []int
	}{
		{"group-sizes-differ", "size 3 on ranks 0, 2, and size 4 on rank 1", []string{sum(3), sum(4), sum(3)},
			[]int{1}},
		{"group-sizes-differ", "size 4 on rank 0, and size 3 on ranks 1-2", []string{sum(4), sum(3), sum(3)}, []int{0}},
		{"group-sizes-differ", "3 different sizes", []string{sum(3), sum(4), sum(5)}, []int{0, 1, 2}},
		{"group-size-wrong", "only 2 ranks joining it", []string{sum(3), sum(3)}, nil},
		{"needs-both-branches", "no is in the opposite branch to yes, so both, which",
			[]string{sum(2), with(branches + "both Add yes no; z sum2 both")}, []int{1}},
		{"needs-both-branches", "never runs (g0:", []string{with(branches + "both Add yes no; z sum2 both")}, nil},
		{"edge-leaves-branch", "keeps b from running",
			[]string{with(branches + "in Neg yes; b sum2 a ^in"), sum(2)}, []int{0}},
		{"loop-node-outside-loop", "feeds the loop node out", []string{sum(2), with("out Exit x")}, []int{1}},
		{"edge-cycle", "on rank 1, e waits for c", []string{sum(2), cycle}, []int{1, 1, 1}},
	} {
		found := causes(t, c.files...)[c.code]
		if len(found) != 1 || !strings.Contains(report.Command.Line(found[0]), c.words) {
			t.Errorf("%s: got %q, want %q", c.code, report.Command.Lines(found), c.words)
			continue
		}
		var ranks []int
		if accuser, ok := found[0].(finding.Accuser); ok {
			for _, s := range accuser.Suspects() {
				ranks = append(ranks, s.Rank)
			}
		}
		if !slices.Equal(ranks, c.suspects) {
			t.Errorf("%s: the suspects are %v, want %v", c.words, ranks, c.suspects)
		}
	}
}

func TestCopiesOfANodeShareOneFinding(t *testing.T) {
	g := nodes("x Placeholder; c PartitionedCall x f=&f; d PartitionedCall c f=&f") +
		library("f", "u", "b:out:0", "a HorovodAllreduce u; b MyAllGather a:sum:0")
	found := causes(t, g)["op-may-communicate"]
	if len(found) != 1 || found[0].(finding.Located).Count != 1 {
		t.Errorf("got %+v", found)
	}
}
