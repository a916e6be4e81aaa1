package format

import (
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for want, spellings := range map[string]string{
		"sum": "sum SUM Add ncclSum MPI_SUM dist.ReduceOp.SUM tf.distribute.ReduceOp.SUM",
		"avg": "AVG mean hvd.Average", "prod": "PRODUCT mul", "max": "Maximum", "my.sum": "My.Sum",
	} {
		for s := range strings.FieldsSeq(spellings) {
			if got := Reduction(s); string(got) != want {
				t.Errorf("%s is %s, not %s", s, got, want)
			}
		}
	}
	for want, spellings := range map[string]string{
		"float32": "Float32 fp32 f32 torch.float DT_FLOAT ncclFloat32 jax.numpy.float32",
		"float16": "half FP16", "bfloat16": "BF16 torch.bfloat16", "int64": "long s64", "i8": "i8",
	} {
		for s := range strings.FieldsSeq(spellings) {
			if got := DType(s); string(got) != want {
				t.Errorf("%s is %s, not %s", s, got, want)
			}
		}
	}
}
