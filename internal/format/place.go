package format

import (
	"bytes"
	"fmt"
	"slices"
	"unsafe"

	"github.com/lockstep-sched/lockstep/graph"
)

// ErrorAt returns an error at an offset of a text file, as "name:line:column: cause".
func (f *File) ErrorAt(offset int, cause string, args ...any) error {
	before := f.Data[:min(offset, len(f.Data))]
	line, column := 1+bytes.Count(before, []byte{'\n'}), len(before)-bytes.LastIndexByte(before, '\n')
	return fmt.Errorf("%s:%d:%d: %w", f.Name, line, column, fmt.Errorf(cause, args...))
}

// ErrorAtByte returns an error at an offset of a binary file.
func (f *File) ErrorAtByte(offset int, cause string, args ...any) error {
	return fmt.Errorf("%s at byte %d: %w", f.Name, offset, fmt.Errorf(cause, args...))
}

// PosAtByte returns the place of a node in a binary file.
func (f *File) PosAtByte(offset int) graph.Pos {
	if f.SkipOffsets {
		offset = 0
	}
	return graph.Pos{File: f.Name, Offset: offset}
}

// Lines turns offsets into line numbers. It is fastest when they come in order.
type Lines struct {
	Data         []byte
	offset, line int
	before       []int // the lines that end before each block; made at the first long jump back
}

const lineBlock = 2 << 10

// At returns the line, from 1, that holds an offset.
func (l *Lines) At(offset int) int {
	if offset < l.offset-lineBlock && l.before == nil {
		l.before = []int{0}
		for block := range slices.Chunk(l.Data, lineBlock) {
			l.before = append(l.before, l.before[len(l.before)-1]+bytes.Count(block, newline))
		}
	}
	if l.before != nil && max(offset-l.offset, l.offset-offset) > lineBlock {
		l.offset, l.line = offset-offset%lineBlock, l.before[offset/lineBlock]
	}
	if offset >= l.offset {
		l.line += bytes.Count(l.Data[l.offset:offset], newline)
	} else {
		l.line -= bytes.Count(l.Data[offset:l.offset], newline)
	}
	l.offset = offset
	return l.line + 1
}

var newline = []byte{'\n'}

// String views part of a File's Data as a string, without copying it.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
