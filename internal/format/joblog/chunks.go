package joblog

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// A log is read in chunks, which are searched side by side and then parsed in order.

const (
	chunkSize   = 512 << 10
	chunksAhead = 4
	// Of a line that is longer than a chunk, these many bytes are kept from its start, where its
	// prefixes are, and from before each cue.
	keptStart, keptBefore = 256, 1024
)

// A chunk is whole lines. Only at the end of a file, or within a line that is too long, does it end in part of one.
type chunk struct {
	buffer   [chunkSize]byte
	text     []byte
	err      error // what ended the reading, if it has
	hits     []hit
	lines    int
	searched sync.WaitGroup
}

// A hit is a line with some cue.
type hit struct {
	start, end int
	line       int // counted from the chunk's first, which is 0
	topic
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

var newline = []byte{'\n'}

// split sends the chunks of a stream, until that ends or stop is closed.
func split(r io.Reader, out chan<- *chunk, stop <-chan struct{}) {
	defer close(out)
	var rest []byte // the start of a line, for the next chunk
	for err := error(nil); err == nil; {
		c, n := chunks.Get().(*chunk), 0
		held := copy(c.buffer[:], rest)
		n, err = io.ReadFull(r, c.buffer[held:])
		c.text, c.err = c.buffer[:held+n], err
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			c.err = nil
		}
		if end := bytes.LastIndexByte(c.text, '\n') + 1; err == nil && end > 0 {
			c.text, rest = c.text[:end], append(rest[:0], c.text[end:]...)
		} else if err == nil {
			c.text, rest = shorten(c.text, rest[:0])
		}
		c.searched.Go(c.search)
		select {
		case out <- c:
		case <-stop:
			return
		}
	}
}

// shorten takes a chunk that is all part of one line. It returns what can be parsed now, and
// appends what to go on with.
func shorten(text, rest []byte) (now, _ []byte) {
	t, at := nextCue(text, 0)
	from := at - keptBefore
	if t != 0 && at < len(text)/2 {
		from = len(text) - 8*keptBefore
		from += max(0, bytes.IndexByte(text[from:], '\r')) // where the next record may well start
		now = text[:from]
	}
	if at >= keptStart { // otherwise that record would be read again
		rest = append(append(rest, text[:keptStart]...), '\r')
	}
	return now, append(rest, text[from:]...)
}

func (c *chunk) search() {
	c.hits, c.lines = c.hits[:0], 0
	counted := 0
	for t, at := nextCue(c.text, 0); t != 0; {
		h := hit{start: counted + bytes.LastIndexByte(c.text[counted:at], '\n') + 1, end: len(c.text)}
		if n := bytes.IndexByte(c.text[at:], '\n'); n >= 0 {
			h.end = at + n
		}
		c.lines += bytes.Count(c.text[counted:h.start], newline)
		for h.line, counted = c.lines, h.end; t != 0 && at < h.end; t, at = nextCue(c.text, at+stride) {
			h.topic |= t
		}
		c.hits = append(c.hits, h)
	}
	c.lines += bytes.Count(c.text[counted:], newline)
}
