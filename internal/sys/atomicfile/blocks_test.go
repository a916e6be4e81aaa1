//go:build unix

package atomicfile

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

func TestWritesOfAnySizeArriveInOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	data := make([]byte, 9*blockSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, size := range []int{0, 1, blockSize, 4 * blockSize, len(data)} {
		for _, piece := range []int{1000, blockSize, 3*blockSize + 7} {
			ok(t, Write(t.Context(), "out", Options{}, func(w io.Writer) error {
				for p := range slices.Chunk(data[:size], piece) {
					if n, err := w.Write(p); n != len(p) || err != nil {
						t.Errorf("wrote %d of %d: %v", n, len(p), err)
					}
				}
				return nil
			}))
			if got, _ := os.ReadFile("out"); !bytes.Equal(got, data[:size]) {
				t.Errorf("%d bytes in pieces of %d came out as %d others", size, piece, len(got))
			}
		}
	}
}

func TestAFailedBlockFailsTheFileThoughItsWriterIgnoresIt(t *testing.T) {
	f, err := os.Create(t.TempDir() + "/out")
	ok(t, err)
	f.Close()
	for _, size := range []int{1, 2 * blockSize, 9 * blockSize} {
		err := (&blockWriter{f: f, t: &target{name: "out"}}).fill(func(w io.Writer) error {
			_, _ = w.Write(make([]byte, size))
			_, _ = w.Write([]byte("more"))
			return nil
		})
		if !errors.Is(err, os.ErrClosed) {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}
