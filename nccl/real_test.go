//go:build cgo && linux

package nccl_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/nccl"
)

// installed finds a file of the real NCCL or CUDA, in the conda environment that
// LOCKSTEP_NCCL_PREFIX names.
func installed(t *testing.T, name string) string {
	prefix := os.Getenv("LOCKSTEP_NCCL_PREFIX")
	if prefix == "" {
		testenv.Missing(t, "LOCKSTEP_NCCL_PREFIX, a folder with the packages nccl, cuda-cudart-dev and cuda-driver-dev")
	}
	for _, pattern := range []string{filepath.Join(prefix, name), filepath.Join(prefix, "targets", "*", name)} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0]
		}
	}
	t.Fatalf("no %s in %s", name, prefix)
	return ""
}

// compareHeaders returns the real header's version, or what disagrees with api.
func compareHeaders(t *testing.T, api string) (string, error) {
	// nccl.h wants one type of the CUDA runtime, whose headers need CUDA's compiler.
	types, _ := os.ReadFile(installed(t, "include/driver_types.h"))
	stream := regexp.MustCompile(`struct \w+ *\* *cudaStream_t;`).Find(types)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"api.h": api, "cuda_runtime.h": "typedef " + string(stream), "cuda_fp16.h": "", "cuda_bf16.h": "",
		"cuda_fp8.h": "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	program := filepath.Join(dir, "agree")
	out, err := standin.CC("-I", dir, "-I", filepath.Dir(installed(t, "include/nccl.h")),
		"-I", filepath.Dir(installed(t, "include/cuda.h")), "-o", program, "testdata/agree.c").CombinedOutput()
	if err == nil {
		out, err = exec.Command(program).CombinedOutput()
	}
	return string(out), err
}

func TestRealHeaders(t *testing.T) {
	api, err := os.ReadFile("api.h")
	if err != nil {
		t.Fatal(err)
	}
	if out, err := compareHeaders(t, string(api)); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for right, wrong := range map[string]string{
		"X(ncclFloat32, 7)":          "X(ncclFloat32, 6)",
		"ncclRecv, (void *, size_t,": "ncclRecv, (void *, int,",
		"X(cuMemFree, _v2,":          "X(cuMemFree, ,",
	} {
		if _, err := compareHeaders(t, strings.Replace(string(api), right, wrong, 1)); err == nil {
			t.Errorf("the check missed %s", wrong)
		}
	}
}

// Loading resolves every symbol, so reaching a call proves that all are there.
func TestRealLibraries(t *testing.T) {
	t.Setenv("LOCKSTEP_NCCL_LIBRARY", installed(t, "lib/libnccl.so.2"))
	t.Setenv("LOCKSTEP_CUDA_LIBRARY", installed(t, "lib/stubs/libcuda.so"))
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	api, _ := os.ReadFile("api.h")
	want, _ := compareHeaders(t, string(api))
	if got, err := nccl.Version(); strconv.Itoa(got) != want {
		t.Errorf("version %d, %v; the header says %s", got, err, want)
	}
	if id, err := nccl.NewID(); err != nil || id == (nccl.ID{}) {
		t.Errorf("got the ID %x, %v", id, err)
	}
	if err := nccl.Group(func() error { return nccl.Group(func() error { return nil }) }); err != nil {
		t.Errorf("empty groups: %v", err)
	}
	if _, err := nccl.DeviceCount(); !errors.Is(err, nccl.ErrUnavailable) || !strings.Contains(err.Error(), "cuInit") {
		t.Errorf("the toolkit's stub of the driver gave %v, want a failure of cuInit", err)
	}
}
