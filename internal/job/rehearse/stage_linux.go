package rehearse

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/sys/guard"
	"github.com/lockstep-sched/lockstep/internal/sys/memcap"
	"github.com/lockstep-sched/lockstep/internal/sys/proctree"
	"github.com/lockstep-sched/lockstep/store"
)

// ownSession keeps the terminal's signals from the ranks, so that they are stopped in one way only.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// Stage is the main function of the process that [Run] starts. It runs the parents of a plan until they have ended,
// or the hub hangs up, as it does if it is killed. Then it ends all that is left of them.
func Stage(planFile string) error {
	var p plan
	text, err := os.ReadFile(planFile)
	if err := errors.Join(err, json.Unmarshal(text, &p)); err != nil {
		return err
	}
	var hub net.Conn
	if err := byShortName(p.Socket, func(name string) (err error) {
		hub, err = net.Dial("unix", name)
		return err
	}); err != nil {
		return err
	}
	defer hub.Close()
	tell := json.NewEncoder(hub).Encode
	if err := tell(message{Stage: true}); err != nil {
		return err
	}
	if p.Guard != nil {
		if err := guard.Enter(*p.Guard); err != nil {
			return tell(message{Unguarded: err.Error()})
		}
	}
	server, err := store.Listen("127.0.0.1:0", store.ServerOptions{})
	if err != nil {
		return err
	}
	defer server.Close()

	proctree.AdoptOrphans()
	defer endDescendants()
	parents, err := startParents(p, planFile, server.Addr().(*net.TCPAddr).Port)
	if err != nil {
		return tell(message{Unfit: err.Error()})
	}
	done := make(chan error, 2)
	go func() { done <- reap(parents) }()
	go func() {
		_, _ = io.Copy(io.Discard, hub)
		done <- nil
	}()
	return capMemory(p, done, tell)
}

// startParents starts them as the launcher of a cluster would, with a store that is there already.
func startParents(p plan, planFile string, port int) (pids []int, err error) {
	for i, seed := range p.Seeds {
		cmd := exec.Command(p.Parent[0], slices.Concat(p.Parent[1:], []string{planFile, strconv.Itoa(i)})...)
		if errors.Is(cmd.Err, exec.ErrDot) { // as a shell would
			cmd.Err = nil
		}
		cmd.Env = append(os.Environ(), "PYTHONHASHSEED="+seed,
			fmt.Sprint("MASTER_PORT=", port), fmt.Sprint("LOCKSTEP_STORE_PORT=", port))
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		pids = append(pids, cmd.Process.Pid)
	}
	return pids, nil
}

// reap waits for orphans too, and returns when all parents have ended, or one has failed.
func reap(parents []int) error {
	for left := len(parents); left > 0; {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return err
		case !slices.Contains(parents, pid):
		case status != 0:
			return ErrParentFailed
		default:
			left--
		}
	}
	return nil
}

func capMemory(p plan, done <-chan error, tell func(any) error) error {
	written := func() int64 { return 0 }
	if p.Guard != nil {
		written = guard.Written
	}
	meter := memcap.Meter{
		Cap: cmp.Or(p.Memory, 1<<62), Free: memcap.Free,
		Measure:  func() int64 { return memcap.Of(proctree.Descendants()) + written() },
		Estimate: func() int64 { return memcap.Roughly(proctree.Descendants()) + written() },
	}
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	for told := int64(0); ; {
		select {
		case err := <-done:
			return err
		case now := <-ticker.C:
			if meter.Exceeded(now) {
				passed := finding.MemoryCapPassed{Cap: meter.Cap, Used: meter.Peak, Written: written()}
				return tell(message{Memory: meter.Peak, Exceeded: &passed})
			}
		}
		if meter.Peak > told {
			told = meter.Peak
			_ = tell(message{Memory: told}) // if the hub has gone, done says so
		}
	}
}

// endDescendants gives them no time to tidy up, since nothing that they have made is kept.
func endDescendants() {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for _, pid := range proctree.Descendants() { // parents come first, so none reports its ranks as killed
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		for {
			pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
			if errors.Is(err, syscall.ECHILD) {
				return
			} else if pid <= 0 {
				break
			}
		}
	}
}
