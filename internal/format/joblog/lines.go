package joblog

import (
	"bytes"
	"cmp"
	"io"
	"iter"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// patience is how many other lines may come between two of a record that has several.
const patience = 200

// read feeds the parsers all lines that have a cue, and those that follow one while it has more to come.
func (s *scanner) read(r io.Reader) error {
	queue, stop := make(chan *chunk, chunksAhead), make(chan struct{})
	defer close(stop)
	go split(r, queue, stop)
	for c := range queue {
		c.searched.Wait()
		s.readChunk(c)
		if err := cmp.Or(s.err, c.err); err != nil {
			return err
		}
		chunks.Put(c)
	}
	return nil
}

func (s *scanner) readChunk(c *chunk) {
	first, at := s.line, 0
	followUpTo := func(end int) {
		for ; at < end && s.follows(); s.line++ {
			line, _, _ := bytes.Cut(c.text[at:end], newline)
			s.parseLine(line, 0)
			at += len(line) + 1
		}
	}
	for _, h := range c.hits {
		followUpTo(h.start)
		if h.topic&onStacks != 0 {
			s.recent = append(s.recent, c.text[max(0, h.start-maxRecent):h.start]...)
		}
		s.line = first + h.line
		s.parseLine(c.text[h.start:h.end], h.topic)
		s.line, s.recent, at = s.line+1, s.recent[:0], h.end+1
	}
	followUpTo(len(c.text))
	s.line, s.recent = first+c.lines, append(s.recent[:0], c.text[max(0, len(c.text)-maxRecent):]...)
}

// follow asks for the next lines on behalf of some parsers, and rest says that they want no more.
func (s *scanner) follow(t topic) { s.following, s.followUntil = s.following|t, s.line+patience }
func (s *scanner) rest(t topic)   { s.following &^= t }

func (s *scanner) follows() bool {
	if s.following != 0 && s.line > s.followUntil {
		s.abandon()
	}
	return s.following != 0
}

// colours matches a terminal's escape sequences, and those that a paste has left without their ESC.
var colours = text.Pattern(`\x1b\[[0-9;?]*[ -/]*[@-~]|\x{fffd}?\[\d{1,2}(?:;\d{1,3})*m`)

// withoutEscapes removes the sequences that set a colour. It is far faster than the pattern.
func withoutEscapes(text string) string {
	before, after, found := strings.Cut(text, "\x1b[")
	if !found {
		return text
	}
	kept := []byte(before)
	for found {
		before, after, found = strings.Cut(after, "\x1b[")
		if before = strings.TrimLeft(before, "0123456789;"); before != "" {
			kept = append(kept, before[1:]...)
		}
	}
	return format.String(kept)
}

// parseLine hands a line to its parsers. Nothing may keep a part of it without a copy.
func (s *scanner) parseLine(raw []byte, t topic) {
	text := format.String(bytes.TrimRight(raw, "\r"))
	if !s.follows() && t == onNCCL { // there may be millions
		s.nccl(withoutEscapes(text))
		return
	}
	var first *source // the later pieces lack the launcher's prefix
	for piece := range pieces(raw[:len(text)]) {
		own := t
		if len(piece) < len(text) {
			own = topicsOf(piece)
		}
		if own|s.following == 0 && first != nil {
			continue
		}
		if own == 0 { // then it is part of a record only if it is short
			piece = piece[:min(len(piece), maxContinuation)]
		} else if _, at := nextCue(piece, 0); at > keptStart+keptBefore {
			piece = append(piece[:keptStart:keptStart], piece[at-keptBefore:]...)
		}
		if bytes.IndexByte(piece, 0x1b) >= 0 || bytes.Contains(piece[:min(len(piece), keptStart)], []byte("[0m")) {
			piece = colours().ReplaceAll(piece, nil)
		}
		l := s.newLine(strings.ReplaceAll(format.String(piece), "\u00a0", " ")) // as a browser copies spaces
		if first == nil {
			first = &l.source
		} else if l.stream == "" && l.label < 0 && l.local < 0 {
			l.stream, l.label, l.local = first.stream, first.label, first.local
		}
		s.parse(l, own|s.following)
	}
}

// hookPrefix is what PyTorch puts before each line of an exception that nothing caught.
var hookPrefix = text.Pattern(`^\[rank\d+\]: `)

// pieces splits a line where a progress bar returns to its start, and where another line was glued to it.
func pieces(line []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for piece := range bytes.SplitSeq(line, []byte{'\r'}) {
			for at, ranked := 0, false; ; at++ {
				n := bytes.Index(piece[at:], []byte("[rank"))
				if n < 0 {
					break
				}
				at += n
				// The first may follow the prefixes of its own line.
				if (ranked || at > keptStart/2) && hookPrefix().Match(piece[at:min(len(piece), at+16)]) {
					if !yield(piece[:at]) {
						return
					}
					piece, at = piece[at:], 0
				}
				ranked = true
			}
			if !yield(piece) {
				return
			}
		}
	}
}

// maxContinuation bounds a line without a cue. The longest that matters lists the ranks of a job.
const maxContinuation = 128 << 10
