package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/auto"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/run"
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
				&cli.IntFlag{Name: "ranks", Value: 2, Usage: "sum over `N` ranks", DefaultText: "2, or as the launcher says"},
				&cli.StringFlag{Name: "bytes", Usage: "time the `SIZES` listed, each with an optional K, M or G", DefaultText: "8 to 128M, doubling"},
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
	ctx, stop := interruptible(c)
	defer stop()
	return inJob(ctx, c, place, func(s *launch.Session) error {
		if s != nil {
			_, room, err := s.Meet(ctx, "bench", fmt.Append(nil, sizes), nil, sameSizes)
			if err != nil {
				return err
			}
			config.Exchange, config.FirstGPU = room, s.LocalRank
		}
		return measure(ctx, c, config, sizes)
	})
}

func sameSizes(lists [][]byte) ([][]byte, error) {
	if rank := slices.IndexFunc(lists, func(list []byte) bool { return !slices.Equal(list, lists[0]) }); rank >= 0 {
		return nil, fmt.Errorf("ranks 0 and %d were given different sizes", rank)
	}
	return make([][]byte, len(lists)), nil
}

func measure(ctx context.Context, c *cli.Context, config backend.Config, sizes []int) error {
	within := func(what string) (context.Context, context.CancelFunc) {
		return context.WithTimeoutCause(ctx, c.Duration("timeout"), fmt.Errorf("%s took longer than --timeout", what))
	}
	opening, cancel := within("starting the backend")
	job, choice, err := auto.Open(opening, c.String("backend"), config)
	if cancel(); err != nil {
		return err
	}
	speaks := config.Ranks()[0] == 0
	if speaks {
		announce(run.Report{Backend: choice.Name, Reason: choice.Reason})
	}
	var results []bench.Result
	for i := 0; i < len(sizes) && err == nil; i++ {
		timing, cancel := within(fmt.Sprintf("timing %d bytes", sizes[i]))
		var result []bench.Result
		result, err = bench.AllReduce(timing, job, config, sizes[i:i+1])
		results = append(results, result...)
		cancel()
	}
	err = cmp.Or(err, job.Close())
	switch {
	case !speaks || len(results) == 0:
	case c.Bool("json"):
		err = cmp.Or(err, writeJSON(os.Stdout, benchJSON{jsonVersion, choice.Name, config.World, results}))
	default:
		err = cmp.Or(err, bench.WriteTable(os.Stdout, results))
	}
	if slices.ContainsFunc(results, func(r bench.Result) bool { return r.Wrong > 0 }) {
		err = cmp.Or(err, errors.New("some sums were wrong"))
	}
	if err != nil {
		tell("serialize", err.Error())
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
