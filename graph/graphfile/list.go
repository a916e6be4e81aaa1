package graphfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An input is one file, and what it takes to write it back.
type input struct {
	format.File
	path   string // empty unless it came from the file system
	stdin  bool
	model  bool   // it is the graph of a SavedModel, whose directory goes with it
	dir    bool   // it is some other directory, and will be skipped
	backup bool   // it is an editor's or a user's older copy, and will be skipped
	rel    string // its path in an output directory

	format   *format.Format
	err      error // why it has no content
	encoding format.Encoding
	gzipped  []byte // the file as it was, if it was compressed

	// unread is set if Data is only its start, since it is large and no graph. A pipe then holds it whole.
	unread bool
	pipe   io.Reader
	opened io.Closer // the pipe, unless it is the caller's
}

// maxListDepth bounds the search through directories that hold only directories.
const maxListDepth = 4

// list turns the user's paths into inputs.
func (s *Set) list(paths []string) error {
	names, err := outputNames(paths)
	if err != nil {
		return err
	}
	s.tree = len(paths) > 1
	for i, path := range paths {
		if path == "-" {
			s.inputs = append(s.inputs, &input{File: format.File{Name: "<stdin>"}, stdin: true, rel: "stdin"})
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return named(path, err)
		}
		if !info.IsDir() {
			s.inputs = append(s.inputs, newInput(path, names[i]))
			continue
		}
		s.tree = true
		if len(paths) == 1 {
			names[i] = ""
		}
		before := len(s.inputs)
		if err := s.listDir(path, names[i], 0); err != nil {
			return err
		}
		if len(s.inputs) == before {
			return named(path, errors.New("the directory holds no files"))
		}
	}
	return s.refuseRepeats()
}

func newInput(path, rel string) *input {
	return &input{File: format.File{Name: text.Name(path)}, path: path, rel: rel}
}

// named puts a path before an error, once.
func named(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", text.Name(path), err)
}

// savedModel returns the graph of the SavedModel in a directory, or nil.
func savedModel(dir, rel string) *input {
	for _, name := range format.SavedModelFiles {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			in := newInput(filepath.Join(dir, name), filepath.Join(rel, name))
			in.model = true
			return in
		}
	}
	return nil
}

func (s *Set) listDir(dir, rel string, depth int) error {
	if in := savedModel(dir, rel); in != nil {
		s.inputs = append(s.inputs, in)
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return named(dir, err)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return text.Compare(a.Name(), b.Name()) })
	var found []*input
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") || e.Name() == "__MACOSX" {
			s.skipped = append(s.skipped, filepath.Join(dir, e.Name()))
			continue
		}
		in := newInput(filepath.Join(dir, e.Name()), filepath.Join(rel, e.Name()))
		in.Listed = true
		mode := e.Type()
		if mode&fs.ModeSymlink != 0 {
			if info, err := os.Stat(in.path); err == nil {
				mode = info.Mode()
			}
		}
		switch {
		case mode.IsDir():
			if model := savedModel(in.path, in.rel); model != nil {
				in = model
			} else {
				in.dir, in.err = true, errors.New("it is a directory, and no SavedModel")
			}
		case !mode.IsRegular(): // opening a pipe could wait for ever
			in.err = errors.New("it is not a regular file, nor a link to one")
		case strings.HasSuffix(in.path, "~"), slices.Contains([]string{".bak", ".orig"}, filepath.Ext(in.path)):
			in.backup, in.err = true, errors.New("it is a backup")
		}
		found = append(found, in)
	}
	if depth == maxListDepth || slices.ContainsFunc(found, func(in *input) bool { return !in.dir }) {
		s.inputs = append(s.inputs, found...)
		return nil
	}
	for _, sub := range found { // a directory for each rank
		before := len(s.inputs)
		if err := s.listDir(sub.path, sub.rel, depth+1); err != nil {
			return err
		}
		if len(s.inputs) == before {
			s.inputs = append(s.inputs, sub)
		}
	}
	return nil
}

// outputNames gives each path its base name or, where those would collide, as
// many of its last elements as tell it from the others.
func outputNames(paths []string) ([]string, error) {
	parts, longest := make([][]string, len(paths)), 0
	for i, path := range paths {
		abs, err := filepath.Abs(path)
		if err != nil {
			return nil, named(path, err)
		}
		parts[i] = strings.Split(abs[len(filepath.VolumeName(abs)):], string(filepath.Separator))
		longest = max(longest, len(parts[i]))
	}
	names := make([]string, len(paths))
	for n := 1; n <= longest; n++ {
		for i, p := range parts {
			names[i] = filepath.Join(p[max(len(p)-n, 0):]...)
		}
		if len(slices.Compact(slices.Sorted(slices.Values(names)))) == len(names) {
			break
		}
	}
	return names, nil
}

// refuseRepeats keeps one file from posing as two ranks, which would always agree.
func (s *Set) refuseRepeats() error {
	seen, dirs := map[string]bool{}, map[string]string{}
	for _, in := range s.inputs {
		dir, base := filepath.Split(in.path)
		if dirs[dir] == "" {
			dirs[dir] = realPath(dir)
		}
		key := dirs[dir] + "\x00" + base
		if seen[key] {
			return fmt.Errorf("%s: the file is given twice; one rank's file alone means that every rank runs it",
				in.Name)
		}
		seen[key] = true
	}
	return nil
}

// realPath makes a path absolute, and resolves the links in as much of it as exists.
func realPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}
