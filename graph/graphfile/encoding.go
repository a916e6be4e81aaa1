package graphfile

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"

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

// A head keeps as much of what is written to it as it has room for.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), cap(*h)-len(*h))]...)
	return len(p), nil
}

// An encoding is how a text file differs from plain UTF-8.
type encoding struct {
	mark  string    // the byte order mark, if any
	utf16 byteOrder // nil for UTF-8
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

func detectEncoding(data []byte) encoding {
	for _, e := range []encoding{{"\xef\xbb\xbf", nil}, {"\xff\xfe", binary.LittleEndian}, {"\xfe\xff", binary.BigEndian}} {
		if bytes.HasPrefix(data, []byte(e.mark)) {
			return e
		}
	}
	// Without a mark, UTF-16 shows by the ASCII with which every text format starts.
	const probe = 16
	for _, order := range []byteOrder{binary.LittleEndian, binary.BigEndian} {
		ascii := len(data) >= probe
		for i := 0; ascii && i < probe; i += 2 {
			c := order.Uint16(data[i:])
			ascii = ' ' <= c && c <= '~' || c == '\t' || c == '\n' || c == '\r'
		}
		if ascii {
			return encoding{utf16: order}
		}
	}
	return encoding{}
}

// toUTF8 returns text in UTF-8 without a mark, and anything else as it is.
// With an error, the text is only the start.
func toUTF8(data []byte) ([]byte, encoding, error) {
	e := detectEncoding(data)
	rest := data[len(e.mark):]
	if e.utf16 == nil {
		return rest, e, nil
	}
	out := make([]byte, 0, len(rest)/2)
	for ; len(rest) >= 2; rest = rest[2:] {
		r := rune(e.utf16.Uint16(rest))
		if utf16.IsSurrogate(r) {
			if len(rest) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(e.utf16.Uint16(rest[2:]))); r == utf8.RuneError {
				break
			}
			rest = rest[2:]
		}
		out = utf8.AppendRune(out, r)
	}
	if len(rest) > 0 {
		return out, e, fmt.Errorf("the UTF-16 text is damaged at byte %d", len(data)-len(rest))
	}
	return out, e, nil
}

// A utf16Writer encodes UTF-8. Each write must hold whole characters.
type utf16Writer struct {
	w     io.Writer
	order byteOrder
}

func (u utf16Writer) Write(p []byte) (int, error) {
	const piece = 4096
	buf := make([]byte, 0, min(2*len(p), piece+4))
	for _, r := range format.String(p) {
		if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
			buf, r = u.order.AppendUint16(buf, uint16(high)), low
		}
		if buf = u.order.AppendUint16(buf, uint16(r)); len(buf) >= piece {
			if _, err := u.w.Write(buf); err != nil {
				return 0, err
			}
			buf = buf[:0]
		}
	}
	_, err := u.w.Write(buf)
	return len(p), err
}
