package tf

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// A wireSplicer appends fields to binary messages, which protobuf reads as if
// they stood beside the other fields of their number, and mends the lengths.
type wireSplicer struct {
	*file
	edits []format.Edit
	arena []byte
	root  growth
}

// A growth is a message that gains bytes.
type growth struct {
	head     int32
	within   int // gained by the nodes in it
	tail     []byte
	children map[int32]*growth
}

func (s *wireSplicer) at(p path) *growth {
	g := &s.root
	for _, head := range p {
		if g.children[head] == nil {
			if g.children == nil {
				g.children = map[int32]*growth{}
			}
			g.children[head] = &growth{head: head}
		}
		g = g.children[head]
	}
	return g
}

// resize rewrites the length at head. It returns where the message ends, and
// by how much its field grows.
func (s *wireSplicer) resize(head int32, gain int) (end, growth int) {
	size, n := protowire.ConsumeVarint(s.wire[head:])
	start := len(s.arena)
	s.arena = protowire.AppendVarint(s.arena, size+uint64(gain))
	s.edits = append(s.edits, format.Edit{Start: int(head), End: int(head) + n, Text: s.arena[start:]})
	return int(head) + n + int(size), gain + len(s.arena) - start - n
}

func (s *wireSplicer) addInputs(b *body, v int32, names []string) {
	const block = 1 << 16
	if cap(s.arena)-len(s.arena) < block/64 {
		s.arena = make([]byte, 0, block)
	}
	start := len(s.arena)
	for _, name := range names {
		s.arena = protowire.AppendTag(s.arena, pb.NodeInput, protowire.BytesType)
		s.arena = append(append(protowire.AppendVarint(s.arena, uint64(len(name)+1)), '^'), name...)
	}
	fields := s.arena[start:]
	end, gain := s.resize(b.heads[v], len(fields))
	s.edits = append(s.edits, format.Edit{Start: end, End: end, Text: fields})
	s.at(b.path).within += gain
}

// encodeField returns the binary form of a field that is given as lines of text.
func encodeField(field prototext.Field, lines []string) []byte {
	text := strings.Join(fieldLines(field, lines), "\n")
	wire, err := prototext.Translate([]byte(text), open(field))
	if err != nil {
		panic(err) // the text is ours, with the user's names quoted
	}
	return wire
}

func (s *wireSplicer) add(p path, field prototext.Field, lines []string) {
	g := s.at(p)
	g.tail = append(g.tail, encodeField(field, lines)...)
}

// grow returns by how much a message's field grows. Its tail is added after
// those of the messages within it, which may end at the same offset.
func (s *wireSplicer) grow(g *growth) int {
	gain, end := g.within+len(g.tail), len(s.wire)
	for _, child := range g.children {
		gain += s.grow(child)
	}
	if g != &s.root {
		end, gain = s.resize(g.head, gain)
	}
	if g.tail != nil {
		s.edits = append(s.edits, format.Edit{Start: end, End: end, Text: g.tail})
	}
	return gain
}

func (s *wireSplicer) finish() []format.Edit {
	s.grow(&s.root)
	return sortEdits(s.edits)
}

// sortEdits is a stable sort. Offsets fit in 32 bits, so plain integers can
// stand for the edits, and those sort many times faster.
func sortEdits(edits []format.Edit) []format.Edit {
	if slices.IsSortedFunc(edits, func(a, b format.Edit) int { return cmp.Compare(a.Start, b.Start) }) {
		return edits
	}
	keys, sorted := make([]uint64, len(edits)), make([]format.Edit, len(edits))
	for i, e := range edits {
		keys[i] = uint64(e.Start)<<32 | uint64(i)
	}
	slices.Sort(keys)
	for i, key := range keys {
		sorted[i] = edits[uint32(key)]
	}
	return sorted
}

// A textSplicer adds lines to a text file, next to their like.
type textSplicer struct {
	*file
	// Finding a place means parsing its message, so each is found once, at the end.
	additions []*addition
	byPlace   map[additionKey]*addition
}

// An addition is the new values of one field of a message.
type addition struct {
	additionKey
	after []string // the fields that it goes behind
	count int      // how many of those the message has, or 0 if that is not known
	lines []string
}

type additionKey struct {
	place int
	field string
}

func (s *textSplicer) place(p path) int {
	if len(p) == 0 {
		return prototext.Root
	}
	return prototext.Place(s.message(p))
}

var beforeInputs = []string{"name", "op", "input"}

func (s *textSplicer) addInputs(b *body, v int32, names []string) {
	key := additionKey{s.place(b.heads[v : v+1]), "input"}
	s.additions = append(s.additions, &addition{key, beforeInputs, s.countBeforeInputs(b, v), inputLines("^", names)})
}

// countBeforeInputs counts a node's name, op and input fields in its translation. It returns 0 if
// the node's text may hold a list, since that is one field however many values it has, even none.
func (s *textSplicer) countBeforeInputs(b *body, v int32) (count int) {
	if v+1 == b.len() || bytes.IndexByte(s.Data[s.place(b.heads[v:v+1]):s.place(b.heads[v+1:v+2])], '[') >= 0 {
		return 0
	}
	field := pb.Read(b.def(v))
	for field.Next() {
		if field.Num <= pb.NodeInput {
			count++
		}
	}
	return count
}

func (s *textSplicer) add(p path, field prototext.Field, lines []string) {
	key := additionKey{s.place(p), field.Name}
	a := s.byPlace[key]
	if a == nil {
		a = &addition{additionKey: key, after: []string{field.Name}}
		s.byPlace[key], s.additions = a, append(s.additions, a)
	}
	a.lines = append(a.lines, fieldLines(field, lines)...)
}

func (s *textSplicer) finish() []format.Edit {
	edits := make([]format.Edit, len(s.additions))
	_ = format.InParts(len(edits), 256, func(lo, hi int) error {
		for i, a := range s.additions[lo:hi] {
			edits[lo+i] = prototext.Insert(s.Data, a.place, a.after, a.count, a.lines)
		}
		return nil
	})
	return sortEdits(edits)
}
