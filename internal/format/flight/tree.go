package flight

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
)

// A tree holds the plain data of one dump. It has no pointers for the collector
// to follow, and its memory is used again for the next dump.
type tree struct {
	data    string
	bytes   []byte   // the same
	escaped []string // the strings that are not in data as they are
	boxes   []box
	runs    []run
	items   []value
	stack   []value
	marks   []int
	memo    []value
	repeats
}

type kind uint8

const (
	unset     kind = iota
	none           // or anything that no field of interest can be, such as a float
	number         // or a boolean
	inData         // a string, at offset n
	inEscaped      // a string, at index n
	list           // or a tuple; box n
	dict           // box n, with keys and values in turn
	repeat         // an entry at offset n, which is like an earlier one
)

type value struct {
	n int64
	// length is that of a string. For a repeat it is the index of its pattern, and for a number
	// that may differ between repeats, the offset of its opcode.
	length uint32
	kind   kind
}

// A box is a container. A pickle fills one in several runs of items.
type box struct {
	first, last int32 // runs
	offset      int32
	frame       int32 // one more than its index, once it is known as a stack frame
}

type run struct{ start, end, next int32 }

// read reads a dump in either form.
func (t *tree) read(f *format.File) (value, error) {
	t.reset(f.Data)
	if f.Data[0] != opProto {
		return t.readJSON(f)
	}
	t.skipping = true
	root, err := t.readPickle(f)
	if err != nil && t.skipped { // it may have asked for a part of an entry that was skipped
		t.reset(f.Data)
		return t.readPickle(f)
	}
	return root, err
}

func (t *tree) reset(data []byte) {
	if t.items == nil {
		// A usual pickle needs about this much, and growing to it would leave as much garbage again.
		size := min(len(data), 1<<20)
		t.items, t.memo = make([]value, 0, size*3/8), make([]value, 0, size/12)
		t.boxes, t.runs = make([]box, 0, size/12), make([]run, 0, size/12)
	}
	*t = tree{
		data: format.String(data), bytes: data, boxes: t.boxes[:0], runs: append(t.runs[:0], run{}), // 0 ends a chain
		items: t.items[:0], stack: t.stack[:0], marks: t.marks[:0], memo: t.memo[:0],
		repeats: t.cleared(),
	}
}

// reserve adds capacity for n more. Left to itself, append grows a long slice by a
// quarter at a time, and so touches five times the memory that it ends with.
func reserve[T any](s []T, n int) []T {
	if n <= cap(s)-len(s) {
		return s
	}
	return slices.Grow(s, n+len(s))
}

func (t *tree) newBox(k kind, offset int) value {
	t.boxes = append(reserve(t.boxes, 1), box{offset: int32(offset)})
	return value{n: int64(len(t.boxes) - 1), kind: k}
}

// fill moves the stack from base up into a container.
func (t *tree) fill(container value, base int) {
	b, id := &t.boxes[container.n], int32(len(t.runs))
	start := int32(len(t.items))
	t.items, t.stack = append(reserve(t.items, len(t.stack)-base), t.stack[base:]...), t.stack[:base]
	t.runs = append(reserve(t.runs, 1), run{start: start, end: int32(len(t.items))})
	if b.first == 0 {
		b.first = id
	} else {
		t.runs[b.last].next = id
	}
	b.last = id
}

func (t *tree) text(v value) string {
	switch v.kind {
	case inData:
		return t.data[v.n : v.n+int64(v.length)]
	case inEscaped:
		return t.escaped[v.n]
	}
	return ""
}

// elements yields nothing unless v is a list.
func (t *tree) elements(v value) iter.Seq[value] {
	return func(yield func(value) bool) {
		for r := t.firstRun(v, list); r != 0; r = t.runs[r].next {
			for _, item := range t.items[t.runs[r].start:t.runs[r].end] {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// members yields nothing unless v is a dict.
func (t *tree) members(v value) iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		for r := t.firstRun(v, dict); r != 0; r = t.runs[r].next {
			for i := t.runs[r].start; i < t.runs[r].end; i += 2 {
				if !yield(t.text(t.items[i]), t.items[i+1]) {
					return
				}
			}
		}
	}
}

func (t *tree) firstRun(v value, want kind) int32 {
	if v.kind != want {
		return 0
	}
	return t.boxes[v.n].first
}

// readJSON reads a dump in its JSON form.
func (t *tree) readJSON(f *format.File) (value, error) {
	s := &jsonscan.Scanner{Data: f.Data}
	root := t.jsonValue(s, 0)
	s.End()
	if offset, err := s.Err(); err != nil {
		return value{}, f.ErrorAt(offset, "%w", err)
	}
	return root, nil
}

func (t *tree) jsonValue(s *jsonscan.Scanner, depth int) value {
	if depth > format.MaxDepth {
		s.Fail(s.Pos, format.ErrTooDeep)
	}
	c, base := s.Peek(), len(t.stack)
	start := s.Pos
	switch c {
	case '"':
		return t.jsonString(s.Text(), start)
	case '{':
		v := t.newBox(dict, start)
		for key := range s.Members() {
			k := t.jsonString(key, s.KeyPos)
			item := t.jsonValue(s, depth+1)
			t.stack = append(t.stack, k, item)
		}
		t.fill(v, base)
		return v
	case '[':
		v := t.newBox(list, start)
		for range s.Elements() {
			item := t.jsonValue(s, depth+1)
			t.stack = append(t.stack, item)
		}
		t.fill(v, base)
		return v
	}
	if n, whole := s.Int(); whole || c == 'f' {
		return value{n: n, kind: number}
	}
	if c == 't' {
		return value{n: 1, kind: number}
	}
	return value{kind: none}
}

// jsonString stores a string whose opening quote is at an offset.
func (t *tree) jsonString(s string, quote int) value {
	if end := quote + 1 + len(s); end <= len(t.data) && t.data[quote+1:end] == s {
		return value{int64(quote + 1), uint32(len(s)), inData}
	}
	t.escaped = append(t.escaped, s)
	return value{n: int64(len(t.escaped) - 1), kind: inEscaped}
}
