package joblog_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

const (
	safe       = "safe - []"
	unfinished = "unknown launches-unfinished []"
)

func TestLaunches(t *testing.T) {
	const sum, other = "a AllReduce 8;", "b AllReduce 8;"
	some := strings.Repeat(sum+"b AllGather 4;", 100)
	many := strings.Repeat(some, 30)
	without := func(pattern, text string) string { return regexp.MustCompile(pattern).ReplaceAllString(text, "") }
	counted := func(ranks ...int) (text string) {
		for _, rank := range ranks {
			text += strings.Replace(callLine(rank, "0xa", 3, "Reduce", 1, 0), "opCount 0", "opCount 1", 1)
		}
		return text
	}
	starting := func(rank int) string {
		return strings.Replace(initLine(rank, "0xc", rank, 3, "0xcccc"), "COMPLETE", "START", 1)
	}
	healthy := launches(sum+sum+"end", sum+sum+"end")
	checkAll(t, map[string]scene{
		"healthy":        {log: healthy, want: safe},
		"the same twice": {log: healthy, others: map[string]string{"copy.log": healthy}, want: safe},
		"still running":  {log: launches(sum, sum), want: unfinished},
		"aborted":        {log: strings.ReplaceAll(healthy, "Destroy", "Abort"), want: unfinished},
		"a size":         {log: launches(sum, "a AllReduce 9", sum), want: differ + "[1]"},
		"a root": {
			log: launches("a Broadcast 8 0", "a Broadcast 8 0", "a Broadcast 8 2"), want: differ + "[2]",
		},
		"a skipped call, and all that follows": {
			log:  launches(many+"a Reduce 1;"+many, many+many, many+"a Reduce 1;"+many),
			want: differ + "[1]", mentions: words("#3001", "also agree on"),
		},
		"many that agree": {
			log: launches(many+many+"end", many+many+"end"), want: safe, mentions: words("also agree on"),
		},
		"a rank is behind": {log: launches(sum+sum, sum, sum+sum), want: "unknown rank-idle [1]"},
		"and the others gave up": {
			log: launches(sum+sum, sum, sum+sum) + waiting(0, 2), want: "mismatch call-never-issued [1]",
		},
		"a rank left early":    {log: launches(sum+sum, sum+"end", sum+sum), want: "mismatch call-never-issued [1]"},
		"each in another":      {log: launches(sum, other), want: "deadlock hang-cycle [0 1]"},
		"crossed at the end":   {log: launches(many+sum+other, many+other+sum), want: "deadlock hang-cycle [0 1]"},
		"crossed, and went on": {log: launches(sum+other+some, other+sum+some), want: unfinished},
		"crossed, and ended":   {log: launches(sum+other+"end", other+sum+"end"), want: safe},
		"send before receive":  {log: launches("a Send 8 1;a Recv 8 1;end", "a Send 8 0;a Recv 8 0;end"), want: safe},
		"to itself":            {log: launches("a Send 8 0;a Recv 8 0;"+sum+"end", sum+"end"), want: safe},
		"both only send":       {log: launches("a Send 8 1", "a Send 8 0"), want: "deadlock hang-cycle [0 1]"},
		"a transfer's size":    {log: launches("a Send 8 1", "a Recv 9 0"), want: differ + "[0 1]"},
		"a rank's log is missing": {
			log:  without(`.*:3302:.*\n`, launches(sum+"a Send 8 2;end", sum+"end", sum+"a Recv 8 0;end")),
			want: "unknown traces-missing []",
		},
		"a damaged line": {
			log: strings.Replace(launches(sum+"a Reduce 1;end", sum+"a Reduce 1;end"), "count 8", "count step 4\n8",
				1),
			want: "unknown launches-lost []",
		},
		"one before the job, and one within it": {
			log:  "0 recvbuff 0x7f count 8 datatype 7\n" + strings.Replace(healthy, "INFO AllRe", "INFO AllRe\n", 1),
			want: "unknown launches-lost []",
		},
		"one line in colour":   {log: "\x1b[1;32m" + strings.Replace(healthy, "\n", "\x1b[0m\n", 1), want: safe},
		"lines glued together": {log: strings.ReplaceAll(healthy, "6690\n", "6690"), want: safe},
		"output before a host": {
			log: regexp.MustCompile(`.*opCount`).ReplaceAllString(healthy, "step 5$0"), want: safe,
		},
		"folded by Ray": {
			log: strings.Replace(launches(sum+"a Reduce 1", "a Reduce 1"), "6690\n",
				"6690 [repeated 2x across cluster]\n", 1),
			want: "unknown launches-lost []", mentions: words("RAY_DEDUP_LOGS"),
		},
		"no INIT, one communicator": {
			log:  without(`.*Init.*\n`, launches(sum, "a AllReduce 9", sum)) + counted(0, 1, 2),
			want: differ + "[1]", mentions: words("by host and then by GPU"),
		},
		"no INIT, and no sign of the start": {
			log: without(`.*Init.*\n`, launches(sum+"a Reduce 1", "a Reduce 1")), want: "unknown launches-unplaced []",
		},
		"a communicator is never made": {
			log:  launches(sum, sum, sum) + starting(0) + starting(1),
			want: "unknown init-unfinished [2]", mentions: words("ranks 0-1 began"),
		},
		"and the absent rank waits elsewhere": {
			log: launches(sum, sum, sum) + starting(0) + starting(1) + waiting(2), want: unexplained,
		},
		"nor is it, after the others ended": {
			log: launches(sum+"end", sum+"end", sum+"end") + starting(0), want: "unknown init-unfinished [1 2]",
		},
		"no calls": {log: launches("", ""), want: "unknown nothing-logged []", mentions: words("INIT,COLL")},
		"no IDs, and logs are missing": {
			log: without(` commId \w+`, initLine(0, "0xa", 0, 4, "x")+initLine(0, "0xb", 0, 2, "x")+
				initLine(3, "0xa", 3, 4, "x")+initLine(3, "0xb", 1, 2, "x")) +
				callLine(0, "0xb", 2, "AllReduce", 8, 0) + callLine(3, "0xb", 2, "AllReduce", 9, 0),
			want: "unknown launches-unplaced []",
		},
		"a reduction of the user's": {
			log: strings.Replace(launches(sum+"end", sum+"end", sum+"end"), "op 0", "op 5", 1), want: differ + "[0]",
		},
		"a receive is never issued": {
			log: launches(sum+"a Send 8 1", sum+"end"), want: "mismatch call-never-issued [1]",
		},
		"a receive may yet be issued": {log: launches(sum+"a Send 8 1", sum), want: "unknown rank-idle [1]"},
		"the others aborted": {
			log:  strings.ReplaceAll(launches(sum+sum+"end", sum, sum+sum+"end"), "Destroy", "Abort"),
			want: "mismatch call-never-issued [1]",
		},
		"one log ends early": {log: launches(sum+sum+"end", sum), want: unfinished},
		"a one-sided call":   {log: launches(sum+"a PutSignal 1 1;end", sum+"end"), want: safe},
		"containers with one name and pid": {
			others: map[string]string{
				"a.log": without(`.*:3301:.*\n`, healthy),
				"b.log": strings.ReplaceAll(without(`.*:3300:.*\n`, healthy), ":3301:", ":3300:"),
			},
			want: safe,
		},
		"Ray has folded only INIT": {
			log:  strings.Replace(launches(sum, ""), "COMPLETE\n", "COMPLETE [repeated 2x across cluster]\n", 1),
			want: "unknown launches-lost []",
		},
		"no INIT, two": {
			log: without(`.*Init.*\n`, launches(sum+other, other+sum)), want: "unknown launches-unplaced []",
		},
		"no IDs": {log: without(` commId \w+`, launches(other, other, "b Reduce 8")), want: differ + "[2]"},
	})
}

