//go:build !linux

package proctree

import "syscall"

// Only Linux lets a process keep track of its orphans.

func adoptOrphans()      {}
func descendants() []int { return nil }

// SignalThread signals one thread of a process, and reports whether it could.
func SignalThread(_, _ int, _ syscall.Signal) bool { return false }
