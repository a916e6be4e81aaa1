package flight

import (
	"encoding/binary"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// The opcodes that build plain data, in protocols 2 to 5. Any other is refused,
// so that nothing in a file is ever imported or called.
const (
	opProto, opFrame, opStop, opMark           = 0x80, 0x95, '.', '('
	opNone, opTrue, opFalse, opFloat           = 'N', 0x88, 0x89, 'G'
	opInt1, opInt2, opInt4, opLong             = 'K', 'M', 'J', 0x8a
	opString1, opString4, opBytes1, opBytes4   = 0x8c, 'X', 'C', 'B'
	opEmptyDict, opEmptyList, opEmptyTuple     = '}', ']', ')'
	opTuple, opTuple1, opTuple2, opTuple3      = 't', 0x85, 0x86, 0x87
	opAppend, opAppends, opSetItem, opSetItems = 'a', 'e', 's', 'u'
	opPut1, opPut4, opMemoize, opGet1, opGet4  = 'q', 'r', 0x94, 'h', 'j'
)

// argumentSize is the bytes that follow each opcode, before any string.
var argumentSize = [256]uint8{
	opProto: 1, opFrame: 8, opFloat: 8, opInt1: 1, opInt2: 2, opInt4: 4, opLong: 1,
	opString1: 1, opString4: 4, opBytes1: 1, opBytes4: 4, opPut1: 1, opPut4: 4, opGet1: 1, opGet4: 4,
}

// readPickle reads a dump in its pickled form.
func (t *tree) readPickle(f *format.File) (value, error) {
	data := f.Data
	for next := 0; next < len(data); {
		at, op := next, data[next]
		size := int(argumentSize[op])
		next += 1 + size
		if next > len(data) {
			break
		}
		var word uint32
		if at+5 <= len(data) {
			word = binary.LittleEndian.Uint32(data[at+1:])
		} else {
			word = uint32(long(data[at+1:]).n)
		}
		arg := int64(uint64(word) & (1<<(8*size&63) - 1))
		ok := true
		switch op {
		case opGet1, opGet4:
			ok = arg < int64(len(t.memo)) && t.memo[arg].kind != unset
			if ok {
				v := t.memo[arg]
				if v.kind <= number {
					v.length = 0 // it is the same wherever it is asked for
				}
				t.stack = append(t.stack, v)
			}
		case opPut1, opPut4:
			ok = t.put(arg, at)
		case opMemoize:
			ok = t.put(int64(len(t.memo)), at)
		case opInt1, opInt2:
			t.stack = append(t.stack, value{arg, uint32(at), number})
		case opInt4:
			t.stack = append(t.stack, value{int64(int32(arg)), uint32(at), number})
		case opTrue, opFalse:
			t.stack = append(t.stack, value{n: int64(opFalse - op), kind: number})
		case opNone:
			t.stack = append(t.stack, value{kind: none})
		case opFloat:
			t.stack = append(t.stack, value{length: uint32(at), kind: none})
		case opString1, opString4, opBytes1, opBytes4, opLong:
			if arg > int64(len(data)-next) {
				return value{}, f.ErrorAtByte(at, "%w", format.ErrTruncated)
			}
			v := value{int64(next), uint32(arg), inData}
			next += int(arg)
			if op == opLong {
				v = long(data[v.n:next])
				v.length = uint32(at)
			}
			t.stack = append(t.stack, v)
		case opMark:
			t.marks = append(t.marks, len(t.stack))
		case opEmptyDict:
			if end := t.skipRepeats(at); end > at {
				next = end
			} else {
				t.stack = append(t.stack, t.newBox(dict, at))
			}
		case opEmptyList, opEmptyTuple:
			t.stack = append(t.stack, t.newBox(list, at))
		case opTuple1, opTuple2, opTuple3:
			ok = t.tuple(len(t.stack)-int(op-opTuple1+1), at)
		case opTuple:
			ok = t.tuple(t.popMark(), at)
		case opAppend:
			ok = t.extend(list, len(t.stack)-1)
		case opAppends:
			ok = t.extend(list, t.popMark())
		case opSetItem:
			ok = t.extend(dict, len(t.stack)-2)
		case opSetItems:
			ok = t.extend(dict, t.popMark())
			if ok && t.inEntry && len(t.marks) == entryDepth {
				t.learn(next)
			}
		case opProto, opFrame:
		case opStop:
			if next < len(data) {
				return value{}, f.ErrorAtByte(next, "there is more after the end of the pickle")
			}
			ok = len(t.stack) == 1
			if ok {
				return t.stack[0], nil
			}
		default:
			return value{}, f.ErrorAtByte(at, "pickle opcode %#02x is not plain data, and is never run", op)
		}
		if !ok {
			return value{}, f.ErrorAtByte(at, "pickle opcode %#02x does not fit what comes before it", op)
		}
	}
	return value{}, f.ErrorAtByte(len(data), "%w", format.ErrTruncated)
}

// long decodes a signed integer, least byte first.
func long(b []byte) value {
	if len(b) > 8 {
		return value{kind: none}
	}
	var padded [8]byte
	copy(padded[:], b)
	spare := 64 - 8*len(b)
	return value{n: int64(binary.LittleEndian.Uint64(padded[:])) << spare >> spare, kind: number}
}

// put remembers the top of the stack. Picklers count their slots from 0, so
// none can pass the number of bytes read, which bounds the memo.
func (t *tree) put(slot int64, at int) bool {
	if len(t.stack) == 0 || slot > int64(at) {
		return false
	}
	if slot != int64(len(t.memo)) { // what a slot holds could then differ between two entries that name it
		t.skipping, t.inEntry = false, false
	} else if t.inEntry {
		t.puts = append(t.puts, int32(at))
	}
	for int64(len(t.memo)) <= slot {
		t.memo = append(reserve(t.memo, 1), value{})
	}
	t.memo[slot] = t.stack[len(t.stack)-1]
	return true
}

// popMark returns the height of the stack at the last mark, or -1.
func (t *tree) popMark() int {
	if len(t.marks) == 0 {
		return -1
	}
	base := t.marks[len(t.marks)-1]
	t.marks = t.marks[:len(t.marks)-1]
	return base
}

func (t *tree) tuple(base, at int) bool {
	if base < 0 || base > len(t.stack) {
		return false
	}
	v := t.newBox(list, at)
	t.fill(v, base)
	t.stack = append(t.stack, v)
	return true
}

// extend adds the stack from base up to the container that lies under it.
func (t *tree) extend(k kind, base int) bool {
	if base < 1 || base > len(t.stack) || t.stack[base-1].kind != k || k == dict && (len(t.stack)-base)%2 != 0 {
		return false
	}
	t.fill(t.stack[base-1], base)
	return true
}
