//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
)

// chown is a variable so that tests can make it fail.
var chown = (*os.File).Chown

func copyOwner(to *os.File, from fs.FileInfo) error {
	info, err := to.Stat()
	if err != nil {
		return err
	}
	have, want := info.Sys().(*syscall.Stat_t), from.Sys().(*syscall.Stat_t)
	if have.Uid == want.Uid && have.Gid == want.Gid {
		return nil // some file systems refuse even a change to the same
	}
	return chown(to, int(want.Uid), int(want.Gid))
}
