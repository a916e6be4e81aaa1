package rehearse

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/guard"
	"github.com/lockstep-sched/lockstep/internal/sys/memcap"
)

//go:embed python/*.py python/*/*.py
var python embed.FS

// realBytes is what all ranks together may hold in large tensors before those become hollow.
const realBytes = 512 << 20

// A plan is all that the stage and the parents are told. They read it from a file.
type plan struct {
	Script       string   `json:"script"`
	Module       bool     `json:"module"`
	Args         []string `json:"args"`
	Ranks        int      `json:"ranks"`
	RanksPerNode int      `json:"ranks_per_node"`
	RealBytes    int      `json:"real_bytes"` // for each rank
	Parents      int      `json:"parents"`
	Offline      bool     `json:"offline"`
	Guarded      bool     `json:"guarded"`
	HiddenPorts  []int    `json:"hidden_ports"` // of this machine's servers, which the guard keeps the script from
	SMI          string   `json:"smi"`          // the stand-in for nvidia-smi
	Socket       string   `json:"socket"`
	Logs         string   `json:"logs"`

	// Parent is the command of each, and Seeds holds their hash seeds.
	Parent []string
	Seeds  []string
	Memory int64
	Guard  *guard.Policy // or nil
}

func (r *rehearsal) plan() (p plan, err error) {
	if runtime.GOOS != "linux" {
		return p, errors.New("a rehearsal needs Linux")
	}
	if r.dir, err = realPath(r.dir); err != nil {
		return p, err
	}
	interpreter, err := exec.LookPath(r.Python)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return p, fmt.Errorf("%w; name a Python that has PyTorch with --python", err)
	}
	if info, err := os.Stat(r.Script); err != nil && !r.Module {
		return p, fmt.Errorf("%w; give the script that torchrun would run, and not the launcher", err)
	} else if !r.Module && info.IsDir() {
		return p, fmt.Errorf("%s is a directory; give the script that torchrun would run", r.Script)
	}
	p = plan{
		Script: r.Script, Module: r.Module, Args: append([]string{}, r.Args...),
		Ranks: r.Ranks, RanksPerNode: min(r.RanksPerNode, r.Ranks), RealBytes: realBytes / r.Ranks,
		Offline: !r.Network && !r.NoGuard, Socket: filepath.Join(r.dir, "hub"), Logs: filepath.Join(r.dir, "logs"),
		Parent: []string{interpreter, "-u", filepath.Join(r.dir, "rehearsal", "lockstep_parent.py")},
		Seeds:  hashSeeds(r.Ranks), Memory: cmp.Or(r.Memory, memcap.Free()/4*3),
	}
	p.Parents, p.Guarded, p.SMI = len(p.Seeds), !r.NoGuard, filepath.Join(r.dir, "bin", "nvidia-smi")
	if p.Offline {
		p.HiddenPorts = listeningPorts()
	}
	if !r.NoGuard {
		p.Guard, err = r.policy(p.Memory)
	}
	return p, err
}

// hashSeeds gives few parents, since each must import PyTorch, and fixed seeds, so that a rehearsal can be repeated.
func hashSeeds(ranks int) (seeds []string) {
	if fixed := os.Getenv("PYTHONHASHSEED"); fixed != "" && fixed != "random" { // and so for the real ranks too
		return []string{fixed}
	}
	parents := min(ranks, 4)
	if ranks > 128 { // the cores are needed for the ranks
		parents = min(parents, max(2, runtime.NumCPU()))
	}
	for i := range parents {
		seeds = append(seeds, strconv.Itoa(i+1))
	}
	return seeds
}

