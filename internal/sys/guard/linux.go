//go:build linux

package guard

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Attributes returns those of a child that will call [Enter]. When that child ends, so do all its descendants.
func Attributes(p Policy) (*syscall.SysProcAttr, error) {
	a := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		// Without a session of their own, they could signal the user's pipeline, or type into the terminal.
		Setsid:      true,
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE},
		UidMappings: sameIDs("uid_map", os.Geteuid()),
		GidMappings: sameIDs("gid_map", os.Getegid()),
	}
	if !p.Network {
		a.Cloneflags |= unix.CLONE_NEWNET
	}
	return a, nil
}

// sameIDs maps the user's ID to itself. Root, who can read the files of all, keeps all IDs.
func sameIDs(file string, own int) (ids []syscall.SysProcIDMap) {
	if text, err := os.ReadFile("/proc/self/" + file); err == nil && os.Geteuid() == 0 {
		for line := range strings.Lines(string(text)) {
			var first, outside, count int
			if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
				ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
			}
		}
	}
	if ids == nil {
		ids = []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	return ids
}

// Enter builds the guard around this process. Privileges belong to threads, so it binds the calling goroutine to
// its thread, and only that goroutine may start other processes. After an error, none may.
func Enter(p Policy) error {
	if os.Getpid() != 1 {
		return errors.New("the process has no namespaces of its own")
	}
	runtime.LockOSThread()
	dir, err := unix.Getwd()
	if err != nil {
		return fmt.Errorf("finding the working directory: %w", err)
	}
	if err := replaceRoot(p); err != nil {
		return err
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if !p.Network {
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("starting loopback: %w", err)
		}
	}
	if err := dropPrivileges(); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	return nil
}

// Written returns the bytes that the overlays hold, in a process that has entered a guard.
func Written() int64 {
	var s unix.Statfs_t
	if unix.Statfs("/", &s) != nil {
		return 0
	}
	return int64(s.Blocks-s.Bfree) * int64(s.Bsize) //nolint:unconvert // its type differs between processors
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// dropPrivileges leaves the children of this thread no way to change a mount. Root keeps its rights over files.
func dropPrivileges() error {
	kept := []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID}
	for c := uintptr(0); ; c++ {
		if slices.Contains(kept, c) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last that this kernel has
		} else if err != nil {
			return err
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // which also empties the ambient set
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
