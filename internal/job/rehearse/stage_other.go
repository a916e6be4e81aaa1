//go:build !linux

package rehearse

import (
	"errors"
	"syscall"
)

func ownSession() *syscall.SysProcAttr { return nil }

// Stage fails on this system.
func Stage(string) error { return errors.ErrUnsupported }
