//go:build !linux

package guard

import (
	"errors"
	"syscall"
)

var errSystem = errors.New("only Linux has the namespaces that it needs")

// Attributes fails on this system.
func Attributes(Policy) (*syscall.SysProcAttr, error) { return nil, errSystem }

// Enter fails on this system.
func Enter(Policy) error { return errSystem }

// Written returns 0 on this system.
func Written() int64 { return 0 }
