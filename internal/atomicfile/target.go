package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// rename is a variable so that tests can make it fail.
var rename = os.Rename

// A target is a path on its way to being replaced.
type target struct {
	name   string      // as the caller spelled it
	path   string      // absolute, with links followed
	old    fs.FileInfo // nil if nothing is there
	direct bool        // written into rather than replaced
	temp   string      // the new content, until it is in place
	backup string      // the old content, until every target is in place
}

// resolve follows links by hand, since the last may name a file yet to be made.
func resolve(name string) (*target, error) {
	t := &target{name: name, path: name}
	if name == "" {
		return nil, errors.New("write: the path is empty")
	}
	old, err := os.Stat(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, t.fail(err)
	}
	if err == nil {
		t.old, t.direct = old, !old.Mode().IsRegular() && !old.IsDir()
	}
	for hops := 0; !t.direct; hops++ {
		if hops > 255 {
			return nil, t.fail(errors.New("too many links"))
		}
		// Split, unlike Dir, leaves "link/.." for EvalSymlinks to get right.
		dir, base := filepath.Split(t.path)
		if dir, err = filepath.EvalSymlinks(dir + "."); err != nil {
			return nil, t.fail(err)
		}
		if dir, err = absolute(dir); err != nil {
			return nil, t.fail(err)
		}
		t.path = filepath.Join(dir, base)
		// /dev/stdout leads here. Replacing the file behind a descriptor would
		// drop what the shell has already appended to it.
		t.direct = dir == "/dev/fd" || strings.HasPrefix(dir, "/proc/") && filepath.Base(dir) == "fd"
		link, err := os.Readlink(t.path)
		if err != nil || t.direct {
			break
		}
		if t.path = link; !filepath.IsAbs(link) {
			t.path = dir + string(filepath.Separator) + link
		}
	}
	return t, nil
}

// absolute is filepath.Abs for a working directory that was entered by a link.
func absolute(dir string) (string, error) {
	if filepath.IsAbs(dir) || os.IsPathSeparator(dir[0]) {
		return filepath.Abs(dir)
	}
	wd, err := os.Getwd()
	if err == nil {
		wd, err = filepath.EvalSymlinks(wd)
	}
	return filepath.Join(wd, dir), err
}

// sibling returns an unused name in the target's directory. It leaves out the
// target's own name, which may already be as long as a name can be.
func (t *target) sibling(ext string) string {
	return filepath.Join(filepath.Dir(t.path), ".lockstep-"+rand.Text()[:12]+"."+ext)
}

func (t *target) perm(ifNew fs.FileMode) fs.FileMode {
	if t.old != nil {
		return t.old.Mode().Perm()
	}
	return ifNew
}

// fail restates err, which may be nil, in terms of the caller's path.
func (t *target) fail(err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		err = e.Err
	}
	return &fs.PathError{Op: "write", Path: t.name, Err: err}
}

func (t *target) discard() {
	if t.temp != "" {
		_ = os.RemoveAll(t.temp)
	}
}

// commit moves the staged content into place, or leaves every target as it was.
func commit(targets []*target, opts Options) error {
	for i, t := range targets {
		if err := t.install(i == len(targets)-1); err != nil {
			for _, t := range slices.Backward(targets[:i+1]) {
				err = errors.Join(err, t.restore())
			}
			return err
		}
	}
	for _, t := range targets {
		if opts.Sync {
			syncDir(filepath.Dir(t.path))
		}
		if t.backup != "" {
			_ = os.RemoveAll(t.backup)
		}
	}
	return nil
}

func (t *target) install(last bool) error {
	// Nothing can fail after the last rename, so a file needs no backup then.
	if t.old != nil && (t.old.IsDir() || !last) {
		backup := t.sibling("old")
		// A hard link keeps the old file under its own name meanwhile.
		if t.old.IsDir() || os.Link(t.path, backup) != nil {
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
