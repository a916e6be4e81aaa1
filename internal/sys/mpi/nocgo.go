//go:build !cgo || !linux

package mpi

import "errors"

func load(family) (library, error) {
	return nil, errors.New("it needs Linux and a build with CGO_ENABLED=1")
}
