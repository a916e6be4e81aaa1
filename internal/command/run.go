package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/runorder"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "order a job, then run its collectives and check their results",
		ArgsUsage: "INPUT...",
		Description: `Collectives move real buffers; compute nodes wait out their recorded cost. Exits 0
if every result is right; 1 on a hang, a wrong result, or a job that cannot be
ordered; and 2 if an input or the backend is missing.

Under torchrun --no-python, mpirun or srun, each process is one rank and needs only
its own file; {rank} in a path stands for its number. Rank 0 prints the result.

Examples:
   serialize run rank0.pbtxt rank1.pbtxt --steps 5
   serialize run job.json --as-is --timeout 2s
   serialize run model.hlo --ranks 8 --backend nccl
   mpirun -np 2 serialize run 'graph.rank{rank}.pbtxt'
   serialize run mine.pb --store tcp://10.0.0.1:29500 --rank 3 --ranks 8`,
		Flags: graphFlags(peerFlags(append(planFlags(),
			backendFlag(), traceFlag(),
			&cli.IntFlag{
				Name: "ranks", Usage: "run a graph that all ranks share on `N` of them",
				DefaultText: "as the graph says",
			},
			&cli.IntFlag{Name: "steps", Value: 1, Usage: "run the graph `N` times"},
			&cli.BoolFlag{
				Name: "as-is", Usage: "add no edges and, if the graph is racy, play the run that fails",
				DisableDefaultText: true,
			},
			&cli.StringSliceFlag{
				Name: "take", Usage: "pick a conditional's branch or a loop's iterations, as in `name=1`",
			},
			memoryFlag(1024, "cut ops short to keep a process's test data within `MIB` mebibytes"),
		)...)...),
		Action: runAction,
	}
}

func backendFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "backend", Value: "auto", Usage: "the `BACKEND` that moves the data: auto, nccl, host or mpi",
	}
}

func memoryFlag(mib int, usage string) cli.Flag {
	return &cli.IntFlag{Name: "memory", Value: mib, Usage: usage}
}

func runOptions(c *cli.Context) (opts run.Options, err error) {
	const mostMiB = 1 << 30
	switch {
	case c.Int("steps") < 1:
		err = errors.New("--steps must be at least 1")
	case c.Int("memory") < 1 || c.Int("memory") > mostMiB:
		err = fmt.Errorf("--memory must be from 1 to %d", mostMiB)
	}
	if err != nil {
		return opts, usageError(c, err, false)
	}
	opts = run.Options{
		Backend: c.String("backend"), Model: schedule.Model(c.String("model")), Timeout: c.Duration("timeout"),
		Memory: int64(c.Int("memory")) << 20, Replay: c.Bool("as-is"), Trace: c.IsSet("trace"), ForCommand: true,
	}
	opts.Take, err = assignments(c, "take", "name=number", func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil {
			return 0, fmt.Errorf("%q is not a number", s)
		}
		return n, nil
	})
	return opts, err
}

func runAction(c *cli.Context) error {
	opts, err := runOptions(c)
	if err != nil {
		return err
	}
	place, err := findPlace(c)
	if err != nil {
		return err
	}
	var g *graph.Graph
	if place.Size == 1 { // before signals are caught, since reading cannot be cancelled
		if g, err = graphToRun(c); err != nil {
			return refused(c, err)
		}
	}
	ctx, stop := interrupt.Promptly(c.Context)
	defer stop()
	return inJob(ctx, c, place, func(s *launch.Session) error {
		if s != nil {
			if g, err = agreedGraphToRun(ctx, c, s); err != nil {
				return refused(c, err)
			}
			opts.Peers = &run.Peers{
				Store: s.Store, Rank: s.Rank, Size: s.Size, LocalRank: s.LocalRank, Timeout: s.Timeout,
			}
		}
		if s == nil { // several processes would draw over each other
			meter.start("preparing")
		}
		job, err := run.Prepare(ctx, g, opts)
		if err != nil && ctx.Err() != nil {
			return reportRun(c, place.Rank, run.Report{}, err)
		} else if err != nil {
			return err
		}
		if place.Rank == 0 {
			announce(job.Report(), finding.BackendChosen{}, finding.RaceReplayed{})
		}
		if s == nil {
			meter.start("running")
		}
		err = play(ctx, job, c.Int("steps"))
		return traceRun(c, place, job.Report(), reportRun(c, place.Rank, job.Report(), err))
	})
}

