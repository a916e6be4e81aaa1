// Package atomicfile writes a file, a set of files or a directory whole or not
// at all. New content goes to a temporary name beside its target, and is renamed
// into place only once all of it is written.
//
// A target that exists keeps its permissions. A symbolic link stays, and the file
// that it names is replaced. A device or pipe cannot be replaced, so it is written
// directly, and what reached it before a failure cannot be taken back.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Options adjust a write. The zero value survives a failing or killed process.
type Options struct {
	// Sync flushes the content to disk before it replaces anything, so that it
	// survives a power cut too. Set it when the target may be the only copy.
	Sync bool
	// ReplaceDir lets WriteDir discard a directory that is not empty.
	ReplaceDir bool
}

// A File is a path and the function that streams its content to a buffered writer.
type File struct {
	Path  string
	Write func(io.Writer) error
}

// Write replaces path with what write produces. An error from write is returned
// as it is.
func Write(path string, opts Options, write func(io.Writer) error) error {
	return WriteFiles([]File{{path, write}}, opts)
}

// WriteFiles replaces all of the files, or none if it fails. No target changes
// before every Write has returned, so these may read the old content. A process
// killed among the final renames leaves each file whole, but some old and some new.
func WriteFiles(files []File, opts Options) error {
	targets := make([]*target, len(files))
	seen := make(map[string]string)
	for i, f := range files {
		t, err := resolve(f.Path)
		if err != nil {
			return err
		}
		if t.old != nil && t.old.IsDir() {
			return t.fail(errors.New("is a directory"))
		}
		if other, ok := seen[t.path]; ok && !t.direct {
			return t.fail(fmt.Errorf("same file as %s", other))
		}
		seen[t.path], targets[i] = f.Path, t
	}
	defer func() {
		for _, t := range targets {
			t.discard()
		}
	}()
	// Direct writes go last, since they cannot be undone.
	for _, direct := range []bool{false, true} {
		for i, t := range targets {
			if t.direct == direct {
				if err := t.stage(files[i].Write, opts); err != nil {
					return err
				}
			}
		}
	}
	return commit(slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.direct }), opts)
}

// WriteDir creates the directory path with what fill puts in the empty directory
// that it is given. An existing directory must be empty unless opts.ReplaceDir is set.
func WriteDir(path string, opts Options, fill func(dir string) error) error {
	t, err := resolve(filepath.Clean(path))
	if err != nil {
		return err
	}
	if t.old != nil {
		if !t.old.IsDir() {
			return t.fail(errors.New("not a directory"))
		}
		entries, err := os.ReadDir(t.path)
		if err != nil {
			return t.fail(err)
		}
		if len(entries) > 0 && !opts.ReplaceDir {
			return t.fail(errors.New("directory is not empty"))
		}
	}
	temp := t.sibling("tmp")
	if err := os.Mkdir(temp, t.perm(0o777)|0o700); err != nil {
		return t.fail(err)
	}
	t.temp = temp
	defer t.discard()
	if err := fill(temp); err != nil {
		return err
	}
	if opts.Sync {
		if err := syncTree(temp); err != nil {
			return t.fail(err)
		}
	}
	if t.old != nil {
		if err := os.Chmod(temp, t.old.Mode()); err != nil {
			return t.fail(err)
		}
	}
	return commit([]*target{t}, opts)
}

// stage writes the new content under a temporary name, or into a direct target.
func (t *target) stage(write func(io.Writer) error, opts Options) error {
	name, flag := t.path, os.O_WRONLY|os.O_APPEND
	if !t.direct {
		name, flag = t.sibling("tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL
	}
	f, err := os.OpenFile(name, flag, t.perm(0o666))
	if err != nil {
		return t.fail(err)
	}
	defer f.Close()
	if !t.direct {
		t.temp = name
	}
	w := bufio.NewWriterSize(&namedWriter{f: f, t: t, reserve: !t.direct && !opts.Sync}, bufferSize)
	if err := write(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	if !t.direct && t.old != nil {
		// The umask may have cleared bits. Some file systems have none to set.
		_ = f.Chmod(t.old.Mode().Perm())
	}
	if !t.direct && opts.Sync {
		if err := f.Sync(); err != nil {
			return t.fail(err)
		}
	}
	return t.fail(f.Close())
}

const bufferSize = 256 << 10

// A namedWriter reports errors under the user's path, not the temporary one.
type namedWriter struct {
	f       *os.File
	t       *target
	reserve bool
	written int64
}

func (w *namedWriter) Write(p []byte) (int, error) {
	if w.reserve && w.written+int64(len(p)) >= bufferSize {
		reserve(w.f, w.written, int64(len(p)))
	}
	n, err := w.f.Write(p)
	w.written += int64(n)
	return n, w.t.fail(err)
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir():
			syncDir(path)
		case d.Type().IsRegular():
			f, err := os.OpenFile(path, os.O_RDWR, 0) // Windows syncs only what is writable.
			if err != nil {
				if f, err = os.Open(path); err != nil {
					return err
				}
			}
			return errors.Join(f.Sync(), f.Close())
		}
		return nil
	})
}

// syncDir ignores errors: not every system can sync a directory, and without it
// a power cut leaves the old file, still whole.
func syncDir(path string) {
	if d, err := os.Open(path); err == nil {
		_ = d.Sync()
		d.Close()
	}
}
