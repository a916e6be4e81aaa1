package schedule

import (
	"errors"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// FindingOf returns the code, evidence and advice behind an error for which lockstep
// refused an input or a call, even if another rank passed it on. The error may come from
// any of lockstep's packages, and may be wrapped. Of a [*Refusal] it returns the obstacle,
// or else the gravest finding.
//
// It reports false for an error that has only its text, such as one of syntax or of I/O,
// and for a run.Fault, which holds its finding in a field.
func FindingOf(err error) (Finding, bool) {
	if err == nil {
		return Finding{}, false
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		if r.Obstacle != nil {
			return *r.Obstacle, true
		}
		return r.Report.Findings[0], true
	}
	f := report.Library.Failure(err)
	if f.Code == "" {
		return Finding{}, false
	}
	return Finding{
		Kind: kinds[finding.Obstacle], Code: f.Code, Message: f.Message, Advice: f.Advice,
		Nodes: []NodeRef{}, Evidence: f.Evidence,
	}, true
}
