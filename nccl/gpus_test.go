//go:build cgo && linux

package nccl

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

// dgx returns the mock of a DGX A100, with what it leaves out: UUIDs that stay
// the same, and 12 links to a switch from each GPU but the last.
func dgx() *server.Server {
	s := dgxa100.New()
	for i, device := range s.Devices {
		d := device.(*server.Device)
		d.UUID = fmt.Sprintf("GPU-a%d000000", i)
		d.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Bus: uint32(i)}, nvml.SUCCESS }
		d.GetNvLinkStateFunc = func(link int) (nvml.EnableState, nvml.Return) {
			if i == 7 || link >= 12 {
				return 0, nvml.ERROR_NOT_SUPPORTED
			}
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		}
		d.GetNvLinkRemoteDeviceTypeFunc = func(int) (nvml.IntNvLinkDeviceType, nvml.Return) {
			return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
		}
		d.GetTopologyCommonAncestorFunc = func(nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
			return nvml.TOPOLOGY_SYSTEM, nvml.SUCCESS
		}
	}
	return s
}

func TestVisibleDevices(t *testing.T) {
	s := dgx()
	parent, instance := s.Devices[6].(*server.Device), dgx().Devices[0].(*server.Device)
	parent.MigMode, instance.UUID = nvml.DEVICE_MIG_ENABLE, "MIG-m0000000"
	parent.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return 1, nvml.SUCCESS }
	parent.GetMigDeviceHandleByIndexFunc = func(int) (nvml.Device, nvml.Return) { return instance, nvml.SUCCESS }
	all, err := surveyWith(s)
	if err != nil {
		t.Fatal(err)
	}
	for visible, want := range map[string]string{
		"unset": "a0 a1 a2 a3 a4 a5 a6 a7", "": "", "3,1": "a3 a1", "2, 0": "a2 a0",
		"1,-1,2": "a1", "1,8,2": "a1", "none": "", "0,1,0": "",
		"GPU-a5,0": "a5 a0", "GPU-a": "", "MIG-m0": "m0",
	} {
		var got []string
		for _, g := range join(selectGPUs(all, visible, visible != "unset"), all) {
			got = append(got, g.UUID[4:6])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("CUDA_VISIBLE_DEVICES=%q gave %v, want %s", visible, got, want)
		}
	}

	// CUDA's order stands, and so does a GPU that only CUDA knows.
	gpus := join([]GPU{
		{UUID: "GPU-a2000000"}, {UUID: "GPU-a7000000"}, {UUID: "GPU-m0000000"}, {UUID: "GPU-other"},
	}, all)
	if g := gpus[0]; !strings.Contains(g.Name, "A100") || g.Memory != 40<<30 || g.BusID != "00000000:02:00.0" ||
		!slices.Equal(g.Links, []string{"X", "SYS", "NV12", "?"}) || gpus[2].UUID != "MIG-m0000000" {
		t.Errorf("got %+v", gpus)
	}
}

func TestNVMLFailures(t *testing.T) {
	s := dgx()
	s.DeviceGetHandleByIndexFunc = func(int) (nvml.Device, nvml.Return) { return nil, nvml.ERROR_GPU_IS_LOST }
	if _, err := surveyWith(s); !errors.Is(err, nvml.ERROR_GPU_IS_LOST) {
		t.Errorf("a lost GPU gave %v", err)
	}
	s.InitFunc = func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }
	s.DeviceGetCountFunc = nil // the real library would kill the process; the mock panics
	if all, err := surveyWith(s); len(all) != 0 || err != nil {
		t.Errorf("no driver gave %v, %v", all, err)
	}
}

func TestGPUsThroughDlopen(t *testing.T) {
	standin.Use(t, 4)
	t.Setenv("CUDA_VISIBLE_DEVICES", "3,0,2")
	gpus, err := GPUs()
	if err != nil || len(gpus) != 3 || !strings.HasSuffix(gpus[0].UUID, "03") ||
		!slices.Equal(gpus[0].Links, []string{"X", "PHB", "NV2"}) {
		t.Errorf("got %+v, %v", gpus, err)
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	if gpus, err := GPUs(); len(gpus) != 0 || err != nil {
		t.Errorf("with all hidden, got %+v, %v", gpus, err)
	}
}

func TestWrongLibraries(t *testing.T) {
	version := func() error { _, err := Version(); return err }
	list := func() error { _, err := GPUs(); return err }
	for variable, call := range map[string]func() error{ncclVariable: version, cudaVariable: list, nvmlVariable: list} {
		for name, want := range map[string]string{
			"/no/such.so": variable + "=/no/such.so", "libm.so.6": "has no symbol",
		} {
			standin.Use(t, 1)
			t.Setenv(variable, name)
			if err := call(); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s=%s gave %v, want %q", variable, name, err, want)
			}
		}
	}
}
