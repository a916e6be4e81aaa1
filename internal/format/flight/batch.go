package flight

import "github.com/lockstep-sched/lockstep/internal/model/trace"

// joinBatches finds what NCCL launched together: a run of one group's entries with one
// sequence number, as in "send 7, recv 7, coalesced 7". The last of those is a marker,
// which launches nothing, and alone says whether the batch has finished.
func joinBatches(t *trace.Trace, markers []int) {
	var dropped []bool
	if len(markers) > 0 {
		dropped = make([]bool, len(t.Calls))
	}
	start := 0 // of the run at hand
	for i := range t.Calls {
		c, first := &t.Calls[i], t.Calls[start]
		sameGroup := i > start && first.Group == c.Group
		if len(markers) == 0 || markers[0] != i {
			c.Batched = sameGroup && first.Seq == c.Seq && t.IsTransfer(first) == t.IsTransfer(*c)
			if !c.Batched {
				start = i
			}
			continue
		}
		// The ring buffer may have lost the start of its first batch.
		if sameGroup && (first.Seq == c.Seq || t.IsTransfer(first)) {
			for j := start; j < i; j++ {
				t.Calls[j].State, dropped[j] = c.State, t.Limits.StartLost && start == 0
			}
			dropped[i] = true
		} else { // its members were not recorded, so it stands for them
			dropped[i] = t.Limits.StartLost && i == 0
		}
		start, markers = i+1, markers[1:]
	}
	if dropped != nil {
		t.Drop(func(i int, _ trace.Call) bool { return dropped[i] })
	}
}
