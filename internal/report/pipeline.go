package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) pipeline(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.LongPipeline:
		w.say("sending %d requests will take about %.0f s; Ctrl-C reports on those so far", c.Requests, c.Seconds)
	case finding.HostForGPUs:
		w.say("using the host in place of the GPUs: %v", c.Reason)
	default:
		return false
	}
	return true
}

// PipelineOutcome says how a pipeline ended, given what stopped it early, if anything.
func PipelineOutcome(failure error) string {
	if failure == nil {
		return "ok: target reached"
	}
	return "stopped: " + failure.Error()
}
