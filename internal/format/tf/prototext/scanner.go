// Package prototext reads the protobuf text format by translating it to the wire
// format, and adds fields to it without disturbing the rest.
//
// The protobuf module's own parser needs full descriptors, keeps no positions
// and is many times slower.
package prototext

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// An Error is a fault at an offset of the text.
type Error struct {
	Offset int
	Cause  error
}

func (e *Error) Error() string { return fmt.Sprintf("at byte %d: %v", e.Offset, e.Cause) }
func (e *Error) Unwrap() error { return e.Cause }

// A scanner yields tokens. After a fault it is at the end of the text.
type scanner struct {
	text []byte
	pos  int
	err  *Error
}

func (s *scanner) fail(cause string, args ...any) {
	if s.err == nil {
		s.err = &Error{s.pos, fmt.Errorf(cause, args...)}
	}
	s.pos = len(s.text)
}

func (s *scanner) expected(what string) {
	if s.pos >= len(s.text) {
		s.fail("%w: expected %s", format.ErrTruncated, what)
		return
	}
	r, _ := utf8.DecodeRune(s.text[s.pos:])
	s.fail("expected %s, found %q", what, r)
}

// peek skips spaces and comments, and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	text, i := s.text, s.pos
	for i < len(text) {
		switch c := text[i]; {
		case c == ' ' || c-'\t' <= '\r'-'\t':
			i++
		case c == '#':
			for i < len(text) && text[i] != '\n' {
				i++
			}
		default:
			s.pos = i
			return c
		}
	}
	s.pos = i
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

var inWord = func() (table [256]bool) {
	for _, c := range "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-" {
		table[c] = true
	}
	return table
}()

// word returns the name or number that is next, if any.
func (s *scanner) word() string {
	text, start := s.text, s.pos
	i := start
	for i < len(text) && inWord[text[i]] {
		i++
	}
	s.pos = i
	return format.String(text[start:i])
}

// fieldName returns a name, or the bracketed name of an extension or an Any.
func (s *scanner) fieldName() string {
	if rest := s.text[s.pos:]; len(rest) > 0 && rest[0] == '[' {
		if n := bytes.IndexByte(rest, ']'); n > 0 {
			s.pos += n + 1
			return format.String(rest[:n+1])
		}
	}
	name := s.word()
	if name == "" {
		s.expected("a field name")
	}
	return name
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

var endsRun = [256]bool{'"': true, '\'': true, '\\': true, '\n': true}

// plainRun counts the bytes before the first double quote, backslash or newline, eight at a
// time. Near the end of the text it may count too few.
func plainRun(text []byte) (n int) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(text); n += 8 {
		word := binary.LittleEndian.Uint64(text[n:])
		a, b, c := word^ones*'"', word^ones*'\\', word^ones*'\n' // where a byte matches, it is now zero
		if zeros := ((a-ones)&^a | (b-ones)&^b | (c-ones)&^c) & highs; zeros != 0 {
			return n + bits.TrailingZeros64(zeros)/8
		}
	}
	return n
}

// quoted appends the string that is next, which must start with a quote.
func (s *scanner) quoted(out []byte) []byte {
	text, quote := s.text, s.text[s.pos]
	for i := s.pos + 1; ; {
		start := i
		for i < len(text) && (!endsRun[text[i]] || isQuote(text[i]) && text[i] != quote) {
			i++
		}
		out = append(out, text[start:i]...)
		s.pos = i
		switch {
		case i >= len(text) || text[i] == '\\' && i+1 == len(text):
			s.fail("%w: a string is not closed", format.ErrTruncated)
			return out
		case text[i] == quote:
			s.pos++
			return out
		case text[i] == '\n':
			s.fail("a string is not closed on its line")
			return out
		}
		var n int
		out, n = unescape(out, text[i+1:])
		if n == 0 {
			s.fail("a string holds an invalid escape")
			return out
		}
		i += 1 + n
	}
}

// unescape appends what follows a backslash, and returns its length, or 0.
func unescape(out, text []byte) ([]byte, int) {
	c := text[0]
	if '0' <= c && c <= '7' {
		v, n := byte(0), 0
		for ; n < min(3, len(text)) && '0' <= text[n] && text[n] <= '7'; n++ {
			v = v<<3 | (text[n] - '0')
		}
		return append(out, v), n
	}
	if i := bytes.IndexByte([]byte(`abfnrtv\'"?`), c); i >= 0 {
		return append(out, "\a\b\f\n\r\t\v\\'\"?"[i]), 1
	}
	hex := func(digits int) (uint64, bool) {
		if digits >= len(text) {
			return 0, false
		}
		v, err := strconv.ParseUint(format.String(text[1:1+digits]), 16, 32)
		return v, err == nil
	}
	switch c {
	case 'x', 'X':
		for digits := 2; digits > 0; digits-- {
			if v, ok := hex(digits); ok {
				return append(out, byte(v)), 1 + digits
			}
		}
	case 'u', 'U':
		digits := 4
		if c == 'U' {
			digits = 8
		}
		if v, ok := hex(digits); ok {
			return utf8.AppendRune(out, rune(v)), 1 + digits
		}
	}
	return out, 0
}

// FirstField returns the name of the field that a text starts with, or "".
func FirstField(text []byte) string {
	s := scanner{text: text}
	s.peek()
	name := s.word()
	if c := s.peek(); c != '{' && c != '<' && c != ':' {
		return ""
	}
	return name
}
