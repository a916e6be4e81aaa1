//go:build linux && cgo

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

// These tests run jobs as real processes, and break them.

const (
	skewed      = "../../testdata/tf/pair_skewed.rank{rank}.pbtxt"
	crossed     = "../../testdata/tf/pair_crossed.rank{rank}.pbtxt"
	forEver     = "--steps=1000000000"
	longTimeout = 30 * time.Second
)

// A process is a running command, with its two outputs in one pipe.
type process struct {
	*exec.Cmd
	t     *testing.T
	lines *bufio.Scanner
	said  strings.Builder
}

func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	p := &process{Cmd: exec.CommandContext(ctx, args[0], args[1:]...), t: t}
	p.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	p.Cancel, p.WaitDelay = func() error { return p.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	out, err := p.StdoutPipe()
	p.Stderr = p.Stdout
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p.lines = bufio.NewScanner(out)
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
	})
	return p
}

// until reads up to a line that holds a word, and returns that line.
func (p *process) until(word string) string {
	for p.lines.Scan() {
		p.said.WriteString(p.lines.Text() + "\n")
		if strings.Contains(p.lines.Text(), word) {
			return p.lines.Text()
		}
	}
	return ""
}

// ends waits for the process, checks how it ended, and returns all that it said.
func (p *process) ends(code int, want string) string {
	p.t.Helper()
	p.until("\x00")
	_ = p.Wait()
	if p.ProcessState.ExitCode() != code || !strings.Contains(p.said.String(), want) {
		p.t.Errorf("%v: %v, want exit status %d and %q in:\n%s", p.Args, p.ProcessState, code, want, &p.said)
	}
	return p.said.String()
}

// A cluster is a store's server, and two ranks that use the stand-in NCCL.
type cluster struct {
	t      *testing.T
	server *process
	url    string
}

func newCluster(t *testing.T) *cluster {
	server := start(t, nil, "serialize", "store", "serve", "--listen", "127.0.0.1:0")
	return &cluster{t, server, strings.TrimPrefix(server.until("serving"), "serving ")}
}

func (c *cluster) rank(rank int, args ...string) *process {
	return start(c.t, nil, append([]string{
		"serialize", "run", "--store", c.url, "--ranks=2", fmt.Sprint("--rank=", rank),
	}, args...)...)
}

// running starts a job that never ends, and returns once it has its backend. The
// timeout is rank 0's, and grows if a busy machine cannot start a job within it.
func (c *cluster) running(timeout time.Duration) [2]*process {
	for ; ; timeout *= 4 {
		second, first := c.rank(1, skewed, forEver), c.rank(0, skewed, forEver, fmt.Sprint("--timeout=", timeout))
		if first.until("using the nccl backend") != "" {
			return [2]*process{first, second}
		}
		if timeout >= longTimeout {
			c.t.Fatalf("the job did not start:\n%s", &first.said)
		}
		_ = second.Process.Kill()
		_ = second.Wait()
	}
}

func TestFaults(t *testing.T) {
	standin.Use(t, 2)
	for name, test := range map[string]func(c *cluster){
		"none, on a store that served a failed job": func(c *cluster) {
			first, second := c.rank(0, crossed), c.rank(1, crossed)
			first.ends(1, "deadlock: 2 ranks wait on each other")
			second.ends(1, "deadlock: 2 ranks wait on each other")
			second, first = c.rank(1, skewed), c.rank(0, skewed)
			first.ends(0, "ok: 2 instances in 1 step on 2 ranks")
			second.ends(0, "")
		},
		"a rank is killed, and the job restarted": func(c *cluster) {
			ranks := c.running(2 * time.Second)
			_ = ranks[1].Process.Kill()
			ranks[0].ends(1, "No word from rank 1")
			second, first := c.rank(1, skewed), c.rank(0, skewed)
			first.ends(0, "ok: ")
			second.ends(0, "")
		},
		"a rank is interrupted": func(c *cluster) {
			ranks := c.running(longTimeout)
			_ = ranks[0].Process.Signal(os.Interrupt)
			ranks[0].ends(1, "interrupt")
			ranks[1].ends(1, "rank 0 failed: interrupt")
		},
		"the store is killed": func(c *cluster) {
			ranks := c.running(longTimeout)
			_ = c.server.Process.Kill()
			ranks[0].ends(1, "lost the store")
			ranks[1].ends(1, "lost the store")
		},
		"two jobs use it at once": func(c *cluster) {
			first, duplicate := c.rank(0, skewed), c.rank(0, skewed)
			first.ends(1, "LOCKSTEP_RUN_ID")
			duplicate.ends(1, "LOCKSTEP_RUN_ID")

			var ranks []*process
			for _, rank := range []string{"RANK=0", "RANK=1"} {
				for _, job := range []string{"MASTER_PORT=1", "MASTER_PORT=2", "LOCKSTEP_RUN_ID=third"} {
					env := []string{job, rank, "LOCAL_" + rank, "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1"}
					ranks = append(ranks, start(c.t, env, "serialize", "run", skewed, "--store", c.url))
				}
			}
			for _, p := range ranks {
				p.ends(0, "")
			}
		},
		"rank 0 never starts": func(c *cluster) {
			c.rank(1, skewed, "--timeout=500ms").ends(1, "rank 0 did not come within 500ms")
		},
		"rank 1 never starts": func(c *cluster) {
			c.rank(0, skewed, "--timeout=500ms").ends(1, "rank 1 did not come within 500ms")
		},
		"a rank lacks its file": func(c *cluster) {
			first, second := c.rank(0, skewed), c.rank(1, "missing.pb")
			first.ends(2, "rank 1 failed: open missing.pb")
			second.ends(2, "missing.pb")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newCluster(t))
		})
	}
}

