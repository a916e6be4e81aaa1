package joblog_test

import (
	"bufio"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/schedule"
)

var (
	logSize = flag.Int64("log.size", 256<<20, "the bytes of each log that is timed")
	logDir  = flag.String("log.dir", "", "keep the logs that are timed in this `directory`")
)

const benchRanks = 1024

// counter counts what is written through it.
type counter struct {
	io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.n += int64(len(p))
	return c.Writer.Write(p)
}

func writeInit(w io.Writer) {
	for rank := range benchRanks {
		fmt.Fprint(w, initLine(rank, "0x55d1c7d51b20", rank, benchRanks, "0x6b1f0c9d22e47a53"))
	}
}

// writeChatter writes a job's ordinary output, and then the timeouts of a job in which rank 700 differs.
func writeChatter(w *counter, size int64) {
	writeInit(w)
	random := rand.New(rand.NewPCG(1, 2))
	for step := 0; w.n < size; step++ {
		for rank := range benchRanks {
			switch fmt.Fprintf(w, "%4d: ", rank); random.IntN(4) {
			case 0:
				fmt.Fprintf(w, "2025-03-11 14:22:07,%03d INFO [trainer.py:412] step %d | loss %.4f | lr 3.0e-04 | "+
					"grad_norm %.3f | tokens/s 11892 | memory 71.2GiB\n", step%1000, step, random.Float64(),
					random.Float64())
			case 1:
				fmt.Fprintf(w, "\r %2d%%|███▏      | %d/50000 [21:40<48:14,  8.39s/it]\n", step%100, step)
			case 2:
				fmt.Fprintf(w, "{'loss': %.4f, 'learning_rate': 2.04e-06, 'epoch': 0.01, 'rank': %d}\n",
					random.Float64(), rank)
			default:
				fmt.Fprintf(w, "[rank%d]: /opt/conda/lib/python3.12/site-packages/torch/utils/checkpoint.py:91: "+
					"UserWarning: None of the inputs have requires_grad=True. Gradients will be None\n", rank)
			}
		}
	}
	for rank := range benchRanks {
		op := "ALLREDUCE"
		if rank == 700 {
			op = "BROADCAST"
		}
		fmt.Fprint(w, timedOut(rank, 5120, op))
	}
}

// writeCalls writes nothing but calls. Rank 700's last is another size.
func writeCalls(w *counter, size int64) {
	writeInit(w)
	for step, last := 0, false; !last; step++ {
		last = w.n >= size
		for rank := range benchRanks {
			count := 4096 << (step % 7)
			if last && rank == 700 {
				count++
			}
			fmt.Fprint(w, callLine(rank, "0x55d1c7d51b20", benchRanks, []string{"AllGather", "AllReduce"}[step%2],
				count, 0))
		}
	}
}

// BenchmarkVerify reports how many times as long as `grep -c NCCL` a verdict takes.
func BenchmarkVerify(b *testing.B) {
	for name, write := range map[string]func(*counter, int64){"chatter": writeChatter, "calls": writeCalls} {
		b.Run(name, func(b *testing.B) {
			path := filepath.Join(cmp.Or(*logDir, b.TempDir()), name+".log")
			f, err := os.Create(path)
			if err != nil {
				b.Fatal(err)
			}
			buffered := bufio.NewWriter(f)
			write(&counter{Writer: buffered}, *logSize)
			if err := errors.Join(buffered.Flush(), f.Close()); err != nil {
				b.Fatal(err)
			}
			b.SetBytes(*logSize)
			var peer time.Duration
			for b.Loop() {
				set, err := graphfile.Read(path)
				if err != nil {
					b.Fatal(err)
				}
				report, err := schedule.Verify(set.Graph(), schedule.Options{})
				if err != nil || len(report.Suspects) != 1 || report.Suspects[0].Rank != 700 {
					b.Fatal(report, err)
				}
				b.StopTimer()
				start := time.Now()
				if _, err := exec.Command("grep", "-c", "NCCL", path).Output(); err != nil {
					b.Skip(err)
				}
				peer += time.Since(start)
				b.StartTimer()
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(b.Elapsed())/float64(peer), "x-grep")
			b.ReportMetric(float64(memory.Sys>>20), "MB-held")
		})
	}
}
