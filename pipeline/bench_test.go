package pipeline

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// BenchmarkHandOff streams requests through two stages that do nothing, with the
// default queues and slots. x-multiprocessing is the time that Python's queue takes
// for a bare signal over ours for a whole request: two queues, a slot and the timing.
func BenchmarkHandOff(b *testing.B) {
	b.ReportAllocs()
	report, err := Run(b.Context(), Config{Requests: b.N, Stages: []Stage{{Do: nothing, Output: word}, {Do: nothing}}})
	b.StopTimer()
	if err != nil {
		b.Fatal(err)
	}
	python, err := exec.LookPath("python3")
	if err != nil || b.N < 100_000 {
		return
	}
	out, err := exec.CommandContext(b.Context(), python, "testdata/peer.py", strconv.Itoa(defaultQueueSize)).Output()
	if err != nil {
		b.Fatal(err)
	}
	seconds, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(seconds*1e9, "peer-ns/op")
	b.ReportMetric(seconds*report.Throughput, "x-multiprocessing")
}
