package main

import (
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

// TestMain lets the test's own binary play the program.
func TestMain(m *testing.M) {
	if os.Getenv("TRAIN_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func TestTrain(t *testing.T) {
	for _, test := range []struct{ args, backend string }{
		{"-backend host", "host"}, {"-backend host -ranks 3", "host"}, {"", "nccl"}, {"-backend nccl -ranks 4", "nccl"},
	} {
		t.Run(test.args, func(t *testing.T) {
			if test.backend == "nccl" {
				standin.Use(t, 4)
			}
			cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(test.args)...)
			cmd.Env = append(os.Environ(), "TRAIN_MAIN=1", "GORACE=atexit_sleep_ms=0")
			out, err := cmd.CombinedOutput()
			if text := string(out); err != nil || !strings.Contains(text, "step ("+test.backend+")") ||
				!strings.Contains(text, "\nok: ") {
				t.Errorf("%v\n%s", err, text)
			}
		})
	}
}

func TestCheckCanFail(t *testing.T) {
	single := result{variables: [][]float32{{1, 2}}, losses: []float64{1, 0.01}}
	nan := float32(math.NaN())
	for name, r := range map[string]result{
		"flat loss":    {variables: single.variables, losses: []float64{1, 0.9}},
		"ranks differ": {variables: [][]float32{{1, 2}, {1, math.Nextafter32(2, 3)}}, losses: single.losses},
		"all drift":    {variables: slices.Repeat([][]float32{{1, 2.001}}, 2), losses: single.losses},
		"not a number": {variables: [][]float32{{1, nan}}, losses: single.losses},
	} {
		if check(r, single) == nil {
			t.Errorf("%s: the check passes", name)
		}
	}
}
