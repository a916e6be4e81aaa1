package gpu

import (
	"testing"

	"github.com/lockstep-sched/lockstep/nccl"
)

func TestSlowestLink(t *testing.T) {
	for far, want := range map[string]int{"NV18": 240, "NV2": 40, "SYS": 6, "?": 0} {
		gpus := []nccl.GPU{
			{Links: []string{"X", "NV12", far}}, {Links: []string{"NV12", "X", "NV12"}},
			{Links: []string{far, "NV12", "X"}},
		}
		if _, got, err := SlowestLink(gpus); got != want || (err != nil) != (want == 0) {
			t.Errorf("with %s: got %d, %v; want %d", far, got, err, want)
		}
	}
	if _, _, err := SlowestLink([]nccl.GPU{{Links: []string{"X"}}}); err == nil {
		t.Error("one GPU has a link")
	}
}
