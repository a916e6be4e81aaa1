package run_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// trainer returns one rank's graph: n gradients, each summed. It lists them from
// another start on each rank.
func trainer(rank, size, n int) *graph.Graph {
	var b graph.Builder
	world := graph.Group{Name: "world", Ranks: make([]int, size)}
	for i := range world.Ranks {
		world.Ranks[i] = i
	}
	group := b.AddGroup(world)
	for i := range n {
		key := fmt.Sprint((i + rank) % n)
		grad := b.Add(graph.Node{Name: "grad" + key, Type: "Grad", Rank: rank})
		op := graph.Op{Kind: graph.AllReduce, Group: group, Key: key, DType: tensor.Float32, Shape: tensor.Shape{}}
		b.AddEdge(grad, b.AddOp(graph.Node{Name: "sum" + key, Rank: rank}, op), graph.Data)
	}
	return must(b.Build())
}

func TestPeersTrainTogether(t *testing.T) {
	standin.Use(t, 4)
	for _, err := range each(store.NewMemory(), 3, func(peers run.Peers) error {
		g := trainer(peers.Rank, 3, 3)
		plan, err := run.Agree(t.Context(), g, peers, schedule.Options{})
		if err != nil {
			return err
		}
		j, err := run.Prepare(t.Context(), must(g.Apply(plan.Patch)),
			run.Options{Peers: &peers, Tensors: true, Kernels: map[string]run.Kernel{
				"Grad": func(_ context.Context, c *run.Call) error {
					c.Output = floats(float32(g.Name(c.Node)[4]-'0'), float32(c.Rank))
					return nil
				},
			}})
		if err != nil {
			return err
		}
		err = j.Step(t.Context())
		if got, want := show(j.Value(peers.Rank, 1)), fmt.Sprint([]int{3 * peers.Rank, 3}); err == nil && got != want {
			err = fmt.Errorf("rank %d got %s, want %s", peers.Rank, got, want)
		}
		return errors.Join(err, j.Close())
	}) {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestEveryPeerHearsOfAFailure(t *testing.T) {
	standin.Use(t, 4)
	fail := func(_ context.Context, c *run.Call) error {
		if c.Rank == 1 {
			return errors.New("out of data")
		}
		return nil
	}
	for want, opts := range map[string]run.Options{
		"wrong: sum":             {Replay: true},
		"on rank 1: out of data": {Replay: true, Kernels: map[string]run.Kernel{"Grad": fail}},
	} {
		for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
			opts := opts
			opts.Backend, opts.Peers = "nccl", &peers
			_, err := steps(t.Context(), trainer(peers.Rank, 2, 2), 1, opts)
			return err
		}) {
			wantError(t, err, want)
		}
	}
}

// A noIDStore refuses NCCL's IDs, and may die of them.
type noIDStore struct {
	store.Store
	dies bool
}

func (s noIDStore) Set(ctx context.Context, key string, value []byte) error {
	if !strings.Contains(key, "nccl/id") {
		return s.Store.Set(ctx, key, value)
	}
	if s.dies {
		_ = s.Close()
	}
	return errors.New("no room")
}

// The command exits 1 for these, as it does once steps run, and not 2.
func TestFaultsWhilePreparingAreNotTheUsers(t *testing.T) {
	standin.Use(t, 2)
	for _, dies := range []bool{false, true} {
		errs := each(noIDStore{store.NewMemory(), dies}, 2, func(peers run.Peers) error {
			_, err := steps(t.Context(), trainer(peers.Rank, 2, 1), 1, run.Options{Backend: "nccl", Peers: &peers})
			return err
		})
		if errors.Is(errs[0], meet.ErrPeer) != dies || !errors.Is(errs[1], meet.ErrPeer) {
			t.Errorf("the store dies %t: got %q", dies, errs)
		}
	}
}

