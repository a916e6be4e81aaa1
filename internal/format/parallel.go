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
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if errs[i] = do(i); progress != nil {
					mu.Lock()
					done++
					progress(done, n)
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

// InParts splits n items among the processors, in parts of at least grain
// items, and returns the error of the first part that has one.
func InParts(n, grain int, do func(lo, hi int) error) error {
	parts := min(runtime.GOMAXPROCS(0), n/grain)
	if parts < 2 {
		return do(0, n)
	}
	errs := make([]error, parts)
	var wg sync.WaitGroup
	for i := range parts {
		wg.Go(func() { errs[i] = do(n*i/parts, n*(i+1)/parts) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}
