package command

import (
	"errors"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/schedule"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "name the ranks at fault from logs or dumps, or prove a graph safe",
		ArgsUsage: "INPUT...",
		Description: `Exits 0 if the job is safe; 1 if it is racy, deadlocks or has a mismatch; 3 if
the inputs do not say enough; and 2 if they cannot be read.

Examples:
   serialize verify rank0.pbtxt rank1.pbtxt
   serialize verify saved_model/ --json
   serialize verify model.meta --target init --target train,loss
   serialize verify dumps/ --group 1=0,1 --group 2=2-3`,
		Flags: graphFlags(
			&cli.IntFlag{
				Name: "budget", Usage: "search at most `STEPS` steps for a run that fails",
				DefaultText: "grows with the graph",
			},
		),
		Action: verify,
	}
}

func verify(c *cli.Context) error {
	set, opts, err := load(c, verdict)
	if err != nil {
		return err
	}
	meter.start("verifying")
	report, err := schedule.Verify(set.Graph(), opts)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		err = printJSON(c, newReportJSON(c, report))
	} else {
		err = say(os.Stdout, report.String())
	}
	switch {
	case err != nil || report.Verdict == schedule.Safe:
		return err
	case report.Verdict == schedule.Unknown:
		return exitUnknown
	}
	return exitFault
}

type reportJSON struct {
	Version int `json:"version"`
	*schedule.Report
	// Notes hides the report's own, and holds them too.
	Notes    []string          `json:"notes"`
	Skipped  []string          `json:"skipped"`
	Obstacle *schedule.Finding `json:"obstacle,omitempty"`
	// Text is what the command prints without --json.
	Text string `json:"text"`
}

func newReportJSON(c *cli.Context, r *schedule.Report) reportJSON {
	said := notesOf(c)
	notes := append(slices.Clone(said.Notes), r.Notes...)
	return reportJSON{Version: jsonVersion, Report: r, Notes: notes, Skipped: said.Skipped, Text: r.String()}
}

// refused reports a [schedule.Refusal], which is the job's fault and not the
// user's. It returns any other error as it is.
func refused(c *cli.Context, err error) error {
	var refusal *schedule.Refusal
	if !errors.As(err, &refusal) {
		return err
	}
	if c.Bool("json") {
		result := newReportJSON(c, refusal.Report)
		result.Obstacle, result.Text = refusal.Obstacle, refusal.Error()
		if err := printJSON(c, result); err != nil {
			return err
		}
	}
	_ = say(os.Stderr, refusal.Error())
	return exitFault
}
