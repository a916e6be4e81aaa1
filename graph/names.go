package graph

import (
	"math"
	"unsafe"
)

// names holds the nodes' names. One that lies in a shared text is kept as its place there,
// which takes half the room of a string and gives the collector nothing to follow.
type names struct {
	texts  []string
	places sparse[textPlace]
	others sparse[string]
}

type textPlace struct {
	offset       uint32
	length, text uint16
}

// ShareText says that the names of the nodes to come are mostly substrings of a text, such
// as their file's. They then take less memory. The graph keeps the text.
func (b *Builder) ShareText(text string) { b.g.name.texts = append(b.g.name.texts, text) }

func (n *names) get(id NodeID) string {
	if p := n.places.get(id); p.length > 0 {
		return n.texts[p.text][p.offset:][:p.length]
	}
	return n.others.get(id)
}

// set names a node of a graph that is expected to have so many.
func (n *names) set(nodes int, id NodeID, name string) {
	if last := len(n.texts) - 1; last >= 0 && max(last, len(name)) <= math.MaxUint16 {
		text := n.texts[last]
		offset := uint64(address(name) - address(text))
		if offset <= math.MaxUint32 && offset+uint64(len(name)) <= uint64(len(text)) {
			n.places.setAmong(nodes, id, textPlace{uint32(offset), uint16(len(name)), uint16(last)})
			return
		}
	}
	if name != "" {
		n.others.setAmong(nodes, id, name)
	}
}

func address(s string) uintptr { return uintptr(unsafe.Pointer(unsafe.StringData(s))) }
