package flight

import (
	"encoding/binary"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// Each step of a job makes the calls of the last. So most entries of a pickle have the very bytes
// of an earlier one, but for their counters, their times and the memo slots that they fill.
// Comparing bytes is twenty times quicker than running opcodes, so such an entry is skipped, and
// stands in the tree as a repeat of that pattern.

const (
	entryDepth  = 2 // the marks that are open around an entry: the dump's, and its list's
	maxPatterns = 1 << 12
	maxPattern  = 1 << 14 // bytes
)

// repeats is what a tree knows of the patterns of its entries.
type repeats struct {
	skipping, skipped bool
	patterns          []pattern
	byText            map[string]int32
	last              int32 // the pattern of the latest entry, plus one

	// Of the entry that is being read in full:
	inEntry bool
	start   int
	puts    []int32 // the offsets of the opcodes that fill slots

	words  []maskedWord // of all patterns
	slots  []int32      // the same
	texts  []byte       // the same
	masked []byte
	mask   []byte
}

// A pattern is the bytes that all its entries have.
type pattern struct {
	model  value // the first of them
	length int
	words  []maskedWord
	puts   []int32  // as offsets in the entry
	next   [4]int32 // the patterns that have followed it, plus one, the latest first
}

type maskedWord struct{ bits, mask uint64 }

func (r *repeats) cleared() repeats {
	clear(r.byText)
	return repeats{
		patterns: r.patterns[:0], byText: r.byText, puts: r.puts, words: r.words[:0], slots: r.slots[:0],
		texts: r.texts[:0], masked: r.masked, mask: r.mask,
	}
}

// amongEntries reports whether the next value is an element of the dump's list of entries.
func (t *tree) amongEntries() bool {
	if len(t.marks) != entryDepth {
		return false
	}
	base := t.marks[entryDepth-1]
	return base >= 2 && base <= len(t.stack) && t.stack[base-1].kind == list && t.text(t.stack[base-2]) == "entries"
}

// skipRepeats takes the entries from an offset on that fit a pattern, and returns where they end.
func (t *tree) skipRepeats(start int) int {
	if !t.skipping || !t.amongEntries() {
		return start
	}
	at := start
	for t.last > 0 {
		next := &t.patterns[t.last-1].next
		i := 0
		for i < len(next) && next[i] > 0 && !t.fits(&t.patterns[next[i]-1], at) {
			i++
		}
		if i == len(next) || next[i] == 0 {
			break
		}
		p := &t.patterns[next[i]-1]
		t.stack = append(t.stack, value{int64(at), uint32(next[i] - 1), repeat})
		t.memo = append(reserve(t.memo, len(p.puts)), make([]value, len(p.puts))...) // to ask for one is an error
		t.last, t.skipped, at = next[i], true, at+p.length
	}
	t.inEntry, t.start, t.puts = at == start, start, t.puts[:0]
	return at
}

func (t *tree) fits(p *pattern, at int) bool {
	if at+8*len(p.words) > len(t.bytes) {
		return false
	}
	entry := t.bytes[at:]
	for i, w := range p.words {
		if binary.LittleEndian.Uint64(entry[8*i:])&w.mask != w.bits {
			return false
		}
	}
	for i, put := range p.puts {
		slot := len(t.memo) + i
		if op := entry[put]; op == opPut1 && int(entry[put+1]) != slot ||
			op == opPut4 && int(binary.LittleEndian.Uint32(entry[put+1:])) != slot {
			return false
		}
	}
	return true
}

// learn finds the pattern of the entry that was just read in full, and notes that it followed the last.
func (t *tree) learn(end int) {
	model, last := t.stack[len(t.stack)-1], t.last
	t.inEntry, t.last = false, 0
	b := t.boxes[model.n]
	if int(b.offset) != t.start || b.first != b.last || end-t.start > maxPattern || !t.amongEntries() {
		return
	}
	text, mask := t.maskEntry(end, t.items[t.runs[b.first].start:t.runs[b.first].end])
	t.last = t.byText[format.String(text)]
	if t.last == 0 && len(t.patterns) < maxPatterns {
		t.addPattern(model, end, text, mask)
	}
	if last > 0 && t.last > 0 {
		next := &t.patterns[last-1].next
		copy(next[1:], next[:])
		next[0] = t.last
	}
}

// maskEntry returns the entry's bytes with zeros for those that may differ, and a mask of the
// others. Both are padded to whole words.
func (t *tree) maskEntry(end int, fields []value) (text, mask []byte) {
	length := end - t.start
	text = append(append(t.masked[:0], t.bytes[t.start:end]...), make([]byte, -length&7)...)
	mask = slices.Grow(t.mask[:0], len(text))[:len(text)]
	for i := range mask {
		mask[i] = 0xff
	}
	clear(mask[length:])
	vary := func(opcode int) {
		op, from := t.bytes[opcode], opcode+1-t.start
		size := int(argumentSize[op])
		if op == opLong {
			from, size = from+1, int(t.bytes[opcode+1])
		}
		clear(text[from : from+size])
		clear(mask[from : from+size])
	}
	for _, v := range fields {
		if v.kind <= number && v.length > 0 {
			vary(int(v.length))
		}
	}
	for _, put := range t.puts {
		vary(int(put))
	}
	t.masked, t.mask = text, mask
	return text, mask
}

func (t *tree) addPattern(model value, end int, text, mask []byte) {
	// It gets a box of its own, since a pickle may yet add to the entry's.
	fields := t.runs[t.boxes[model.n].first]
	model = t.newBox(dict, t.start)
	t.boxes[model.n].first, t.runs = int32(len(t.runs)), append(t.runs, fields)
	words, slots := len(t.words), len(t.slots)
	for i := 0; i < len(text); i += 8 {
		word := maskedWord{binary.LittleEndian.Uint64(text[i:]), binary.LittleEndian.Uint64(mask[i:])}
		t.words = append(t.words, word)
	}
	for _, put := range t.puts {
		t.slots = append(t.slots, put-int32(t.start))
	}
	t.patterns = append(t.patterns, pattern{
		model: model, length: end - t.start, words: slices.Clip(t.words[words:]), puts: slices.Clip(t.slots[slots:]),
	})
	if t.byText == nil {
		t.byText = map[string]int32{}
	}
	t.last = int32(len(t.patterns))
	t.texts = append(t.texts, text...)
	t.byText[format.String(t.texts[len(t.texts)-len(text):])] = t.last
}

// shifted returns a field of a pattern's model, as it is in the repeat that lies so many bytes on.
func (t *tree) shifted(v value, shift int32) value {
	if shift == 0 || v.kind != number || v.length == 0 {
		return v
	}
	switch b := t.bytes[int32(v.length)+shift:]; b[0] {
	case opInt1:
		v.n = int64(b[1])
	case opInt2:
		v.n = int64(binary.LittleEndian.Uint16(b[1:]))
	case opInt4:
		v.n = int64(int32(binary.LittleEndian.Uint32(b[1:])))
	default:
		v = long(b[2 : 2+int(b[1])])
	}
	return v
}
