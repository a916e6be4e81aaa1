package schedule

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/timing"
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
		Latency:   min(cmp.Or(h.Latency, 20*time.Microsecond), timing.Forever),
		Bandwidth: cmp.Or(h.Bandwidth, 25e9), MemoryBandwidth: cmp.Or(h.MemoryBandwidth, 1e12),
		FLOPS: cmp.Or(h.FLOPS, 100e12),
	}
}
