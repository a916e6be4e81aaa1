//go:build !unix

package atomicfile

import (
	"io/fs"
	"os"
)

// On Windows a new file takes its rights from its directory.
func copyOwner(*os.File, fs.FileInfo) error { return nil }
