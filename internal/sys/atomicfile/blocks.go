package atomicfile

import (
	"io"
	"os"
)

// Writes that are aligned get large pages of the system's cache, which halves their cost.
const blockSize = 256 << 10

// A blockWriter writes a file in whole blocks, which a bufio.Writer does not after a long write.
// It keeps its first error, and reports it under the user's path, not the temporary one.
type blockWriter struct {
	f       *os.File
	t       *target
	reserve bool

	block   []byte
	written int64
	err     error
}

func (w *blockWriter) fill(write func(io.Writer) error) error {
	w.block = make([]byte, 0, blockSize)
	if err := write(w); err != nil {
		return err
	}
	w.flush(w.block)
	return w.err
}

func (w *blockWriter) Write(p []byte) (n int, err error) {
	for room := blockSize - len(w.block); len(p)-n > room && w.err == nil; room = blockSize {
		if len(w.block) == 0 {
			w.flush(p[n : n+room])
		} else {
			w.flush(append(w.block, p[n:n+room]...))
		}
		n, w.block = n+room, w.block[:0]
	}
	if w.err != nil {
		return n, w.err
	}
	w.block = append(w.block, p[n:]...)
	return len(p), nil
}

func (w *blockWriter) flush(block []byte) {
	if w.err != nil || len(block) == 0 {
		return
	}
	if w.reserve && w.written+int64(len(block)) >= blockSize {
		reserve(w.f, w.written, int64(len(block)))
	}
	n, err := w.f.Write(block)
	w.written, w.err = w.written+int64(n), w.t.fail(err)
}
