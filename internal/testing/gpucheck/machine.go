//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// wishes are the flags that say what to run on.
type wishes struct {
	standIns bool
	gpus     int
	pythons  []string
}

// A machine is what the checks run on.
type machine struct {
	env      []string // for every command
	gpus     int
	memory   uint64 // of the first GPU
	standIns bool
	pythons  []python
}

// devices is the output of `serialize devices --json`.
type devices struct {
	GPUs []struct {
		Name   string
		Memory uint64 `json:"memory_bytes"`
		Links  []string
	}
	NCCL *struct{ Version int }
}

type python struct {
	Path       string
	Prefix     string
	Search     []string // sys.path
	Frameworks []string
}

const askPython = `import importlib.util, json, sys
found = [name for name in ("torch", "jax") if importlib.util.find_spec(name)]
print(json.dumps({"prefix": sys.prefix, "search": sys.path, "frameworks": found}))`

// inherited lists what a scheduler or a launcher around the script may have set, and
// would make one of the script's own processes a rank of that job.
var inherited = []string{
	"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI",
}

// find looks for the GPUs, NCCL and the frameworks. Where there are no GPUs it takes the
// stand-ins, and on a machine that has NVIDIA's driver that is a failure.
func (s *session) find(ctx context.Context, want wishes) error {
	for _, pair := range os.Environ() {
		if slices.ContainsFunc(inherited, func(prefix string) bool { return strings.HasPrefix(pair, prefix) }) {
			name, _, _ := strings.Cut(pair, "=")
			_ = os.Unsetenv(name)
		}
	}
	s.env = []string{"NCCL_SOCKET_IFNAME=" + cmp.Or(os.Getenv("NCCL_SOCKET_IFNAME"), "lo")}
	version, _ := s.execute(ctx, nil, s.bin("serialize"), "--version")
	s.fact("lockstep", "%s", lastLine(version.stdout+version.stderr))
	kernel := firstLine("/proc/sys/kernel/osrelease")
	s.fact("machine", "%s, %d cores, Linux %s", runtime.GOARCH, runtime.NumCPU(), kernel)
	driver := firstLine("/proc/driver/nvidia/version")
	s.fact("driver", "%s", cmp.Or(driver, "none"))
	pythonErr := s.findPythons(ctx, want.pythons)

	found, library, err := devices{}, "", errors.New("-stand-ins was given")
	if !want.standIns {
		found, library, err = s.findNCCL(ctx)
	}
	var broken error
	if err != nil {
		if !want.standIns && (driver != "" || len(found.GPUs) > 0) {
			broken = err
		}
		s.fact("no GPU", "%v", err)
		library = s.useStandIns(cmp.Or(want.gpus, 2))
		found, _, err = s.devices(ctx, library)
	}
	if err != nil || len(found.GPUs) == 0 || found.NCCL == nil {
		s.ranOn = "nothing"
		return errors.Join(errors.New("the stand-in libraries do not load either"), err)
	}
	s.describe(found, library, want.gpus)
	return errors.Join(pythonErr, broken)
}

func (s *session) describe(found devices, library string, most int) {
	gpu, v := found.GPUs[0], found.NCCL.Version
	s.env = append(s.env, "LOCKSTEP_NCCL_LIBRARY="+library)
	s.gpus, s.memory = min(len(found.GPUs), cmp.Or(most, len(found.GPUs))), gpu.Memory
	s.standIns = gpu.Name == "Stand-in GPU"
	s.ranOn = fmt.Sprintf("%d × %s", s.gpus, gpu.Name)
	if s.standIns {
		s.ranOn = "STAND-IN libraries and gloo, which say nothing of a GPU"
	}
	s.fact("GPUs", "%d of %d × %s, %d MiB, links %s",
		s.gpus, len(found.GPUs), gpu.Name, gpu.Memory>>20, strings.Join(gpu.Links, " "))
	if s.gpus == 1 {
		s.fact("", "two ranks share the GPU, and NCCL joins them by a socket")
	}
	s.fact("NCCL", "%d.%d.%d, %s", v/10000, v/100%100, v%100, cmp.Or(library, "found by the system's search"))
	settings := slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "NCCL_") })
	if len(settings) > 0 {
		s.fact("settings", "%s", strings.Join(settings, " "))
	}
}

