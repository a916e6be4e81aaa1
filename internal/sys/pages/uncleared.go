package pages

import (
	"strings"
	"unsafe"
)

// Uncleared returns a buffer that may hold anything. Clearing a large one would fault
// it all in on one processor, where those who fill it can share that work.
func Uncleared(size int) []byte {
	var b strings.Builder // the one way to such memory that the standard library offers
	b.Grow(size + 1)
	b.WriteByte(0)
	return unsafe.Slice(unsafe.StringData(b.String()), size)
}
