package command

import (
	"bytes"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
)

// noStore, as --store, keeps a rank from looking for its peers.
const noStore = "none"

// rewriteWithLaunchedPeers is rewrite for one rank's file, if a launcher has said
// where the other ranks are. It reports false, having done nothing, in any other case.
func rewriteWithLaunchedPeers(c *cli.Context, out string) (bool, error) {
	if place, err := launch.Detect(os.Getenv); c.NArg() != 1 || err == nil && place.Size == 1 {
		return false, nil
	}
	perRank := strings.Contains(c.Args().First(), rankMark)
	if !perRank {
		if own, err := isOwnPart(c); !own {
			return false, err
		}
	}
	place, err := findPlace(c)
	switch {
	case err != nil:
		return false, err
	case perRank: // so the launcher started this very command
	case place.Master == "":
		return false, nil
	default:
		place = place.WithoutMPI()
	}
	return true, rewriteAgreed(c, place, out)
}

// isOwnPart reports whether the input is one process's part of a job. It leaves
// standard input to be read again, and any fault in the input to be found then.
func isOwnPart(c *cli.Context) (bool, error) {
	if c.Args().First() == "-" {
		data, err := io.ReadAll(io.LimitReader(c.App.Reader, 1<<31+1)) // a reader refuses that many
		if err != nil {
			return false, err
		}
		c.App.Reader = bytes.NewReader(data)
		defer func() { c.App.Reader = bytes.NewReader(data) }()
	} else if name, ok := graphIn(c.Args().First()); !ok || !isRegular(name) {
		return false, nil
	}
	read, err := readOptions(c)
	if err != nil {
		return false, err
	}
	read.SkipShapes, read.Subset = true, true
	set, err := read.Read(c.Args().First())
	return err == nil && agree.IsPart(set.Graph()), nil
}

// isRegular is false for a pipe, which cannot be read twice.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
