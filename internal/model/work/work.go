// Package work knows how the op types of the frameworks spend their time. A graph
// in any format may use any framework's names, so this goes by the name alone.
package work

import (
	"strings"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A Kind is the way in which a type of node spends its time.
type Kind uint8

// The kinds.
const (
	Streaming Kind = iota // reads its inputs and writes its output
	Idle
	Product       // of its first two inputs
	BiasedProduct // of its second and third
	Convolution
)

var kinds = func() map[string]Kind {
	m := map[string]Kind{}
	for kind, types := range map[Kind]string{
		Idle: `identity identityn noop reshape squeeze expanddims stopgradient readvariableop shape switch merge
			enter exit nextiteration bitcast tuple get-tuple-element opt-barrier view _unsafe_view unsqueeze expand
			t detach getitem wait_tensor output`,
		Product:       "matmul batchmatmul batchmatmulv2 batchmatmulv3 dot mm bmm linear",
		BiasedProduct: "addmm baddbmm",
		Convolution:   "conv1d conv2d conv3d convolution",
	} {
		for name := range strings.FieldsSeq(types) {
			m[name] = kind
		}
	}
	return m
}()

// Of knows "MatMul" as well as "aten.mm.default" and "aten::mm".
func Of(nodeType string) Kind {
	separates := func(r rune) bool { return r == '.' || r == ':' }
	for part := range strings.FieldsFuncSeq(strings.ToLower(nodeType), separates) {
		if kind, ok := kinds[part]; ok {
			return kind
		}
	}
	return Streaming
}

// Flops counts the arithmetic of a product or a convolution, or returns 0.
func (w Kind) Flops(out tensor.Shape, in []tensor.Shape) float64 {
	if w == BiasedProduct && len(in) > 0 {
		w, in = Product, in[1:]
	}
	if len(in) < 2 || len(out) < 2 {
		return 0
	}
	columns := out[len(out)-1]
	if left, ok := in[0].Count(); ok && w == Product {
		// Each element of the left factor meets each column, however it is transposed.
		return 2 * float64(left) * float64(columns)
	}
	filter, ok := in[1].Count()
	if !ok || w != Convolution || len(in[1]) < 2 {
		return 0
	}
	channels := in[1][len(in[1])-1]
	if first := in[1][0]; first == out[1] && (first > channels || channels != columns) {
		channels = first // the layout that puts channels first
	}
	outputs, _ := out.Count()
	return 2 * float64(outputs) * float64(filter) / float64(max(channels, 1))
}
