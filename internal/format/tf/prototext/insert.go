package prototext

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// Root is the place of the message that is the whole text.
const Root = -1

// Insert returns the edit that adds lines to the message at a place in a text
// that has been translated. They go after the last field with one of the given
// names, or else after the last of all, and are laid out as that field is.
//
// If the caller knows how many such fields there are, the rest of the message is not read. Else it passes 0.
func Insert(text []byte, place int, after []string, count int, lines []string) format.Edit {
	t := translator{scanner: scanner{text: text, pos: place + 1}}
	start, end, named, seen := -1, place+1, false, 0
	for c := t.peek(); c != 0 && c != '}' && c != '>' && (count == 0 || seen < count); c = t.peek() {
		at := t.pos
		hit := slices.Contains(after, t.field(&unread, 0))
		if hit || !named {
			start, end, named = at, t.end, hit
		}
		if hit {
			seen++
		}
	}

	// If the field has its lines to itself, so do the new ones, past any comment.
	indent, eol := start, end
	for indent > 0 && isBlank(text[indent-1]) {
		indent--
	}
	for eol < len(text) && isBlank(text[eol]) {
		eol++
	}
	if eol < len(text) && text[eol] == '#' {
		for eol < len(text) && text[eol] != '\r' && text[eol] != '\n' {
			eol++
		}
	}
	newline := "\n"
	if bytes.HasPrefix(text[eol:], []byte("\r\n")) {
		newline = "\r\n"
	}
	ownLines := (indent == 0 || indent > 0 && text[indent-1] == '\n') && bytes.HasPrefix(text[eol:], []byte(newline))

	var out []byte
	for _, line := range lines {
		if ownLines {
			end, out = eol, append(append(append(out, newline...), text[indent:start]...), line...)
		} else {
			out = append(append(out, ' '), strings.TrimLeft(line, " ")...)
		}
	}
	return format.Edit{Start: end, End: end, Text: out}
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// Quote returns a string as the text format writes it.
func Quote(s string) string {
	out := append(make([]byte, 0, len(s)+2), '"')
	for _, c := range []byte(s) {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ' || c > '~':
			out = fmt.Appendf(out, `\%03o`, c)
		default:
			out = append(out, c)
		}
	}
	return string(append(out, '"'))
}
