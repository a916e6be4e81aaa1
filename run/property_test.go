package run_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// randomJob returns a small job with several groups, transfers, batches and
// asynchronous ops, both as one graph and as a graph for each rank.
func randomJob(seed uint64) (whole *graph.Graph, own []*graph.Graph) {
	random := rand.New(rand.NewPCG(seed, 0))
	size := 2 + random.IntN(2)
	groups := []graph.Group{{Name: "world", Ranks: []int{0, 1, 2}[:size]}, {Name: "pair", Ranks: random.Perm(size)[:2]}}
	ops := make([][]graph.Op, size)
	for i := range 2 + random.IntN(3) {
		op := graph.Op{
			Key: fmt.Sprint("k", i), Group: graph.GroupID(random.IntN(2)), DType: tensor.Float32,
			Shape: tensor.Shape{6 << random.IntN(2)},
		}
		members := groups[op.Group].Ranks
		kinds := []graph.Kind{graph.AllReduce, graph.AllReduce, graph.Broadcast, graph.Barrier, graph.Send}
		op.Kind, op.Root = kinds[random.IntN(len(kinds))], members[0]
		if op.Kind == graph.Send {
			ends := random.Perm(len(members))
			from, to, recv := members[ends[0]], members[ends[1]], op
			op.Peer, recv.Kind, recv.Peer = to, graph.Recv, from
			ops[from], ops[to], members = append(ops[from], op), append(ops[to], recv), nil
		}
		for _, rank := range members {
			ops[rank] = append(ops[rank], op)
		}
	}
	build := func(ranks ...int) *graph.Graph {
		var b graph.Builder
		for _, g := range groups {
			b.AddGroup(g)
		}
		for _, rank := range ranks {
			addRank(&b, rank, slices.Clone(ops[rank]), rand.New(rand.NewPCG(seed, uint64(rank+1))))
		}
		return must(b.Build())
	}
	for rank := range size {
		own = append(own, build(rank))
	}
	return build(groups[0].Ranks...), own
}

func addRank(b *graph.Builder, rank int, ops []graph.Op, random *rand.Rand) {
	if random.IntN(4) == 0 {
		random.Shuffle(len(ops), func(i, j int) { ops[i], ops[j] = ops[j], ops[i] })
	}
	batched := len(ops) > 1 && random.IntN(4) == 0
	earlier := []graph.NodeID{b.Add(graph.Node{Name: "start", Rank: rank})}
	for i, op := range ops {
		if batched && i < 2 {
			op.Batch = 1
		}
		id := b.AddOp(graph.Node{Name: op.Key, Rank: rank}, op)
		for _, from := range earlier {
			if op.Batch == 0 && random.IntN(2) == 0 {
				b.AddEdge(from, id, graph.Control)
			}
		}
		earlier = append(earlier, id)
		if op.Batch == 0 && random.IntN(3) == 0 {
			done := b.Add(graph.Node{Name: op.Key + ".done", Rank: rank})
			b.SetDone(id, done)
			earlier = append(earlier, done)
		}
	}
}

// Runs and verdicts agree: what is safe ends well, a witness or a deadlock
// fails, and a rewrite cures a race.
func TestRunsBearOutVerdicts(t *testing.T) {
	backends(t, func(t *testing.T, backend string) {
		t.Setenv("LOCKSTEP_STANDIN_CONCURRENT", "1")
		seen := map[schedule.Verdict]int{}
		for seed := range uint64(map[string]int{"host": 150, "nccl": 30}[backend]) {
			g, _ := randomJob(seed)
			model := []schedule.Model{schedule.Device, schedule.Exclusive, schedule.Group}[seed%3]
			verdict := must(schedule.Verify(g, schedule.Options{Model: model})).Verdict
			seen[verdict]++
			opts := run.Options{Backend: backend, Model: model, Replay: true}
			if verdict != schedule.Safe {
				opts.Timeout = 20 * time.Millisecond
				if _, err := steps(t.Context(), g, 1, opts); !errors.Is(err, run.ErrHang) &&
					!errors.Is(err, run.ErrWrong) {
					t.Errorf("seed %d is %s, and its run gave %v", seed, verdict, err)
				}
				plan, err := schedule.Serialize(g, schedule.Options{Model: model})
				if err != nil {
					continue
				}
				g, opts.Timeout = must(g.Apply(plan.Patch)), 0
			}
			if _, err := steps(t.Context(), g, 3, opts); err != nil {
				t.Errorf("seed %d, %s under %s: %v", seed, verdict, model, err)
			}
		}
		if seen[schedule.Safe] == 0 || seen[schedule.Racy] == 0 || seen[schedule.Deadlock] == 0 {
			t.Errorf("the jobs lack a verdict: %v", seen)
		}
	})
}

// Agree gives what planning the whole job gives, however often one store is used.
func TestAgreeMatchesSerialize(t *testing.T) {
	s := store.NewMemory()
	for seed := range uint64(100) {
		whole, own := randomJob(seed)
		plan, refusal := schedule.Serialize(whole, schedule.Options{})
		if err := errors.Join(each(s, len(own), func(peers run.Peers) error {
			g := own[peers.Rank]
			part, err := run.Agree(t.Context(), g, peers, schedule.Options{})
			if refusal != nil || err != nil {
				if _, ok := errors.AsType[*schedule.Refusal](err); !ok || refusal == nil ||
					err.Error() != refusal.Error() {
					return fmt.Errorf("got %w, want %w", err, refusal)
				}
				return nil
			}
			got, want := edges(g, part, peers.Rank), edges(whole, plan, peers.Rank)
			if !slices.Equal(got, want) || part.Digest != plan.Digest || !part.Proved {
				return fmt.Errorf("got %v, want %v", got, want)
			}
			return nil
		})...); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func edges(g *graph.Graph, plan *schedule.Plan, rank int) (names []string) {
	for _, e := range plan.Patch {
		if g.Rank(e.To) == rank {
			names = append(names, g.Name(e.From)+" -> "+g.Name(e.To))
		}
	}
	return slices.Sorted(slices.Values(names))
}
