package worker

import (
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

func TestCollectivesOnStandInNCCL(t *testing.T) {
	standin.Use(t, 3)
	r := newRig(t, Options{Backend: "nccl", CPUs: 3})
	r.do(crossed("f", false), op(inline, "f", 0, nil, vector(1), vector(10))).is(t, "[[2] [20] [2] [20]]")
	r.do(reduce(2, 2, 1, 1, 2), reduce(0, 2, 1, 3, 4)).is(t, "[[4 6] [4 6]]")
}