func orderOptions(c *cli.Context, opts schedule.Options) runorder.Options {
	return runorder.Options{
		Options: opts, Ranks: c.Int("ranks"), AsIs: c.Bool("as-is"),
		Warn:   func(warnings []string) { tell("warning", warnings...) },
		Listed: func(set *graphfile.Set) { noteSkipped(c, set) },
	}
}

func graphToRun(c *cli.Context) (*graph.Graph, error) {
	set, opts, err := load(c, opShapes)
	if err != nil {
		return nil, err
	}
	meter.start("ordering")
	return runorder.Alone(set.Graph(), orderOptions(c, opts))
}

func agreedGraphToRun(ctx context.Context, c *cli.Context, s *launch.Session) (*graph.Graph, error) {
	opts, err := scheduleOptions(c)
	if err != nil {
		return nil, err
	}
	in, err := ownInput(c)
	if err != nil {
		return nil, runorder.Decline(ctx, s, err)
	}
	return runorder.Agreed(ctx, s, in.ForRank(s.Rank), orderOptions(c, opts))
}

// announce prints a job's findings of some kinds before it runs, since a hang takes a while to show.
func announce(r run.Report, kinds ...finding.Cause) {
	for _, f := range r.Findings {
		if slices.ContainsFunc(kinds, func(kind finding.Cause) bool { return kind.Class().Code == f.Code }) {
			tell("note", report.Words{Message: f.Message, Advice: f.Advice}.String())
		}
	}
}

// play runs a job's steps and closes it.
func play(ctx context.Context, job *run.Job, steps int) (err error) {
	for i := 0; i < steps && err == nil; i++ {
		meter.update(i, steps)
		err = job.Step(ctx)
	}
	return cmp.Or(err, job.Close())
}

type runJSON struct {
	Version int `json:"version"`
	run.Report
	Outcome   string             `json:"outcome"`
	Suspects  []schedule.Suspect `json:"suspects"`
	ElapsedUS float64            `json:"elapsed_us"`
	Text      string             `json:"text"`
	Skipped   []string           `json:"skipped"`
}

func reportRun(c *cli.Context, rank int, r run.Report, failure error) error {
	result := runJSON{
		Version: jsonVersion, Report: r, Outcome: "ok", Suspects: []schedule.Suspect{},
		ElapsedUS: float64(r.Elapsed) / 1e3, Text: runText(r, failure), Skipped: notesOf(c).Skipped,
	}
	result.Notes = slices.Concat(r.Notes, notesOf(c).Notes)
	if fault, ok := errors.AsType[*run.Fault](failure); ok && !errors.Is(fault, run.ErrUnsafe) {
		result.Outcome, result.Suspects = fault.Finding.Kind, fault.Suspects
		result.Findings = append([]schedule.Finding{fault.Finding}, r.Findings...)
	} else if failure != nil {
		complain(c, fmt.Errorf("the run was aborted: %w", failure))
		return exitFault
	}
	var err error
	switch {
	case rank > 0 && failure != nil: // rank 0 may be what is missing
		tell(fmt.Sprint("rank ", rank), failure.Error())
	case rank > 0:
	case c.Bool("json"):
		err = printJSON(c, result)
	default:
		err = say(os.Stdout, result.Text)
	}
	if err == nil && failure != nil {
		return exitFault
	}
	return err
}

func runText(r run.Report, failure error) string {
	words := report.Run{
		Failure: failure, Backend: r.Backend, Ranks: r.Ranks, Steps: r.Steps, Instances: r.Instances, Notes: r.Notes,
	}
	for _, b := range r.Branches {
		words.Branches = append(words.Branches, report.Branch(b))
	}
	return words.String()
}