func TestAStallNamesARankThatHasFinished(t *testing.T) {
	standin.Use(t, 2)
	finished := make(chan struct{})
	for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		// Only rank 0 has an op and times out, and it starts once rank 1 is done.
		timeout := []time.Duration{short, time.Hour}[peers.Rank]
		opts := run.Options{Backend: "nccl", Peers: &peers, Replay: true, Timeout: timeout}
		j, err := run.Prepare(t.Context(), trainer(peers.Rank, 2, 1-peers.Rank), opts)
		if err != nil {
			return err
		}
		if peers.Rank == 0 {
			<-finished
		}
		err = j.Step(t.Context())
		if peers.Rank == 1 {
			close(finished)
		}
		return errors.Join(err, j.Close())
	}) {
		wantError(t, err, "rank 0 waits in sum0 (key 0), on", "rank 1 has finished 1 step")
		wantFault(t, err, "hang", []int{1}, `"activity":"idle"`)
	}
}

func TestAgreeRefuses(t *testing.T) {
	for want, own := range map[string]func(rank int) *graph.Graph{
		"mismatch": func(rank int) *graph.Graph { return trainer(rank, 2, 1+rank) },
		// This one has a member that never came.
		"rank 2":                   func(rank int) *graph.Graph { return trainer(rank, 3, 1) },
		"is on rank 1":             func(rank int) *graph.Graph { return trainer(1-rank, 2, 2) },
		"the graph is for ranks 0": func(int) *graph.Graph { return twice(3, graph.Op{Kind: graph.Barrier}) },
	} {
		for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
			_, err := run.Agree(t.Context(), own(peers.Rank), peers, schedule.Options{})
			return err
		}) {
			wantError(t, err, want)
		}
	}
}

// Sizes that a summary lost would not be compared.
func TestSummariesKeepScalars(t *testing.T) {
	var summaries [][]byte
	for _, shape := range []tensor.Shape{{}, {2}} {
		summaries = append(summaries, must(run.Summarize(fed(graph.Op{Kind: graph.AllReduce, Key: "k", Shape: shape}))))
	}
	_, err := run.Accept(must(run.Decide(summaries, schedule.Options{}))[1])
	wantError(t, err, "mismatch")
}

func TestEdgesCannotCrossProcesses(t *testing.T) {
	var b graph.Builder
	op := graph.Op{Kind: graph.Barrier, Group: b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})}
	for _, op.Key = range []string{"a", "b"} {
		b.AddOp(graph.Node{Name: op.Key, Rank: 0}, op)
		b.AddOp(graph.Node{Name: op.Key, Rank: 1}, op)
	}
	b.AddEdge(0, 3, graph.Control)
	g := must(b.Build())
	for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		_, err := steps(t.Context(), g, 1, run.Options{Peers: &peers, Replay: true})
		return err
	}) {
		wantError(t, err, `node "b" of rank 1`, "no edge can cross processes")
	}
}

// BenchmarkAgree has ranks with 100 gradients each agree through a TCP store.
func BenchmarkAgree(b *testing.B) {
	for _, size := range []int{128, 1024} {
		b.Run(fmt.Sprint(size, "ranks"), func(b *testing.B) {
			server := must(store.Listen("127.0.0.1:0", store.ServerOptions{}))
			b.Cleanup(func() { _ = server.Close() })
			graphs, clients := make([]*graph.Graph, size), make([]store.Store, size)
			for rank := range size {
				graphs[rank] = trainer(rank, size, 100)
				clients[rank] = must(store.Dial(b.Context(), server.Addr().String()))
				b.Cleanup(func() { _ = clients[rank].Close() })
			}
			for b.Loop() {
				if err := errors.Join(each(nil, size, func(peers run.Peers) error {
					peers.Store = clients[peers.Rank]
					_, err := run.Agree(b.Context(), graphs[peers.Rank], peers, schedule.Options{})
					return err
				})...); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "us/rank")
		})
	}
}
