package command

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/report"
)

// An exitCode is an error that has been reported already.
type exitCode int

const (
	exitFault   exitCode = 1 // the job is at fault
	exitUsage   exitCode = 2 // the command line, an input or the machine is
	exitUnknown exitCode = 3
)

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

func isReported(err error) bool {
	_, ok := errors.AsType[exitCode](err)
	return ok
}

// failureJSON is the result of a command that has no other.
type failureJSON struct {
	Version int            `json:"version"`
	Error   report.Failure `json:"error"`
	*notesJSON
	Text string `json:"text"`
}

// complain reports an error and any notes on it, on standard error. Under --json it
// also prints them as the result, unless there has been one.
func complain(c *cli.Context, err error, notes ...string) {
	text := report.Command.Explain(err)
	tell("serialize", text)
	note(c, notes...)
	if c.Bool("json") && c.App.Metadata[printedJSON] == nil {
		// The command has failed already, and has said so.
		_ = printJSON(c, failureJSON{jsonVersion, report.Command.Failure(err), notesOf(c), text})
	}
}

// complaining makes an action report its own error. The exit code is then exitUsage.
func complaining(action cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		err := action(c)
		if err == nil || isReported(err) {
			return err
		}
		complain(c, err)
		return errors.Join(exitUsage, err)
	}
}

// printedJSON is set in the app's metadata once a JSON result is on standard output.
const printedJSON = "printed"

// printJSON prints the command's one JSON result.
func printJSON(c *cli.Context, result any) error {
	c.App.Metadata[printedJSON] = true
	return writeJSON(os.Stdout, result)
}
