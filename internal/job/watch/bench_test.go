//go:build unix

package watch

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/schedule"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkKeepUp follows the files of 4,096 ranks, each of which makes 200 calls a second in its tensor-parallel
// and data-parallel groups, from 40 places. One iteration is one second of the job. It reports the part of a core
// that the watcher needs, and the memory of the whole process, which holds the simulated ranks too.
func BenchmarkKeepUp(b *testing.B) {
	const ranks, rate, looks, places = 4096, 200, 8, 40
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s := &spool{dir: b.TempDir(), tails: map[string]*tail{}, askAfter: time.Hour}
	c := newCourt(live.Options{}, func(message string) { b.Fatal(message) })

	job := recordtest.NewJob(ranks, true)
	files, lengths := make([]*os.File, ranks), make([]int, ranks)
	ids := make([][places][2]uint32, ranks)
	write := func(rank int) {
		p := job.Ranks[rank]
		_, _ = files[rank].WriteAt(p.Data, int64(lengths[rank]))
		lengths[rank], p.Data = lengths[rank]+len(p.Data), nil
		_, _ = files[rank].WriteAt(binary.LittleEndian.AppendUint64([]byte(record.Magic), uint64(lengths[rank])), 0)
	}
	for rank, p := range job.Ranks {
		var tensor, data []int
		for i := range ranks {
			if i/8 == rank/8 {
				tensor = append(tensor, i)
			}
			if i%8 == rank%8 {
				data = append(data, i)
			}
		}
		groups := [2]int{p.Group(fmt.Sprint("t", rank/8), tensor...), p.Group(fmt.Sprint("d", rank%8), data...)}
		for i := range places {
			call := recordtest.Call{Group: groups[i%2], Line: i}
			call.Tensors = recordtest.Floats(i)
			ids[rank][i][0], ids[rank][i][1] = p.Define(call)
		}
		stem := filepath.Join(s.dir, p.ID)
		if err := os.WriteFile(stem+".alive", nil, 0o600); err != nil {
			b.Fatal(err)
		}
		files[rank], _ = os.Create(stem + ".0.rec")
		defer files[rank].Close()
		lengths[rank] = record.HeaderSize
		write(rank)
	}
	s.poll(time.Now(), c.hear)

	var spent time.Duration
	calls := 0
	for b.Loop() {
		for range looks {
			job.Now += time.Second / looks
			for rank, p := range job.Ranks {
				for i := calls; i < calls+rate/looks; i++ {
					id := ids[rank][i%places]
					p.Data = record.AppendCall(p.Data, id[0], id[1], 0, int32(i/places), job.Now)
					p.Data = record.AppendMark(p.Data, record.Wait, 0, 0, job.Now)
					p.Data = record.AppendMark(p.Data, record.Done, 0, live.Queued, job.Now)
				}
				write(rank)
			}
			calls += rate / looks
			start := cpuTime()
			s.poll(time.Now(), c.hear)
			c.check(job.Now)
			spent += cpuTime() - start
		}
	}
	if report, _ := c.close(); report.Verdict != schedule.Safe || report.Collectives != calls*ranks {
		b.Fatal(report)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(spent.Seconds()/float64(b.N), "cores")
	b.ReportMetric(float64(memory.Sys)/1e6, "MB")
}
