package atomicfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// These are variables so that tests can make them fail.
var (
	rename = os.Rename
	link   = os.Link
)

// commit moves the staged content into place, or leaves every target as it was.
func commit(ctx context.Context, targets []*target, opts Options) error {
	if len(targets) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for i, t := range targets {
		if err := t.install(i == len(targets)-1); err != nil {
			for _, t := range slices.Backward(targets[:i+1]) {
				err = errors.Join(err, t.restore())
			}
			return err
		}
	}
	synced := map[string]bool{}
	for _, t := range targets {
		if dir := filepath.Dir(t.path); opts.Sync && !synced[dir] {
			synced[dir] = true
			syncDir(dir)
		}
		if t.backup != "" {
			_ = os.Remove(t.backup)
		}
	}
	return nil
}

func (t *target) install(last bool) error {
	// Nothing can fail after the last rename, so a file needs no backup then.
	if t.old != nil && !last {
		backup := t.sibling("old")
		// A hard link keeps the old file under its own name meanwhile.
		if link(t.path, backup) != nil {
			if err := rename(t.path, backup); err != nil {
				return t.fail(err)
			}
		}
		t.backup = backup
	}
	if err := rename(t.temp, t.path); err != nil {
		return t.fail(err)
	}
	t.temp = ""
	return nil
}

// restore undoes as much of install as was done.
func (t *target) restore() error {
	if t.backup == "" {
		if t.old == nil && t.temp == "" {
			return t.fail(os.Remove(t.path))
		}
		return nil
	}
	if err := rename(t.backup, t.path); err != nil {
		return fmt.Errorf("the original %s is kept as %s: %w", t.name, t.backup, err)
	}
	// Renaming one hard link onto another of the same file removes neither.
	_ = os.Remove(t.backup)
	return nil
}

// syncDir ignores errors: not every system can sync a directory, and without it
// a power cut leaves the old file, still whole.
func syncDir(path string) {
	if d, err := os.Open(path); err == nil {
		_ = d.Sync()
		d.Close()
	}
}
