//go:build !linux

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
)

func reserve(*os.File, int64, int64) {}

func openUnnamed(string, fs.FileMode) *os.File { return nil }

func giveName(*os.File, string) error { return errors.ErrUnsupported }

func copyAttributes(*os.File, string) {}
