package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
)

func benchCommand() *cli.Command {
	return &cli.Command{
		Name:  "bench",
		Usage: "time a collective, as nccl-tests does",
		Subcommands: []*cli.Command{{
			Name:  "allreduce",
			Usage: "time an in-place float32 sum, and check its result",
			Description: `The time is the median of one sum, until every rank has its result. Bandwidths
are in GB/s, by the formulas of nccl-tests. Exits 1 if a result is wrong.

Examples:
   serialize bench allreduce --backend host --ranks 4
   serialize bench allreduce --bytes 4096,1M,64M --json
   mpirun -np 2 serialize bench allreduce --backend mpi`,
			Flags: peerFlags(backendFlag(), jsonFlag(),
				&cli.IntFlag{
					Name: "ranks", Value: 2, Usage: "sum over `N` ranks", DefaultText: "2, or as the launcher says",
				},
				&cli.StringFlag{
					Name: "bytes", Usage: "time the `SIZES` listed, each with an optional K, M or G",
					DefaultText: "8 to 128M, doubling",
				},
				memoryFlag(8192, "refuse to allocate more than `MIB` mebibytes in this process"),
			),
			Action: benchAllReduce,
		}},
	}
}

func parseSizes(list string) (sizes []int, err error) {
	for item := range strings.SplitSeq(list, ",") {
		digits, shift := strings.ToUpper(strings.TrimSpace(item)), 0
		for i, unit := range []string{"K", "M", "G"} {
			if rest, ok := strings.CutSuffix(digits, unit); ok && shift == 0 {
				digits, shift = rest, 10*(i+1)
			}
		}
		n, err := strconv.Atoi(digits)
		if err != nil || n < 1 || n > backend.MaxBytes>>shift || n<<shift%4 != 0 {
			return nil, fmt.Errorf("--bytes: %q is not a multiple of 4 from 4 to %dG", item, backend.MaxBytes>>30)
		}
		sizes = append(sizes, n<<shift)
	}
	return sizes, nil
}

func benchAllReduce(c *cli.Context) (err error) {
	sizes := bench.DefaultSizes()
	if c.IsSet("bytes") {
		sizes, err = parseSizes(c.String("bytes"))
	}
	if err = cmp.Or(err, noArguments(c)); err != nil {
		return err
	}
	place, err := findPlace(c)
	if err != nil {
		return err
	}
	config := bench.Config(c.Int("ranks"), nil)
	if place.Size > 1 || place.Launcher != "" && !c.IsSet("ranks") {
		config = bench.Config(place.Size, []int{place.Rank})
	}
	if need := (bench.Memory(config, sizes)-1)>>20 + 1; need > int64(c.Int("memory")) {
		return fmt.Errorf("the buffers would take %d MiB; raise --memory to allow that", need)
	}
	ctx, stop := interrupt.Promptly(c.Context)
	defer stop()
	return inJob(ctx, c, place, func(s *launch.Session) error {
		if s != nil {
			private, err := s.CheckSame(ctx, "bench", "sizes", sizes)
			if err != nil {
				return err
			}
			config.Exchange, config.FirstGPU = private, s.LocalRank
		}
		return measure(ctx, c, bench.Sweep{Config: config, Sizes: sizes, Timeout: c.Duration("timeout")})
	})
}

func measure(ctx context.Context, c *cli.Context, sweep bench.Sweep) error {
	job, choice, err := sweep.Open(ctx, c.String("backend"))
	if err != nil {
		return err
	}
	prints := sweep.Config.Ranks()[0] == 0
	if prints && choice.Automatic {
		tell("note", report.Command.Line(finding.BackendChosen{Backend: choice.Name, NoGPU: choice.NoGPU}))
	}
	results, err := sweep.Run(ctx, job)
	switch {
	case !prints || len(results) == 0:
	case c.Bool("json"):
		err = cmp.Or(err, printJSON(c, benchJSON{jsonVersion, choice.Name, sweep.Config.World, results}))
	default:
		err = cmp.Or(err, bench.WriteTable(os.Stdout, results))
	}
	if err != nil {
		complain(c, err)
		return exitFault
	}
	return nil
}

type benchJSON struct {
	Version int            `json:"version"`
	Backend string         `json:"backend"`
	Ranks   int            `json:"ranks"`
	Results []bench.Result `json:"results"`
}
