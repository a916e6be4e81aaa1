// Package heap tunes the garbage collector to what a command is about to do.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/lockstep-sched/lockstep/internal/sys/pages"
)

// Nearly all that a reader allocates stays live, so the first collection is put off
// until 64 MB. Later ones are frequent, but cheap: there are few pointers to follow.
const untilFirst, afterFirst = 1600, 20

// leastHeadroom keeps a small heap with much garbage from being collected all the time.
const leastHeadroom = 32 << 20

// PrepareToRead fits the heap to reading these inputs, unless GOGC is set. Left
// alone, a large rewrite spends a third of its time on page faults.
func PrepareToRead(paths []string) {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(untilFirst)
	if size := inputSize(paths); size >= 2<<20 {
		// The advice outlives the buffer, whose untouched pages the heap then reuses.
		debug.SetGCPercent(-1)
		pages.UseHuge(make([]byte, min(3*size+32<<20, 1<<30)))
		runtime.GC()
		debug.SetGCPercent(untilFirst)
	}
	afterCollection(pace)
}

func afterCollection(do func()) {
	runtime.AddCleanup(new([32]byte), func(do func()) { do() }, do)
}

// pace lets the heap grow by a fifth before the next collection, or by the least headroom.
func pace() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(max(100*leastHeadroom/(live[0].Value.Uint64()+1), afterFirst), untilFirst)))
	afterCollection(pace)
}

// StopDeferring lets the first collection come sooner than PrepareToRead would. It is
// for a reader that leaves garbage behind.
func StopDeferring() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(afterFirst)
	}
}

// Ballast keeps a server with a small heap from collecting after each large message,
// and faulting its pages in again. It is never touched, so it takes no memory.
func Ballast() (release func()) {
	ballast := make([]byte, 64<<20)
	return func() { runtime.KeepAlive(ballast) }
}

// inputSize adds up the files named, and those directly in the directories named.
func inputSize(paths []string) (size int64) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			continue // reading it will say why
		}
		size += info.Size()
		if info.IsDir() {
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				if info, err := entry.Info(); err == nil {
					size += info.Size()
				}
			}
		}
	}
	return size
}
