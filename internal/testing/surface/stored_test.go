package surface

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/kvstore"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// stored holds one file of each format, as version 1 of it was written.
// These files never change: a new version gets a folder of its own.
const stored = "testdata/stored/v1/"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestStoredGraphsOpenWhole(t *testing.T) {
	for _, name := range []string{"job.json", "drawing.dot"} {
		g := must(graphfile.Read(stored + name)).Graph()
		report := must(schedule.Verify(g, schedule.Options{}))
		if report.Verdict != schedule.Safe || report.Nodes != 10 || report.Collectives != 8 || g.NumEdges() != 7 {
			t.Errorf("%s has %d edges: %v", name, g.NumEdges(), report)
		}
		ids := map[string]graph.NodeID{}
		for id := range graph.NodeID(g.Len()) {
			if g.Rank(id) == 0 {
				ids[g.Name(id)] = id
			}
		}
		sum, out := g.Op(ids["sum"]), g.Op(ids["out"])
		if g.Node(ids["grad"]).Cost != 120*time.Microsecond || !g.Awaits(ids["update"], ids["sum"]) ||
			g.Op(ids["cast"]).Root != 1 ||
			sum.DType != tensor.Float32 || sum.Reduce != tensor.Sum || !slices.Equal(sum.Shape, tensor.Shape{2, 4}) ||
			out.Key != "ping" || out.Peer != 1 || out.Batch == 0 || out.Batch != g.Op(ids["in"]).Batch {
			t.Errorf("%s has lost a field", name)
		}
	}
}

func TestStoredSummariesOpenWhole(t *testing.T) {
	g := must(graphfile.Read("testdata/racy.json")).Graph()
	want := must(schedule.Serialize(g, schedule.Options{}))
	for _, name := range []string{"file.summary", "graph.summary"} {
		summary := must(os.ReadFile(stored + name))
		answers := must(run.Decide([][]byte{summary, summary}, schedule.Options{}))
		if got := must(run.Accept(answers[1])); !got.Proved || got.Digest != want.Digest {
			t.Errorf("%s gives %v, want %v", name, got, want)
		}
	}
}

func TestStoredFileStoreOpensWhole(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(path, must(os.ReadFile(stored+"filestore")), 0o600); err != nil {
		t.Fatal(err)
	}
	s := must(store.OpenFile(ctx, path, 0))
	defer s.Close()
	id, count := must(s.Get(ctx, "id")), must(s.Add(ctx, "count", 0))
	if string(id) != "a\x00b" || count != 42 || must(s.Check(ctx, "gone")) {
		t.Errorf("got %q and %d", id, count)
	}
}

func TestStoredTensorsOpenWhole(t *testing.T) {
	s := kvstore.New()
	if err := s.Load(stored + "tensors.safetensors"); err != nil {
		t.Fatal(err)
	}
	rows := must(tensor.View[float32](must(s.Pull("embedding", []int64{0, 1, 2}))))
	step := must(tensor.View[int64](must(s.Pull("step", []int64{0}))))
	policy := must(s.Meta("embedding")).Policy
	if !slices.Equal(rows, []float32{1, 2, 3, 4, 5, 6.5}) || step[0] != 7 || policy.Name() != "node~word" ||
		!slices.Equal(policy.Sizes(), []int64{1, 2}) {
		t.Errorf("got %v, %v and %v", rows, step, policy)
	}
}
