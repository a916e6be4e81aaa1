package host_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/backendtest"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/backend/host"
	"github.com/lockstep-sched/lockstep/tensor"
)

func open(_ context.Context, c backend.Config) (backend.Job, error) { return host.Open(c) }

func TestConformance(t *testing.T) {
	for _, world := range []int{2, 5} {
		t.Run(fmt.Sprint(world, " ranks"), func(t *testing.T) {
			t.Parallel()
			s := backendtest.Subject{Open: open, World: world}
			s.Run(t)
			s.RunHangs(t)
		})
	}
}

// One goroutine drives every rank, and waits only for the last: the instances
// before it have nobody to help them along.
func TestProgressNeedsNoWaiter(t *testing.T) {
	const world, count = 40, 50000
	c := backend.Config{World: world}
	for r := range world - 1 {
		c.Groups = append(c.Groups, []int{r, r + 1})
	}
	job, err := host.Open(c)
	if err != nil {
		t.Fatal(err)
	}
	defer job.Close()
	var (
		buf    backend.Buffer
		ticket backend.Ticket
	)
	for r := range world {
		buf, _ = job.Alloc(r, count)
		_ = buf.Write([]byte{byte(r + 7)})
		for g := max(r-1, 0); g <= min(r, world-2); g++ {
			op := backend.Op{
				Kind: backend.Broadcast, Group: g, Peer: g, DType: tensor.Uint8, Count: count, In: buf, Out: buf,
			}
			if ticket, err = job.Lane(r, g).Issue([]backend.Op{op}); err != nil {
				t.Fatal(err)
			}
		}
	}
	got := []byte{0}
	if err := job.Lane(world-1, world-2).Wait(t.Context(), ticket); err != nil || buf.Read(got) != nil || got[0] != 7 {
		t.Errorf("the last rank got %d, %v; want rank 0's 7", got[0], err)
	}
}

func TestBadConfig(t *testing.T) {
	for want, c := range map[string]backend.Config{
		"at least one rank":        {},
		"outside a world of 2":     {World: 2, Groups: [][]int{{0, 2}}},
		"listed twice":             {World: 2, Groups: [][]int{{1, 1}}},
		"group 0: no rank":         {World: 2, Groups: [][]int{{}}},
		"all ranks in one process": {World: 2, Local: []int{1}},
	} {
		if _, err := host.Open(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func BenchmarkAllReduce(b *testing.B) {
	for _, world := range []int{2, 16} {
		for _, size := range []int{4 << 10, 1 << 20, 128 << 20 / world} {
			b.Run(fmt.Sprintf("ranks=%d/bytes=%d", world, size), func(b *testing.B) {
				c := bench.Config(world, nil)
				job, err := host.Open(c)
				if err != nil {
					b.Fatal(err)
				}
				defer job.Close()
				for b.Loop() {
					results, err := bench.AllReduce(b.Context(), job, c, []int{size})
					if err != nil || results[0].Wrong > 0 {
						b.Fatal(results, err)
					}
					b.ReportMetric(results[0].TimeUS*1e3, "ns/op")
				}
			})
		}
	}
}
