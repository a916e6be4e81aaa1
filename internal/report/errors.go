package report

import "errors"

// Explain returns an error's text, and under it the advice for the [Error] that it
// wraps, if there is one.
func (a Audience) Explain(err error) string {
	if advice := a.adviceFor(err); advice != "" {
		return err.Error() + "\n" + advice
	}
	return err.Error()
}

func (a Audience) adviceFor(err error) string {
	if e, ok := errors.AsType[Error](err); ok {
		return a.Word(e.Cause).Advice
	}
	if e, ok := errors.AsType[Relayed](err); ok {
		return string(a.pick(phrase(e.CommandAdvice), phrase(e.LibraryAdvice)))
	}
	return ""
}

// Relayed is an error in a form that can be sent to another process. The sender does
// not know who will read it, so it has the advice for both audiences.
type Relayed struct{ Text, CommandAdvice, LibraryAdvice string }

func (e Relayed) Error() string { return e.Text }

// Relay prepares an error for sending.
func Relay(err error) Relayed {
	return Relayed{err.Error(), Command.adviceFor(err), Library.adviceFor(err)}
}
