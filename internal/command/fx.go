package command

import (
	"encoding/json"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/fxorder"
)

// fxCommand is what lockstep.torch calls. The two are released together, so it is no promise.
func fxCommand() *cli.Command {
	return &cli.Command{
		Name:   "fx",
		Usage:  "order fx graphs for the Python package; each takes a request in JSON on standard input",
		Hidden: true,
		Subcommands: []*cli.Command{
			answering("plan", "agree on one order for the graphs of several ranks", fxorder.Plan),
			answering("alone", "order the graph of a rank that has no process group", fxorder.PlanAlone),
			answering("adopt", "give a recompiled graph the order of an earlier version", fxorder.Adopt),
		},
	}
}

// answering makes a command that reads a function's argument and prints its result, both in JSON.
func answering[Request, Answer any](name, usage string, answer func(Request) (Answer, error)) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage,
		Flags: []cli.Flag{&cli.BoolFlag{Name: "json", Value: true, Hidden: true}},
		Action: func(c *cli.Context) error {
			var request Request
			if err := json.NewDecoder(c.App.Reader).Decode(&request); err != nil {
				return err
			}
			result, err := answer(request)
			if err != nil {
				return refused(c, err)
			}
			return printJSON(c, map[string]any{"version": jsonVersion, "answer": result})
		},
	}
}
