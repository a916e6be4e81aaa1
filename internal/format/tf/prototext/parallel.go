package prototext

import (
	"bytes"
	"runtime"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// pieceSize is the text that one processor takes at a time. Tests change it.
var pieceSize = 256 << 10

// inParallel translates the first fields of a message, as long as the text cuts well.
//
// It cuts before lines that start as the first field's does, as "node {" would. No token spans
// lines, so a piece that starts at a field and holds only whole fields ends at one too. At the
// first piece that does not, it leaves the rest to the caller, who words any error.
func (t *translator) inParallel(m *Message, depth, size int) {
	t.peek()
	line, _, _ := bytes.Cut(t.text[bytes.LastIndexByte(t.text[:t.pos], '\n')+1:], []byte("{"))
	if runtime.GOMAXPROCS(0) == 1 || len(line) > 64 {
		return
	}
	mark := append(append([]byte("\n"), line...), '{')
	pieces := make([]translator, 4*runtime.GOMAXPROCS(0))
	for {
		n := 0
		for start := t.pos; n < len(pieces) && start+size < len(t.text); n++ {
			length := bytes.Index(t.text[start+size:min(start+2*size, len(t.text))], mark)
			if length < 0 {
				break
			}
			end := start + size + length + 1
			pieces[n].scanner, pieces[n].out, start = scanner{text: t.text[:end], pos: start}, pieces[n].out[:0], end
		}
		if n == 0 {
			return
		}
		_ = format.Each(n, nil, func(i int) error {
			piece := pieces[i] // a copy, so that no two processors write to one cache line
			for piece.peek(); piece.pos < len(piece.text); piece.peek() {
				piece.field(m, depth)
			}
			pieces[i] = piece
			return nil
		})
		for _, piece := range pieces[:n] {
			if piece.err != nil {
				return
			}
			t.out, t.pos = append(t.out, piece.out...), piece.pos
		}
	}
}
