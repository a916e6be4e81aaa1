// Package standin builds stand-ins for the CUDA driver, NCCL and NVML, so that
// tests reach the bindings through the real dlopen path on a machine with no GPU.
//
// The stand-in NCCL pairs ops by position, so a wrong order hangs or mixes data,
// and its ranks may be in different processes of one machine. It reads:
//
//	LOCKSTEP_STANDIN_GPUS                 the number of GPUs, 2 by default
//	LOCKSTEP_STANDIN_NCCL_VERSION         the version code, 23000 by default
//	LOCKSTEP_STANDIN_CONCURRENT=1         a GPU runs several collectives at once
//	LOCKSTEP_STANDIN_REMOTE_ERRORS=1      a peer's abort is an error, not a hang
//	LOCKSTEP_STANDIN_COPY_US              the microseconds that a copy within a GPU takes
//	LOCKSTEP_STANDIN_NO_HOST_COPIES=1     a copy between host and GPU is an error
//	LOCKSTEP_STANDIN_NO_LAUNCH_THREADS=1  so is a launch on a non-blocking communicator
//
// Streams are threads, ranks meet in shared memory, and every device pointer is checked. A non-blocking launch
// starts a thread, a first transfer waits for its peer, and an abort waits for the GPU. The version code selects
// that version's rules for threads and aborts. The connecting that NCCL does at a first collective is not played.
// To run any command on them:
//
//	env $(go run ./internal/testing/standin/build -gpus 4 "$PWD/bin/standin") serialize devices
package standin

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

var libraries = []struct {
	variable, name string
	args           []string
}{
	{"LOCKSTEP_CUDA_LIBRARY", "libcuda.so.1", []string{"cuda.c"}},
	{"LOCKSTEP_NVML_LIBRARY", "libnvidia-ml.so.1", []string{"nvml.c"}},
	{
		"LOCKSTEP_NCCL_LIBRARY", "libnccl.so.2",
		[]string{"nccl.c", "group.c", "transport.c", "reduce.c", "-l:libcuda.so.1", "-lm", "-lrt"},
	},
}

// Env returns the variables that select the stand-ins in dir, with that many GPUs.
func Env(dir string, gpus int) []string {
	env := []string{"LOCKSTEP_STANDIN_GPUS=" + strconv.Itoa(gpus)}
	for _, lib := range libraries {
		env = append(env, lib.variable+"="+filepath.Join(dir, lib.name))
	}
	return env
}

// Use makes this process and its children use the stand-ins until the test ends.
// It returns the variables that it set, and skips in a build that cannot load them.
func Use(t testing.TB, gpus int) []string {
	t.Helper()
	dir, err := Dir()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	env := Env(dir, gpus)
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "") // restores the machine's own afterwards
	os.Unsetenv("CUDA_VISIBLE_DEVICES")
	return env
}

// Dir returns a folder in the user's cache that holds the stand-ins, building
// them if their sources have changed. Without cgo or off Linux its error wraps
// errors.ErrUnsupported.
func Dir() (string, error) { return cached() }

var cached = sync.OnceValues(func() (string, error) {
	if !loadable {
		return "", fmt.Errorf("the stand-in libraries need Linux and cgo: %w", errors.ErrUnsupported)
	}
	digest, err := digestSources()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	dir := filepath.Join(cache, "lockstep", "standin-"+digest)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	// Packages are tested in parallel: build aside, and let the first one win.
	draft := fmt.Sprintf("%s.%d", dir, os.Getpid())
	defer os.RemoveAll(draft)
	if err := Build(draft); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
})

// Includes returns the folders of the stand-ins' sources and of the bindings' header.
func Includes() (sources, bindings string) {
	_, file, _, _ := runtime.Caller(0)
	here := filepath.Dir(file)
	if !filepath.IsAbs(here) { // -trimpath leaves only the import path
		if dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", here).Output(); err == nil {
			here = strings.TrimSpace(string(dir))
		}
	}
	return filepath.Join(here, "c"), filepath.Join(here, "..", "..", "..", "nccl")
}

func digestSources() (string, error) {
	sources, bindings := Includes()
	entries, err := os.ReadDir(sources)
	if err != nil {
		return "", err
	}
	paths := []string{filepath.Join(bindings, "api.h")}
	for _, e := range entries {
		paths = append(paths, filepath.Join(sources, e.Name()))
	}
	h := sha256.New()
	fmt.Fprint(h, runtime.GOARCH, libraries)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		h.Write(data)
	}
	return fmt.Sprintf("%.8x", h.Sum(nil)), nil
}

// CC returns a command that runs the C compiler, $CC or cc.
func CC(args ...string) *exec.Cmd {
	cc := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	return exec.Command(cc[0], append(cc[1:], args...)...)
}

// Build compiles the stand-ins into dir.
func Build(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	sources, bindings := Includes()
	for _, lib := range libraries {
		cmd := CC(append([]string{
			"-std=gnu11", "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-I", bindings, "-L", dir,
			"-Wl,-Bsymbolic,-rpath,$ORIGIN,-soname," + lib.name, "-o", filepath.Join(dir, lib.name),
		}, lib.args...)...)
		cmd.Dir = sources
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building the stand-in %s: %w\n%s", lib.name, err, out)
		}
	}
	return nil
}
