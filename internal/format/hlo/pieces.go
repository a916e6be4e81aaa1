package hlo

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/sys/pages"
)

// pieceSize is the least text that is worth a processor of its own.
const pieceSize = 128 << 10

// A piece is a run of computations, parsed before it is known that one starts
// there. A draft depends only on its own text, so a piece is right if the reader
// arrives at its start, and is otherwise never used.
type piece struct {
	start, end int
	drafts     []draft
}

// parsePieces cuts the rest of the text where XLA ends a computation, and parses
// the pieces in parallel.
func (p *parser) parsePieces(size int) map[int]*piece {
	var pieces []*piece
	for start := p.pos; start < len(p.src); start = pieces[len(pieces)-1].end {
		pieces = append(pieces, &piece{start: start, end: nextCut(p.src, start+size)})
	}
	slices.SortFunc(pieces, func(a, b *piece) int { return (b.end - b.start) - (a.end - a.start) })
	_ = format.Each(len(pieces), nil, func(i int) error {
		pieces[i].parse(&parser{scanner: scanner{src: p.src[:pieces[i].end], pos: pieces[i].start}, custom: p.custom})
		return nil
	})
	byStart := map[int]*piece{}
	for _, piece := range pieces {
		if len(piece.drafts) > 0 {
			byStart[piece.start] = piece
		}
	}
	return byStart
}

// nextCut finds a name at the start of a line, after a line that is only "}".
func nextCut(src string, from int) int {
	for from < len(src) {
		n := strings.Index(src[from:], "\n}")
		if n < 0 {
			break
		}
		rest := strings.TrimLeft(src[from+n+2:], "\r\n")
		from = len(src) - len(rest)
		if rest != "" && src[from-1] == '\n' && (rest[0] == '%' || inWord[rest[0]]) {
			return from
		}
	}
	return len(src)
}

// parse stops before anything but a sound computation of the same module, and
// leaves that to the reader.
func (c *piece) parse(p *parser) {
	text := p.src[c.start:]
	p.body = make([]instruction, 0, min(strings.Count(text, "\n"), len(text)/32))
	pages.UseHuge(p.body)
	for p.parseComputation(); p.err == nil; p.parseComputation() {
		c.drafts, c.end = p.drafts, p.pos
		if p.tables() != nil || p.moduleEnds() {
			return
		}
	}
}
