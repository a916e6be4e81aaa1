package jsonscan

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// Text reads a string. Unless it has escapes, the result points into Data.
// Bytes that are not UTF-8 are kept as they are.
func (s *Scanner) Text() string {
	if s.Peek() != '"' {
		s.expected("a string in double quotes")
		return ""
	}
	start := s.Pos + 1
	end := plainEnd(s.Data, start)
	if end < len(s.Data) && s.Data[end] == '"' {
		s.Pos = end + 1
		return format.String(s.Data[start:end])
	}
	s.Pos = start
	return s.unescape()
}

// plainEnd finds the next quote, backslash or control character, eight bytes at a time.
func plainEnd(data []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(data); i += 8 {
		// Subtracting sets the high bit of the first byte that is too small.
		w := binary.LittleEndian.Uint64(data[i:])
		if found := ((w ^ ones*'"' - ones) | (w ^ ones*'\\' - ones) | (w - ones*' ')) &^ w & highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(data) && data[i] != '"' && data[i] != '\\' && data[i] >= ' ' {
		i++
	}
	return i
}

func (s *Scanner) unescape() string {
	var out []byte
	for {
		end := plainEnd(s.Data, s.Pos)
		out, s.Pos = append(out, s.Data[s.Pos:end]...), end
		switch {
		case s.accept('"', '"'):
			return format.String(out)
		case s.accept('\\', '\\'):
			out = utf8.AppendRune(out, s.escape())
		case end == len(s.Data):
			s.Fail(end, format.ErrTruncated)
			return ""
		default:
			s.Fail(end, errors.New("a string holds a line break or control character; is a quote missing?"))
			return ""
		}
	}
}

// escape reads what follows a backslash.
func (s *Scanner) escape() rune {
	rest := format.String(s.Data[s.Pos:])
	if r, ok := hex(rest, "u"); ok {
		s.Pos += 5
		if low, ok := hex(rest[5:], `\u`); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
			s.Pos += 6
			return utf16.DecodeRune(r, low)
		}
		return r
	}
	if rest != "" {
		if i := strings.IndexByte(`"\/bfnrt`, rest[0]); i >= 0 {
			s.Pos++
			return rune("\"\\/\b\f\n\r\t"[i])
		}
	}
	s.expected(`an escape such as \\ or \u00e9`)
	return 0
}

// hex reads a prefix and four hexadecimal digits.
func hex(s, prefix string) (rune, bool) {
	s, ok := strings.CutPrefix(s, prefix)
	if !ok || len(s) < 4 {
		return 0, false
	}
	n, err := strconv.ParseUint(s[:4], 16, 16)
	return rune(n), err == nil
}

// AppendQuote appends the string that Text reads as s.
func AppendQuote(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ':
			b = fmt.Appendf(b, `\u%04x`, c)
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
