package command

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
)

const rankMark = "{rank}"

// ownPaths returns the inputs, with this rank's number in place of "{rank}".
func ownPaths(c *cli.Context, rank int) ([]string, error) {
	if !c.Args().Present() {
		return nil, usageError(c, errors.New("give this rank's graph file"), false)
	}
	paths := c.Args().Slice()
	for i := range paths {
		paths[i] = forRank(paths[i], rank)
	}
	return paths, nil
}

func forRank(path string, rank int) string {
	return strings.ReplaceAll(path, rankMark, strconv.Itoa(rank))
}

// ownFile returns the content of a file, of standard input, or of a SavedModel's
// graph. It reports false for any other directory.
func ownFile(c *cli.Context, path string) (f graphfile.File, ok bool, err error) {
	from := c.App.Reader
	if f.Name = "<stdin>"; path != "-" {
		if f.Name, ok = graphIn(path); !ok {
			return f, false, nil
		}
		file, err := os.Open(f.Name)
		if err != nil {
			return f, true, err
		}
		defer file.Close()
		from = file
	}
	f.Data, err = io.ReadAll(io.LimitReader(from, meet.MaxBytes+1)) // a summary refuses that many
	return f, true, err
}

func graphIn(path string) (string, bool) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, true
	}
	for _, name := range format.SavedModelFiles {
		if _, err := os.Stat(filepath.Join(path, name)); err == nil {
			return filepath.Join(path, name), true
		}
	}
	return "", false
}
