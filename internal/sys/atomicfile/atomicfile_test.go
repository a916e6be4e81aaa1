//go:build unix

package atomicfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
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
	if WriteFiles(t.Context(), []File{{"a", text("1", nil)}, {"link", text("2", nil)}}, Options{}) == nil {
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
		nth--
		if nth == 0 {
			return errFault
		}
		return os.Rename(from, to)
	}
}

func TestSetRollsBack(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, errors.Join(os.WriteFile("a", []byte("old"), 0o600), os.WriteFile("c", []byte("old"), 0o600)))
	write := func(fault error) error {
		return WriteFiles(t.Context(),
			[]File{{"a", text("1", nil)}, {"b", text("2", nil)}, {"c", text("3", fault)}}, Options{})
	}
	for nth, fault := range []error{errFault, nil, nil, nil} {
		failRename(t, nth)
		if !errors.Is(write(fault), errFault) {
			t.Fatal("the fault was not reported")
		}
		holds(t, "a=old c=old")
	}
	ok(t, write(nil))
	holds(t, "a=1 b=2 c=3")
}

func TestSetRollsBackWithoutHardLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, errors.Join(os.WriteFile("a", []byte("old"), 0o600), os.WriteFile("b", []byte("old"), 0o600)))
	t.Cleanup(func() { link = os.Link })
	link = func(string, string) error { return errors.ErrUnsupported }
	for nth := 1; nth <= 3; nth++ {
		failRename(t, nth)
		err := WriteFiles(t.Context(), []File{{"a", text("1", nil)}, {"b", text("2", nil)}}, Options{})
		if !errors.Is(err, errFault) {
			t.Fatalf("rename %d: got %v", nth, err)
		}
		holds(t, "a=old b=old")
	}
}

func TestCancelledWriteChangesAllOrNone(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, errors.Join(os.WriteFile("a", []byte("old"), 0o600), syscall.Mkfifo("unread", 0o600)))
	for _, stuck := range []string{"b", "unread"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		interrupt := func(io.Writer) error {
			cancel(errFault)
			<-t.Context().Done() // a writer that never heeds it
			return nil
		}
		files := []File{{"a", text("1", nil)}, {stuck, interrupt}}
		if stuck == "unread" {
			go func() {
				if f, err := os.Open(stuck); err == nil {
					<-t.Context().Done()
					f.Close()
				}
			}()
		}
		if err := WriteFiles(ctx, files, Options{}); !errors.Is(err, errFault) {
			t.Fatalf("%s: got %v", stuck, err)
		}
	}
	ok(t, os.Remove("unread"))
	holds(t, "a=old")

	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() { rename = os.Rename })
	rename = func(from, to string) error {
		cancel()
		return os.Rename(from, to)
	}
	ok(t, WriteFiles(ctx, []File{{"a", text("1", nil)}, {"b", text("2", nil)}}, Options{}))
	holds(t, "a=1 b=2")
}

func TestKeepsOwnerOrRefuses(t *testing.T) {
	t.Chdir(t.TempDir())
	ok(t, errors.Join(os.WriteFile("a", []byte("old"), 0o600), os.WriteFile("b", []byte("old"), 0o600)))
	if os.Chown("b", 1234, 5678) != nil {
		t.Skip("only root can give a file away")
	}
	const mode = 0o750 | fs.ModeSetgid
	ok(t, os.Chmod("b", mode))
	files := []File{{"a", text("1", nil)}, {"b", text("2", nil)}}

	chown = func(*os.File, int, int) error { return syscall.EPERM } // as for any other user
	err := WriteFiles(t.Context(), files, Options{})
	chown = (*os.File).Chown
	if !errors.Is(err, syscall.EPERM) {
		t.Errorf("got %v", err)
	}
	holds(t, "a=old b=old")

	for _, files := range [][]File{files, files[1:]} {
		ok(t, WriteFiles(t.Context(), files, Options{}))
		holds(t, "a=1 b=2")
		info, err := os.Stat("b")
		ok(t, err)
		if s := info.Sys().(*syscall.Stat_t); s.Uid != 1234 || s.Gid != 5678 || info.Mode() != mode {
			t.Errorf("the file is %d:%d, %v", s.Uid, s.Gid, info.Mode())
		}
	}
}

func TestDir(t *testing.T) {
	t.Chdir(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	write := func(ctx context.Context, then func() error) error {
		return WriteDir(ctx, "d/", func(dir string) error {
			return errors.Join(os.WriteFile(filepath.Join(dir, "new"), []byte("x"), 0o600), then())
		})
	}
	fine, fault := func() error { return nil }, func() error { return errFault }
	interrupt := func() error { cancel(); return nil }
	failRename(t, 1)
	if write(ctx, fine) == nil || write(ctx, fault) == nil || write(ctx, interrupt) == nil {
		t.Fatal("a write that should fail did not")
	}
	ok(t, write(t.Context(), fine))
	if err := write(t.Context(), fine); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over a directory, got %v", err)
	}
	holds(t, "d= d/new=x")
}

// writeBytes replaces path with data.
func writeBytes(path string, opts Options, data []byte) error {
	return Write(context.Background(), path, opts, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
