package atomicfile

import (
	"cmp"
	"io"
	"os"
)

// Writes that are aligned get large pages of the system's cache, which halves their cost.
const blockSize = 512 << 10

// A blockWriter fills one block while the last is being written. It reports errors under
// the user's path, not the temporary one.
type blockWriter struct {
	f       *os.File
	t       *target
	reserve bool

	block   []byte
	blocks  int // how many have been filled
	full    chan []byte
	written chan outcome
	err     error
}

// An outcome hands a block back, with the first error so far.
type outcome struct {
	block []byte
	err   error
}

func (w *blockWriter) fill(write func(io.Writer) error) error {
	const most = 4 // blocks in use, so that no send ever waits
	w.full, w.written = make(chan []byte, most), make(chan outcome, most)
	go w.drain()
	err := write(w)
	if err == nil && w.err == nil && len(w.block) > 0 {
		w.full <- w.block
	}
	close(w.full)
	for r := range w.written {
		w.err = r.err
	}
	return cmp.Or(err, w.err)
}

func (w *blockWriter) drain() {
	defer close(w.written)
	var offset int64
	var err error
	for block := range w.full {
		if err == nil {
			if w.reserve && offset+int64(len(block)) >= blockSize {
				reserve(w.f, offset, int64(len(block)))
			}
			_, err = w.f.Write(block)
			offset += int64(len(block))
		}
		w.written <- outcome{block, w.t.fail(err)}
	}
}

func (w *blockWriter) Write(p []byte) (n int, err error) {
	for len(p) > blockSize-len(w.block) && w.err == nil {
		room := blockSize - len(w.block)
		w.full <- append(w.block, p[:room]...)
		n, p = n+room, p[room:]
		w.blocks++
		if w.blocks < cap(w.full) {
			w.block = make([]byte, 0, blockSize)
		} else {
			r := <-w.written
			w.block, w.err = r.block[:0], r.err
		}
	}
	if w.err != nil {
		return n, w.err
	}
	w.block = append(w.block, p...)
	return n + len(p), nil
}
