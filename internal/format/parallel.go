package format

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
)

// Each calls do for each of n files, in parallel, and returns the error of the
// first that fails.
func Each(n int, progress func(done, total int), do func(file int) error) error {
	var (
		workers sync.WaitGroup
		next    atomic.Int64
		mu      sync.Mutex
		done    int
	)
	errs := make([]error, n)
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			errs[i] = do(i)
			if progress != nil {
				mu.Lock()
				done++
				progress(done, n)
				mu.Unlock()
			}
		}
	}
	for range min(n, runtime.GOMAXPROCS(0)) - 1 {
		workers.Go(work)
	}
	work() // rather than sleep, since waking a thread takes as long as a small part does
	workers.Wait()
	return cmp.Or(errs...)
}

// InParts splits n items among the processors, in parts of at least grain
// items, and returns the error of the first part that has one. Each processor
// takes several parts, so that a costly part or a slow core holds up little.
func InParts(n, grain int, do func(lo, hi int) error) error {
	procs := runtime.GOMAXPROCS(0)
	parts := min(16*procs, n/grain)
	if procs < 2 || parts < 2 {
		return do(0, n)
	}
	return Each(parts, nil, func(i int) error { return do(n*i/parts, n*(i+1)/parts) })
}
