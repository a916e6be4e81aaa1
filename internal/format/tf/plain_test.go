package tf

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
)

// everything holds all that a graph says, but for the types and shapes of its nodes.
func everything(g *graph.Graph) []any {
	all := []any{g.Traits(), g.Groups(), g.Steps(), g.Outputs(), g.Notes()}
	for id := range graph.NodeID(g.Len()) {
		n := g.Node(id)
		n.DType, n.Shape = "", nil
		all = append(all, n, g.Op(id))
		for from, kind := range g.Inputs(id) {
			all = append(all, from, kind)
		}
	}
	return all
}

// Only a read that skips shapes takes the short way through a plain graph.
func TestPlainGraphsAreCopiedAsAnyOther(t *testing.T) {
	jobs := [][]string{
		{string(trainingStep(40, 0))},
		{nodes("a sum1 b; b X ^c; c sum2; d X a b ^c; e sum3 d group_size=4; f sum4 d merge_op=Max ^e")},
		{nodes(`v VariableV2; s sum1; v/Assign Assign v s; r Identity v; g sum2 r; h sum3 r`)},
		{nodes("x Placeholder shape=[2,3]; y Neg x; a sum1 y; z X; b sum2 z")},
		{`node { name: "x" op: "MatMul" attr { key: "_output_shapes" value { list { shape { dim { size: 7 } } } } } }` +
			nodes("y Neg x; a sum1 y")},
		// Each differs from the one before in one respect.
		{nodes(`a sum1; b sum2 T=DT_HALF; c sum3 T=DT_HALF group_key=2; d sum4 T=DT_HALF group_key=2 merge_op=Max
			e CollectiveBcastSend group_size=2 group_key=1 instance_key=5
			f CollectiveBcastRecv group_size=2 group_key=1 instance_key=6
			g HorovodAllgather; h HorovodAllreduce; i HorovodAllreduce num_tensors=2`), nodes("a sum1")},
	}
	for _, name := range []string{
		"blocksparse.*", "horovod.*", "init_and_train.*", "kinds_v?.*", "mwms.*", "pair_*", "race_v3.*", "nccl_ops.*",
	} {
		files := fixture(t, name)
		jobs = append(jobs, files, files[:1], files[len(files)-1:])
	}
	for i, files := range jobs {
		long, err := parse(format.Options{}, files...)
		check(t, err)
		short, err := parse(format.Options{SkipShapes: true}, files...)
		check(t, err)
		want, got := everything(long.Graph), everything(short.Graph)
		for j := range max(len(want), len(got)) {
			if j >= min(len(want), len(got)) || !reflect.DeepEqual(got[j], want[j]) {
				t.Fatalf("job %d: got %+v, want %+v", i, got[j:min(j+1, len(got))], want[j:min(j+1, len(want))])
			}
		}
	}
}

// Scanning has short cuts for nodes that are written as TensorFlow writes them, and are like an earlier one.
func TestFieldsOfAnyLengthInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	type field struct {
		num  int
		text string
	}
	var wire []byte
	var names, ops []string
	var inputs [][]graph.NodeID
	for v := range 3000 {
		name := fmt.Sprint(strings.Repeat("n", []int{1, 1, 1, 123, 200}[random.IntN(5)]), v)
		names, ops = append(names, name), append(ops, []string{"Neg", "Abs"}[random.IntN(2)])
		fields := []field{{pb.NodeName, name}, {pb.NodeOp, ops[v]}}
		for range min(v, random.IntN(3)) {
			fields = append(fields, field{pb.NodeInput, names[random.IntN(min(v, 5))]})
		}
		padding := strings.Repeat("p", []int{0, 0, 0, 20_000}[random.IntN(4)])
		fields = append(fields, field{pb.NodeDevice, "/device:GPU:0"},
			field{pb.NodeAttr, string(appendField(nil, 1, "T"+padding))})
		if v > 0 && random.IntN(2) == 0 {
			random.Shuffle(len(fields)-2, func(i, j int) { fields[i+2], fields[j+2] = fields[j+2], fields[i+2] })
		}
		if v > 0 && random.IntN(4) == 0 {
			random.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
		}
		var node []byte
		inputs = append(inputs, nil)
		for _, f := range fields {
			node = appendField(node, f.num, f.text)
			if f.num == pb.NodeInput {
				inputs[v] = append(inputs[v], graph.NodeID(slices.Index(names, f.text)))
			}
		}
		wire = appendField(wire, graphNode, node)
		if v%500 == 499 {
			wire = appendField(wire, graphLibrary, "")
		}
	}
	doc, err := parse(format.Options{SkipShapes: true}, string(wire))
	check(t, err)
	for id := range graph.NodeID(len(names)) {
		var got []graph.NodeID
		for from := range doc.Graph.Inputs(id) {
			got = append(got, from)
		}
		if n := doc.Graph.Node(id); n.Name != names[id] || n.Type != ops[id] || !slices.Equal(got, inputs[id]) {
			t.Fatalf("got %s %s of %v, want %s %s of %v", n.Type, n.Name, got, ops[id], names[id], inputs[id])
		}
	}
}

func TestNodesThatDifferInOneByteAreNotAlike(t *testing.T) {
	doc, err := parse(format.Options{SkipShapes: true}, nodes("a sum1 @/device:GPU:0; b sum1 @/device:GPU:1"))
	check(t, err)
	if a, b := doc.Graph.Rank(0), doc.Graph.Rank(1); a != 0 || b != 1 {
		t.Errorf("got ranks %d and %d, want 0 and 1", a, b)
	}
}
