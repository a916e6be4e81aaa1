//go:build !cgo || !linux

package nccl_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/nccl"
)

func TestBuildWithoutBindings(t *testing.T) {
	if _, err := nccl.OpenDevice(0); !errors.Is(err, nccl.ErrUnavailable) ||
		!strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Errorf("got %v, want an error that names the build", err)
	}
	if gpus, err := nccl.GPUs(); len(gpus) != 0 || err != nil {
		t.Errorf("got %v, %v; want no GPU and no error", gpus, err)
	}
}
