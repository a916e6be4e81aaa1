//go:build cgo && linux

package nccl

import (
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/lockstep-sched/lockstep/internal/sys/dl"
)

var nvmlMu sync.Mutex // go-nvml sets package variables as it loads

// survey lists the machine's GPUs by NVML, or none if there is no driver.
func survey() ([]surveyed, error) {
	nvmlMu.Lock()
	defer nvmlMu.Unlock()
	// go-nvml binds lazily, and a missing symbol kills the process. Look first.
	lib, err := dl.Open(nvmlVariable, false, "libnvidia-ml.so.1")
	if err == nil && lib.Symbol("nvmlInit_v2") == nil {
		err = fmt.Errorf("%s has no symbol nvmlInit_v2", lib.Name)
	}
	switch {
	case err == nil:
		return surveyWith(nvml.New(nvml.WithLibraryPath(lib.Name)))
	case os.Getenv(nvmlVariable) != "":
		return nil, fmt.Errorf("NVML is %w: %w", ErrUnavailable, err)
	}
	return nil, nil
}

func surveyWith(lib nvml.Interface) ([]surveyed, error) {
	switch ret := lib.Init(); ret {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND, nvml.ERROR_DRIVER_NOT_LOADED:
		return nil, nil
	default:
		return nil, fmt.Errorf("starting NVML: %w", ret)
	}
	defer lib.Shutdown() //nolint:errcheck // the answers are in hand

	n, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, fmt.Errorf("counting GPUs with NVML: %w", ret)
	}
	has := func(symbol string) bool { return lib.Extensions().LookupSymbol(symbol) == nil }
	var (
		devices []nvml.Device
		all     []surveyed
	)
	for i := range n {
		d, ret := lib.DeviceGetHandleByIndex(i)
		if ret == nvml.ERROR_NO_PERMISSION {
			continue // kept from this container or job, and so from CUDA too
		}
		var s surveyed
		if ret == nvml.SUCCESS {
			s.GPU, ret = describe(d)
		}
		if ret != nvml.SUCCESS {
			return nil, fmt.Errorf("reading GPU %d with NVML: %w", i, ret)
		}
		if pci, ret := d.GetPciInfo(); ret == nvml.SUCCESS {
			s.BusID = busID(pci)
		}
		if has("nvmlDeviceGetMigMode") {
			s.instances = instances(d, s.BusID)
		}
		devices, all = append(devices, d), append(all, s)
	}

	ends := make([]map[string]int, len(all))
	for i, d := range devices {
		ends[i] = nvLinks(d, has("nvmlDeviceGetNvLinkRemoteDeviceType"))
	}
	for i, d := range devices {
		for k, peer := range devices {
			link := "X"
			if n := ends[i][all[k].BusID] + min(ends[i][nvSwitch], ends[k][nvSwitch]); i != k && n > 0 {
				link = "NV" + strconv.Itoa(n)
			} else if i != k {
				link = pciPath(d, peer)
			}
			all[i].Links = append(all[i].Links, link)
		}
	}
	return all, nil
}

func describe(d nvml.Device) (g GPU, ret nvml.Return) {
	g.UUID, ret = d.GetUUID()
	if ret != nvml.SUCCESS {
		return g, ret
	}
	// GPUs that share the host's memory, and MIG parents, may not say.
	if memory, ret := d.GetMemoryInfo(); ret == nvml.SUCCESS {
		g.Memory = memory.Total
	}
	g.Name, ret = d.GetName()
	return g, ret
}

func busID(pci nvml.PciInfo) string {
	return fmt.Sprintf("%08X:%02X:%02X.0", pci.Domain, pci.Bus, pci.Device)
}

func instances(d nvml.Device, bus string) []GPU {
	if mode, _, ret := d.GetMigMode(); ret != nvml.SUCCESS || mode != nvml.DEVICE_MIG_ENABLE {
		return nil
	}
	var gpus []GPU
	slots, _ := d.GetMaxMigDeviceCount()
	for i := range slots {
		if instance, ret := d.GetMigDeviceHandleByIndex(i); ret == nvml.SUCCESS {
			if g, ret := describe(instance); ret == nvml.SUCCESS {
				g.BusID = bus
				gpus = append(gpus, g)
			}
		}
	}
	return gpus
}

const nvSwitch = "switch"

// nvLinks counts a GPU's active NVLinks by their far end: a bus ID, or nvSwitch.
func nvLinks(d nvml.Device, typed bool) map[string]int {
	ends := map[string]int{}
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, ret := d.GetNvLinkState(link); ret != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if typed {
			if t, ret := d.GetNvLinkRemoteDeviceType(link); ret == nvml.SUCCESS && t == nvml.NVLINK_DEVICE_TYPE_SWITCH {
				ends[nvSwitch]++
				continue
			}
		}
		if pci, ret := d.GetNvLinkRemotePciInfo(link); ret == nvml.SUCCESS {
			ends[busID(pci)]++
		}
	}
	return ends
}

var pciPaths = map[nvml.GpuTopologyLevel]string{
	nvml.TOPOLOGY_INTERNAL:   "PIX",
	nvml.TOPOLOGY_SINGLE:     "PIX",
	nvml.TOPOLOGY_MULTIPLE:   "PXB",
	nvml.TOPOLOGY_HOSTBRIDGE: "PHB",
	nvml.TOPOLOGY_NODE:       "NODE",
	nvml.TOPOLOGY_SYSTEM:     "SYS",
}

func pciPath(a, b nvml.Device) string {
	if level, ret := a.GetTopologyCommonAncestor(b); ret == nvml.SUCCESS && pciPaths[level] != "" {
		return pciPaths[level]
	}
	return "?"
}
