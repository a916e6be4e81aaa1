//go:build cgo && linux

package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/backendtest"
	"github.com/lockstep-sched/lockstep/internal/backend/bench"
	"github.com/lockstep-sched/lockstep/internal/backend/cluster"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

const world = 3

// launch runs TestRank under the launcher that LOCKSTEP_MPIRUN names, or mpirun.
// Each rank that passes leaves a file, since a run with hangs cannot exit cleanly.
func launch(t *testing.T, part string) error {
	mpirun := testenv.Tool(t, cmp.Or(os.Getenv("LOCKSTEP_MPIRUN"), "mpirun"))
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	dir := t.TempDir()
	cmd := exec.CommandContext(ctx, mpirun, "-n", fmt.Sprint(world), os.Args[0], "-test.run=^TestRank$")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	cmd.Env = append(os.Environ(), "TEST_PART="+part, "TEST_PASSED="+dir,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1",
		"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_hwloc_base_binding_policy=none",
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo", "UCX_TLS=self,sm")
	out, err := cmd.CombinedOutput()
	if passed, _ := os.ReadDir(dir); len(passed) != world {
		t.Fatalf("%d of %d ranks passed: %v\n%s", len(passed), world, err, out)
	}
	return err
}

func TestConformance(t *testing.T) {
	if err := launch(t, "results"); err != nil {
		t.Errorf("the launcher ended with %v", err)
	}
	_ = launch(t, "hangs")
}

func TestRank(t *testing.T) {
	part := os.Getenv("TEST_PART")
	if part == "" {
		t.Skip("run by TestConformance")
	}
	ctx := t.Context()
	w, err := mpi.Init(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := w.AllGather(ctx, fmt.Append(nil, "r", w.Rank)); fmt.Sprintf("%s", got) != "[r0 r1 r2]" {
		t.Errorf("the gather gave %q, %v", got, err)
	}
	if _, err := cluster.Open(ctx, backend.Config{World: world}); !errors.Is(err, backend.ErrUnavailable) {
		t.Errorf("all ranks in one process: got %v", err)
	}
	s := backendtest.Subject{Open: cluster.Open, World: w.Size, Local: []int{w.Rank}}
	if part == "hangs" {
		s.RunHangs(t)
	} else {
		s.Run(t)
		c := bench.Config(w.Size, s.Local)
		job, err := cluster.Open(ctx, c)
		if err != nil {
			t.Fatal(err)
		}
		if results, err := bench.AllReduce(ctx, job, c, []int{64 << 10}); err != nil || results[0].Wrong > 0 {
			t.Errorf("the benchmark gave %v, %v", results, err)
		}
		job.Close()
	}
	if !t.Failed() {
		err = os.WriteFile(filepath.Join(os.Getenv("TEST_PASSED"), fmt.Sprint(w.Rank)), nil, 0o600)
	}
	_, met := w.AllGather(ctx, []byte{0}) // so that no rank exits before all have written
	if err := errors.Join(err, met, mpi.Shutdown(ctx)); err != nil {
		t.Error(err)
	}
}

func TestWithoutLauncher(t *testing.T) {
	if mpi.Available() == nil {
		t.Skip("running under a launcher")
	}
	_, err := cluster.Open(t.Context(), backend.Config{World: 1})
	if !errors.Is(err, backend.ErrUnavailable) || !strings.Contains(err.Error(), "mpirun") {
		t.Errorf("got %v, want it unavailable for want of mpirun", err)
	}
}
