package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/watch"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

func watchCommand() *cli.Command {
	return &cli.Command{
		Name:      "watch",
		Usage:     "run a training job, and check its collectives as it goes",
		ArgsUsage: "-- COMMAND...",
		Description: `The job needs no edits, and nothing is installed into its environment. A fault is
reported at once. Ranks are ended only if the job can never move again.

Exits 1 on a fault, and otherwise with the job's own code. Standard output is the job's.

Examples:
   serialize watch -- torchrun --nproc-per-node 8 train.py
   serialize watch --record /shared/run7 -- torchrun --nnodes 4 ... train.py
   srun serialize watch --record /shared/run7 -- python train.py`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "report", Usage: "write the report to `FILE`, as the JSON of verify"},
			&cli.StringFlag{
				Name:  "record",
				Usage: "keep the records in `DIR`, for verify and waves; watchers that share it check one job together",
			},
			&cli.StringFlag{
				Name:  "store",
				Usage: "join other machines' watchers in the store at `URL`: tcp://HOST:PORT or redis://HOST:PORT",
			},
			&cli.BoolFlag{
				Name: "fail-fast", DisableDefaultText: true,
				Usage: "end the job at its first fault, even if it could go on",
			},
			&cli.DurationFlag{
				Name: "stall", Value: time.Minute,
				Usage: "name the rank that is late once others have waited for `TIME`",
			},
		},
		Action: watchJob,
	}
}

func watchJob(c *cli.Context) error {
	switch {
	case !c.Args().Present():
		return usageError(c, errors.New("give the job's command, as in `serialize watch -- python train.py`"), false)
	case c.Duration("stall") <= 0:
		return usageError(c, errors.New("--stall must be more than 0"), false)
	}
	if err := checkReportPath(c); err != nil {
		return err
	}
	result, err := watch.Run(c.Context, watch.Options{
		Command: c.Args().Slice(), Record: c.String("record"), Store: c.String("store"), FailFast: c.Bool("fail-fast"),
		Judge: live.Options{Stall: c.Duration("stall")}, Say: func(message string) { tell("serialize", message) },
	})
	if err != nil {
		return err
	}
	return endWatched(c, result)
}

// checkReportPath refuses now what would otherwise fail once the job has run for days.
func checkReportPath(c *cli.Context) error {
	path := c.String("report")
	if path == "" {
		return nil
	}
	if path == "-" {
		return usageError(c, errors.New("standard output is the job's; give --report a file"), false)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("--report %s: it is a directory", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil && filepath.Dir(path) != filepath.Clean(c.String("record")) {
		return fmt.Errorf("--report %s: %w", path, err)
	}
	return spareInputs(c, "report", c.Args().Slice()...)
}

// endWatched writes the report on a job that has run, and returns the exit code.
func endWatched(c *cli.Context, result *watch.Result) (err error) {
	if path := c.String("report"); path != "" {
		err = output(path, func(w io.Writer) error { return writeJSON(w, newReportJSON(c, result.Report)) })
	}
	if err != nil && (result.Fault || result.Code != 0) {
		complain(c, err)
	}
	switch {
	case result.Fault:
		return exitFault
	case result.Code != 0:
		return exitCode(result.Code)
	}
	return err
}
