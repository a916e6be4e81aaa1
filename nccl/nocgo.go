//go:build !cgo || !linux

package nccl

import "errors"

var errBuild = errors.New("it needs Linux and a build with CGO_ENABLED=1")

func loadCUDA() (cudaAPI, error) { return nil, errBuild }
func loadNCCL() (ncclAPI, error) { return nil, errBuild }

func survey() ([]surveyed, error) { return nil, nil }
