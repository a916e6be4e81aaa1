// Package jsonscan reads JSON in one pass, in place. Unlike encoding/json it
// keeps offsets, so that a writer can splice into the text, and its strings
// point into the input, so that a value costs no allocation.
package jsonscan

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// A Scanner walks a JSON text. After its first error it acts as if the text had
// ended, so loops finish by themselves and callers check Err once.
type Scanner struct {
	Data []byte // must never change
	Pos  int
	// KeyPos is the offset of the key that Members last yielded.
	KeyPos int

	err   error
	errAt int
	depth int
}

// Err returns the first error and its offset.
func (s *Scanner) Err() (offset int, err error) { return s.errAt, s.err }

// Fail stops the scan, unless an earlier error has.
func (s *Scanner) Fail(offset int, err error) {
	if s.err == nil {
		s.err, s.errAt = err, offset
	}
	s.Pos = len(s.Data)
}

func (s *Scanner) expected(what string) {
	if s.Pos >= len(s.Data) {
		s.Fail(len(s.Data), format.ErrTruncated)
		return
	}
	r, _ := utf8.DecodeRune(s.Data[s.Pos:])
	hint := ""
	switch r {
	case '/', '#':
		hint = " (JSON has no comments)"
	case 'N', 'I':
		hint = " (JSON has no NaN, Infinity or None)"
	}
	s.Fail(s.Pos, fmt.Errorf("expected %s, found %q%s", what, r, hint))
}

// IsSpace reports whether c is white space in JSON.
func IsSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// Peek skips white space and returns the next byte, or 0 at the end.
func (s *Scanner) Peek() byte {
	data, i := s.Data, s.Pos
	for ; uint(i) < uint(len(data)); i++ {
		if c := data[i]; c > ' ' || !IsSpace(c) {
			s.Pos = i
			return c
		}
	}
	s.Pos = i
	return 0
}

// End checks that only white space is left.
func (s *Scanner) End() {
	s.Peek()
	if s.Pos < len(s.Data) {
		s.expected("the end of the file")
	}
}

// Members yields the keys of an object. The loop's body must read each value.
func (s *Scanner) Members() iter.Seq[string] {
	return func(yield func(string) bool) {
		for more := s.open('{', '}'); more && yield(s.key()); {
			more = s.next('}')
		}
	}
}

// Elements yields the offset of each value of an array. The loop's body must
// read the value.
func (s *Scanner) Elements() iter.Seq[int] {
	return func(yield func(int) bool) {
		for more := s.open('[', ']'); more && yield(s.Pos); {
			more = s.next(']')
		}
	}
}

func (s *Scanner) open(opener, closer byte) bool {
	switch {
	case s.Peek() != opener:
		s.expected(strconv.QuoteRune(rune(opener)))
		return false
	case s.depth == format.MaxDepth:
		s.Fail(s.Pos, format.ErrTooDeep)
		return false
	}
	s.Pos++
	if s.Peek() == closer {
		s.Pos++
		return false
	}
	s.depth++
	return true
}

func (s *Scanner) next(closer byte) bool {
	switch s.Peek() {
	case ',':
		comma := s.Pos
		s.Pos++
		if s.Peek() != closer {
			return true
		}
		s.Fail(comma, fmt.Errorf("JSON allows no comma before %q", closer))
	case closer:
		s.Pos++
	default:
		s.expected(fmt.Sprintf("',' or %q", closer))
	}
	s.depth--
	return false
}

func (s *Scanner) key() string {
	s.KeyPos = s.Pos
	key := s.Text()
	if s.Peek() != ':' {
		s.expected("':'")
		return ""
	}
	s.Pos++
	s.Peek()
	return key
}

// Skip reads any value.
func (s *Scanner) Skip() {
	switch s.Peek() {
	case '{':
		for range s.Members() {
			s.Skip()
		}
	case '[':
		for range s.Elements() {
			s.Skip()
		}
	case '"':
		s.Text()
	case 't':
		s.word("true")
	case 'f':
		s.word("false")
	case 'n':
		s.word("null")
	default:
		s.Number()
	}
}

func (s *Scanner) word(w string) {
	for i := range len(w) {
		if s.Pos == len(s.Data) || s.Data[s.Pos] != w[i] {
			s.expected(w)
			return
		}
		s.Pos++
	}
}

// Null reads a null, if one is next.
func (s *Scanner) Null() bool {
	if s.Peek() != 'n' {
		return false
	}
	s.word("null")
	return true
}

// AtNumber reports whether a number is next.
func (s *Scanner) AtNumber() bool {
	c := s.Peek()
	return c == '-' || c-'0' < 10
}

// Number reads a number, and returns it as it is written.
func (s *Scanner) Number() string {
	if !s.AtNumber() {
		s.expected("a value")
		return ""
	}
	start := s.Pos
	s.accept('-', '-')
	if !s.accept('0', '0') {
		s.digits()
	}
	if s.accept('.', '.') {
		s.digits()
	}
	if s.accept('e', 'E') {
		s.accept('+', '-')
		s.digits()
	}
	return format.String(s.Data[start:s.Pos])
}

func (s *Scanner) accept(a, b byte) bool {
	if s.Pos < len(s.Data) && (s.Data[s.Pos] == a || s.Data[s.Pos] == b) {
		s.Pos++
		return true
	}
	return false
}

func (s *Scanner) digits() {
	i := s.Pos
	for i < len(s.Data) && s.Data[i]-'0' < 10 {
		i++
	}
	if i == s.Pos {
		s.expected("a digit")
		return
	}
	s.Pos = i
}

// Int reads any value, and reports whether it is a whole number that fits.
// It may be spelled as 1e3 or 8.0 are, as long as a float64 holds it exactly.
func (s *Scanner) Int() (int64, bool) {
	if !s.AtNumber() {
		s.Skip()
		return 0, false
	}
	literal := s.Number()
	n, err := strconv.Atoi(literal)
	if err == nil {
		return int64(n), true
	}
	if errors.Is(err, strconv.ErrRange) {
		n, err := strconv.ParseInt(literal, 10, 64) // int may have 32 bits
		return n, err == nil
	}
	f, err := strconv.ParseFloat(literal, 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}
