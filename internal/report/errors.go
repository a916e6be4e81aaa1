package report

import "errors"

// A Failure is an error as JSON shows it. Only one that has a cause has a code.
type Failure struct {
	Code     string         `json:"code,omitempty"`
	Message  string         `json:"message"`
	Advice   string         `json:"advice,omitempty"`
	Evidence map[string]any `json:"evidence,omitempty"`
}

// Failure takes an error apart. The cause is that of the [Error] or [Relayed] that it wraps.
func (a Audience) Failure(err error) Failure {
	f := Failure{Message: err.Error()}
	if e, ok := errors.AsType[Error](err); ok {
		f.Code, f.Advice, f.Evidence = e.Cause.Class().Code, a.Word(e.Cause).Advice, Evidence(e.Cause)
	} else if e, ok := errors.AsType[Relayed](err); ok {
		f.Code, f.Advice, f.Evidence = e.Code, string(a.pick(phrase(e.CommandAdvice), phrase(e.Advice))), e.Evidence
	}
	return f
}

// Explain returns an error's text, and under it the advice for its cause, if it has any.
func (a Audience) Explain(err error) string {
	if advice := a.Failure(err).Advice; advice != "" {
		return err.Error() + "\n" + advice
	}
	return err.Error()
}

// Relayed is an error in a form that can be sent to another process, in JSON. The sender
// does not know who will read it, so it has the command's advice beside the library's.
type Relayed struct {
	Failure
	CommandAdvice string
}

func (e Relayed) Error() string { return e.Message }

// Relay prepares an error for sending.
func Relay(err error) Relayed { return Relayed{Library.Failure(err), Command.Failure(err).Advice} }
