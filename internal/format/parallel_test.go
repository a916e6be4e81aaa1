package format

import (
	"fmt"
	"slices"
	"testing"
)

func TestInPartsVisitsEachItemOnce(t *testing.T) {
	for _, n := range []int{0, 1, 15, 16, 17, 1001} {
		visits := make([]int, n)
		err := InParts(n, 8, func(lo, hi int) error {
			for i := lo; i < hi; i++ {
				visits[i]++
			}
			return nil
		})
		if err != nil || !slices.Equal(visits, slices.Repeat([]int{1}, n)) {
			t.Errorf("%d items: visits %v, error %v", n, visits, err)
		}
	}
}

// A file's error must not depend on which processor was quicker.
func TestInPartsReturnsTheFirstError(t *testing.T) {
	err := InParts(1000, 1, func(lo, hi int) error {
		if hi > 300 {
			return fmt.Errorf("item %d", max(lo, 300))
		}
		return nil
	})
	if fmt.Sprint(err) != "item 300" {
		t.Errorf("got %v", err)
	}
}
