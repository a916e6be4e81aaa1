// Package atomicfile writes a file, a set of files or a new directory whole or not
// at all. New content goes to a temporary name beside its target, and is renamed
// into place only once all of it is written.
//
// A write whose context ends before the first rename changes nothing and leaves
// nothing behind. After that it runs to its end. The package catches no signal: a
// caller that must survive one cancels the context on it.
//
// A target that exists keeps its owner, group and permissions, or is not replaced.
// A symbolic link stays, and the file that it names is replaced. A device or pipe
// cannot be replaced, so it is written directly, and what reached it before a
// failure cannot be taken back.
package atomicfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Options adjust a write. The zero value survives a failing or killed process.
type Options struct {
	// Sync flushes the content to disk before it replaces anything, so that it
	// survives a power cut too. Set it when the target may be the only copy.
	Sync bool
}

// A File is a path and the function that streams its content to a buffered writer.
// If the context ends first, nobody waits for the function, and its writes fail.
type File struct {
	Path  string
	Write func(io.Writer) error
}

// Write replaces path with what write produces. An error from write is returned
// as it is.
func Write(ctx context.Context, path string, opts Options, write func(io.Writer) error) error {
	return WriteFiles(ctx, []File{{path, write}}, opts)
}

// WriteFiles replaces all of the files, or none if it fails. No target changes
// before every Write has returned, so these may read the old content. A process
// killed among the final renames leaves each file whole, but some old and some new.
func WriteFiles(ctx context.Context, files []File, opts Options) error {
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
	for i, t := range targets {
		if !t.direct {
			if err := t.stage(ctx, files[i].Write, opts, len(files) == 1); err != nil {
				return err
			}
		}
	}
	// Direct writes go last, since they cannot be undone.
	for i, t := range targets {
		if t.direct {
			if err := t.writeInto(ctx, files[i].Write); err != nil {
				return err
			}
		}
	}
	return commit(ctx, slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.direct }), opts)
}

// WriteDir creates the directory path, which must not exist, with what fill puts
// in the empty directory that it is given.
func WriteDir(ctx context.Context, path string, fill func(dir string) error) error {
	t, err := resolve(filepath.Clean(path))
	if err != nil {
		return err
	}
	if t.old != nil {
		return t.fail(os.ErrExist)
	}
	temp := t.sibling("tmp")
	if err := os.Mkdir(temp, 0o777); err != nil {
		return t.fail(err)
	}
	t.temp = temp
	defer t.discard()
	if err := fill(temp); err != nil {
		return err
	}
	return commit(ctx, []*target{t}, Options{})
}
