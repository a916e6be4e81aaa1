package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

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
		dest, err := os.Readlink(t.path)
		if err != nil || t.direct {
			break
		}
		t.path = dest
		if !filepath.IsAbs(dest) {
			t.path = dir + string(filepath.Separator) + dest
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

// fail restates err, which may be nil, in terms of the caller's path.
func (t *target) fail(err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "write", Path: t.name, Err: bare(err)}
}

// bare strips a system call's error of its paths, which may be temporary ones.
func bare(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

func (t *target) discard() {
	if t.temp != "" {
		_ = os.RemoveAll(t.temp)
	}
}
