package joblog_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format/joblog"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

// samples holds one log of each kind.
func samples() map[string]scene {
	behind := ras("#0-0 (7c41e9b05d2a83f6) MISMATCH\n" + counts("AllReduce", 7, 6650, 5, 6649))
	return map[string]scene{
		"timeouts": {log: waiting(0, 1) + timedOut(2, 5120, "BROADCAST"), want: differ + "[2]"},
		"counters": {log: waiting(0, 1) + signalled(2, 5119, 5119), want: "mismatch call-never-issued [2]"},
		"desync": {
			log:  waiting(0) + desync(5120, "ranks [1] are the lagging ranks that caused this timeout."),
			want: "mismatch call-never-issued [1]",
		},
		"error": {log: raised(2, "KeyError: 'x'") + waiting(0, 1), want: failed + "[2]"},
		"detail": {
			log:  detail(0, 0, "SequenceNumber=7OpType=BARRIER", 1, "SequenceNumber=7OpType=ALLTOALL"),
			want: differ + "[0 1]",
		},
		"calls":   {log: launches("a AllReduce 8;a Send 4 1;end", "a AllReduce 8;a Recv 4 0;end"), want: safe},
		"ras":     {log: behind + behind, want: "mismatch counts-stuck [5]"},
		"horovod": {log: "Missing ranks:\n3: [a.bias]\n", want: "mismatch tensors-stalled [3]"},
		"stacks": {
			log:  spy(1, "barrier (distributed_c10d.py:1)", "f (a.py:1)") + spy(2, "g (a.py:9)"),
			want: "unknown stacks-differ []", mentions: words("in barrier", "a.py:9"),
		},
	}
}

func TestLogsAsTheyCome(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	under := func(prefix string) func(string) string {
		return func(log string) string { return prefixed(prefix, log) }
	}
	forms := map[string]func(string) string{
		"srun": under("  0: "), "kubectl": under("[pod/a-0/main] 2025-03-11T14:22:07.132589490Z "),
		"torchrun": under("[default0]:"), "pdsh": under("10.0.0.5: "), "compose": under("train-1  | "),
		"Ray": under("\x1b[36m(Worker pid=4954, ip=10.0.0.5)\x1b[0m "), "Ray, pasted": under("[36m(Worker pid=49)[0m "),
		"stacked":       under("[pod/a/b] 3: [default1]:"),
		"CRLF":          func(log string) string { return strings.ReplaceAll(log, "\n", "\r\n") },
		"no last break": func(log string) string { return strings.TrimRight(log, "\n") },
		"other lines":   func(log string) string { return strings.ReplaceAll(log, "\n", "\nstep 5: loss 0.25\n") },
		"progress bars": under("\r 31%|███   | 155/500 [21:40<48:14,  8.39s/it]\r"),
		"noise":         func(log string) string { return string(noise) + "\n" + log + string(noise) },
		"a long line":   func(log string) string { return strings.Repeat("ab", 1<<20) + "\n" + log },
		"a long bar":    func(log string) string { return strings.Repeat("\r 31%|#  | 155/500", 1<<16) + "\r" + log },
		"a host's name": func(log string) string { return "node: gpu7\n" + log },
	}
	for name, s := range samples() {
		for form, change := range forms {
			changed := s
			changed.log = change(s.log)
			t.Run(name+"/"+form, changed.check)
		}
	}
}

func TestRecordsAcrossTheEndOfTheBuffer(t *testing.T) {
	for name, s := range samples() {
		for shift := 1; shift < len(s.log); shift += 1 + len(s.log)/12 {
			changed := s
			changed.log = strings.Repeat("x", 512<<10-shift-1) + "\n" + s.log
			t.Run(name, changed.check)
		}
	}
}

func TestWrappedTimeoutsNeverDisagree(t *testing.T) {
	log := sized(0, "ALLREDUCE", 58720256) + sized(1, "ALLREDUCE", 58720256)
	for width := 60; width < 240; width++ {
		wrapped := regexp.MustCompile(strings.Repeat(".", width)).ReplaceAllString(log, "$0\n")
		scene{log: wrapped, want: unexplained, mentions: words("ranks 0-1 wait", "[58720256]")}.check(t)
	}
}

