package format

import (
	"bytes"
	"fmt"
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

// Lines turns offsets into line numbers. It is fast when they come in order.
type Lines struct {
	Data         []byte
	offset, line int
}

// At returns the line, from 1, that holds an offset.
func (l *Lines) At(offset int) int {
	if offset >= l.offset {
		l.line += bytes.Count(l.Data[l.offset:offset], []byte{'\n'})
	} else {
		l.line -= bytes.Count(l.Data[offset:l.offset], []byte{'\n'})
	}
	l.offset = offset
	return l.line + 1
}

// String views part of a File's Data as a string, without copying it.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
