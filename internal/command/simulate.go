package command

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/report/simulation"
	"github.com/lockstep-sched/lockstep/internal/report/view"
	"github.com/lockstep-sched/lockstep/schedule"
)

func simulateCommand() *cli.Command {
	return &cli.Command{
		Name:      "simulate",
		Usage:     "predict the step time of each policy",
		ArgsUsage: "INPUT...",
		Description: `Uses the costs that the graph gives, and estimates the rest from shapes. The
critical path and the trace are those of the fastest policy. Exits 1 if the job
cannot be ordered, and 3 if there is nothing to go on.

Examples:
   serialize simulate job.json
   serialize simulate model.hlo --bandwidth 230 --latency 10us --critical-path
   serialize simulate job.json --policy wave --trace wave.json`,
		Flags: graphFlags(append([]cli.Flag{
			&cli.StringFlag{Name: "policy", Usage: "simulate only `POLICY`: wave, key or overlap"},
			&cli.BoolFlag{
				Name: "critical-path", Usage: "list the nodes that decide the step's time", DisableDefaultText: true,
			},
			traceFlag(),
		}, hardwareFlags()...)...),
		Action: simulate,
	}
}

type simulationJSON struct {
	Version int               `json:"version"`
	Steps   []simulation.Step `json:"steps"`
	*notesJSON
	Text string `json:"text"`
}

func simulate(c *cli.Context) error {
	set, opts, err := load(c, allShapes)
	if err != nil {
		return err
	}
	policies := []schedule.Policy{schedule.Wave, schedule.Key, schedule.Overlap}
	if opts.Policy != "" {
		policies = []schedule.Policy{opts.Policy}
	}
	comparison := simulation.Comparison{Graph: set.Graph()}
	opts.Agreed = true // a prediction is for ranks that run what the graph says
	for _, opts.Policy = range policies {
		meter.start("simulating " + string(opts.Policy))
		predictions, err := schedule.Simulate(set.Graph(), opts)
		if errors.Is(err, schedule.ErrNoPrediction) {
			complain(c, err)
			return exitUnknown
		} else if err != nil {
			return refused(c, err)
		}
		comparison.Add(opts.Policy, predictions)
	}
	if c.Bool("critical-path") {
		comparison.AddCriticalPaths()
	}
	if c.IsSet("trace") {
		if err := saveTrace(c.String("trace"), view.PredictedEvents(set.Graph(), comparison.Fastest)); err != nil {
			return err
		}
	}
	if c.Bool("json") {
		return printJSON(c, simulationJSON{jsonVersion, comparison.Steps, notesOf(c), comparison.String()})
	}
	return say(os.Stdout, comparison.String())
}
