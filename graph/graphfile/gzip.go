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

// Past anyRatio bytes, the content may be at most maxRatio times the file. A run of one byte
// shrinks a thousandfold, and graphs and dumps far less.
const anyRatio, maxRatio = 256 << 20, 250

var errSwells = fmt.Errorf("%w of %d MiB for a file that gunzip makes over %d times larger; gunzip it first",
	errOverLimit, anyRatio>>20, maxRatio)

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
	limit, tooLarge := gunzipLimit(packed)
	if size > min(usualRatio*int64(len(packed)), limit) {
		size = 0
	}
	data, total, err := inflate(packed, size, limit+1)
	if total > limit {
		return nil, tooLarge
	}
	if total > size {
		data, _, err = inflate(packed, total, limit+1)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = format.ErrTruncated
	}
	if err != nil {
		return data, fmt.Errorf("the gzip stream is damaged after %d bytes of content: %w", total, err)
	}
	return data, nil
}

// gunzipLimit returns how much content a file may have, and the error for one that has more.
func gunzipLimit(packed []byte) (int64, error) {
	limit, tooLarge := maxSize, fmt.Errorf("%w after gunzip", errTooLarge)
	if most := max(maxRatio*int64(len(packed)), anyRatio); most < limit {
		limit, tooLarge = most, errSwells
	}
	if limit > anyRatio { // no format's own limit is below that
		start, _, _ := inflate(packed, headSize, headSize)
		start, _, _ = format.Decode(start)
		if f := detect(start); f != nil && f.MaxSize > 0 && f.MaxSize < limit {
			return f.MaxSize, fmt.Errorf("%w of %d MiB for %s, after gunzip", errOverLimit, f.MaxSize>>20, f.Name)
		}
	}
	return limit, tooLarge
}

// inflate keeps the first size bytes of the content, and counts up to the most.
func inflate(packed []byte, size, most int64) (data []byte, total int64, err error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, 0, err
	}
	kept := head(make([]byte, 0, size))
	total, err = io.Copy(&kept, io.LimitReader(r, most))
	return kept, total, err
}

// A head keeps as much of what is written to it as its capacity allows.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), cap(*h)-len(*h))]...)
	return len(p), nil
}
