package kvstore

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/lockstep-sched/lockstep/tensor"
)

// grain is the fewest bytes that are worth a thread.
const grain = 256 << 10

func checkIDs(table *tensor.Tensor, ids []int64) error {
	if len(table.Shape()) == 0 {
		return errors.New("a scalar has no rows")
	}
	n := table.Shape()[0]
	for i, id := range ids {
		if uint64(id) >= uint64(n) {
			return fmt.Errorf("ID %d at position %d is not among the %d rows", id, i, n)
		}
	}
	return nil
}

func checkRows(table *tensor.Tensor, ids []int64, rows *tensor.Tensor) error {
	if err := checkIDs(table, ids); err != nil {
		return err
	}
	want := rowsShape(table, len(ids))
	if rows == nil || rows.DType() != table.DType() || !slices.Equal(rows.Shape(), want) {
		return fmt.Errorf("the rows are %v, want %s%s", rows, table.DType(), want)
	}
	return nil
}

func rowsShape(table *tensor.Tensor, n int) tensor.Shape {
	return append(tensor.Shape{int64(n)}, table.Shape()[1:]...)
}

func alike(a, b *tensor.Tensor) bool {
	return a.DType() == b.DType() && slices.Equal(a.Shape(), b.Shape())
}

// overlap reports whether rows, which may be nil, share memory with a table.
func overlap(table, rows *tensor.Tensor) bool {
	if rows == nil {
		return false
	}
	a, b := table.Bytes(), rows.Bytes()
	start := func(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }
	return start(a) < start(b)+uintptr(len(b)) && start(b) < start(a)+uintptr(len(a))
}

// spread calls work(0, n) to work(n-1, n) together, with n to suit the bytes.
func spread(bytes int, work func(worker, workers int)) {
	workers := max(1, min(bytes/grain, runtime.GOMAXPROCS(0)))
	var wg sync.WaitGroup
	for w := 1; w < workers; w++ {
		wg.Go(func() { work(w, workers) })
	}
	work(0, workers)
	wg.Wait()
}

func gather(table *tensor.Tensor, ids []int64, rows *tensor.Tensor) error {
	if err := checkRows(table, ids, rows); err != nil || rows.Len() == 0 {
		return err
	}
	src, dst := table.Bytes(), rows.Bytes()
	width := len(dst) / len(ids)
	// Workers take shares as they go, so one that is slow to start delays little.
	var taken atomic.Int64
	share := max(1, grain/width)
	spread(len(dst), func(int, int) {
		for {
			start := int(taken.Add(1)-1) * share
			if start >= len(ids) {
				return
			}
			copyRows(dst[start*width:], src, ids[start:min(start+share, len(ids))], width)
		}
	})
	return nil
}

func copyRows(dst, table []byte, ids []int64, width int) {
	for block := range slices.Chunk(ids, 64) {
		touchRows(table, block, width)
		for _, id := range block {
			dst = dst[copy(dst[:width], table[int(id)*width:]):]
		}
	}
}

// touchRows reads a byte of each row, so that their cache and TLB misses overlap
// as those of whole copies cannot. Inlined, its unused reads would be dropped.
//
//go:noinline
func touchRows(table []byte, ids []int64, width int) (sum byte) {
	for _, id := range ids {
		sum += table[int(id)*width]
	}
	return sum
}

func scatter(table *tensor.Tensor, ids []int64, rows *tensor.Tensor) error {
	if err := checkRows(table, ids, rows); err != nil || len(ids) == 0 {
		return err
	}
	dst, src := table.Bytes(), rows.Bytes()
	width := len(src) / len(ids)
	eachRow(ids, len(src), func(i, id int) { copy(dst[id*width:][:width], src[i*width:]) })
	return nil
}

// eachRow calls apply(i, ids[i]) for every i. Workers share out IDs, not
// positions, so the repeats of an ID are applied by one worker, in order.
func eachRow(ids []int64, bytes int, apply func(i, id int)) {
	spread(bytes, func(w, n int) {
		var mine [256]int
		for start := 0; start < len(ids); start += len(mine) {
			// Choosing first, without a branch, lets the rows' cache misses overlap.
			count := 0
			for i, id := range ids[start:min(start+len(mine), len(ids))] {
				mine[count] = start + i
				hash := uint64(id) * 0x9E3779B97F4A7C15 >> 32
				if int(hash*uint64(n)>>32) == w {
					count++
				}
			}
			for _, i := range mine[:count] {
				apply(i, int(ids[i]))
			}
		}
	})
}