func firstLine(path string) string {
	text, _ := os.ReadFile(path) // a machine may not have it
	line, _, _ := strings.Cut(string(text), "\n")
	return line
}

// findPythons fails only for one that was named.
func (s *session) findPythons(ctx context.Context, named []string) (failure error) {
	others := []string{os.Getenv("LOCKSTEP_TORCH_PYTHON"), os.Getenv("LOCKSTEP_JAX_PYTHON"), "python3", "python"}
	for i, name := range slices.Concat(named, others) {
		p, err := s.askPython(ctx, name)
		if err == nil {
			s.pythons = append(s.pythons, p)
		} else if i < len(named) {
			failure = errors.Join(failure, fmt.Errorf("-python %s: %w", name, err))
		}
	}
	return failure
}

func (s *session) askPython(ctx context.Context, name string) (p python, err error) {
	if p.Path, err = exec.LookPath(name); err != nil {
		return p, err
	}
	if p.Path, err = filepath.Abs(p.Path); err != nil {
		return p, err
	}
	o, err := s.succeed(ctx, nil, p.Path, "-c", askPython)
	if err != nil {
		return p, err
	}
	return p, o.decode(&p)
}

// ncclCandidates lists where NCCL may be, the likeliest to suit the driver first. An
// empty path stands for the system's search.
func (m *machine) ncclCandidates() (paths []string) {
	if named := os.Getenv("LOCKSTEP_NCCL_LIBRARY"); named != "" {
		if strings.Contains(named, "/") {
			named, _ = filepath.Abs(named) // commands run in another folder
		}
		return []string{named}
	}
	var folders []string
	for _, p := range m.pythons {
		for _, folder := range p.Search {
			folders = append(folders, filepath.Join(folder, "nvidia/nccl/lib"))
		}
		folders = append(folders, filepath.Join(p.Prefix, "lib"))
	}
	folders = append(folders, "", "/usr/local/cuda/lib64", "/usr/local/lib")
	home := os.Getenv("HOME")
	for _, prefix := range []string{"/usr", "/usr/local", "/opt/*", home + "/.local", home + "/*conda*"} {
		wheels, _ := filepath.Glob(prefix + "/lib/python3*/*-packages/nvidia/nccl/lib")
		folders = append(folders, wheels...)
	}
	for _, folder := range folders {
		path := filepath.Join(folder, "libnccl.so.2")
		if folder == "" {
			paths = append(paths, "")
		} else if _, err := os.Stat(path); err == nil && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// findNCCL returns the GPUs, and the first NCCL that loads.
func (s *session) findNCCL(ctx context.Context) (found devices, library string, err error) {
	var o outcome
	for _, library = range s.ncclCandidates() {
		found, o, err = s.devices(ctx, library)
		switch {
		case err != nil:
			return found, "", err
		case len(found.GPUs) == 0:
			return found, "", errors.New("CUDA sees no GPU")
		case found.NCCL != nil:
			return found, library, nil
		}
	}
	return found, "", fmt.Errorf("%s; pass -python, or set LOCKSTEP_NCCL_LIBRARY", lastLine(o.stderr))
}

func (s *session) devices(ctx context.Context, library string) (found devices, o outcome, err error) {
	o, err = s.succeed(ctx, []string{"LOCKSTEP_NCCL_LIBRARY=" + library}, s.bin("serialize"), "devices", "--json")
	if err == nil {
		err = o.decode(&found)
	}
	return found, o, err
}

// useStandIns returns the path of the stand-in for NCCL.
func (s *session) useStandIns(gpus int) string {
	folder := filepath.Join(s.kit, "stand-ins")
	_ = os.Unsetenv("CUDA_VISIBLE_DEVICES")
	s.env = append(s.env, "LOCKSTEP_STANDIN_GPUS="+strconv.Itoa(gpus), "LOCKSTEP_STANDIN_CONCURRENT=1",
		"LOCKSTEP_CUDA_LIBRARY="+filepath.Join(folder, "libcuda.so.1"),
		"LOCKSTEP_NVML_LIBRARY="+filepath.Join(folder, "libnvidia-ml.so.1"))
	return filepath.Join(folder, "libnccl.so.2")
}

// pick returns the first value on GPUs, and the second on the stand-ins, where less will do.
func pick[T any](s *session, onGPUs, onStandIns T) T {
	if s.standIns {
		return onStandIns
	}
	return onGPUs
}
