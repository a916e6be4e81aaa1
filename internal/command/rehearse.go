package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/rehearse"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/schedule"
)

func rehearseCommand() *cli.Command {
	return &cli.Command{
		Name:      "rehearse",
		Usage:     "run a PyTorch script as many ranks on this machine's CPU, and check its collectives",
		ArgsUsage: "SCRIPT [ARGS...]",
		Description: `The script needs no edits, and no GPU. Large tensors are hollow, so its numbers may mean
nothing. It sees its own writes, but none reaches your files, and it reaches no network.
Flags for rehearse come before the script.

Exits 1 on a fault, with the script's own code if it fails, and 3 if it cannot tell.
Standard output is that of rank 0.

Examples:
   serialize rehearse --ranks 256 train.py --config big.yaml
   serialize rehearse --ranks 64 --for 1m --report report.json -m trainer.main`,
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "ranks", Usage: "run `N` ranks, as many as the real job has", DefaultText: "required"},
			&cli.IntFlag{Name: "ranks-per-node", Value: 8, Usage: "give each machine `N` ranks, and as many GPUs"},
			&cli.StringFlag{Name: "python", Usage: "run the script with the Python at `PATH`", DefaultText: "python"},
			&cli.BoolFlag{
				Name: "module", Aliases: []string{"m"}, Usage: "take SCRIPT for a module, as python -m does",
				DisableDefaultText: true,
			},
			&cli.DurationFlag{Name: "for", Value: 5 * time.Minute, Usage: "stop the script after `TIME`"},
			&cli.StringFlag{
				Name: "memory", Usage: "stop the script if it takes more than `SIZE`, such as 8G",
				DefaultText: "three quarters of what is free",
			},
			&cli.StringFlag{Name: "report", Usage: "write the report to `FILE`, as the JSON of verify"},
			&cli.StringFlag{Name: "record", Usage: "keep the records in `DIR`, for verify, waves and simulate"},
			&cli.StringSliceFlag{Name: "allow-write", Usage: "let the script really change `PATH`, and all beneath it"},
			&cli.BoolFlag{Name: "allow-network", Usage: "let the script reach the network", DisableDefaultText: true},
			&cli.BoolFlag{
				Name: "no-guard", DisableDefaultText: true,
				Usage: "let the script change any file, even to a hollow checkpoint, and reach the network",
			},
		},
		Action: rehearseScript,
	}
}

func rehearseOptions(c *cli.Context) (o rehearse.Options, err error) {
	o = rehearse.Options{
		Script: c.Args().First(), Args: c.Args().Tail(), Module: c.Bool("module"), Python: c.String("python"),
		Ranks: c.Int("ranks"), RanksPerNode: c.Int("ranks-per-node"), For: c.Duration("for"),
		Writable: c.StringSlice("allow-write"), Network: c.Bool("allow-network"), NoGuard: c.Bool("no-guard"),
		Record: c.String("record"), Say: func(message string) { tell("serialize", message) },
	}
	if o.Python == "" {
		o.Python = "python"
		if _, err := exec.LookPath(o.Python); err != nil {
			o.Python = "python3"
		}
	}
	switch {
	case !c.Args().Present():
		return o, errors.New("give the script, as in `serialize rehearse --ranks 8 train.py`")
	case !c.IsSet("ranks"):
		return o, errors.New("give --ranks before the script")
	case o.Ranks < 1 || o.Ranks > rehearse.MaxRanks:
		return o, fmt.Errorf("--ranks must be from 1 to %d", rehearse.MaxRanks)
	case o.RanksPerNode < 1 || o.RanksPerNode > 127: // PyTorch keeps a device's index in a signed byte
		return o, errors.New("--ranks-per-node must be from 1 to 127")
	case o.For <= 0:
		return o, errors.New("--for must be more than 0")
	case c.IsSet("memory"):
		o.Memory, err = parseMemory(c.String("memory"))
	}
	return o, err
}

// parseMemory reads a size as Slurm and Docker do, where a G is 1,024 M.
func parseMemory(size string) (int64, error) {
	number := strings.TrimRight(strings.ToUpper(size), "MGTIB ")
	unit := strings.TrimRight(strings.TrimSpace(strings.ToUpper(size)[len(number):]), "IB")
	value, err := strconv.ParseFloat(number, 64)
	bytes := value * map[string]float64{"M": 1 << 20, "G": 1 << 30, "T": 1 << 40}[unit]
	if err != nil || !(bytes >= 1<<20 && bytes < 1<<60) {
		return 0, fmt.Errorf("--memory takes a size with its unit, such as 500M or 8G, and got %q", size)
	}
	return int64(bytes), nil
}

func rehearseScript(c *cli.Context) error {
	o, err := rehearseOptions(c)
	if err != nil {
		return usageError(c, err, false)
	}
	if err := checkReportPath(c); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	o.Stage = []string{self, stageName}
	ctx, cancel := interrupt.Context(c.Context)
	defer cancel()
	result, err := rehearse.Run(ctx, o)
	if err != nil {
		return err
	}
	if path := c.String("report"); path != "" {
		written := newReportJSON(c, result.Report)
		written.Text = result.Text
		if err := output(path, func(w io.Writer) error { return writeJSON(w, written) }); err != nil {
			return err
		}
	}
	switch verdict := result.Report.Verdict; {
	case verdict == schedule.Safe:
		return nil
	case verdict != schedule.Unknown:
		return exitFault
	case result.Code != 0:
		return exitCode(result.Code)
	}
	return exitUnknown
}

const stageName = "rehearsal-stage"

// stageCommand is what a rehearsal runs inside its guard.
func stageCommand() *cli.Command {
	return &cli.Command{Name: stageName, Hidden: true, Action: func(c *cli.Context) error {
		err := rehearse.Stage(c.Args().First())
		if errors.Is(err, rehearse.ErrParentFailed) {
			return exitFault
		}
		return err
	}}
}
