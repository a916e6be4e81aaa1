package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// noStore, as --store, keeps a rank from looking for its peers.
const noStore = "none"

// peerFlags returns a command's own flags, then those that place it in a job of
// several processes. Such a command also has --ranks.
func peerFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{
			Name:  "store",
			Usage: "meet the other ranks in the store at `URL`: tcp://HOST:PORT, file:///PATH or redis://HOST:PORT",
		},
		&cli.IntFlag{Name: "rank", Usage: "be rank `R` of --ranks", DefaultText: "as the launcher says"},
		&cli.DurationFlag{Name: "timeout", Value: 30 * time.Second, Usage: "give up after `TIME` without progress"},
	)
}

// findPlace returns this process's place in its job: rank 0 of 1 if it is alone.
func findPlace(c *cli.Context) (launch.Place, error) {
	place, err := launch.Detect(os.Getenv)
	if err != nil {
		return place, err
	}
	switch rank, size := c.Int("rank"), c.Int("ranks"); {
	case c.Duration("timeout") <= 0:
		err = errors.New("--timeout must be more than 0")
	case c.IsSet("ranks") && (size < 1 || size > runplan.MaxRanks):
		err = fmt.Errorf("--ranks must be from 1 to %d", runplan.MaxRanks)
	case c.IsSet("rank") && (rank < 0 || rank >= size):
		err = errors.New("--rank R needs --ranks N, and R from 0 to N-1")
	case c.IsSet("rank"):
		place = place.As(rank, size, os.Getenv)
	case c.IsSet("store") && !place.IsLaunched():
		err = errors.New("no launcher started this process, so --store needs --rank and --ranks")
	case c.IsSet("ranks") && place.Size > 1 && size != place.Size:
		err = fmt.Errorf("--ranks is %d, but the launcher started %d", size, place.Size)
	}
	if err != nil {
		return place, usageError(c, err, false)
	}
	return place, nil
}

// launchedPeers is [rankfile.Input.LaunchedPeers] for the command's inputs.
func launchedPeers(c *cli.Context) (launch.Place, bool, error) {
	in, err := ownInput(c)
	if err != nil {
		return launch.Place{}, false, nil // loading them will say why
	}
	place, ok, err := in.LaunchedPeers(os.Getenv)
	c.App.Reader = in.Options.Stdin
	if ok {
		_, err = findPlace(c) // for its check of the flags
	}
	return place, ok, err
}

// inJob calls work with a connection to the job's other processes, or with nil
// if there are none.
func inJob(ctx context.Context, c *cli.Context, place launch.Place, work func(*launch.Session) error) error {
	onFailure := func(err error, connected bool) error {
		if isReported(err) {
			return err
		}
		peersFault := errors.Is(err, meet.ErrPeer)
		var notes []string
		if c.Command.Name == "rewrite" && !c.IsSet("store") && (peersFault || !connected) {
			notes = append(notes, report.Command.Line(finding.LauncherStoreUsed{}))
		}
		complain(c, fmt.Errorf("rank %d: %w", place.Rank, err), notes...)
		if peersFault || ctx.Err() != nil {
			return exitFault
		}
		return exitUsage
	}
	return launch.Run(ctx, place, c.String("store"), c.Duration("timeout"), work, onFailure)
}
