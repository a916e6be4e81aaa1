package atomicfile

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// reserve allocates the blocks for a write. Otherwise ext4 does so during the
// rename, and makes it wait for the disk. Failure only costs that time.
func reserve(f *os.File, offset, size int64) {
	if raw, err := f.SyscallConn(); err == nil { // unlike Fd, it is safe beside Close
		_ = raw.Control(func(fd uintptr) { _ = unix.Fallocate(int(fd), unix.FALLOC_FL_KEEP_SIZE, offset, size) })
	}
}

// openUnnamed returns a file in dir that vanishes unless it is given a name, or nil
// if this system cannot make one.
func openUnnamed(dir string, perm fs.FileMode) *os.File {
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, perm)
	if err != nil {
		return nil
	}
	if _, err := os.Stat(descriptorPath(f)); err != nil {
		f.Close()
		return nil
	}
	return f
}

func giveName(f *os.File, name string) error {
	return unix.Linkat(unix.AT_FDCWD, descriptorPath(f), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}

func descriptorPath(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

// copyAttributes copies the extended attributes that this user may set. One of them
// is the access control list, without which the mode would grant other rights.
func copyAttributes(to *os.File, from string) {
	_ = unix.Fremovexattr(int(to.Fd()), "system.posix_acl_access") // the directory's default
	read := func(get func([]byte) (int, error)) []byte {
		n, _ := get(nil)
		data := make([]byte, max(n, 0))
		if n > 0 {
			n, _ = get(data)
		}
		return data[:max(n, 0)]
	}
	names := read(func(b []byte) (int, error) { return unix.Listxattr(from, b) })
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		value := read(func(b []byte) (int, error) { return unix.Getxattr(from, name, b) })
		_ = unix.Fsetxattr(int(to.Fd()), name, value, 0)
	}
}
