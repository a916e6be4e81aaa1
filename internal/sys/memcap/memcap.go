// Package memcap measures the memory of a set of processes that share much of it, as forked ones do.
// It reads Linux's /proc. Where there is none, all its figures are 0, and no cap is ever passed.
package memcap

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Free returns the bytes that can be taken before the machine, or this process's control group, runs short.
func Free() int64 {
	free := field("/proc/meminfo", "MemAvailable:") << 10
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(line, ":")
		names, ok := groupFiles[controller]
		for ; ok && path.IsAbs(group); group = path.Dir(group) {
			dir := path.Join("/sys/fs/cgroup", controller, group) + "/"
			if limit := field(dir+names.limit, ""); limit > 0 {
				stat := dir + "memory.stat" // the group's usage would count cached files, which give way
				free = min(free, max(1, limit-field(stat, names.private)-field(stat, names.shared)))
			}
			ok = group != "/"
		}
	}
	return free
}

// groupFiles holds the names that each version of control groups uses.
var groupFiles = map[string]struct{ limit, private, shared string }{
	"":       {"memory.max", "anon ", "shmem "},
	"memory": {"memory.limit_in_bytes", "total_rss ", "total_shmem "},
}

// field returns the number after the first line's start that is given, or 0.
func field(file, start string) int64 {
	text, _ := os.ReadFile(file)
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(start)); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(string(rest)), " ")
			n, _ := strconv.ParseInt(number, 10, 64)
			return n
		}
	}
	return 0
}

// Of returns the bytes that some processes hold, with their page tables. A page that several share counts once,
// and one that only caches a file does not count.
func Of(pids []int) (total int64) {
	for _, pid := range pids {
		dir := fmt.Sprintf("/proc/%d/", pid)
		total += (field(dir+"smaps_rollup", "Pss_Anon:") + field(dir+"status", "VmPTE:")) << 10
	}
	return total
}

// Roughly is a quick [Of] for processes that are mostly alike. It takes all to be as the median of a few.
func Roughly(pids []int) int64 {
	const few = 15
	if len(pids) <= 2*few {
		return Of(pids)
	}
	sizes := make([]int64, few)
	for i := range sizes {
		sizes[i] = Of(pids[i*len(pids)/few:][:1])
	}
	slices.Sort(sizes)
	return sizes[few/2] * int64(len(pids))
}

// Reserve is what a Meter leaves free, whoever has taken the rest.
const Reserve = 256 << 20

// A Meter holds processes to a cap. Measuring a thousand takes seconds, while what is free can be read at once.
// So it measures now and then, and whenever so much has been taken since that the cap may be passed.
type Meter struct {
	Cap int64
	// Measure returns the bytes that the processes hold, and Free those that are left on the machine.
	Measure, Free func() int64
	// Estimate is a quick Measure. It only keeps Peak up to date, and never decides.
	Estimate func() int64

	// Peak is the most that was measured or estimated.
	Peak             int64
	used, free       int64 // at the last measurement
	due, estimateDue time.Time
}

// Exceeded reports whether the processes hold more than the cap, or the machine is about to run out.
// Call it many times a second.
func (m *Meter) Exceeded(now time.Time) bool {
	free := m.Free()
	if free > 0 && free < Reserve {
		return true
	}
	start := time.Now()
	later := func() time.Time { return now.Add(max(time.Second, 60*time.Since(start))) }
	switch guess := m.used + m.free - free; {
	case !now.Before(m.due) || guess > m.Cap:
		m.used, m.free = m.Measure(), free
		m.Peak, m.due = max(m.Peak, m.used), later()
	case !now.Before(m.estimateDue):
		m.Peak = max(m.Peak, min(m.Estimate(), m.Cap))
		m.estimateDue = later()
	}
	return m.used > m.Cap
}