// listeningPorts returns the TCP ports on which this machine's servers listen.
func listeningPorts() (ports []int) {
	const listening = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // a system may lack either
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 3 && fields[3] == listening {
				_, digits, _ := strings.Cut(fields[1], ":")
				port, _ := strconv.ParseUint(digits, 16, 16)
				ports = append(ports, int(port))
			}
		}
	}
	return ports
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (r *rehearsal) policy(memory int64) (*guard.Policy, error) {
	// The cap is passed before the overlays are full, and that makes for a clearer message.
	p := &guard.Policy{Network: r.Network, Stage: filepath.Join(r.dir, "stage"), Room: 2 * memory}
	for _, given := range r.Writable {
		path, err := realPath(given)
		if err != nil {
			return nil, fmt.Errorf("--allow-write: %w", err)
		}
		p.Writable = append(p.Writable, path)
	}
	p.Writable = append(p.Writable, r.dir)
	for _, word := range slices.Concat([]string{".", "/var/tmp", r.dir, r.Script}, r.Args, os.Environ()) {
		word = word[strings.LastIndexByte(word, '=')+1:]
		for ; word != "" && word != "/"; word = filepath.Dir(word) { // to the part that exists
			if path, err := realPath(word); err == nil {
				p.Expected = append(p.Expected, path)
				break
			}
		}
	}
	slices.Sort(p.Expected)
	p.Expected = slices.Compact(p.Expected)
	return p, nil
}

// environment returns that of the parents, but for what the recorder and the stage add.
func (r *rehearsal) environment() []string {
	// With no name server, each rank would warn that it cannot look its own address up.
	defaults := []string{"OPENBLAS_NUM_THREADS=1", "TORCH_CPP_LOG_LEVEL=ERROR"}
	// Of two values for one name, the later counts. Threads would not survive the fork, and DETAIL needs a real gloo.
	return slices.Concat(defaults, os.Environ(), []string{
		"LOCKSTEP_REHEARSAL=1", "MASTER_ADDR=127.0.0.1", "OMP_NUM_THREADS=1", "MKL_NUM_THREADS=1",
		"TORCH_DISTRIBUTED_DEBUG=OFF",
	})
}

// A process is the stage, as seen from outside.
type process struct {
	cmd   *exec.Cmd
	ended chan struct{}
	err   error // once it has
}

func (r *rehearsal) start(p plan, env []string) (*process, error) {
	files, _ := fs.Sub(python, "python")
	text, err := json.Marshal(p)
	file := filepath.Join(r.dir, "plan.json")
	if err := errors.Join(
		err, os.CopyFS(filepath.Join(r.dir, "rehearsal"), files), os.WriteFile(file, text, 0o600),
		os.Mkdir(p.Logs, 0o700), os.Mkdir(filepath.Join(r.dir, "stage"), 0o700), r.writeSMI(p),
	); err != nil {
		return nil, err
	}
	cmd := exec.Command(r.Stage[0], slices.Concat(r.Stage[1:], []string{file})...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = env, os.Stdout, os.Stderr, ownSession()
	if p.Guard != nil {
		cmd.SysProcAttr, err = guard.Attributes(*p.Guard)
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil && p.Guard != nil {
		reason := "making namespaces: " + cmp.Or(errors.Unwrap(err), err).Error()
		return nil, report.Error{Cause: finding.GuardUnavailable{Reason: reason}}
	} else if err != nil {
		return nil, err
	}
	stage := &process{cmd: cmd, ended: make(chan struct{})}
	go func() {
		stage.err = cmd.Wait()
		close(stage.ended)
	}()
	return stage, nil
}

func (r *rehearsal) writeSMI(p plan) error {
	quoted := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	python, err := filepath.Abs(p.Parent[0])
	source := filepath.Join(r.dir, "rehearsal", "lockstep_rehearsal", "smi.py")
	script := fmt.Appendf(nil, "#!/bin/sh\nexec %s -IS %s %d \"$@\"\n", quoted(python), quoted(source), p.RanksPerNode)
	return errors.Join(err, os.Mkdir(filepath.Dir(p.SMI), 0o700), os.WriteFile(p.SMI, script, 0o700))
}

// await gives the stage time to end a thousand processes.
func (p *process) await() {
	select {
	case <-p.ended:
	case <-time.After(time.Minute):
		_ = p.cmd.Process.Kill()
		<-p.ended
	}
}
