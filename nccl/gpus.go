package nccl

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A GPU describes a device that this process may use.
type GPU struct {
	Name   string
	UUID   string
	BusID  string // the PCI address; empty if NVML does not know the device
	Memory uint64 // bytes
	// Links holds the best path to each GPU, by ordinal, named as nvidia-smi
	// names them: "X" for itself, "NV12" for 12 NVLinks, then, from nearest to
	// farthest, "PIX", "PXB", "PHB", "NODE" and "SYS"; "?" if it is not known.
	Links []string
}

// GPUs lists the GPUs that CUDA_VISIBLE_DEVICES leaves, indexed by CUDA ordinal.
// A machine without a driver has none, which is not an error.
//
// NVML supplies the details, but numbers GPUs its own way and ignores the
// variable, so the CUDA driver decides the order. Where only NVML loads, its
// order stands in for CUDA's.
func GPUs() ([]GPU, error) {
	all, err := survey()
	if err != nil {
		return nil, err
	}
	seen, err := cudaGPUs()
	switch {
	case err == nil:
		return join(seen, all), nil
	case !errors.Is(err, ErrUnavailable) || os.Getenv(cudaVariable) != "":
		return nil, err
	}
	visible, filtered := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	return join(selectGPUs(all, visible, filtered), all), nil
}

func cudaGPUs() ([]GPU, error) {
	cuda, err := cudaLibrary.get()
	if err != nil {
		return nil, err
	}
	n, err := cuda.deviceCount()
	gpus := make([]GPU, n)
	for i := 0; i < n && err == nil; i++ {
		gpus[i], err = cuda.describe(i)
	}
	return gpus, err
}

// A surveyed GPU is one that NVML reports. Its Links go by NVML's index.
type surveyed struct {
	GPU
	instances []GPU // under MIG
}

// selectGPUs applies CUDA's rules: entries are indices or unique UUID prefixes,
// the first invalid one ends the list, and a repeated one empties it.
func selectGPUs(all []surveyed, visible string, filtered bool) []GPU {
	var named, chosen []GPU
	for _, s := range all {
		named = append(named, s.GPU)
	}
	if !filtered {
		return named
	}
	for _, s := range all {
		named = append(named, s.instances...)
	}
	for entry := range strings.SplitSeq(visible, ",") {
		entry = strings.TrimSpace(entry)
		var matches []GPU
		if i, err := strconv.Atoi(entry); err == nil && i >= 0 && i < len(all) {
			matches = named[i : i+1]
		} else if strings.HasPrefix(entry, "GPU-") || strings.HasPrefix(entry, "MIG-") {
			matches = slices.DeleteFunc(slices.Clone(named), func(g GPU) bool {
				return !strings.HasPrefix(g.UUID, entry)
			})
		}
		if len(matches) != 1 {
			break
		}
		if slices.ContainsFunc(chosen, matches[0].is) {
			return nil
		}
		chosen = append(chosen, matches[0])
	}
	return chosen
}

// is ignores the prefix: CUDA gives bare bytes, for a GPU or a MIG instance.
func (g GPU) is(other GPU) bool {
	_, a, _ := strings.Cut(g.UUID, "-")
	_, b, _ := strings.Cut(other.UUID, "-")
	return a == b
}

// join completes the GPUs that the process sees with what NVML knows of them.
func join(seen []GPU, all []surveyed) []GPU {
	index := make([]int, len(seen))
	for i, g := range seen {
		index[i] = -1
		for k, s := range all {
			if m := slices.IndexFunc(s.instances, g.is); m >= 0 {
				index[i], seen[i] = k, s.instances[m]
			} else if g.is(s.GPU) {
				index[i], seen[i] = k, s.GPU
			}
		}
	}
	for i := range seen {
		links := make([]string, len(seen))
		for k := range links {
			switch {
			case i == k:
				links[k] = "X"
			case index[i] < 0 || index[k] < 0:
				links[k] = "?"
			default:
				links[k] = all[index[i]].Links[index[k]]
			}
		}
		seen[i].Links = links
	}
	return seen
}
