package flight

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// acted makes a job of two groups, each of all ranks, from a script for each rank. A call is "sum" or "other",
// which is a sum in the second group; "send 1" or "recv 1"; or a batch, such as "[send 1, recv 1]". It is
// unfinished if it ends with "?".
func acted(scripts ...string) *simJob {
	j := new(simJob)
	groups := map[bool]*simGroup{}
	for _, description := range []string{"default_pg", "other"} {
		groups[description == "other"] = j.split(description, len(scripts), func(int) int { return 0 })[0]
	}
	for _, script := range scripts {
		rank := new(simRank)
		for text := range strings.FieldsFuncSeq(strings.TrimSpace(script), func(r rune) bool { return r == ';' }) {
			text, pending := strings.CutSuffix(strings.TrimSpace(text), "?")
			c := &simCall{group: groups[text == "other"], size: 4, batch: text[0] == '['}
			for part := range strings.SplitSeq(strings.Trim(text, "[]"), ",") {
				p := &simPart{finished: !pending}
				if n, _ := fmt.Sscan(part, &p.kind, &p.peer); n < 2 {
					c.name, p.kind = "all_reduce", ""
				}
				c.parts = append(c.parts, p)
			}
			rank.calls = append(rank.calls, c)
		}
		rank.issued, rank.staleFrom, j.ranks = len(rank.calls), len(rank.calls), append(j.ranks, rank)
	}
	return j
}

// A finished batch leaves its members in an only-active dump, where they look like unfinished transfers.
func TestBatchesInOnlyActiveDumps(t *testing.T) {
	const zero, one = "[send 1, recv 1]; ", "[send 0, recv 0]; "
	const healthy, open = "nothing-compared", "transfers-presumed"
	for name, c := range map[string]struct {
		scripts  []string
		code     string // of the first finding
		suspects []int
		// bare is the code where the dumps have no stacks, if that is another. It may name a numbering.
		bare map[string]string
	}{
		"the first batch":         {scripts: []string{zero, one}, code: healthy},
		"the first batch, of one": {scripts: []string{"[send 1]", "[recv 0]"}, code: healthy},
		"batches of one": {
			scripts: []string{"[send 1]; [send 1]; [send 1]; sum", "[recv 0]; [recv 0]; [recv 0]; sum"},
			code:    healthy, bare: map[string]string{"2.8": open},
		},
		"the first batch, and then a skipped sum": {
			scripts: []string{zero + "other?", one + "other?", ""}, code: "rank-idle", suspects: []int{2},
		},
		"a receive after a batch": {
			scripts: []string{zero + "recv 1?", one}, code: "rank-idle", suspects: []int{1},
		},
		"two receives after a batch": {
			scripts: []string{zero + "recv 1?; other; recv 1?", one + "other"}, code: "rank-idle", suspects: []int{1},
		},
		"a send with the number of a finished sum": {
			scripts: []string{"sum; send 1?", "sum"}, code: "rank-idle", suspects: []int{1},
		},
		"a send that a sum overtakes": {
			scripts: []string{"other; send 1?; sum", "other; sum"}, code: "rank-idle", suspects: []int{1},
		},
		"a send that a batch with another peer overtakes": {
			scripts: []string{"send 2?; " + zero, one, "other"}, code: "rank-idle", suspects: []int{2},
		},
		"both send after a sum": {
			scripts: []string{"sum; send 1?", "sum; send 0?"}, code: "possible-hang-cycle",
		},
		"a send that looks like the batches around it": {
			scripts: []string{zero + "send 1?; other; " + zero + "sum", one + "other; " + one + "sum"},
			code:    "rank-idle", suspects: []int{1}, bare: map[string]string{"2.8": open},
		},
	} {
		for _, how := range []cut{
			{numbering: "2.4"}, {numbering: "2.8"}, {numbering: "2.4", stacks: true}, {numbering: "2.8", stacks: true},
		} {
			t.Run(fmt.Sprint(name, " ", how.numbering, " ", how.stacks), func(t *testing.T) {
				how.onlyActive = true
				code, want := c.code, c.suspects
				if other := c.bare[how.numbering]; other != "" && !how.stacks {
					code, want = other, nil
				}
				report, suspects := verify(t, acted(c.scripts...).dumps(how))
				if len(report.Findings) == 0 || report.Findings[0].Code != code || !slices.Equal(suspects, want) {
					t.Errorf("want %s of %v, got %v", code, want, report)
				}
			})
		}
	}
}
