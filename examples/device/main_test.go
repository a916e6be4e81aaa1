package main

import (
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

func TestSumInPlace(t *testing.T) {
	standin.Use(t, 3)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "1000")
	for ranks := 1; ranks <= 3; ranks++ {
		if err := sumInPlace(t.Context(), ranks); err != nil {
			t.Errorf("%d ranks: %v", ranks, err)
		}
	}
}

func TestExpectCanFail(t *testing.T) {
	standin.Use(t, 1)
	var own framework
	defer own.close()
	if _, err := own.malloc(0, []float32{1, 2}); err != nil || own.expect(1) == nil {
		t.Errorf("a wrong element passed, or malloc gave %v", err)
	}
}
