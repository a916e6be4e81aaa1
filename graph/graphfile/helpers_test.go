package graphfile

import (
	"bytes"
	"compress/gzip"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

const (
	plain   = `{"lockstep": 1, "nodes": [{"name": "é😀", "op": "x"}, {"name": "b", "op": "x"}]}`
	patched = `{"lockstep": 1, "nodes": [{"name": "é😀", "op": "x"}, {"name": "b", "op": "x", "after": ["é😀"]}]}`
)

// patch turns the first file from plain into patched.
var patch = graph.Patch{{From: 0, To: 1}}

// A tree maps paths to contents. A path that ends in a slash is an empty directory.
type tree map[string]string

// enter makes a tree the working directory.
func enter(t *testing.T, files tree) {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, content := range files {
		check(t, os.MkdirAll(filepath.Dir(path), 0o777))
		if !strings.HasSuffix(path, "/") {
			check(t, os.WriteFile(path, []byte(content), 0o666))
		}
	}
}

func wantTree(t *testing.T, dir string, want tree) {
	t.Helper()
	got, fsys := tree{}, os.DirFS(dir)
	check(t, fs.WalkDir(fsys, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if !d.IsDir() {
			data, err := fs.ReadFile(fsys, path)
			got[path] = string(data)
			return err
		}
		if entries, _ := fs.ReadDir(fsys, path); len(entries) == 0 {
			got[path+"/"] = ""
		}
		return nil
	}))
	if !maps.Equal(got, want) {
		t.Errorf("%s holds\n%q, want\n%q", dir, got, want)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(filepath.ToSlash(err.Error()), want) {
		t.Errorf("got the error %v, want %s", err, want)
	}
}

func mustRead(t *testing.T, paths ...string) *Set {
	t.Helper()
	s, err := Read(paths...)
	check(t, err)
	return s
}

func gz(content string) string { return gzNamed(content, "") }

func gzNamed(content, name string) string {
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	z.Name = name
	_, _ = z.Write([]byte(content))
	z.Close()
	return out.String()
}
