package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/pipeline"
)

func pipelineCommand() *cli.Command {
	const inConfig = "as the config says, or "
	return &cli.Command{
		Name:      "pipeline",
		Usage:     "feed requests through stages, and report throughput and latency",
		ArgsUsage: "CONFIG",
		Description: `The config lists steps, each with a "model" (copy, sleep or a graph file) and the
"gpus" of its replicas. Exits 0 if every request finishes; 1 if the run stops
early, or a graph cannot be ordered; and 2 for a bad config or a missing GPU.

Examples:
   serialize pipeline examples/pipeline/config.json
   serialize pipeline config.json --interval 0 --requests 10000 --json
   serialize pipeline config.json --interval 2ms --stop-when-full`,
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "requests", Usage: "send `N` requests", DefaultText: inConfig + "2000"},
			&cli.DurationFlag{
				Name: "interval", Usage: "the mean `TIME` between Poisson arrivals; 0 sends all at once",
				DefaultText: inConfig + "100ms",
			},
			&cli.Uint64Flag{Name: "seed", Usage: "the `SEED` of the arrivals", DefaultText: inConfig + "0"},
			&cli.IntFlag{Name: "queue-size", Usage: "let a queue hold `N` requests", DefaultText: inConfig + "500"},
			&cli.IntFlag{
				Name: "slots", Usage: "give each replica `N` slots for its output", DefaultText: inConfig + "100",
			},
			&cli.BoolFlag{
				Name: "per-gpu-queues", Usage: "keep a request on one GPU from stage to stage",
				DisableDefaultText: true,
			},
			&cli.BoolFlag{
				Name: "stop-when-full", Usage: "end the run where a full queue would block", DisableDefaultText: true,
			},
			&cli.StringFlag{
				Name: "backend", Value: "auto",
				Usage: "the `BACKEND` that holds slots and runs graphs: auto, nccl or host",
			},
			&cli.DurationFlag{
				Name: "timeout", Value: 30 * time.Second, Usage: "give up on a graph after `TIME` without progress",
			},
			jsonFlag(),
		},
		Action: pipelineAction,
	}
}

func pipelineAction(c *cli.Context) error {
	config, err := pipelineConfig(c)
	if err != nil {
		return err
	}
	if length := float64(config.Requests) * config.MeanInterval.Seconds(); length > 10 {
		tell("note", report.Command.Line(finding.LongPipeline{Requests: config.Requests, Seconds: length}))
	}
	ctx, stop := interrupt.Promptly(c.Context)
	defer stop()
	result, failure := pipeline.Run(ctx, config)
	if result == nil {
		return refused(c, fmt.Errorf("%s: %w", c.Args().First(), failure))
	}
	summary := report.PipelineOutcome(failure) + "\n" + result.String()
	if c.Bool("json") {
		err = printJSON(c, struct {
			Version int    `json:"version"`
			Outcome string `json:"outcome"`
			*pipeline.Report
			Text string `json:"text"`
		}{jsonVersion, pipelineOutcome(ctx, failure), result, summary})
	} else {
		err = say(os.Stdout, summary)
	}
	if err == nil && failure != nil {
		return exitFault
	}
	return err
}

func pipelineOutcome(ctx context.Context, failure error) string {
	switch {
	case failure == nil:
		return "ok"
	case errors.Is(failure, pipeline.ErrInputFull):
		return "input_full"
	case errors.Is(failure, pipeline.ErrQueueFull):
		return "queue_full"
	case errors.Is(failure, context.Cause(ctx)):
		return "interrupted"
	}
	return "failed"
}

// pipelineConfig reads the config, and lets the flags override it.
func pipelineConfig(c *cli.Context) (config pipeline.Config, err error) {
	if err := checkPipelineFlags(c); err != nil {
		return config, usageError(c, err, false)
	}
	if config, err = pipeline.Load(c.Args().First(), nil); err != nil {
		return config, err
	}
	override(c, "requests", c.Int, &config.Requests)
	override(c, "interval", c.Duration, &config.MeanInterval)
	override(c, "seed", c.Uint64, &config.Seed)
	override(c, "queue-size", c.Int, &config.QueueSize)
	override(c, "slots", c.Int, &config.Slots)
	override(c, "per-gpu-queues", c.Bool, &config.PerGPUQueues)
	override(c, "stop-when-full", c.Bool, &config.StopWhenFull)
	for _, s := range config.Stages {
		if s.Graph != nil {
			s.Graph.Options.Timeout, s.Graph.Options.ForCommand = c.Duration("timeout"), true
		}
	}
	config.HostOnly = c.String("backend") == "host"
	if c.String("backend") == "auto" {
		if lack := config.CheckGPUs(); lack != nil {
			config.HostOnly = true
			tell("note", report.Command.Line(finding.HostForGPUs{Reason: lack}))
		}
	}
	return config, nil
}

func checkPipelineFlags(c *cli.Context) error {
	for _, name := range []string{"requests", "queue-size", "slots"} {
		if c.IsSet(name) && c.Int(name) < 1 {
			return fmt.Errorf("--%s must be at least 1", name)
		}
	}
	switch {
	case c.NArg() != 1:
		return errors.New("give one config file")
	case c.Duration("interval") < 0 || c.Duration("interval") > 24*time.Hour:
		return errors.New("--interval must be from 0 to a day")
	case c.Duration("timeout") <= 0:
		return errors.New("--timeout must be more than 0")
	case !slices.Contains([]string{"auto", "nccl", "host"}, c.String("backend")):
		return errors.New("--backend must be auto, nccl or host")
	}
	return nil
}

func override[T any](c *cli.Context, flag string, get func(string) T, field *T) {
	if c.IsSet(flag) {
		*field = get(flag)
	}
}
