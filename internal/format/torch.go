package format

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// torchKinds is searched in order, for a name without its underscores, since PyTorch
// spells one collective in many ways: all_gather, _allgather_base and so on.
var torchKinds = []struct {
	name string // of its function in torch.distributed
	kind graph.Kind
}{
	{"barrier", graph.Barrier}, {"reduce_scatter", graph.ReduceScatter}, {"all_reduce", graph.AllReduce},
	{"all_gather", graph.AllGather}, {"all_to_all", graph.AllToAll}, {"broadcast", graph.Broadcast},
	{"reduce", graph.Reduce}, {"gather", graph.Gather}, {"scatter", graph.Scatter},
	{"send", graph.Send}, {"recv", graph.Recv},
}

// TorchOp returns the kind of an op of PyTorch, and the one name that reports use for it.
// The kind is Compute if it is not known.
func TorchOp(spelled string) (kind graph.Kind, name string) {
	plain := strings.ToLower(strings.ReplaceAll(spelled, "_", ""))
	for _, k := range torchKinds {
		if strings.Contains(plain, k.kind.String()) {
			return k.kind, k.name
		}
	}
	return graph.Compute, spelled
}

var torchDTypes = map[string]tensor.DType{
	"Byte": tensor.Uint8, "Char": tensor.Int8, "Short": "int16", "Int": tensor.Int32, "Long": tensor.Int64,
	"Half": tensor.Float16, "Float": tensor.Float32, "Double": tensor.Float64,
	"ComplexHalf": "complex32", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}

// TorchDType returns the type that PyTorch's C++ calls by a name such as "Float".
func TorchDType(name string) tensor.DType {
	if dtype, ok := torchDTypes[name]; ok {
		return dtype
	}
	return tensor.DType(strings.ToLower(name))
}
