package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) files(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FilesSkipped:
		w.say("skipped what is not %v: %v", c.Format, names(c.Files, 5))
	case finding.FingerprintDropped:
		w.say("dropped %v, which describes the graph as it was; a SavedModel loads without one", c.File)
	case finding.FingerprintStale:
		w.say("a stale fingerprint could not be removed: %v", c.Err)
	default:
		return false
	}
	return true
}