func TestRankZeroServesAtMasterAddr(t *testing.T) {
	standin.Use(t, 2)
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := probe.Addr().(*net.TCPAddr).Port
	_ = probe.Close()
	task := func(rank int, args ...string) *process {
		return start(t, []string{
			"MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port), "SLURM_STEP_NUM_TASKS=2",
			fmt.Sprint("SLURM_PROCID=", rank), fmt.Sprint("SLURM_LOCALID=", rank),
		}, append([]string{"serialize"}, args...)...)
	}
	second, first := task(1, "run", skewed), task(0, "run", skewed)
	first.ends(0, "all results right (nccl backend)")
	second.ends(0, "")
	second, first = task(1, "bench", "allreduce", "--bytes=4K"), task(0, "bench", "allreduce", "--bytes=4K")
	first.ends(0, "Out of bounds values : 0 OK")
	second.ends(0, "")

	second, first = task(1, "run", skewed, forEver), task(0, "run", skewed, forEver)
	first.until("using the nccl backend")
	_ = first.Process.Kill()
	second.ends(1, "lost the store")
	task(1, "run", skewed, "--timeout=300ms").ends(1, "rank 0 should serve the store")
}

var openMPI = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1",
	"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_hwloc_base_binding_policy=none",
	"OMPI_MCA_pml=ob1",
}

// underMPI runs the two pairs of files, given how to start a command on two ranks.
func underMPI(t *testing.T, env []string, mpirun ...string) {
	job := func(args ...string) *process {
		return start(t, append(env, openMPI...),
			append(append(mpirun, testenv.Tool(t, "serialize"), "run", "--backend=mpi"), args...)...)
	}
	if said := job(crossed).ends(1, ""); strings.Count(said, "deadlock: 2 ranks wait on each other") != 2 {
		t.Errorf("want a deadlock on both ranks, got:\n%s", said)
	}
	job("../../testdata/tf/race_v3.pbtxt", "--as-is").ends(1, "wrong: ")
	job(skewed, "--steps=3").ends(0, "ok: 6 instances in 3 steps on 2 ranks, all results right (mpi backend)")
}

func TestMpirun(t *testing.T) {
	local := []string{"OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo", "UCX_TLS=self,sm"}
	underMPI(t, local, testenv.Tool(t, cmp.Or(os.Getenv("LOCKSTEP_MPIRUN"), "mpirun")), "-n", "2")
}

// twoMachines makes two network namespaces, at 192.0.2.1 and 192.0.2.2, joined by a
// cable and to nothing else. It returns the commands that enter them.
func twoMachines(t *testing.T) (first, second []string) {
	ip := testenv.Tool(t, "ip")
	prefix := fmt.Sprintf("lockstep%d-", os.Getpid())
	for _, host := range []string{"1", "2"} {
		if out, err := exec.Command(ip, "netns", "add", prefix+host).CombinedOutput(); err != nil {
			testenv.Missing(t, fmt.Sprintf("the right to make a network namespace: %s", out))
		}
		t.Cleanup(func() { _ = exec.Command(ip, "netns", "delete", prefix+host).Run() })
	}
	setup := []string{"link add cable netns NS1 type veth peer name cable netns NS2"}
	for _, host := range []string{"1", "2"} {
		setup = append(setup, "-n NS"+host+" addr add 192.0.2."+host+"/24 dev cable", "-n NS"+host+" link set cable up",
			"-n NS"+host+" link set lo up")
	}
	for _, line := range setup {
		args := strings.Fields(strings.ReplaceAll(line, "NS", prefix))
		if out, err := exec.Command(ip, args...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", line, err, out)
		}
	}
	return []string{ip, "netns", "exec", prefix + "1"}, []string{ip, "netns", "exec", prefix + "2"}
}

