package surface

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testenv"
)

var update = flag.Bool("update", false, "add new promises to the records")

const (
	module = "github.com/lockstep-sched/lockstep"
	root   = "../.."
)

// hold compares the promises that the code makes now with those on record.
func hold(t *testing.T, record string, made []string) {
	t.Helper()
	path := filepath.Join("testdata", record)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	recorded := lines(string(data))
	for _, line := range recorded {
		if !slices.Contains(made, line) {
			t.Errorf("a promise is broken: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(recorded, made))))
	if *update {
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range all {
		if !slices.Contains(recorded, line) {
			t.Errorf("a new promise is not on record (if it is meant, run with -update): %s", line)
		}
	}
}

func lines(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == '\n' || r == '\r' })
}

// output runs a command in the module's root.
func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, stderr.String())
	}
	return string(out)
}

func TestPythonAPI(t *testing.T) {
	testenv.Tool(t, "python3")
	hold(t, "python.txt", lines(output(t, "python3", "internal/surface/testdata/python_api.py", "python")))
}
