// Package pb reads TensorFlow's messages straight from the protobuf wire
// format. It allocates little and decodes only what is asked for, which makes
// it several times faster than generated code on a large graph.
package pb

import (
	"errors"
	"runtime"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// The causes for which a message cannot be read.
var (
	ErrOverrun = errors.New("a field runs past the end of its message")
	ErrCorrupt = errors.New("these bytes are not a protobuf field")
)

// Fields steps through the fields of one message.
type Fields struct {
	Num int    // the field's number
	Int uint64 // its value, if it is a number
	Err error  // why Next stopped early

	data             []byte
	head, start, end int // of the length, the content and the next field
}

// Read returns a cursor before the first field of a message.
func Read(message []byte) Fields { return Fields{data: message} }

// Next moves to the next field, and reports whether there is one.
func (f *Fields) Next() bool {
	b, i := f.data, f.end
	// Nearly every field has a one-byte tag and a one-byte length.
	if i+1 < len(b) && b[i]&0x87 == 2 && b[i] > 7 && b[i+1] < 0x80 {
		if end := i + 2 + int(b[i+1]); end <= len(b) {
			f.Num, f.Int, f.head, f.start, f.end = int(b[i]>>3), 0, i+1, i+2, end
			return true
		}
	}
	return i < len(b) && f.next()
}

func (f *Fields) next() bool {
	// Most of the rest are nodes, whose length takes two.
	if b, i := f.data, f.end; i+2 < len(b) && b[i]&0x87 == 2 && b[i] > 7 && b[i+1] >= 0x80 && b[i+2] < 0x80 {
		if end := i + 3 + twoBytes(b[i+1:]); end <= len(b) {
			f.Num, f.Int, f.head, f.start, f.end = int(b[i]>>3), 0, i+1, i+3, end
			return true
		}
	}
	num, kind, n := protowire.ConsumeTag(f.data[f.end:])
	if n < 0 {
		return f.fail(n)
	}
	head := f.end + n
	var content []byte
	switch rest := f.data[head:]; kind {
	case protowire.BytesType:
		f.Int = 0
		content, n = protowire.ConsumeBytes(rest)
	case protowire.VarintType:
		f.Int, n = protowire.ConsumeVarint(rest)
	case protowire.Fixed64Type:
		f.Int, n = protowire.ConsumeFixed64(rest)
	case protowire.Fixed32Type:
		var v uint32
		v, n = protowire.ConsumeFixed32(rest)
		f.Int = uint64(v)
	default:
		f.Err = ErrCorrupt
		return false
	}
	if n < 0 {
		return f.fail(n)
	}
	f.Num, f.head, f.end = int(num), head, head+n
	f.start = f.end - len(content)
	if kind != protowire.BytesType {
		f.head = f.end
	}
	return true
}

// twoBytes decodes a varint of that length.
func twoBytes(b []byte) int { return int(b[0]&0x7f) | int(b[1])<<7 }

func (f *Fields) fail(code int) bool {
	const truncated = -1 // protowire's code for io.ErrUnexpectedEOF
	f.Err = ErrCorrupt
	if code == truncated {
		f.Err = ErrOverrun
	}
	return false
}

// Skip moves past all fields, or up to a fault.
func (f *Fields) Skip() {
	for more := true; more; {
		more = f.Next()
	}
}

// Delimited reports whether the field is a string, a message or a packed list.
func (f *Fields) Delimited() bool { return f.head < f.start }

// Bytes returns the content of a delimited field. That of any other is empty.
func (f *Fields) Bytes() []byte { return f.data[f.start:f.end] }

// Text is Bytes as a string that shares the message's memory.
func (f *Fields) Text() string { return format.String(f.Bytes()) }

// Head returns where in file, of which the message is a slice, a delimited
// field's length is written.
func (f *Fields) Head(file []byte) int { return cap(file) - cap(f.data) + f.head }

// AppendRun appends the Head of this delimited field, and those of the fields with its number
// that follow it directly, as a graph's nodes do. It moves to the last of those.
func (f *Fields) AppendRun(heads []int32, file []byte) []int32 {
	heads = append(heads, int32(f.Head(file)))
	if f.Num >= 16 {
		return heads
	}
	const ahead, line = 2048, 64
	b, base, tag := f.data, cap(file)-cap(f.data), byte(f.Num<<3|2)
	head, start, end, loaded := f.head, f.start, f.end, byte(0)
	for end+2 < len(b) && b[end] == tag {
		i, size := end+2, int(b[end+1])
		if size >= 0x80 {
			if b[i] >= 0x80 {
				break
			}
			i, size = i+1, twoBytes(b[end+1:])
		}
		if i+size > len(b) {
			break
		}
		// Where a field ends is known only from its start, so the walk would else wait for memory at each.
		if end+ahead+line < len(b) {
			loaded += b[end+ahead] + b[end+ahead+line]
		}
		head, start, end = end+1, i, i+size
		if n := len(heads); n == cap(heads) {
			// Guess from the fields so far: growing by steps leaves five times as much behind.
			heads = slices.Grow(heads, 64+min(n*(len(b)-head)/head+n/16, 15*n))
		}
		heads = append(heads, int32(base+head))
	}
	runtime.KeepAlive(loaded)
	f.head, f.start, f.end = head, start, end
	return heads
}

// Offset returns where in file the next field starts, or the faulty one.
func (f *Fields) Offset(file []byte) int { return cap(file) - cap(f.data) + f.end }

// AppendInts appends the elements of a repeated integer field, packed or not.
func (f *Fields) AppendInts(list []int64) []int64 {
	if !f.Delimited() {
		return append(list, int64(f.Int))
	}
	for b := f.Bytes(); len(b) > 0; {
		v, n := protowire.ConsumeVarint(b)
		if n < 0 {
			break
		}
		list, b = append(list, int64(v)), b[n:]
	}
	return list
}

// At returns the content of the field whose Head is at that offset of file.
func At(file []byte, head int) []byte {
	b := file[head:]
	if n := int(b[0]); n < 0x80 {
		return b[1 : 1+n]
	} else if b[1] < 0x80 {
		return b[2 : 2+twoBytes(b)]
	}
	content, _ := protowire.ConsumeBytes(b)
	return content
}

// Get returns the content of a message's last field with that number, or nil.
func Get(message []byte, num int) (content []byte) {
	if b := message; len(b) >= 2 && num < 16 && int(b[0]) == num<<3|2 && b[1] < 0x80 && int(b[1])+2 == len(b) {
		return b[2:] // it is the only field
	}
	f := Read(message)
	for f.Next() {
		if f.Num == num {
			content = f.Bytes()
		}
	}
	return content
}

// Entry returns the key and the value of an entry in a map keyed by strings.
func Entry(message []byte) (key string, value []byte) {
	if UsualEntry(message) {
		i := 2 + int(message[1])
		return format.String(message[2:i]), message[i+2:]
	}
	return format.String(Get(message, 1)), Get(message, 2)
}

// UsualEntry reports whether a map's entry is just a short key and a short value.
func UsualEntry(b []byte) bool {
	if len(b) < 4 || b[0] != 1<<3|2 {
		return false
	}
	i := 2 + int(b[1])
	return len(b) < 0x80 && i+1 < len(b) && b[i] == 2<<3|2 && i+2+int(b[i+1]) == len(b)
}