// A log may end anywhere. What is left of a healthy one must show no fault.
func TestCutLogsRaiseNoAlarm(t *testing.T) {
	for _, log := range []string{waiting(0, 1), samples()["calls"].log} {
		for end := 1; end < len(log); end += 3 {
			if r := (scene{log: log[:end]}).report(t); r.Verdict != schedule.Unknown && r.Verdict != schedule.Safe {
				t.Fatalf("at %d: %v", end, r)
			}
		}
	}
}

// Other output may land anywhere in a line. That may hide evidence, but must not make any up.
func TestDamageAccusesNobody(t *testing.T) {
	const calls = "a AllReduce 1024;a ReduceScatter 77;end"
	own := "SequenceNumber=7, OpType=REDUCE_SCATTER, TensorShape=[40], TensorDtypes=Float, TensorDeviceTypes=x"
	odd := strings.Replace(own, "Float", "Half", 1)
	for _, c := range []struct {
		log     string
		step    int
		allowed []string // beside "unknown" with no suspect
	}{
		{launches(calls, calls), 3, words(safe)},
		{sized(0, "REDUCE_SCATTER", 58720256) + sized(1, "REDUCE_SCATTER", 58720256), 5, nil},
		{detail(0, 0, own, 2, odd) + detail(1, 1, own, 2, odd) + detail(2, 2, odd, 0, own) + detail(3, 3, own, 2, odd),
			7, words(differ + "[2]")},
	} {
		for i, other := range words("\n", "step 5: loss 0.25\n", "\r 31%|#| 15/50 [1<4]") {
			for at := i; at < len(c.log); at += c.step {
				r := scene{log: c.log[:at] + other + c.log[at:]}.report(t)
				if (r.Verdict != schedule.Unknown || len(r.Suspects) > 0) && !slices.Contains(c.allowed, answer(r)) {
					t.Fatalf("with %q after %q: %v", other, c.log[max(0, at-40):at], r)
				}
			}
		}
	}
}

// The files in testdata are the output of real jobs of three ranks under torchrun, with PyTorch 2.13 on gloo.
// Only the paths in them were shortened.
func TestRealOutput(t *testing.T) {
	for name, want := range map[string]string{
		"op.log": differ + "[0]", "shape.log": differ + "[2]", "sub.log": differ + "[1 2]",
		"absent.log": "mismatch call-never-issued [2]", "raise.log": failed + "[1]", "kill.log": failed + "[1]",
		"timeout.log":  "unknown communication-failed []",
		"faulthandler": "unknown stacks-differ [2]", "py-spy": "unknown stacks-differ [2]",
	} {
		set, err := graphfile.Read(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		report, err := schedule.Verify(set.Graph(), schedule.Options{})
		if err != nil || answer(report) != want || !strings.Contains(report.String(), "job.py:") && name != "kill.log" {
			t.Errorf("%s: want %s, got %v, %v", name, want, report, err)
		}
	}
}

func FuzzLog(f *testing.F) {
	for _, s := range samples() {
		f.Add([]byte(s.log))
	}
	f.Add([]byte(spyJSON(7, "barrier", "distributed_c10d.py")))
	f.Add([]byte(rasJSON("1", `{"rank": 2}`, [2]int{1, 9}, [2]int{2, 8})))
	for _, name := range []string{"absent.log", "sub.log", "kill.log", "faulthandler/rank0.txt"} {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		log, err := joblog.Scan("job.log", bytes.NewReader(data))
		if err != nil && !strings.Contains(err.Error(), "JSON") {
			t.Fatal(err)
		}
		runs, _ := joblog.Runs([]*joblog.Log{log}, nil)
		g, err := evidence.Judge(runs, finding.FilesLeftOut{})
		if err != nil {
			t.Fatal(err)
		}
		report, err := schedule.Verify(g, schedule.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if text := report.String(); strings.ContainsAny(text, "\x1b\r\a\x00") || !utf8.ValidString(text) {
			t.Errorf("got %q", text)
		}
		if report.Verdict == schedule.Safe && !bytes.Contains(data, []byte("Destroy")) {
			t.Errorf("safe, with no sign that the job ended: %v", report)
		}
	})
}
