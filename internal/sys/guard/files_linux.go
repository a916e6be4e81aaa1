package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Without privilege, an overlay cannot be laid over a directory that has a mount beneath it, and so never over "/".
// Such a directory is rebuilt in memory, entry by entry, and each of the others gets an overlay of its own.

// These bound what is copied of the files in rebuilt directories. The rest can only be read.
const (
	largestCopy = 4 << 20
	allCopies   = 64 << 20
)

// newRoot is where the mirror is built, relative to the stage.
const newRoot = "root"

// A mirror is a copy of the machine's tree of files, in the making. The working directory is its stage.
type mirror struct {
	Policy
	rebuilt  map[string]bool // the directories with a mount beneath them
	layers   int
	overlaid bool  // any directory
	refusal  error // the latest of an overlay
	copied   int64
}

func replaceRoot(p Policy) error {
	m := &mirror{Policy: p}
	defer unix.Umask(unix.Umask(0))
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"reading the mounts", m.readMounts},
		{"mounting a file system in memory", m.stage},
		{"mounting overlays", m.files},
		{"making /dev", m.devices},
		{"mounting /proc and /sys", m.kernel},
		{"letting writes through", m.openings},
		{"changing the root", pivot},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return nil
}

func (m *mirror) readMounts() error {
	table, err := os.ReadFile("/proc/self/mountinfo")
	m.rebuilt = map[string]bool{"/": true}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			for dir := filepath.Dir(unescape.Replace(fields[4])); !m.rebuilt[dir]; dir = filepath.Dir(dir) {
				m.rebuilt[dir] = true
			}
		}
	}
	return err
}

func (m *mirror) stage() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	size := fmt.Sprint("size=", m.Room)
	if err := unix.Mount("tmpfs", m.Stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, size); err != nil {
		return err
	}
	if err := os.Chdir(m.Stage); err != nil {
		return err
	}
	if err := os.Mkdir(newRoot, 0o755); err != nil {
		return err
	}
	return unix.Mount(newRoot, newRoot, "", unix.MS_BIND, "")
}

func (m *mirror) files() error {
	if err := m.rebuild("/"); err != nil || m.overlaid {
		return err
	}
	return m.refusal
}

// rebuild leaves out what the user cannot read, and sockets, pipes and devices, which lead out of the guard.
func (m *mirror) rebuild(dir string) error {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := entry.Info()
		switch {
		case err != nil, path == "/proc", path == "/sys", path == "/dev", path == m.Stage:
			continue
		case info.IsDir():
			err = m.directory(path, info)
		case info.Mode().IsRegular():
			err = m.file(path, info)
		case info.Mode()&fs.ModeSymlink != 0:
			if target, unread := os.Readlink(path); unread == nil {
				err = os.Symlink(target, newRoot+path)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) directory(path string, info fs.FileInfo) error {
	if err := os.Mkdir(newRoot+path, info.Mode()|0o700); err != nil {
		return err
	}
	if m.rebuilt[path] {
		return m.rebuild(path)
	}
	if err := m.overlay(path, info); err != nil {
		m.refusal = fmt.Errorf("%s: %w", path, err)
		return readOnly(path) // some file systems take no overlay
	}
	m.overlaid = true
	return nil
}

func (m *mirror) overlay(path string, info fs.FileInfo) error {
	lower, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0) // a number needs no escaping among the options
	if err != nil {
		return err
	}
	defer unix.Close(lower)
	m.layers++
	upper, work := "upper"+strconv.Itoa(m.layers), "work"+strconv.Itoa(m.layers)
	if err := errors.Join(os.Mkdir(upper, info.Mode()|0o700), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	for _, expected := range m.Expected {
		if way, ok := strings.CutPrefix(expected, path+"/"); ok {
			copyDirectories(path, upper, way)
		}
	}
	options := fmt.Sprintf("lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s,userxattr", lower, upper, work)
	return unix.Mount("overlay", newRoot+path, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func copyDirectories(from, to, way string) {
	for name := range strings.SplitSeq(way, "/") {
		from, to = filepath.Join(from, name), filepath.Join(to, name)
		info, err := os.Lstat(from)
		if err != nil || !info.IsDir() {
			return
		}
		_ = os.Mkdir(to, info.Mode()|0o700) // it may lie on another way too
	}
}

func (m *mirror) file(path string, info fs.FileInfo) error {
	if info.Size() <= largestCopy && m.copied+info.Size() <= min(allCopies, m.Room/4) {
		if data, err := os.ReadFile(path); err == nil {
			m.copied += info.Size()
			return os.WriteFile(newRoot+path, data, info.Mode().Perm())
		}
	}
	if err := os.WriteFile(newRoot+path, nil, 0); err != nil {
		return err
	}
	return readOnly(path)
}

func bind(from, to string) error { return unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "") }

func seal(path string) error {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	if err := unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &attr); err != nil {
		return fmt.Errorf("making %s read-only: %w", strings.TrimPrefix(path, newRoot), err)
	}
	return nil
}

// readOnly shows a path as it is, or leaves it empty if the user cannot reach it.
func readOnly(path string) error {
	if bind(path, newRoot+path) != nil {
		return nil
	}
	return seal(newRoot + path)
}

func (m *mirror) devices() error {
	const dev = newRoot + "/dev/"
	errs := []error{os.MkdirAll(dev+"pts", 0o755)}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		if _, err := os.Stat("/dev/" + name); err == nil {
			errs = append(errs, os.WriteFile(dev+name, nil, 0), bind("/dev/"+name, dev+name))
		}
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
	} {
		errs = append(errs, os.Symlink(target, dev+name))
	}
	_ = unix.Mount("devpts", dev+"pts", "devpts", 0, "newinstance,ptmxmode=0666") // few programs need a terminal
	if info, err := os.Stat("/dev/shm"); err == nil {
		errs = append(errs, m.directory("/dev/shm", info))
	}
	return errors.Join(errs...)
}

func (m *mirror) kernel() error {
	const proc = newRoot + "/proc"
	if err := errors.Join(os.Mkdir(proc, 0o555), os.Mkdir(newRoot+"/sys", 0o555), readOnly("/sys")); err != nil {
		return err
	}
	if err := unix.Mount("proc", proc, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	for _, name := range []string{"/sys", "/sysrq-trigger", "/irq", "/bus"} { // through which root sets the machine up
		if _, err := os.Stat(proc + name); err == nil {
			if err := errors.Join(bind(proc+name, proc+name), seal(proc+name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mirror) openings() error {
	for _, path := range m.Writable {
		if err := bind(path, newRoot+path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func pivot() error {
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return unix.Unmount(".", unix.MNT_DETACH)
}
