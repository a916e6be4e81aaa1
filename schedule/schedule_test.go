package schedule_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A sketch builds graphs tersely. Its first group holds every rank.
type sketch struct {
	graph.Builder
	scope graph.ScopeID
}

func upTo(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

func newSketch(ranks int) *sketch {
	s := &sketch{}
	s.AddGroup(graph.Group{Name: "world", Ranks: upTo(ranks), ReusesKeys: true})
	return s
}

func (s *sketch) op(rank int, name string, op graph.Op, after ...graph.NodeID) graph.NodeID {
	id := s.AddOp(graph.Node{Name: name, Rank: rank, Scope: s.scope}, op)
	for _, from := range after {
		if from != graph.None {
			s.AddEdge(from, id, graph.Data)
		}
	}
	return id
}

func (s *sketch) compute(rank int, name string, after ...graph.NodeID) graph.NodeID {
	return s.op(rank, name, graph.Op{}, after...)
}

func (s *sketch) sum(rank int, key string, after ...graph.NodeID) graph.NodeID {
	return s.op(rank, key, graph.Op{Kind: graph.AllReduce, Key: key}, after...)
}

func (s *sketch) graph(t *testing.T) *graph.Graph {
	t.Helper()
	g, err := s.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func verify(t *testing.T, g *graph.Graph, opts schedule.Options) *schedule.Report {
	t.Helper()
	report, err := schedule.Verify(g, opts)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect checks a verdict, and that the report holds each of some phrases.
func expect(t *testing.T, g *graph.Graph, opts schedule.Options, want schedule.Verdict, phrases ...string) {
	t.Helper()
	r := verify(t, g, opts)
	lacking := func(phrase string) bool { return !strings.Contains(r.String(), phrase) }
	if r.Verdict != want || slices.ContainsFunc(phrases, lacking) {
		t.Errorf("want %s with %q, got:\n%v", want, phrases, r)
	}
}

// serialize returns the plan, its edges as "from>to", and the graph with them.
func serialize(t *testing.T, g *graph.Graph, opts schedule.Options) (*schedule.Plan, []string, *graph.Graph) {
	t.Helper()
	plan, err := schedule.Serialize(g, opts)
	if err != nil {
		t.Fatal(err)
	}
	var edges []string
	for _, e := range plan.Patch {
		edges = append(edges, g.Name(e.From)+">"+g.Name(e.To))
	}
	patched, err := g.Apply(plan.Patch)
	if err != nil {
		t.Fatal(err)
	}
	return plan, edges, patched
}

var defaults schedule.Options

func TestMessagesFoldRanksAndNameTheFirstFault(t *testing.T) {
	sizes, swapped := newSketch(1024), newSketch(1024)
	for rank := range 1024 {
		last, keys := graph.None, []string{"a", "b"}
		for step := 10; step > 0; step-- {
			size := int64(8)
			if rank == 1023 && step <= 7 {
				size = 9
			}
			key := fmt.Sprint("sum", step)
			op := graph.Op{Kind: graph.AllReduce, Key: key, DType: tensor.Int8, Shape: tensor.Shape{size}}
			last = sizes.op(rank, key, op, last)
		}
		if rank == 700 {
			slices.Reverse(keys)
		}
		swapped.sum(rank, keys[1], swapped.sum(rank, keys[0]))
	}
	expect(t, sizes.graph(t), defaults, schedule.Mismatch,
		"ranks 0-1022: sum7, allreduce of int8[8]\n  rank 1023: sum7, allreduce of int8[9]", "first of 7 faults")
	expect(t, swapped.graph(t), defaults, schedule.Deadlock,
		"ranks 0-699, 701-1023 issue a before b", "rank 700 issues b before a",
		"equal sizes corrupt data and do not hang")
}

func TestMatchingWithoutKeys(t *testing.T) {
	for _, c := range []struct {
		names   [2]string
		chained bool
		want    schedule.Verdict
		phrase  string
	}{
		{[2]string{"d0/a d0/b", "d1/b d1/a"}, false, schedule.Racy, "same name"},
		{[2]string{"d0/a d0/b", "d1/b d1/a"}, true, schedule.Deadlock, "issues d1/b before d1/a"},
		{[2]string{"a b", "c d"}, true, schedule.Safe, "a swap of two that look alike would go unseen"},
		{[2]string{"a b", "c d"}, false, schedule.Unknown, "Tag them"},
		{[2]string{"a a", "a a"}, false, schedule.Unknown, "Tag them"},
		{[2]string{"d0/a d0/b", "d1/b"}, false, schedule.Mismatch, "rank 1 never joins d0/a"},
	} {
		s := newSketch(2)
		for rank, names := range c.names {
			last := graph.None
			for name := range strings.FieldsSeq(names) {
				id := s.op(rank, name, graph.Op{Kind: graph.AllReduce}, last)
				if c.chained {
					last = id
				}
			}
		}
		expect(t, s.graph(t), defaults, c.want, c.phrase)
	}
}

func TestBroadcastNeedsOneRoot(t *testing.T) {
	for roots, want := range map[[2]int]schedule.Verdict{
		{0, graph.OtherRank}: schedule.Safe, {graph.NoRank, graph.NoRank}: schedule.Safe,
		{0, 1}: schedule.Mismatch, {graph.OtherRank, graph.OtherRank}: schedule.Mismatch,
		{1, graph.OtherRank}: schedule.Mismatch,
	} {
		s := newSketch(2)
		for rank, root := range roots {
			s.op(rank, "cast", graph.Op{Kind: graph.Broadcast, Root: root})
		}
		expect(t, s.graph(t), defaults, want)
	}
}

func TestHarmlessGapsAreSafeUntilTheBudgetEnds(t *testing.T) {
	s := newSketch(3)
	var hub []graph.NodeID
	last := [3]graph.NodeID{graph.None, graph.None, graph.None}
	for round := range 200 {
		var sends []graph.NodeID
		for peer := 1; peer <= 2; peer++ {
			key := fmt.Sprint("x", round)
			send := graph.Op{Kind: graph.Send, Peer: peer, Key: key}
			sends = append(sends, s.op(0, fmt.Sprint(key, "to", peer), send, hub...))
			last[peer] = s.op(peer, key, graph.Op{Kind: graph.Recv, Key: key}, last[peer])
		}
		hub = sends
	}
	// An edge between ranks leaves the proof to the search.
	s.compute(1, "tie", last[1], last[2])
	g := s.graph(t)
	expect(t, g, defaults, schedule.Safe) // of 2^200 runs
	expect(t, g, schedule.Options{Budget: 1}, schedule.Unknown, "A rewrite would settle it")
}

func TestBatchMembersMayNotDependOnEachOther(t *testing.T) {
	s := newSketch(2)
	send := s.op(0, "out", graph.Op{Kind: graph.Send, Peer: 1, Batch: 1})
	s.op(0, "in", graph.Op{Kind: graph.Recv, Peer: 1, Batch: 1}, s.compute(0, "between", send))
	var fault *graph.NodeError
	if _, err := schedule.Verify(s.graph(t), defaults); !errors.As(err, &fault) || fault.Node.Name != "in" {
		t.Errorf("got %v", err)
	}
}

func TestPolicies(t *testing.T) {
	s := newSketch(1)
	s.sum(0, "2", s.compute(0, "slow", s.compute(0, "slower")))
	s.sum(0, "10")
	s.sum(0, "9")
	g := s.graph(t)
	orders := map[schedule.Policy][]string{schedule.Wave: {"9", "10", "2"}, schedule.Key: {"2", "9", "10"}}
	for policy, want := range orders {
		if plan, _, _ := serialize(t, g, schedule.Options{Policy: policy}); !slices.Equal(plan.Order, want) {
			t.Errorf("%s gives %v, want %v", policy, plan.Order, want)
		}
	}
}

func TestEdgesNeverMakeAStepRunMore(t *testing.T) {
	job := func(steps ...string) *graph.Graph {
		s, targets := newSketch(2), map[string][]graph.NodeID{}
		for rank := range 2 {
			a, b, loss, norm := s.sum(rank, "a"), s.sum(rank, "b"), s.sum(rank, "loss"), s.sum(rank, "norm")
			own := map[string][]graph.NodeID{"train": {a, b, loss}, "metric": {loss, norm}, "both": {b, norm}}
			for step, ids := range own {
				targets[step] = append(targets[step], ids...)
			}
		}
		for _, step := range steps {
			s.AddStep(step, targets[step]...)
		}
		return s.graph(t)
	}
	plan, edges, patched := serialize(t, job("train", "metric"), defaults)
	want := []string{"loss>a", "loss>a", "a>b", "a>b", "loss>norm", "loss>norm"}
	if !slices.Equal(edges, want) || !plan.Proved {
		t.Errorf("got %v, %q", edges, plan.Warnings)
	}
	expect(t, patched, defaults, schedule.Safe)

	plan, _, patched = serialize(t, job("train", "metric", "both"), defaults)
	if plan.Proved || !strings.Contains(strings.Join(plan.Warnings, "\n"), "step both keeps 2 pairs unordered") {
		t.Errorf("got %q", plan.Warnings)
	}
	expect(t, patched, defaults, schedule.Racy, "in step")
}

func TestChainMovesEdgesOnlyToPrivateProducers(t *testing.T) {
	s := newSketch(1)
	shared := s.compute(0, "shared")
	s.sum(0, "a", shared)
	s.sum(0, "b", shared)
	s.sum(0, "c", s.compute(0, "own"))
	g := s.graph(t)
	for chain, want := range map[schedule.Chain][]string{
		schedule.Inputs: {"a>b", "shared>own"}, schedule.Both: {"a>b", "b>c", "shared>own"},
	} {
		plan, edges, _ := serialize(t, g, schedule.Options{Chain: chain})
		if !slices.Equal(edges, want) || plan.Proved != (chain == schedule.Both) {
			t.Errorf("%s gives %v, proved %v", chain, edges, plan.Proved)
		}
	}
}

func TestRecordedOrderIsTrustedAndPinned(t *testing.T) {
	s := newSketch(4)
	s.SetTraits(graph.Traits{SPMD: true})
	s.AddEdge(s.sum(0, "b"), s.sum(0, "a"), graph.Recorded)
	g := s.graph(t)
	expect(t, g, defaults, schedule.Safe)
	if plan, edges, _ := serialize(t, g, defaults); !slices.Equal(edges, []string{"b>a"}) || !plan.Proved {
		t.Errorf("got %v, %q", edges, plan.Warnings)
	}
}

func TestTraceThatStopsShort(t *testing.T) {
	for _, stuck := range []int{2, 3} {
		s := newSketch(3)
		s.SetTraits(graph.Traits{Prefix: true})
		for rank := range stuck {
			group := s.AddGroup(graph.Group{Name: fmt.Sprint("pair", rank), Ranks: []int{rank, (rank + 1) % 3}})
			s.op(rank, "sum", graph.Op{Kind: graph.AllReduce, Group: group, Key: "1", Async: true})
		}
		if stuck == 3 {
			expect(t, s.graph(t), defaults, schedule.Deadlock, "3 ranks wait on each other")
		} else {
			expect(t, s.graph(t), defaults, schedule.Mismatch, "rank 2 never joins")
		}
	}
}

func TestSPMDMeshNeedsARingOfRanks(t *testing.T) {
	mesh := func(rows, columns int) *graph.Graph {
		var s sketch
		s.SetTraits(graph.Traits{SPMD: true})
		byRow, byColumn := make([][]int, rows), make([][]int, columns)
		for rank := range rows * columns {
			row, column := rank/columns, rank%columns
			byRow[row], byColumn[column] = append(byRow[row], rank), append(byColumn[column], rank)
		}
		s.op(0, "row", graph.Op{Kind: graph.AllGather, Group: s.AddGroup(graph.Group{Name: "rows", Parts: byRow})})
		across := s.AddGroup(graph.Group{Name: "columns", Parts: byColumn})
		s.op(0, "column", graph.Op{Kind: graph.AllReduce, Group: across})
		return s.graph(t)
	}
	expect(t, mesh(128, 128), defaults, schedule.Racy, "rank 129 may issue")
	expect(t, mesh(128, 128), schedule.Options{Model: schedule.Group}, schedule.Safe)
	expect(t, mesh(1, 8), defaults, schedule.Safe)
}

func TestSPMDTransfersAreCheckedRankByRank(t *testing.T) {
	shift := func(batch int, pairs ...[2]int) *graph.Graph {
		s := newSketch(3)
		s.SetTraits(graph.Traits{SPMD: true})
		for _, kind := range []graph.Kind{graph.Send, graph.Recv} {
			s.op(0, kind.String(), graph.Op{Kind: kind, Key: "x", Pairs: pairs, Batch: batch})
		}
		return s.graph(t)
	}
	ring := [][2]int{{0, 1}, {1, 2}, {2, 0}}
	expect(t, shift(0, ring[:2]...), defaults, schedule.Safe)
	expect(t, shift(1, ring...), defaults, schedule.Safe)
	expect(t, shift(0, ring...), defaults, schedule.Racy)
	// One graph cannot send first on some ranks and receive first on others.
	_, err := schedule.Serialize(shift(0, ring...), defaults)
	if err == nil || !strings.HasPrefix(err.Error(), "found no order") {
		t.Errorf("got %v", err)
	}
}

func TestDoubtsRuleOutSafe(t *testing.T) {
	s := newSketch(1)
	fetched, other := s.sum(0, "a"), s.sum(0, "b")
	s.AddStep("a", fetched)
	s.Annotate(graph.Note{Kind: graph.Deadlock, Text: "concerns no step", Nodes: []graph.NodeID{other}})
	s.Annotate(graph.Note{Kind: graph.Doubt, Text: "the file is cut short"})
	g := s.graph(t)
	expect(t, g, defaults, schedule.Unknown, "cut short")
	if plan, _, _ := serialize(t, g, defaults); plan.Proved {
		t.Error("a doubtful graph was proved safe")
	}
}

// Each conditional may launch nothing, so each op must be ordered against all
// that came before. That must take one edge for each, not one for each pair.
func TestManyOptionalCollectives(t *testing.T) {
	const n = 2000
	s := newSketch(2)
	s.SetTraits(graph.Traits{SPMD: true})
	for i := range n {
		s.scope = 0
		enter, exit, cond := s.compute(0, "enter"), s.compute(0, "exit"), s.AddScope(graph.Scope{Kind: graph.Cond})
		s.SetPorts(cond, graph.Ports{Enter: enter, Return: graph.None, Exit: exit})
		s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
		s.AddEdge(s.sum(0, fmt.Sprint(i), enter), exit, graph.Control)
		s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
		s.AddEdge(s.compute(0, "skip", enter), exit, graph.Control)
	}
	_, edges, patched := serialize(t, s.graph(t), defaults)
	if len(edges) != n-1 || edges[0] != "exit>enter" {
		t.Errorf("got %d edges, from %v", len(edges), edges[0])
	}
	expect(t, patched, defaults, schedule.Safe)
}

func TestDeepChain(t *testing.T) {
	const depth = 1_000_000
	s := newSketch(1)
	s.Grow(depth, 2, depth)
	last := s.sum(0, "first")
	for range depth {
		last = s.compute(0, "step", last)
	}
	s.sum(0, "last", last)
	if plan, edges, _ := serialize(t, s.graph(t), defaults); len(edges) > 0 || !plan.Proved {
		t.Errorf("got %v", edges)
	}
}
