// Package rankfile reads the file of one rank in a job of several processes, and
// agrees with the other ranks on its edges.
package rankfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
)

// An Input is the paths that one process was given, and how to read them. There is
// at least one path, and "-" stands for Options.Stdin.
type Input struct {
	Paths   []string
	Options graphfile.Options
}

// ErrNotOneFile is the error for an input of several files, which has no summary.
var ErrNotOneFile = errors.New("each rank agrees on one file or SavedModel; " +
	"whoever holds all the files can pass them to one command")

// ForRank returns the input with a rank's number in place of "{rank}" in its paths.
func (in Input) ForRank(rank int) Input {
	paths := make([]string, len(in.Paths))
	for i, path := range in.Paths {
		paths[i] = launch.ForRank(path, rank)
	}
	return Input{paths, in.Options}
}

// Summarize returns the summary of the input's one file, and that file.
func (in Input) Summarize() ([]byte, graphfile.File, error) {
	file, err := Read(in.Paths[0], in.Options.Stdin)
	if err == nil && len(in.Paths) > 1 {
		err = ErrNotOneFile
	}
	if err != nil {
		return nil, file, err
	}
	summary, err := agree.SummarizeFile(file, in.Options)
	return summary, file, err
}

// readAlone reads the input without the files of the other ranks.
func (in Input) readAlone() (*graphfile.Set, error) {
	in.Options.SkipShapes, in.Options.Subset = true, true
	return in.Options.Read(in.Paths...)
}

// LaunchedPeers returns this process's place in its job, if the input is one rank's
// file and a launcher has said where the other ranks are. Otherwise it reports false.
// If it has to read Options.Stdin, it replaces that with a reader of the same bytes.
func (in *Input) LaunchedPeers(getenv func(string) string) (launch.Place, bool, error) {
	place, noPlace := launch.Detect(getenv)
	if len(in.Paths) != 1 || noPlace == nil && place.Size == 1 {
		return place, false, nil
	}
	if launch.IsPerRank(in.Paths[0]) { // so the launcher started this very command
		return place, noPlace == nil, noPlace
	}
	if isPart, err := in.isPart(); !isPart {
		return place, false, err
	}
	return place.WithoutMPI(), noPlace == nil && place.Master != "", noPlace
}

// isPart reports whether the input is one process's part of a job, or may be: a rank
// that cannot read its file must still meet the others, so that they hear why.
func (in *Input) isPart() (bool, error) {
	trial := *in
	if in.Paths[0] == "-" {
		const tooLong = 1<<31 + 1 // a reader refuses that many bytes
		data, err := io.ReadAll(io.LimitReader(in.Options.Stdin, tooLong))
		if err != nil {
			return false, err
		}
		in.Options.Stdin, trial.Options.Stdin = bytes.NewReader(data), bytes.NewReader(data)
	} else if name, ok := graphIn(in.Paths[0]); !ok || !isRegular(name) {
		return false, nil
	}
	set, err := trial.readAlone()
	return err != nil || agree.IsPart(set.Graph()), nil
}

// isRegular is false for a pipe, which cannot be read twice.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Read returns the content of a file, of standard input, or of a SavedModel's
// graph. For any other directory the error is [ErrNotOneFile].
func Read(path string, stdin io.Reader) (f graphfile.File, err error) {
	from := stdin
	f.Name = "<stdin>"
	if path != "-" {
		name, ok := graphIn(path)
		if !ok {
			return f, ErrNotOneFile
		}
		file, err := os.Open(name)
		if err != nil {
			return f, err
		}
		defer file.Close()
		f.Name, from = name, file
	}
	f.Data, err = io.ReadAll(io.LimitReader(from, meet.MaxBytes+1)) // a summary refuses that many
	return f, err
}

// graphIn returns the file that a path stands for: itself, or a SavedModel's graph.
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
