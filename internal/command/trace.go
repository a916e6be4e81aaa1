package command

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/report/view"
	"github.com/lockstep-sched/lockstep/run"
)

func traceFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "trace", Usage: "write a trace that Perfetto opens to `FILE`",
		Action: func(c *cli.Context, path string) error {
			if path == "" || path == "-" {
				return usageError(c, errors.New("give --trace a file, since the report goes to standard output"), false)
			}
			return nil
		},
	}
}

func saveTrace(path string, events []view.Event) error {
	return output(path, func(w io.Writer) error { return view.WriteTrace(w, events) })
}

// traceRun writes the trace of a run, if one is wanted, and passes on the run's
// error. After a hang it shows what did finish. Where each rank is a process,
// each writes its own file.
func traceRun(c *cli.Context, place launch.Place, r run.Report, outcome error) error {
	path := c.String("trace")
	if path == "" {
		return outcome
	}
	events := make([]view.Event, len(r.Events))
	for i, e := range r.Events {
		events[i] = view.Event{
			Name: e.Name, Rank: e.Rank, Lane: e.Lane, Start: e.Start, End: e.End, Args: map[string]any{"step": e.Step},
		}
	}
	slices.SortStableFunc(events, func(a, b view.Event) int { return cmp.Compare(a.Start, b.Start) })
	return cmp.Or(saveTrace(place.OwnPath(path), events), outcome)
}
