package hlo

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// A scanner walks HLO text. After its first error it acts as if the text had
// ended, so loops finish by themselves and callers check err once.
type scanner struct {
	src    string
	pos    int
	err    error
	errPos int
}

var isSpace = [256]bool{' ': true, '\n': true, '\t': true, '\r': true}

var inDims = [256]bool{
	'0': true, '1': true, '2': true, '3': true, '4': true, '5': true, '6': true, '7': true, '8': true, '9': true,
	',': true,
}

var inWord, inBrackets, inValue = classify()

// classify marks the bytes of a name, and those that can be passed over without
// thought between brackets and in an attribute's value.
func classify() (word, brackets, value [256]bool) {
	for c := range 256 {
		word[c] = 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '.' || c == '-'
		brackets[c] = !strings.ContainsRune(`{}[]()"'/`, rune(c))
		value[c] = brackets[c] && c > ' ' && c != ','
	}
	return word, brackets, value
}

func (s *scanner) fail(pos int, cause string, args ...any) {
	if s.err == nil {
		s.err, s.errPos = fmt.Errorf(cause, args...), pos
	}
	s.pos = len(s.src)
}

// unexpected fails at the next token.
func (s *scanner) unexpected(want string) {
	s.peek()
	if s.pos == len(s.src) {
		s.fail(s.pos, "%w: expected %s", format.ErrTruncated, want)
		return
	}
	found, _, _ := strings.Cut(s.src[s.pos:min(s.pos+20, len(s.src))], "\n")
	s.fail(s.pos, "expected %s, found %q", want, found)
}

// peek skips space and comments, and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	src, i := s.src, s.pos
	for uint(i) < uint(len(src)) && isSpace[src[i]] {
		i++
	}
	s.pos = i
	if uint(i) >= uint(len(src)) {
		return 0
	}
	if src[i] == '/' {
		return s.peekPastComments()
	}
	return src[i]
}

func (s *scanner) peekPastComments() byte {
	for s.pos < len(s.src) {
		if c := s.src[s.pos]; isSpace[c] {
			s.pos++
		} else if !s.comment() {
			return c
		}
	}
	return 0
}

// comment skips a comment, if one starts here.
func (s *scanner) comment() bool {
	rest := s.src[s.pos:]
	switch {
	case strings.HasPrefix(rest, "//"):
		if n := strings.IndexAny(rest, "\r\n"); n >= 0 {
			rest = rest[:n]
		}
		s.pos += len(rest)
	case !strings.HasPrefix(rest, "/*"):
		return false
	default:
		if n := strings.Index(rest[2:], "*/"); n >= 0 {
			s.pos += n + 4
		} else {
			s.fail(s.pos, "%w: this comment is never closed", format.ErrTruncated)
		}
	}
	return true
}

func (s *scanner) accept(c byte) bool {
	if !s.at(c) && s.peek() != c {
		return false
	}
	s.pos++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.unexpected(strconv.QuoteRune(rune(c)))
	}
}

// word reads a name, keyword or number, or nothing. A name loses its "%".
func (s *scanner) word() string {
	if w := s.span(&inWord); w != "" {
		return w
	}
	if s.at('%') || s.peek() == '%' {
		s.pos++
	}
	return s.span(&inWord)
}

// printed reads punctuation and space that are exactly as XLA prints them. It
// spares most tokens the search for comments.
func (s *scanner) printed(text string) bool {
	if !strings.HasPrefix(s.src[s.pos:], text) {
		return false
	}
	s.pos += len(text)
	return true
}

// atLineEnd reports whether a name is next, on a new line indented as XLA does.
func (s *scanner) atLineEnd() bool { return startsLine(s.src[s.pos:]) }

func startsLine(rest string) bool {
	return len(rest) > 3 && rest[:3] == "\n  " && (inWord[rest[3]] || rest[3] == '%')
}

// span reads the bytes of a class.
func (s *scanner) span(class *[256]bool) string {
	rest, n := s.src[s.pos:], 0
	for n < len(rest) && class[rest[n]] {
		n++
	}
	s.pos += n
	return rest[:n]
}

func (s *scanner) name(what string) string {
	w := s.word()
	if w == "" {
		s.unexpected(what)
	}
	return w
}

// keyword reads the given word, if it is next.
func (s *scanner) keyword(w string) bool {
	s.peek()
	rest, ok := strings.CutPrefix(s.src[s.pos:], w)
	if !ok || rest != "" && inWord[rest[0]] {
		return false
	}
	s.pos += len(w)
	return true
}

// number reads a whole number of at most limit.
func (s *scanner) number(limit int) int {
	start := s.pos
	n, err := strconv.Atoi(s.word())
	if err != nil || n < 0 || n > limit {
		s.pos = start
		s.unexpected(fmt.Sprintf("a number from 0 to %d", limit))
		return 0
	}
	return n
}

// list reads items between brackets, with commas between them.
func (s *scanner) list(open, shut byte, item func()) {
	s.expect(open)
	if s.accept(shut) {
		return
	}
	for item(); s.accept(','); {
		item()
	}
	s.expect(shut)
}

// quoted reads the string that starts here, and returns it still escaped.
func (s *scanner) quoted() string {
	if c := s.peek(); c != '"' && c != '\'' {
		s.unexpected("a string")
		return ""
	}
	return s.restOfString()
}

