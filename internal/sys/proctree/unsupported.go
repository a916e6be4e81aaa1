//go:build !unix

package proctree

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// A Tree cannot be started on this system.
type Tree struct{ Exited, Empty, Stopping chan struct{} }

// Start fails.
func Start(_, _ []string) (*Tree, error) { return nil, errors.New("this needs Linux or macOS") }

func (*Tree) HasExited() bool       { return true }
func (*Tree) IsEmpty() bool         { return true }
func (*Tree) Code() int             { return 0 }
func (*Tree) Signal(syscall.Signal) {}
func (*Tree) End(time.Duration)     {}
func (*Tree) Close()                {}

// Holder reports that no process holds a lock.
func Holder(*os.File) (pid int, held bool) { return 0, false }
