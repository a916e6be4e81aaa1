package prototext

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/sys/pages"
)

// A Kind says how a field is translated.
type Kind uint8

// A Skip field is checked for syntax and left out. Int covers booleans too.
const (
	Skip Kind = iota
	String
	Int
	Nested
)

// A Field describes one field of a message.
type Field struct {
	Name string
	Num  int
	Kind Kind
	Of   *Message           // of a Nested field
	Enum func(string) int64 // of an Int field whose values have names
	// Repeats marks a Nested field whose values are often alike. None may hold a Placed message.
	Repeats bool
}

// A Message lists the fields that are wanted.
type Message struct {
	Name   string
	Fields []Field
	// Closed makes any other field an error, where it would else be skipped.
	Closed bool
	// Placed makes the translation start with the message's place. See [Place].
	Placed bool
	// Bulky marks one that may hold very many fields, which are then translated in parallel.
	Bulky bool
}

// placeTag starts a fixed32 field 15, which no Placed message may have.
const placeTag = 15<<3 | byte(protowire.Fixed32Type)

// Place returns the offset in the text of a Placed message's opening brace.
func Place(translated []byte) int { return int(binary.LittleEndian.Uint32(translated[1:])) }

// PlaceSize is how many bytes the place takes, before the message's own fields.
const PlaceSize = 5

// Translate returns the wire form of a text of under 4 GiB.
// Its errors are of type [*Error].
func Translate(text []byte, m *Message) ([]byte, error) {
	t := translator{scanner: scanner{text: text}, out: pages.Uncleared(len(text) / 2)[:0]}
	t.fields(m, 0, 0)
	if t.err != nil {
		return nil, t.err
	}
	return t.out, nil
}

type translator struct {
	scanner
	out []byte
	end int // of the last value

	memos *[256]memo
}

var (
	skipped Field
	unread  Message
)

// fields translates a message up to its closing brace, or 0 for the text's end.
func (t *translator) fields(m *Message, closing byte, depth int) {
	if m.Bulky {
		t.inParallel(m, depth, pieceSize)
	}
	for {
		switch c := t.peek(); {
		case t.pos == len(t.text):
			if closing != 0 {
				t.expected(strconv.QuoteRune(rune(closing)))
			}
			return
		case c == closing && c != 0:
			t.pos++
			return
		}
		t.field(m, depth)
	}
}

// field translates one field, and returns its name.
func (t *translator) field(m *Message, depth int) string {
	start, f := t.pos, &skipped
	name := t.fieldName()
	for i := range m.Fields {
		if m.Fields[i].Name == name {
			f = &m.Fields[i]
			break
		}
	}
	if f == &skipped && m.Closed && t.pos < len(t.text) {
		t.pos = start
		t.fail("a %s has no field %.40q", m.Name, name)
	}
	if f.Kind == String && t.plainString(f) {
		return name
	}
	colon := t.accept(':')
	switch {
	case t.accept('['):
		for more := !t.accept(']'); more && t.err == nil; {
			t.value(f, colon, depth)
			more = t.accept(',')
			if !more && !t.accept(']') {
				t.expected("',' or ']'")
			}
		}
		t.end = t.pos
	case f.Repeats:
		t.repeatedValue(f, colon, depth)
	default:
		t.value(f, colon, depth)
	}
	if c := t.peek(); c == ',' || c == ';' {
		t.pos++
		t.end = t.pos
	}
	return name
}

// plainString translates the rest of a line such as `name: "a/b"`, if it is just as
// protobuf prints it, with no escape, and the next line starts with a field or a brace.
func (t *translator) plainString(f *Field) bool {
	const opening = `: "`
	rest, ok := bytes.CutPrefix(t.text[t.pos:], []byte(opening))
	if !ok {
		return false
	}
	n := plainRun(rest)
	if n >= 0x80 || f.Num >= 16 || n+1 >= len(rest) || rest[n] != '"' || rest[n+1] != '\n' {
		return false
	}
	next := n + 2
	for next < len(rest) && rest[next] == ' ' {
		next++
	}
	if next == len(rest) || !inWord[rest[next]] && rest[next] != '}' {
		return false // another string may follow, which is part of this one
	}
	t.out = append(append(t.out, byte(f.Num<<3|2), byte(n)), rest[:n]...)
	t.end, t.pos = t.pos+len(opening)+n+1, t.pos+len(opening)+next
	return true
}

