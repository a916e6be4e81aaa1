package tf

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
	"github.com/lockstep-sched/lockstep/schedule"
)

// trainingStep writes a graph of 20 nodes and 2 allreduces a layer, as TensorFlow
// lays out text. Unless perFunction is 0, each so many layers are a function.
func trainingStep(layers, perFunction int) []byte {
	var top, functions strings.Builder
	out, field, port := &top, "node", ""
	node := func(name, op string, attrs string, inputs ...string) string {
		fmt.Fprintf(out, "%s {\n  name: %q\n  op: %q\n", field, name, op)
		for _, in := range inputs {
			fmt.Fprintf(out, "  input: %q\n", in)
		}
		out.WriteString("  device: \"/device:GPU:0\"\n")
		for _, attr := range strings.Fields("T=DT_FLOAT " + attrs) {
			key, value, _ := strings.Cut(attr, "=")
			fmt.Fprintf(out, "  attr {\n    key: %q\n    value {\n      %s\n    }\n  }\n", key, attrValue(key, value))
		}
		out.WriteString("}\n")
		return name + port
	}
	x := node("input", "Placeholder", "")
	var calls, updates []string
	for i, outer := 0, ""; i < layers; i++ {
		if perFunction > 0 && i%perFunction == 0 {
			outer = node(fmt.Sprint("call", i), "StatefulPartitionedCall", fmt.Sprint("f=&f", i), x)
			calls = append(calls, "^"+outer)
			functions.WriteString("function {\n")
			out, field, port, x = &functions, "node_def", ":output:0", "x"
		}
		for k, part := range []string{"kernel", "bias"} {
			at := fmt.Sprintf("model/layer_%d/%s/", i, part)
			w, rate := node(at+"w", "VariableV2", "shape=[64,64]"), node(at+"rate", "Const", "value=1")
			h := node(at+"Relu", "Relu", "", node(at+"MatMul", "MatMul", "", x, node(at+"read", "Identity", "", w)))
			grad := node(at+"scale", "Mul", "", node(at+"grad", "MatMul", "", x, h), rate)
			sum := node(at+"allreduce", "CollectiveReduce",
				fmt.Sprint("group_size=8 group_key=1 merge_op=Add final_op=Id instance_key=", 2*i+k), grad)
			node(at+"update", "ApplyGradientDescent", "", w, rate, sum)
			if perFunction > 0 { // or else TensorFlow would prune it
				fmt.Fprintf(out, "control_ret { key: %q value: %[1]q }\n", at+"update")
				updates = append(updates, fmt.Sprintf("control_output: %q", at+"update"))
			}
			x = node(at+"out", "AddV2", "", x, h)
		}
		if perFunction > 0 && (i+1)%perFunction == 0 {
			fmt.Fprintf(out, "signature { name: 'f%d' input_arg { name: 'x' } output_arg { name: 'y' } %s }\n",
				i+1-perFunction, strings.Join(updates, " "))
			fmt.Fprintf(out, "ret { key: 'y' value: %q } }\n", x)
			out, field, port, x, updates = &top, "node", "", outer, nil
		}
	}
	if calls != nil {
		node("train", "NoOp", "", calls...)
	}
	return []byte(top.String() + "library {\n" + functions.String() + "}\n")
}

func benchmark(b *testing.B, run func(*testing.B, *format.Document)) {
	for _, c := range []struct {
		name                string
		layers, perFunction int
		text                bool
	}{
		{"flat", 5000, 0, false}, {"functions", 5000, 5, false}, {"text", 5000, 0, true}, {"million", 50000, 0, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			data := trainingStep(c.layers, c.perFunction)
			if !c.text {
				var err error
				data, err = prototext.Translate(data, graphSchema)
				check(b, err)
			}
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				doc, err := Format.Read([]format.File{{Name: "g", Data: data}}, format.Options{SkipShapes: true})
				check(b, err)
				run(b, doc)
			}
		})
	}
}

// BenchmarkRead reads 100,000 nodes: flat, spread over 1,000 functions,
// and as text; and then a million.
func BenchmarkRead(b *testing.B) { benchmark(b, func(*testing.B, *format.Document) {}) }

// BenchmarkRewrite also orders the same graphs, and makes the edits.
func BenchmarkRewrite(b *testing.B) { benchmark(b, rewriteDocument) }

func rewriteDocument(b *testing.B, doc *format.Document) {
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	check(b, err)
	_, err = doc.Edits(plan.Patch)
	check(b, err)
}

// BenchmarkFunctions rewrites the flat graph and the one in functions by turns.
func BenchmarkFunctions(b *testing.B) {
	var files [2][]byte
	var took [2]time.Duration
	for i, perFunction := range []int{0, 5} {
		var err error
		files[i], err = prototext.Translate(trainingStep(5000, perFunction), graphSchema)
		check(b, err)
	}
	for b.Loop() {
		for i, data := range files {
			runtime.GC()
			start := time.Now()
			doc, err := Format.Read([]format.File{{Name: "g", Data: data}}, format.Options{SkipShapes: true})
			check(b, err)
			rewriteDocument(b, doc)
			took[i] += time.Since(start)
		}
	}
	b.ReportMetric(took[1].Seconds()/took[0].Seconds(), "x-flat")
}