// restOfString is quoted, once the scanner is known to be at a quote.
func (s *scanner) restOfString() string {
	start := s.pos
	for i := start + 1; ; i++ {
		n := strings.IndexByte(s.src[i:], s.src[start])
		if n < 0 {
			s.fail(start, "%w: this string is never closed", format.ErrTruncated)
			return ""
		}
		i += n
		escapes := 0
		for s.src[i-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			s.pos = i + 1
			return s.src[start+1 : i]
		}
	}
}

// brackets skips from an opening bracket to the one that closes it.
func (s *scanner) brackets() {
	src, start, depth := s.src, s.pos, 0
	for i := start; i < len(src); {
		c := src[i]
		if inBrackets[c] {
			i++
			continue
		}
		s.pos = i
		switch c {
		case '{', '[', '(':
			depth++
			if depth > format.MaxDepth {
				s.fail(i, "%w", format.ErrTooDeep)
				return
			}
			s.pos++
		case '"', '\'':
			s.restOfString()
		case '/':
			if !s.comment() {
				s.pos++
			}
		default:
			s.pos++
			depth--
			if depth == 0 {
				return
			}
		}
		i = s.pos
	}
	s.fail(start, "%w: this bracket is never closed", format.ErrTruncated)
}

// value reads an attribute's value. Its end is known only by what follows: no
// instruction starts with a brace, so one after a space is still part of it.
func (s *scanner) value() string {
	if !s.at('{') {
		s.peek()
	}
	start := s.pos
	for s.pos < len(s.src) {
		switch c := s.src[s.pos]; {
		case inValue[c]:
			s.span(&inValue)
		case c == '{' || c == '[' || c == '(':
			s.brackets()
		case c == '"' || c == '\'':
			s.restOfString()
		case s.pos == start:
			s.unexpected("a value")
		case c == ',' || s.atLineEnd():
			return s.src[start:s.pos]
		default:
			end := s.pos
			if s.peek() != '{' {
				return s.back(start, end)
			}
		}
	}
	return s.src[start:]
}

// back undoes a look ahead from end, and returns the text from start to there.
func (s *scanner) back(start, end int) string {
	if s.err == nil {
		s.pos = end
	}
	return s.src[start:end]
}

// plainShape reads an array's shape and the space after it, as in "f32[8,4]{1,0} ",
// if it has nothing else and an opcode follows.
func (s *scanner) plainShape() string {
	rest, n := s.src[s.pos:], 0
	skip := func(class *[256]bool) {
		for n < len(rest) && class[rest[n]] {
			n++
		}
	}
	pass := func(c byte) bool {
		n++
		return n < len(rest) && rest[n-1] == c
	}
	skip(&inWord)
	if n == 0 || !pass('[') {
		return ""
	}
	skip(&inDims)
	if !pass(']') {
		return ""
	}
	if rest[n] == '{' {
		n++
		skip(&inDims)
		if !pass('}') {
			return ""
		}
	}
	if !pass(' ') || !inWord[rest[n]] {
		return ""
	}
	s.pos += n
	return rest[:n-1]
}

// shape reads a shape, if one is next.
func (s *scanner) shape() string {
	c := s.peek()
	start := s.pos
	if c == '%' {
		return ""
	}
	switch w := s.word(); {
	case s.at('(') && (w == "" || w == "b"): // a tuple or a buffer
		s.brackets()
	case s.at('[') && w != "":
		s.brackets()
		end := s.pos
		if !s.layout() {
			return s.back(start, end)
		}
	default:
		return s.back(start, start)
	}
	return s.src[start:s.pos]
}

// layout skips a layout, which a computation's body must not be taken for.
func (s *scanner) layout() bool {
	if !s.accept('{') {
		return false
	}
	open := s.pos - 1
	if c := s.peek(); c != '}' && c != ':' && (c < '0' || c > '9') {
		return false
	}
	s.pos = open
	s.brackets()
	return true
}

func (s *scanner) at(c byte) bool { return s.pos < len(s.src) && s.src[s.pos] == c }

// attributes reads ", a=1, b=2", or nothing.
func (s *scanner) attributes() string {
	start := s.pos
	for s.accept(',') {
		s.name("an attribute")
		s.expect('=')
		s.value()
	}
	return s.src[start:s.pos]
}

// attribute returns the value of a key in ", a=1, b=2" or "{a=1 b=2}", or "".
func attribute(list, key string) string {
	if !strings.Contains(list, key) {
		return ""
	}
	s := scanner{src: list}
	for s.accept('{'); ; {
		s.accept(',')
		k := s.word()
		if !s.accept('=') {
			return ""
		}
		v := s.attributeValue(k)
		if k == key {
			return v
		}
	}
}

// attributeValue is value, but knows of the one value that has a bare space.
func (s *scanner) attributeValue(key string) string {
	v := s.value()
	if key == "literal" && strings.HasSuffix(v, "[]") { // a scalar, as in "s32[] 5"
		s.value()
	}
	return v
}

// unquote returns the content of a string, or else the text as it is.
func unquote(v string) string {
	if len(v) < 2 || v[0] != '"' {
		return v
	}
	if plain, err := strconv.Unquote(v); err == nil {
		return plain
	}
	return v[1 : len(v)-1]
}