func TestSplitsAreToldApartByColour(t *testing.T) {
	log := launches("", "", "", "")
	for rank, count := range []int{8, 4, 8, 5} {
		log += nccl(rank) + fmt.Sprintf("ncclCommSplit comm 0xc rank %d nranks 2 cudaDev %d nvmlDev 1 busId 2a000 "+
			"parent 0xa "+
			"childCount 1 color %d key %[2]d- Init START\n", rank/2, rank, rank%2) + callLine(rank, "0xc", 2,
			"AllReduce", count, 0)
	}
	scene{log: log, want: differ + "[1 3]", mentions: words("color 1")}.check(t)
}

// NCCL 2.23 does not number them, and a mesh uses each colour in each of its dimensions.
func TestSplitsWithoutNumbers(t *testing.T) {
	log := launches("", "", "", "")
	for rank := range 4 {
		for _, s := range []struct {
			address             string
			slot, colour, count int
		}{{"0xc", rank % 2, rank / 2, 8 + rank/2}, {"0xd", rank / 2, rank % 2, 20 + rank%2*rank}} {
			log += nccl(rank) + fmt.Sprintf("ncclCommSplit comm %s rank %d nranks 2 cudaDev %d nvmlDev 1 busId 2a000 "+
				"parent 0xa color %d key 0 - Init COMPLETE\n", s.address, s.slot, rank, s.colour) +
				callLine(rank, s.address, 2, "AllReduce", s.count, 0)
		}
	}
	scene{log: log, want: differ + "[1 3]"}.check(t)
}
