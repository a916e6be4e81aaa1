package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// reserve allocates the blocks for a write. Otherwise ext4 does so during the
// rename, and makes it wait for the disk. Failure only costs that time.
func reserve(f *os.File, offset, size int64) {
	_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, size)
}
