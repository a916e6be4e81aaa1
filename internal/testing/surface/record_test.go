package surface

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

var unrecorded = flag.Bool("unrecorded", false, "print what the code offers and the records do not hold")

const (
	module = "github.com/lockstep-sched/lockstep"
	root   = "../../.."
)

// hold fails for each promise on record that the code no longer makes.
func hold(t *testing.T, record string, made []string) {
	t.Helper()
	recorded := lines(string(must(os.ReadFile(filepath.Join("testdata", record)))))
	for _, line := range recorded {
		if !slices.Contains(made, line) {
			t.Errorf("a promise in %s is broken (see docs/compatibility.md): %s", record, line)
		}
	}
	if *unrecorded {
		for _, line := range slices.Compact(slices.Sorted(slices.Values(made))) {
			if !slices.Contains(recorded, line) {
				fmt.Printf("%s: %s\n", record, line)
			}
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
	hold(t, "python.txt", lines(output(t, "python3", "internal/testing/surface/testdata/python_api.py", "python")))
}
