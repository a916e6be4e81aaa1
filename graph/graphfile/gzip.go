package graphfile

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-sched/lockstep/internal/format"
)

func isGzip(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

// gunzip returns as much of the content as it can, in one buffer. With an error,
// that is only the start.
func gunzip(packed []byte) ([]byte, error) {
	// The trailer gives the size, but a cut or hostile file's is any number. Past
	// a usual ratio, count first, so that a bomb takes no memory.
	const usualRatio = 32
	size := int64(0)
	if len(packed) > 4 {
		size = int64(binary.LittleEndian.Uint32(packed[len(packed)-4:]))
	}
	if size > min(usualRatio*int64(len(packed)), maxSize) {
		size = 0
	}
	data, total, err := inflate(packed, size)
	if total > maxSize {
		return nil, fmt.Errorf("%w after gunzip", errTooLarge)
	}
	if total > size {
		data, _, err = inflate(packed, total)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = format.ErrTruncated
	}
	if err != nil {
		return data, fmt.Errorf("the gzip stream is damaged after %d bytes of content: %w", total, err)
	}
	return data, nil
}

// inflate keeps the first size bytes of the content, and counts the rest.
func inflate(packed []byte, size int64) (data []byte, total int64, err error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, 0, err
	}
	kept := head(make([]byte, 0, size))
	total, err = io.Copy(&kept, io.LimitReader(r, maxSize+1))
	return kept, total, err
}

// A head keeps as much of what is written to it as its capacity allows.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), cap(*h)-len(*h))]...)
	return len(p), nil
}
