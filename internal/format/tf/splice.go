package tf

import (
	"cmp"
	"slices"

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

func appendControlInputs(b []byte, names []string) []byte {
	for _, name := range names {
		b = protowire.AppendTag(b, pb.NodeInput, protowire.BytesType)
		b = append(append(protowire.AppendVarint(b, uint64(len(name)+1)), '^'), name...)
	}
	return b
}

func (s *wireSplicer) addInputs(b *body, v int32, names []string) {
	const block = 1 << 16
	if cap(s.arena)-len(s.arena) < block/64 {
		s.arena = make([]byte, 0, block)
	}
	start := len(s.arena)
	s.arena = appendControlInputs(s.arena, names)
	fields := s.arena[start:]
	end, gain := s.resize(b.heads[v], len(fields))
	s.edits = append(s.edits, format.Edit{Start: end, End: end, Text: fields})
	s.at(b.path).within += gain
}

func (s *wireSplicer) add(p path, num int, content []byte) {
	g := s.at(p)
	g.tail = pb.AppendField(g.tail, num, content)
}

func (s *wireSplicer) addNode(b *body, name, op, device string, inputs []string) {
	node := appendControlInputs(pb.AppendField(pb.AppendField(nil, pb.NodeName, name), pb.NodeOp, op), inputs)
	if device != "" {
		node = pb.AppendField(node, pb.NodeDevice, device)
	}
	if b == b.top {
		s.add(b.path, graphNode, node)
	} else {
		s.add(b.path, functionNode, node)
	}
}

func (s *wireSplicer) addReturn(b *body, key, node string) {
	s.add(b.signature, opControlOutput, []byte(key))
	s.add(b.path, functionControlRet, pb.AppendField(pb.AppendField(nil, 1, key), 2, node))
}

func (s *wireSplicer) addOpDef(m *module, name string) {
	s.add(m.opList, opListOp, pb.AppendField(nil, opName, name))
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

func sortEdits(edits []format.Edit) []format.Edit {
	byStart := func(a, b format.Edit) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(edits, byStart) {
		slices.SortStableFunc(edits, byStart)
	}
	return edits
}

// A textSplicer adds lines to a text file, next to their like.
type textSplicer struct {
	*file
	edits []format.Edit
}

func (s *textSplicer) add(p path, after []string, lines ...string) {
	place := prototext.Root
	if len(p) > 0 {
		place = prototext.Place(s.message(p))
	}
	s.edits = append(s.edits, prototext.Insert(s.Data, place, after, lines))
}

func controlLines(indent string, names []string) (lines []string) {
	for _, name := range names {
		lines = append(lines, indent+"input: "+prototext.Quote("^"+name))
	}
	return lines
}

var beforeInputs = []string{"name", "op", "input"}

func (s *textSplicer) addInputs(b *body, v int32, names []string) {
	s.add(b.heads[v:v+1], beforeInputs, controlLines("", names)...)
}

func (s *textSplicer) addNode(b *body, name, op, device string, inputs []string) {
	field := "node_def"
	if b == b.top {
		field = "node"
	}
	lines := []string{field + " {", "  name: " + prototext.Quote(name), "  op: " + prototext.Quote(op)}
	if lines = append(lines, controlLines("  ", inputs)...); device != "" {
		lines = append(lines, "  device: "+prototext.Quote(device))
	}
	s.add(b.path, []string{field}, append(lines, "}")...)
}

func (s *textSplicer) addReturn(b *body, key, node string) {
	s.add(b.signature, nil, "control_output: "+prototext.Quote(key))
	s.add(b.path, nil, "control_ret {", "  key: "+prototext.Quote(key), "  value: "+prototext.Quote(node), "}")
}

func (s *textSplicer) addOpDef(m *module, name string) {
	s.add(m.opList, nil, "op {", "  name: "+prototext.Quote(name), "}")
}

func (s *textSplicer) finish() []format.Edit { return sortEdits(s.edits) }
