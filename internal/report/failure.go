package report

import (
	"errors"
)

// A Failure is an error as JSON shows it. Only one that has a cause has a code.
type Failure struct {
	Code     string         `json:"code,omitempty"`
	Message  string         `json:"message"`
	Advice   string         `json:"advice,omitempty"`
	Evidence map[string]any `json:"evidence,omitempty"`
}

// Failure takes an error apart.
func (a Audience) Failure(err error) Failure {
	f := Failure{Message: err.Error(), Advice: a.adviceFor(err)}
	if e, ok := errors.AsType[Error](err); ok {
		f.Code, f.Evidence = e.Cause.Class().Code, Evidence(e.Cause)
	}
	return f
}
