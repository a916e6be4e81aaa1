//go:build unix

// Package proctree runs a command as if it had been typed by itself, and sees to it that nothing of it is left.
package proctree

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Tree is a command with all its descendants. It reaps every child of this process, so there is one at a time.
type Tree struct {
	// Exited is closed once the command has ended, and Empty once its descendants have too.
	Exited, Empty chan struct{}
	// Stopping gets a value whenever a signal asks the command to stop.
	Stopping chan struct{}

	pid     int
	code    int
	signals chan os.Signal
}

// Start runs a command with this process's standard streams, in its process group, so that the terminal's input and
// signals reach it as they always do. Signals that are sent to this process alone are passed on.
func Start(command, env []string) (*Tree, error) {
	cmd := exec.Command(command[0], command[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) { // as a shell would
		cmd.Err = nil
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	t := &Tree{
		Exited: make(chan struct{}), Empty: make(chan struct{}), Stopping: make(chan struct{}, 1),
		signals: make(chan os.Signal, 16),
	}
	for _, s := range []os.Signal{
		unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGPIPE,
	} {
		if !signal.Ignored(s) { // as under nohup; the command then ignores it too
			signal.Notify(t.signals, s)
		}
	}
	adoptOrphans()
	if err := cmd.Start(); err != nil {
		signal.Stop(t.signals)
		return nil, err
	}
	t.pid = cmd.Process.Pid
	_ = cmd.Process.Release()
	go t.reap()
	go t.forward()
	return t, nil
}

func (t *Tree) reap() {
	defer close(t.Empty)
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid == t.pid && !t.HasExited():
			if t.code = status.ExitStatus(); status.Signaled() {
				t.code = 128 + int(status.Signal())
			}
			close(t.Exited)
		}
	}
}

func (t *Tree) forward() {
	for s := range t.signals {
		if s == unix.SIGPIPE { // our own, from a report that nobody reads
			continue
		}
		if s != unix.SIGUSR1 && s != unix.SIGUSR2 {
			select {
			case t.Stopping <- struct{}{}:
			default:
			}
		}
		// A key at the terminal has signalled the command too, and a second Ctrl-C often means "do not clean up".
		if typed := (s == unix.SIGINT || s == unix.SIGQUIT) && inForeground(); !typed {
			t.Signal(s.(syscall.Signal))
		}
	}
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int32(group) == int32(syscall.Getpgrp())
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// HasExited reports whether the command has ended.
func (t *Tree) HasExited() bool { return closed(t.Exited) }

// IsEmpty reports whether its descendants have too.
func (t *Tree) IsEmpty() bool { return closed(t.Empty) }

// Code returns the exit code of a command that has ended, as a shell would give it.
func (t *Tree) Code() int {
	if !t.HasExited() {
		return 128 + int(syscall.SIGKILL)
	}
	return t.code
}

// Signal signals the command, unless it has ended.
func (t *Tree) Signal(s syscall.Signal) {
	if !t.HasExited() {
		_ = syscall.Kill(t.pid, s)
	}
}

// End ends all that is left: with SIGTERM and, after a grace, with SIGKILL. It gives up on a process that not even
// that ends in as long again, such as one that is stuck in a driver.
func (t *Tree) End(grace time.Duration) {
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		told := map[int]bool{}
		for deadline := time.Now().Add(grace); !t.IsEmpty() && time.Now().Before(deadline); {
			pids := descendants()
			if !t.HasExited() {
				pids = append(pids, t.pid)
			}
			for _, pid := range pids {
				if !told[pid] {
					told[pid] = true
					_ = syscall.Kill(pid, s)
				}
			}
			select {
			case <-t.Empty:
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
}

// Descendants lists those of this process, where the system can tell.
func Descendants() []int { return descendants() }

// AdoptOrphans keeps this process's descendants among them when their parents die, where the system can.
func AdoptOrphans() { adoptOrphans() }

// Close gives signals their usual effect again.
func (t *Tree) Close() {
	signal.Stop(t.signals)
	close(t.signals)
}

// Holder reports whether another process holds a lock on a file, which it does until it ends. Unlike a number that
// a process gives for itself, the pid is valid here even if that runs in a container. It is 0 if it is not known.
func Holder(f *os.File) (pid int, held bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
		return 0, true
	}
	return max(int(lock.Pid), 0), lock.Type != unix.F_UNLCK
}
