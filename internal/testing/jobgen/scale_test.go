package jobgen

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/schedule"
)

// BenchmarkScale runs jobs with 2,000 ops on each rank of an inner stage, from
// the file's bytes to the result. The x-json metric is the time over that which
// encoding/json takes to decode the same job into any, and x-128 over that of the
// same task on 128 ranks. Use -benchtime 1x; the peer needs about 4 GB.
func BenchmarkScale(b *testing.B) {
	small := map[string]time.Duration{}
	for _, j := range []Job{{Data: 2}, {Data: 16}} {
		j.Tensor, j.Pipeline, j.Microbatches, j.Chunks, j.Layers = 8, 8, 100, 1, 8
		b.Run(fmt.Sprint("ranks=", j.Ranks()), func(b *testing.B) {
			racy := written(j.Write)
			peer := sync.OnceValue(func() time.Duration {
				runtime.GC()
				var v any
				start := time.Now()
				err := json.Unmarshal(racy, &v)
				return must(time.Since(start), err)
			})
			task := func(name string, input func() []byte, run func(*testing.B, []byte)) {
				b.Run(name, func(b *testing.B) {
					data, peer := input(), peer()
					runtime.GC()
					b.SetBytes(int64(len(data)))
					for b.Loop() {
						run(b, data)
					}
					each := b.Elapsed() / time.Duration(b.N)
					b.ReportMetric(float64(each)/float64(peer), "x-json")
					if j.Ranks() == 128 {
						small[name] = each
					} else if small[name] > 0 {
						b.ReportMetric(float64(each)/float64(small[name]), "x-128")
					}
				})
			}
			asWritten := func() []byte { return racy }
			with := func(fault Fault) func() []byte {
				j := j
				j.Fault = fault
				return func() []byte { return written(j.Write) }
			}
			task("read", asWritten, func(_ *testing.B, data []byte) { must(graphfile.Parse("job", data)) })
			task("verify-racy", asWritten, finds(schedule.Racy))
			task("verify-safe", func() []byte { return rewritten(racy, schedule.Options{}) }, finds(schedule.Safe))
			task("rewrite", asWritten, rewrites)
			task("find-size", with(Size), finds(schedule.Mismatch))
			task("find-swap", with(Swap), finds(schedule.Deadlock))
		})
	}
}

func finds(want schedule.Verdict) func(*testing.B, []byte) {
	return func(b *testing.B, data []byte) {
		if report := verify(data); report.Verdict != want {
			b.Fatalf("want %s, got %v", want, report)
		}
	}
}

func rewrites(b *testing.B, data []byte) {
	if err := rewrite(io.Discard, data, schedule.Options{}); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkSPMD verifies and rewrites one graph of 20,000 collectives. The x-8
// metric is the time over that on 8 ranks.
func BenchmarkSPMD(b *testing.B) {
	var small time.Duration
	for _, ranks := range []int{8, 16384} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) {
			data := written(func(w io.Writer) error { return WriteSPMD(w, ranks, 20_000) })
			for b.Loop() {
				finds(schedule.Racy)(b, data)
				rewrites(b, data)
			}
			each := b.Elapsed() / time.Duration(b.N)
			if ranks == 8 {
				small = each
			} else if small > 0 {
				b.ReportMetric(float64(each)/float64(small), "x-8")
			}
		})
	}
}
