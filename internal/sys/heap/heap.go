// Package heap tunes the garbage collector to what a command is about to do.
package heap

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/internal/sys/pages"
)

// Nearly all that a reader allocates stays live, so no collection comes before the heap has
// reached a floor. A later one costs as much as there are pointers to follow, so the heap may
// grow by that much: seldom more than the least, and never by more than a quarter.
const (
	leastFloor    = 32 << 20
	leastHeadroom = 16 << 20
	growth        = 4
)

var floor atomic.Int64

// PrepareToRead fits the heap to reading these inputs, unless GOGC is set. Left
// alone, a large rewrite spends a third of its time on page faults.
// Files that are streamed do not count.
func PrepareToRead(paths []string, isStreamed func(path string) bool) {
	if os.Getenv("GOGC") != "" {
		return
	}
	size, largest := inputSize(paths, isStreamed)
	if size >= 2<<20 {
		// The advice outlives the buffer, whose untouched pages the heap then reuses. Go would
		// clear all of an ordinary one, and so touch it, if it happened to start on a page once used.
		debug.SetGCPercent(-1)
		pages.UseHuge(pages.Uncleared(int(min(3*size+32<<20, 1<<30))))
		runtime.GC()
	}
	floor.Store(max(leastFloor, min(8*largest, 2*leastFloor), largest*15/8))
	pace()
}

// pace sets the size at which the next collection starts, and comes back after it.
func pace() {
	const smallest = 4 << 20 // Go's own floor, which the percentage scales
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(sample)
	live, scanned := int64(sample[0].Value.Uint64()), int64(sample[1].Value.Uint64())
	goal := max(floor.Load(), live+max(min(scanned, live/growth), leastHeadroom))
	debug.SetGCPercent(int(min(100*(goal-live)/(live+1), 100*goal/smallest)))
	runtime.AddCleanup(new([32]byte), func(struct{}) { pace() }, struct{}{})
}

// StopDeferring lets the first collection come sooner than PrepareToRead would. It is
// for a reader that leaves garbage behind.
func StopDeferring() {
	if os.Getenv("GOGC") == "" {
		floor.Store(0)
		debug.SetGCPercent(100 / growth)
	}
}

// Ballast keeps a server with a small heap from collecting after each large message,
// and faulting its pages in again. It is never touched, so it takes no memory.
func Ballast() (release func()) {
	ballast := make([]byte, 64<<20)
	return func() { runtime.KeepAlive(ballast) }
}

// inputSize adds up the files named, and those directly in the directories named.
func inputSize(paths []string, isStreamed func(string) bool) (size, largest int64) {
	const worthALook = 4 << 20
	add := func(path string, info os.FileInfo, err error) {
		// Reading a file will say why it has no size.
		if err == nil && !info.IsDir() && (info.Size() < worthALook || !isStreamed(path)) {
			size, largest = size+info.Size(), max(largest, info.Size())
		}
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		add(path, info, err)
		if err == nil && info.IsDir() {
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				info, err := entry.Info()
				add(filepath.Join(path, entry.Name()), info, err)
			}
		}
	}
	return size, largest
}