// keepsOut checks that the store at an address refuses a process that is no rank.
func keepsOut(t *testing.T, machine []string, address string) {
	t.Helper()
	args := append(slices.Clip(machine), "serialize", "run", skewed, "--store=tcp://"+address, "--rank=1", "--ranks=2")
	start(t, nil, args...).ends(2, "do not have the same secret")
}

func TestMpirunAcrossMachines(t *testing.T) {
	mpirun, unshare := testenv.Tool(t, "mpirun"), testenv.Tool(t, "unshare")
	first, second := twoMachines(t)
	// In place of ssh, enter the second namespace under another host name.
	agent := filepath.Join(t.TempDir(), "enter")
	script := fmt.Sprintf("#!/bin/sh\nshift\nexec %s %s --uts sh -c \"hostname second; $*\"\n",
		strings.Join(second, " "), unshare)
	if err := os.WriteFile(agent, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	env := []string{"OMPI_MCA_btl=self,tcp", "OMPI_MCA_plm_rsh_agent=" + agent}
	launcher := slices.Concat(first, []string{mpirun, "--host", "192.0.2.1,192.0.2.2", "-n", "2"})
	underMPI(t, env, launcher...)

	// whileRunning calls check with the ports that are open on the cable's address alone,
	// which MPI's own are not.
	whileRunning := func(launcher []string, check func(ports []string)) {
		command := []string{testenv.Tool(t, "serialize"), "run", skewed, forEver}
		job := start(t, slices.Concat(env, openMPI), slices.Concat(launcher, command)...)
		if job.until("using the mpi backend") == "" {
			t.Fatalf("the job did not start:\n%s", &job.said)
		}
		listing := start(t, nil, slices.Concat(first, []string{testenv.Tool(t, "ss"), "-Hltn"})...).ends(0, "LISTEN")
		check(regexp.MustCompile(`192\.0\.2\.1:\d+`).FindAllString(listing, -1))
		_ = job.Process.Signal(syscall.SIGTERM)
		job.until("\x00")
	}
	for _, master := range [][]string{nil, {"-x", "MASTER_ADDR=192.0.2.1", "-x", "MASTER_PORT=29500"}} {
		whileRunning(slices.Concat(launcher, master), func(ports []string) {
			if len(ports) != 1 {
				t.Fatalf("the store is not on the cable's address alone: %v", ports)
			}
			keepsOut(t, second, ports[0])
		})
	}
	whileRunning(slices.Concat(first, []string{mpirun, "-n", "2"}), func(ports []string) {
		if len(ports) > 0 {
			t.Errorf("the store of a job on one machine left loopback: %v", ports)
		}
	})
}

func TestMasterAddrAcrossMachinesNeedsASecret(t *testing.T) {
	standin.Use(t, 2)
	first, second := twoMachines(t)
	rank := func(rank int, secret string, args ...string) *process {
		return start(t, []string{
			"MASTER_ADDR=192.0.2.1", "MASTER_PORT=29500", "WORLD_SIZE=2", "LOCKSTEP_STORE_SECRET=" + secret,
			fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", rank),
		}, slices.Concat([][]string{first, second}[rank], []string{"serialize", "run", skewed}, args)...)
	}
	rank(0, "").ends(2, "Set LOCKSTEP_STORE_SECRET")
	rank(1, "", "--timeout=1s").ends(1, "Set LOCKSTEP_STORE_SECRET")

	leader := rank(0, "ours")
	keepsOut(t, second, "192.0.2.1:29500")
	rank(1, "theirs").ends(2, "LOCKSTEP_STORE_SECRET differs")
	rank(1, "ours").ends(0, "")
	leader.ends(0, "all results right")

	// A store that the user serves there is the user's to guard.
	server := start(t, nil, append(first, "serialize", "store", "serve", "--listen=192.0.2.1:29500")...)
	server.until("serving")
	leader = rank(0, "")
	rank(1, "").ends(0, "")
	leader.ends(0, "all results right")
}

func TestCommandsOnTheStandInGPUs(t *testing.T) {
	standin.Use(t, 2)
	start(t, nil, "serialize", "devices").ends(0, "NCCL 2.30.0")
	start(t, nil, "serialize", "devices", "--json").ends(0, `"links":["X",`)
	start(t, nil, "serialize", "demo").ends(0, "all results right (nccl backend)")
	start(t, nil, "serialize", "run", "../../testdata/tf/multi_device.pb", "--steps=5").ends(0,
		"ok: 15 instances in 5 steps on 2 ranks, all results right (nccl backend)")

	alone := start(t, nil, "serialize", "run", "../../testdata/tf/multi_device.pb", forEver)
	alone.until("using the nccl backend")
	_ = alone.Process.Signal(os.Interrupt)
	alone.ends(1, "the run was aborted: interrupt")
}
