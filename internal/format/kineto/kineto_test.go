package kineto_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

// profile writes a trace of one of two ranks from events such as "allreduce 8", with ";" between them. A
// third word gives further arguments, and "step 3" marks a step. The events are listed backwards.
func profile(rank int, events string) []byte {
	var list []string
	for i, event := range strings.Split(events, ";") {
		var name, count, more string
		_, _ = fmt.Sscan(event, &name, &count, &more)
		text := fmt.Sprintf(`{"cat": "user_annotation", "name": "ProfilerStep#%s", "ts": %d}`, count, i)
		if name != "step" {
			args := fmt.Sprintf(`"ts": %d.5, "args": {"External id": %[1]d, "Collective name": %q, "In msg nelems": %s,
				"Out msg nelems": %[3]s, "Group size": 2, "dtype": "Float", "Process Group Name": "0"%s}}`,
				i, name, count, more)
			text = `{"cat": "cpu_op", "name": "record_param_comms", ` + args +
				`, {"cat": "kernel", "name": "ncclDevKernel", ` + args
		}
		list = append([]string{text}, list...)
	}
	return fmt.Appendf(nil, `{"schemaVersion": 1, "distributedInfo": {"rank": %d, "world_size": 2,
		"pg_config": [{"pg_name": "0", "pg_desc": "default_pg", "ranks": [0, 1]}]}, "traceEvents": [%s]}`,
		rank, strings.Join(list, ",\n"))
}

func join(a, b []byte) (*graphfile.Set, error) {
	return graphfile.Options{}.Join(graphfile.File{Name: "b.json", Data: b}, graphfile.File{Name: "a.json", Data: a})
}

func TestWindows(t *testing.T) {
	const sum, cast, gather = "allreduce 8", "broadcast 4", "_allgather_base 2"
	all := func(events ...string) string { return strings.Join(events, ";") }
	numbered := func(event string, seq int) string { return fmt.Sprintf(`%s ,"Seq":%d`, event, seq) }
	const send = `send 4 ,"Dst\u0020Rank":1`
	recv := func(count int) string { return fmt.Sprintf(`recv %d ,"Src\u0020Rank":0`, count) }
	splits := func(in, out string) string {
		return fmt.Sprintf(`all_to_allv 8 ,"In\u0020split\u0020size":%q,"Out\u0020split\u0020size":%q`, in, out)
	}
	for name, c := range map[string]struct {
		a, b    string
		want    schedule.Verdict
		mention string
	}{
		"a size that is no number": {"step 1;" + sum, "step 1;allreduce null", schedule.Safe, "sizes agree where"},
		"alike":                    {all(sum, "wait 0", cast), all(sum, cast), schedule.Safe, ""},
		"a size":                   {all(sum, cast), all(sum, "broadcast 5"), schedule.Mismatch, "size"},
		"a swap": {
			all(gather, sum, cast, gather), all(gather, cast, sum, gather), schedule.Mismatch, "kind",
		},
		"little in common":     {all(sum, cast), all(cast, gather), schedule.Unknown, "same calls"},
		"no step in common":    {all("step 1", sum), all("step 5", sum), schedule.Unknown, "same calls"},
		"an uneven all-gather": {all(sum, "all_gather 4"), all(sum, "all_gather 8"), schedule.Safe, ""},
		"a transfer":           {all(sum, send), all(sum, recv(4)), schedule.Safe, ""},
		"a transfer's size":    {all("step 1", sum, send), all("step 1", sum, recv(8)), schedule.Mismatch, "size"},
		"a receive too few":    {all(sum, send, send), all(sum, recv(4)), schedule.Unknown, "same calls"},
		"transfers alone":      {send, recv(8), schedule.Unknown, "same calls"},
		"a longer window":      {all(sum, cast), all(gather, sum, cast), schedule.Unknown, "same calls"},
		"a shifted window": {
			all(sum, cast, gather, sum), all(cast, gather, sum, cast), schedule.Unknown, "same calls",
		},
		"other steps": {
			all("step 1", cast, "step 2", sum), all("step 2", sum, "step 3", gather), schedule.Safe, "",
		},
		"a skipped call": {all("step 1", sum, sum), all("step 1", sum), schedule.Mismatch, "rank 1 never issues"},
		"numbers": {
			all(numbered(cast, 6), numbered(sum, 7)), all(numbered(sum, 7), numbered(gather, 8)), schedule.Safe, "",
		},
		"splits that fit":    {splits("[3,1]", "[3,1]"), splits("[1,3]", "[1,3]"), schedule.Safe, ""},
		"splits that do not": {splits("[3,1]", "[3,1]"), splits("[]", "[]"), schedule.Mismatch, "expects"},
		"splits cut short":   {splits("[3,...]", "[3,...]"), splits("[]", "[]"), schedule.Safe, ""},
	} {
		t.Run(name, func(t *testing.T) {
			set, err := join(profile(0, c.a), profile(1, c.b))
			if err != nil {
				t.Fatal(err)
			}
			formattest.Verdict(t, set.Graph(), c.want, c.mention)
		})
	}
}

func TestEachRoundIsJudged(t *testing.T) {
	file := func(name string, rank int, events string) graphfile.File {
		return graphfile.File{Name: name, Data: profile(rank, events)}
	}
	set, err := graphfile.Options{}.Join(
		file("a.json", 0, "step 1;allreduce 8"), file("b.json", 1, "step 1;allreduce 8"),
		file("c.json", 0, "wait 0;step 7;allreduce 8"), file("d.json", 1, "wait 0;step 7;allreduce 9"))
	if err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, set.Graph(), schedule.Mismatch, "d.json")
}

func TestATraceThatIsCutShortIsNamed(t *testing.T) {
	whole := profile(1, "allreduce 8")
	set, err := join(profile(0, "allreduce 8"), whole[:len(whole)-30])
	if err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, set.Graph(), schedule.Unknown, "left out: b.json:")
}

func TestWholeNumbersWithAPoint(t *testing.T) {
	second := profile(1, "step 1;allreduce 9")
	rewritten := regexp.MustCompile(`(": ?\d+)([,}])`).ReplaceAll(second, []byte("${1}.0$2"))
	set, err := join(profile(0, "step 1;allreduce 8"), rewritten)
	if err != nil || !strings.Contains(string(rewritten), "9.0") {
		t.Fatal(err, string(rewritten))
	}
	formattest.Verdict(t, set.Graph(), schedule.Mismatch, "[9]")
}

// The files in testdata are from a real job of three ranks, with PyTorch 2.13 on gloo.
func TestRealProfiles(t *testing.T) {
	set, err := graphfile.Read("testdata")
	if err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, set.Graph(), schedule.Safe, "30 communicating ops", "sends agree")
	if set, err = graphfile.Read("testdata/rank0.pt.trace.json.gz", "testdata/rank2.pt.trace.json.gz"); err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, set.Graph(), schedule.Unknown, "no profile from rank 1")
}

func FuzzProfile(f *testing.F) {
	f.Add(profile(1, `step 1;allreduce 8 ,"Seq":3;all_to_allv 8 ,"In\u0020split\u0020size":"[3,1]"`))
	f.Add([]byte(`{"distributedInfo": {"rank": 1}, "traceEvents": [
		{"name": "c10d::allreduce_", "args": {"Input Dims": [[[4]], []]}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if set, err := join(profile(0, "step 1;allreduce 8"), data); err == nil {
			if _, err := schedule.Verify(set.Graph(), schedule.Options{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
