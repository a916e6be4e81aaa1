package format

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestLinesInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{10, 4 * lineBlock, 4*lineBlock + 7} {
		data := make([]byte, size)
		for i := range data {
			data[i] = "ab\n"[random.IntN(3)]
		}
		lines := Lines{Data: data}
		for range 200 {
			offset := min(random.IntN(size+size/4), size)
			if got, want := lines.At(offset), 1+bytes.Count(data[:offset], newline); got != want {
				t.Fatalf("byte %d of %d is on line %d, not %d", offset, size, want, got)
			}
		}
	}
}
