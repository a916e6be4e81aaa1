package format

import (
	"strings"

	"github.com/lockstep-sched/lockstep/tensor"
)

// People write a type or a reduction as their framework spells it. Members that
// mean the same must compare equal.

var reductions = map[string]tensor.Reduction{
	"add": tensor.Sum, "plus": tensor.Sum, "product": tensor.Prod, "mul": tensor.Prod, "multiply": tensor.Prod,
	"maximum": tensor.Max, "minimum": tensor.Min, "mean": tensor.Avg, "average": tensor.Avg,
}

// Reduction returns the usual name for one such as "SUM", "ReduceOp.SUM" or "ncclSum".
func Reduction(s string) tensor.Reduction {
	name := unqualified(s)
	if r, ok := reductions[name]; ok {
		return r
	}
	return tensor.Reduction(name)
}

// "float", "int" and "long" are as PyTorch, TensorFlow and NCCL have them. "i8" is
// left out, since it has 8 bits in MLIR and 64 in NumPy.
var dtypes = map[string]tensor.DType{
	"half": tensor.Float16, "f16": tensor.Float16, "fp16": tensor.Float16, "bf16": tensor.BFloat16,
	"float": tensor.Float32, "f32": tensor.Float32, "fp32": tensor.Float32,
	"double": tensor.Float64, "f64": tensor.Float64, "fp64": tensor.Float64,
	"s8": tensor.Int8, "u8": tensor.Uint8, "short": "int16", "s16": "int16", "i16": "int16", "u16": "uint16",
	"int": tensor.Int32, "s32": tensor.Int32, "i32": tensor.Int32, "u32": tensor.Uint32,
	"long": tensor.Int64, "s64": tensor.Int64, "i64": tensor.Int64, "u64": tensor.Uint64,
	"pred": "bool", "boolean": "bool", "c64": "complex64", "c128": "complex128",
	"f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2",
}

// DType returns NumPy's name for a type such as "torch.float32", "DT_FLOAT" or "fp32".
func DType(s string) tensor.DType {
	if t := tensor.DType(s); t == "" || t.Size() > 0 {
		return t
	}
	name := unqualified(s)
	if t, ok := dtypes[name]; ok {
		return t
	}
	return tensor.DType(name)
}

var libraries = []string{
	"torch.", "distributed.", "dist.", "c10d.", "tf.", "dtypes.", "distribute.", "reduceop.", "reduceop::",
	"jax.", "jnp.", "np.", "numpy.", "hvd.", "mpi.", "mpi_", "nccl", "dt_",
}

// unqualified returns a name in lower case, without those of the libraries before it.
func unqualified(s string) string {
	s = strings.ToLower(strings.TrimSpace(s))
	for cut := len(s) > len("prod"); cut; {
		cut = false
		for _, prefix := range libraries {
			if rest, ok := strings.CutPrefix(s, prefix); ok && rest != "" {
				s, cut = rest, true
			}
		}
	}
	return s
}
