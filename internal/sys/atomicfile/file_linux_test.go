package atomicfile

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLoneFileHasNoNameUntilItIsWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	f := openUnnamed(".", 0o600)
	if f == nil {
		t.Skip("this file system has no unnamed files")
	}
	f.Close()
	ok(t, Write(t.Context(), "a", Options{}, func(w io.Writer) error {
		if entries, _ := os.ReadDir("."); len(entries) > 0 {
			t.Errorf("a kill would leave %v behind", entries)
		}
		return text("new", nil)(w)
	}))
	holds(t, "a=new")
}

func TestKeepsExtendedAttributes(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, os.WriteFile("a", []byte("old"), 0o600))
	if unix.Setxattr("a", "user.origin", []byte("rank 3"), 0) != nil {
		t.Skip("this file system has no extended attributes")
	}
	ok(t, writeBytes("a", Options{}, []byte("new")))
	value := make([]byte, 16)
	if n, err := unix.Getxattr("a", "user.origin", value); err != nil || string(value[:n]) != "rank 3" {
		t.Errorf("got %q, %v", value, err)
	}
}
