//go:build unix

package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

var errFault = errors.New("fault")

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func text(s string, fault error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return errors.Join(err, fault)
	}
}

// holds checks everything under the working directory.
func holds(t *testing.T, want string) {
	t.Helper()
	var got string
	ok(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		got += fmt.Sprintf("%s=%s ", path, data)
		return err
	}))
	if got != ".= "+want+" " {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestKeepsModeAndLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, os.Symlink("a", "link"))
	ok(t, writeBytes("link", Options{}, []byte("old")))
	ok(t, os.Chmod("a", 0o606))
	ok(t, writeBytes("link", Options{Sync: true}, []byte("new")))
	holds(t, "a=new link=new")
	if info, _ := os.Stat("a"); info.Mode() != 0o606 {
		t.Errorf("the mode is %v", info.Mode())
	}
	if WriteFiles([]File{{"a", text("1", nil)}, {"link", text("2", nil)}}, Options{}) == nil {
		t.Error("wrote one file twice")
	}
}

func TestWritesIntoPipes(t *testing.T) {
	r, w, err := os.Pipe()
	ok(t, err)
	defer r.Close()
	ok(t, errors.Join(writeBytes(fmt.Sprint("/dev/fd/", w.Fd()), Options{Sync: true}, []byte("hi")), w.Close()))
	if got, _ := io.ReadAll(r); string(got) != "hi" {
		t.Errorf("got %q", got)
	}
}

func failRename(t *testing.T, nth int) {
	t.Cleanup(func() { rename = os.Rename })
	rename = func(from, to string) error {
		if nth--; nth == 0 {
			return errFault
		}
		return os.Rename(from, to)
	}
}

func TestSetRollsBack(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, errors.Join(os.WriteFile("a", []byte("old"), 0o600), os.WriteFile("c", []byte("old"), 0o600)))
	write := func(fault error) error {
		return WriteFiles([]File{{"a", text("1", nil)}, {"b", text("2", nil)}, {"c", text("3", fault)}}, Options{})
	}
	for nth, fault := range []error{errFault, nil, nil, nil} {
		if failRename(t, nth); !errors.Is(write(fault), errFault) {
			t.Fatal("the fault was not reported")
		}
		holds(t, "a=old c=old")
	}
	ok(t, write(nil))
	holds(t, "a=1 b=2 c=3")
}

func TestDir(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(name string, replace bool, fault error) error {
		return WriteDir("d/", Options{Sync: true, ReplaceDir: replace}, func(dir string) error {
			return errors.Join(os.WriteFile(filepath.Join(dir, name), []byte("x"), 0o600), fault)
		})
	}
	ok(t, write("old", false, nil))
	failRename(t, 2)
	if write("new", false, nil) == nil || write("new", true, errFault) == nil || write("new", true, nil) == nil {
		t.Fatal("a write that should fail did not")
	}
	holds(t, "d= d/old=x")
	ok(t, write("new", true, nil))
	holds(t, "d= d/new=x")
}

// writeBytes replaces path with data.
func writeBytes(path string, opts Options, data []byte) error {
	return Write(path, opts, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
