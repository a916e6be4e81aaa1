package dot

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// gonum's parser recurses and keeps no places, so a lexical pass goes first.

const (
	maxSize  = 256 << 20
	maxChain = 1 << 20 // arrows in one statement
	maxEdges = 1 << 24 // {a b} -> {c d} multiplies
)

// tokens yields the offset and text of each token and comment. Operators come a
// byte at a time, and a token that is never closed runs to the end.
func tokens(data []byte) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for s, i := format.String(data), 0; i < len(s); {
			if s[i] <= ' ' {
				i++
				continue
			}
			n := tokenLen(s[i:])
			if !yield(i, s[i:i+n]) {
				return
			}
			i += n
		}
	}
}

func tokenLen(s string) int {
	through := func(from int, end string) int {
		if i := strings.Index(s[from:], end); i >= 0 {
			return from + i + len(end)
		}
		return len(s)
	}
	n := 1
	switch {
	case strings.HasPrefix(s, "/*"):
		return through(2, "*/")
	case isComment(s):
		return through(1, "\n")
	case s[0] == '"':
		for ; n < len(s) && s[n] != '"'; n++ {
			if s[n] == '\\' {
				n++
			}
		}
		return min(n+1, len(s))
	case s[0] == '<':
		for depth := 1; n < len(s) && depth > 0; n++ {
			switch s[n] {
			case '<':
				depth++
			case '>':
				depth--
			}
		}
	case isWord(s[0]):
		for n < len(s) && isWord(s[n]) {
			n++
		}
	}
	return n
}

func isComment(s string) bool {
	return s[0] == '#' || strings.HasPrefix(s, "//") || strings.HasPrefix(s, "/*")
}

func isWord(c byte) bool {
	return c|0x20-'a' < 26 || c-'0' < 10 || c == '_' || c == '.' || c >= utf8.RuneSelf
}

func sniff(data []byte) bool {
	var words []string
	for _, token := range tokens(data) {
		if !isComment(token) && !strings.EqualFold(token, "strict") {
			words = append(words, token)
			if len(words) == 3 {
				break
			}
		}
	}
	if len(words) < 2 || words[1] != "{" && words[len(words)-1] != "{" {
		return false
	}
	return strings.EqualFold(words[0], "digraph") ||
		strings.EqualFold(words[0], "graph") && bytes.Contains(data, []byte("--"))
}

// An outline is what the lexical pass learns of a file.
type outline struct {
	bare        []byte         // the text with comments blanked
	lines       map[string]int // where each node is described, or else first named
	open, close int            // the offsets of the graph's braces
}

func scan(f *format.File) (*outline, error) {
	if len(f.Data) > maxSize {
		return nil, fmt.Errorf("%s: a DOT file may hold at most %d MiB", f.Name, maxSize>>20)
	}
	o := &outline{bare: bytes.Clone(f.Data), lines: map[string]int{}}
	var (
		lines          = format.Lines{Data: f.Data}
		described      = map[string]bool{}
		depth, chain   int
		inList         bool
		last, previous string // the two tokens before this one
	)
	for at, token := range tokens(f.Data) {
		switch {
		case isComment(token):
			for i := range len(token) {
				if token[i] != '\n' {
					o.bare[at+i] = ' '
				}
			}
			continue
		case token == "{":
			depth++
			if depth > format.MaxDepth {
				return nil, f.ErrorAt(at, "%w", format.ErrTooDeep)
			} else if depth == 1 {
				o.open = at
			}
		case token == "}":
			depth, o.close = depth-1, at
		case token == "[":
			if id := identity(last); previous != ">" && !described[id] {
				o.lines[id], described[id] = lines.At(at), true
			}
			inList = true
		case token == "]":
			inList = false
		case token == ">", token == "-" && last == "-":
			chain++
			if chain > maxChain {
				return nil, f.ErrorAt(at, "one statement has more than %d arrows; split it with semicolons", maxChain)
			}
		case token == ";" && depth == 1:
			chain = 0
		case !inList && depth > 0 && token != "-":
			// Two names in a row end a statement as a semicolon does.
			if depth == 1 && isName(token) && (isName(last) || last == "]") && !strings.EqualFold(last, "subgraph") {
				chain = 0
			}
			if id := identity(token); o.lines[id] == 0 {
				o.lines[id] = lines.At(at)
			}
		}
		last, previous = token, last
	}
	if depth > 0 {
		return nil, f.ErrorAt(len(f.Data), "%w: a brace or quote is never closed", format.ErrTruncated)
	}
	return o, nil
}

func isName(token string) bool {
	return token != "" && (isWord(token[0]) || token[0] == '"' || token[0] == '<')
}

var continuations = strings.NewReplacer("\\\r\n", "", "\\\n", "")

// identity strips what does not tell IDs apart: a, "a" and <a> are one node.
func identity(id string) string {
	if len(id) < 2 || id[0] != '"' && id[0] != '<' {
		return id
	}
	id = id[1 : len(id)-1]
	if strings.Contains(id, "\n") {
		return continuations.Replace(id)
	}
	return id
}

// unquote undoes quote.
func unquote(id string) string {
	s := identity(id)
	if !strings.Contains(s, `\`) {
		return s
	}
	var out []byte
	for ; s != ""; s = s[1:] {
		if strings.HasPrefix(s, `\\`) || strings.HasPrefix(s, `\"`) {
			s = s[1:]
		} else if strings.HasPrefix(s, `\x`) && len(s) >= 4 {
			if c, err := strconv.ParseUint(s[2:4], 16, 8); err == nil {
				out, s = append(out, byte(c)), s[3:]
				continue
			}
		}
		out = append(out, s[0])
	}
	return string(out)
}

// maxRun is where a string continues on a new line. Graphviz 2 cannot scan more
// than 16 KiB of one at a time, which the members of a large group pass.
const maxRun = 8 << 10

// quote makes a DOT string of any bytes, with nothing that a terminal acts on.
func quote(s string) string {
	out := append(make([]byte, 0, len(s)+2), '"')
	for line := 0; s != ""; {
		if len(out)-line > maxRun {
			out = append(out, "\\\n"...)
			line = len(out)
		}
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', s[0])
		case r == utf8.RuneError || !strconv.IsPrint(r):
			out, size = fmt.Appendf(out, `\x%02x`, s[0]), 1
		default:
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return string(append(out, '"'))
}
