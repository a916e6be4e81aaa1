package schedule

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/timing"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Hardware holds the figures from which Overlap and Simulate estimate the costs
// that a graph does not give. A field left zero takes its default, which is the
// same on every machine.
type Hardware struct {
	// Latency is what any op takes, however small. The default is 20 µs.
	Latency time.Duration
	// Bandwidth is the links' bus bandwidth, as nccl-tests reports it, in bytes
	// per second. The default is 25e9.
	Bandwidth float64
	// MemoryBandwidth is a device's, in bytes per second. The default is 1e12.
	MemoryBandwidth float64
	// FLOPS is the rate of products and convolutions. The default is 100e12.
	FLOPS float64
}

func (h Hardware) validate() error {
	if h.Latency < 0 {
		return fmt.Errorf("the latency is negative: %v", h.Latency)
	}
	names := []string{"bandwidth", "memory bandwidth", "rate of arithmetic"}
	for i, rate := range []float64{h.Bandwidth, h.MemoryBandwidth, h.FLOPS} {
		if rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0) {
			return fmt.Errorf("the %s must be a positive, finite number, not %v", names[i], rate)
		}
	}
	return nil
}

func (h Hardware) orDefault() timing.Hardware {
	return timing.Hardware{
		Latency: min(cmp.Or(h.Latency, 20*time.Microsecond), timing.Forever), Bandwidth: cmp.Or(h.Bandwidth, 25e9),
		MemoryBandwidth: cmp.Or(h.MemoryBandwidth, 1e12), FLOPS: cmp.Or(h.FLOPS, 100e12),
	}
}

const nothingToGoOn = "the graph gives no costs and no shapes, so there is nothing to go on"

// describeCosts says which of a model's costs were given and which assumed.
func (h Hardware) describeCosts(m *timing.Model) string {
	figures := h.orDefault()
	s := "costs: " + text.Count(m.Counts[timing.Given], "node") + " given"
	if n := m.Counts[timing.Estimated]; n > 0 {
		s += fmt.Sprintf("; %d estimated from shapes, for links of %v and %g GB/s, memory of %g GB/s, and %g TFLOP/s",
			n, figures.Latency, figures.Bandwidth/1e9, figures.MemoryBandwidth/1e9, figures.FLOPS/1e12)
	}
	if n := m.Counts[timing.Unknown]; n > 0 {
		s += fmt.Sprintf("; %d with neither cost nor shape, taken to be instant but for an op's latency", n)
	}
	return s
}