// A memo is a value's text, and its translation.
type memo struct {
	field      *Field
	depth      int
	text, wire []byte
}

// repeatedValue is value, but copies the translation of an equal one that came lately.
// The attributes of a graph's nodes are most of its text, and few of them differ.
func (t *translator) repeatedValue(f *Field, colon bool, depth int) {
	const hashed, longest = 56, 512 // the first reaches past an attribute's name
	start, mark := t.pos, len(t.out)
	if start+hashed > len(t.text) {
		t.value(f, colon, depth)
		return
	}
	if t.memos == nil {
		t.memos = new([256]memo)
	}
	m := &t.memos[uint8(maphash.Bytes(seed, t.text[start:start+hashed]))]
	if m.field == f && m.depth == depth && bytes.HasPrefix(t.text[start:], m.text) {
		t.out, t.pos = append(t.out, m.wire...), start+len(m.text)
		t.end = t.pos
		return
	}
	t.value(f, colon, depth)
	if t.err == nil && t.pos-start <= longest {
		*m = memo{f, depth, t.text[start:t.pos], append(m.wire[:0], t.out[mark:]...)}
	}
}

var seed = maphash.MakeSeed()

func (t *translator) value(f *Field, colon bool, depth int) {
	mark := len(t.out)
	switch c := t.peek(); {
	case (c == '{' || c == '<') && (f.Kind == Nested || f.Kind == Skip):
		if depth >= format.MaxDepth {
			t.fail("%w", format.ErrTooDeep)
			return
		}
		start, m := t.open(f), &unread
		if f.Of != nil {
			m = f.Of
		}
		if m.Placed {
			t.out = binary.LittleEndian.AppendUint32(append(t.out, placeTag), uint32(t.pos))
		}
		t.pos++
		t.fields(m, c+2, depth+1) // '}' and '>' come two after their openers
		t.close(start)
		t.end = t.pos
	case f.Kind == Nested:
		t.expected("'{'")
	case !colon:
		t.expected("':'")
	case isQuote(c) && f.Kind != Int:
		start := t.open(f)
		for ; isQuote(c); c = t.peek() {
			t.out = t.quoted(t.out)
			t.end = t.pos
		}
		t.close(start)
	case f.Kind == String:
		t.expected("a string")
	default:
		t.number(f)
		t.end = t.pos
	}
	if f.Kind == Skip {
		t.out = t.out[:mark]
	}
}

func (t *translator) number(f *Field) {
	start := t.pos
	word := t.word()
	var v int64
	switch {
	case word == "":
		t.expected("a value")
	case f.Kind == Skip:
	case word[0] <= '9':
		var err error
		if v, err = strconv.ParseInt(word, 0, 64); err != nil {
			t.pos = start
			t.fail("%.40q is not a 64-bit integer", word)
		}
	case f.Enum != nil:
		v = f.Enum(word)
	case word == "t" || strings.EqualFold(word, "true"):
		v = 1
	case word != "f" && !strings.EqualFold(word, "false"):
		t.pos = start
		t.fail("%.40q is no value for %s", word, f.Name)
	}
	t.out = protowire.AppendVarint(protowire.AppendVarint(t.out, uint64(f.Num)<<3), uint64(v))
}

// open starts a delimited field, with one byte reserved for its length.
func (t *translator) open(f *Field) int {
	t.out = append(binary.AppendUvarint(t.out, uint64(f.Num)<<3|2), 0)
	return len(t.out)
}

func (t *translator) close(start int) {
	n := len(t.out) - start
	if n < 0x80 {
		t.out[start-1] = byte(n)
		return
	}
	var buffer [binary.MaxVarintLen64]byte
	t.out = slices.Replace(t.out, start-1, start, binary.AppendUvarint(buffer[:0], uint64(n))...)
}
