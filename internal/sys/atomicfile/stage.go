package atomicfile

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// stage writes the new content under a temporary name. Where the system allows, a
// file that is written alone gets that name only once it is complete, so that even
// a process that is killed meanwhile leaves nothing behind.
func (t *target) stage(ctx context.Context, write func(io.Writer) error, opts Options, alone bool) (err error) {
	perm := fs.FileMode(0o666)
	if t.old != nil {
		perm = 0o600 // until it has the old file's owner
	}
	var f *os.File
	if alone {
		f = openUnnamed(filepath.Dir(t.path), perm)
	}
	name := t.sibling("tmp")
	if f == nil {
		if f, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm); err != nil {
			return t.fail(err)
		}
		t.temp = name
	}
	defer f.Close()
	w := &blockWriter{f: f, t: t, reserve: !opts.Sync}
	if err := untilDone(ctx, func() error { return w.fill(write) }); err != nil {
		return err
	}
	if err := t.inherit(f); err != nil {
		return t.fail(err)
	}
	if opts.Sync {
		if err := f.Sync(); err != nil {
			return t.fail(err)
		}
	}
	if t.temp == "" {
		if err := giveName(f, name); err != nil {
			return t.fail(err)
		}
		t.temp = name
	}
	return t.fail(f.Close())
}

// inherit gives f the owner and permissions of the file that it replaces.
func (t *target) inherit(f *os.File) error {
	if t.old == nil {
		return nil
	}
	if err := copyOwner(f, t.old); err != nil {
		return fmt.Errorf("its replacement cannot be given the same owner and group (%w): "+
			"run as its owner, or write to a new file", bare(err))
	}
	copyAttributes(f, t.path)
	_ = f.Chmod(t.old.Mode()) // some file systems have no permissions to set
	return nil
}

// writeInto writes to a device or a pipe, where even opening may wait for good.
func (t *target) writeInto(ctx context.Context, write func(io.Writer) error) error {
	return untilDone(ctx, func() error {
		f, err := os.OpenFile(t.path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return t.fail(err)
		}
		defer f.Close()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		defer context.AfterFunc(ctx, func() { f.Close() })()
		if err := (&blockWriter{f: f, t: t}).fill(write); err != nil {
			return err
		}
		return t.fail(f.Close())
	})
}

// untilDone waits for work, but not past the end of the context.
func untilDone(ctx context.Context, work func() error) error {
	if ctx.Done() == nil {
		return work()
	}
	if ctx.Err() == nil {
		result := make(chan error, 1)
		go func() { result <- work() }()
		select {
		case err := <-result:
			if err == nil || ctx.Err() == nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
