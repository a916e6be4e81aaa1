//go:build linux

package proctree

import (
	"bytes"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans keeps a descendant in the tree when its parent dies, even if it has left the session.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func descendants() []int {
	entries, _ := os.ReadDir("/proc")
	children := map[int][]int{}
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		// The line is "PID (NAME) STATE PARENT ...", and the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + e.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			parent, _ := strconv.Atoi(string(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	all := []int{os.Getpid()}
	for i := 0; i < len(all); i++ {
		parent := all[i]
		all = append(all, children[parent]...)
		delete(children, parent)
	}
	return all[1:]
}

// SignalThread signals one thread of a process, and reports whether it could.
func SignalThread(pid, thread int, s syscall.Signal) bool { return unix.Tgkill(pid, thread, s) == nil }
