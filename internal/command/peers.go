package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
)

// peerFlags returns a command's own flags, then those that place it in a job of
// several processes. Such a command also has --ranks.
func peerFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "store", Usage: "meet the other ranks in the store at `URL`: tcp://HOST:PORT, file:///PATH or redis://HOST:PORT"},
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
	launched := place.Size > 1 || place.Launcher != ""
	switch rank, size := c.Int("rank"), c.Int("ranks"); {
	case c.Duration("timeout") <= 0:
		err = errors.New("--timeout must be more than 0")
	case c.IsSet("ranks") && (size < 1 || size > runplan.MaxRanks):
		err = fmt.Errorf("--ranks must be from 1 to %d", runplan.MaxRanks)
	case c.IsSet("rank") && (rank < 0 || rank >= size):
		err = errors.New("--rank R needs --ranks N, and R from 0 to N-1")
	case c.IsSet("rank"):
		if local, err := strconv.Atoi(os.Getenv("LOCAL_RANK")); err == nil {
			place.LocalRank = local
		} else if !launched {
			place.LocalRank = rank // as if on one machine
		}
		place.Rank, place.Size = rank, size
	case c.IsSet("store") && !launched:
		err = errors.New("no launcher started this process, so --store needs --rank and --ranks")
	case c.IsSet("ranks") && place.Size > 1 && size != place.Size:
		err = fmt.Errorf("--ranks is %d, but the launcher started %d", size, place.Size)
	}
	if err != nil {
		return place, usageError(c, err, false)
	}
	return place, nil
}

// inJob calls work with a connection to the job's other processes, or with nil
// if there are none.
func inJob(ctx context.Context, c *cli.Context, place launch.Place, work func(*launch.Session) error) error {
	timeout := c.Duration("timeout")
	if place.Size == 1 {
		err := work(nil)
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return cmp.Or(err, mpi.Shutdown(ctx))
	}
	session, err := launch.Connect(ctx, place, c.String("store"), timeout)
	if err == nil {
		err = work(session)
	}
	// Speak before leaving: once one rank has gone, a launcher ends the rest.
	if _, reported := errors.AsType[exitCode](err); err != nil && !reported {
		tell("serialize", fmt.Sprintf("rank %d: %s", place.Rank, report.Command.Explain(err)))
		if c.Command.Name == "rewrite" && !c.IsSet("store") && (session == nil || errors.Is(err, meet.ErrPeer)) {
			tell("note", "the ranks agree through the launcher's store, so each must make this call. "+
				"To order this rank's file alone, pass --store none.")
		}
		if errors.Is(err, meet.ErrPeer) || ctx.Err() != nil {
			err = exitFault
		} else {
			err = exitUsage
		}
	}
	if session == nil {
		return err
	}
	return cmp.Or(err, session.Close(err != nil))
}
