package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) flight(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.DumpsComplete:
		w.say("the dumps were taken once the job had stopped or hung, no rank went on after an error in gloo, " +
			"and ranks agree on gloo's sends and receives, which are never recorded")
	case finding.FilesInRankOrder:
		w.say("the files, whose numbers are no ranks, are in order of rank, from %v", c.First)
	case finding.DumpsHaveNoTargets:
		w.say("targets do not apply to Flight Recorder dumps, which show what already ran")
		w.advise("Leave out %v.", w.targetOption())
	default:
		return false
	}
	return true
}
