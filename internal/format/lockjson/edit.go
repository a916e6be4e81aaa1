package lockjson

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
)

// layout is the way back from a graph to its files.
type layout struct {
	graph *graph.Graph
	files []fileLayout
	sites []site // by node
}

type fileLayout struct {
	data  []byte
	first graph.NodeID
	list  int // the offset of a list in a node, whose style new lists follow, or 0
}

// A site spans a node's "after" field, or else its last field.
type site struct{ key, end uint32 }

func (l *layout) sawList(offset int) {
	if f := &l.files[len(l.files)-1]; f.list == 0 {
		f.list = offset
	}
}

func (l *layout) edits(p graph.Patch) ([][]format.Edit, error) {
	g := l.graph
	for _, e := range p {
		if g.Rank(e.From) != g.Rank(e.To) {
			return nil, fmt.Errorf("lockstep JSON cannot hold an edge between ranks, "+
				"from %q of rank %d to %q of rank %d",
				g.Name(e.From), g.Rank(e.From), g.Name(e.To), g.Rank(e.To))
		}
	}
	p = slices.Clone(p)
	slices.SortFunc(p, func(a, b graph.Edge) int {
		if a.To != b.To {
			return cmp.Compare(a.To, b.To)
		}
		return cmp.Compare(g.Name(a.From), g.Name(b.From))
	})
	p = slices.Compact(p)

	edits := make([][]format.Edit, len(l.files))
	for i, f := range l.files {
		n := len(p)
		if i+1 < len(l.files) {
			n, _ = slices.BinarySearchFunc(p, l.files[i+1].first, func(e graph.Edge, id graph.NodeID) int {
				return cmp.Compare(e.To, id)
			})
		}
		edits[i], p = l.fileEdits(f, p[:n]), p[n:]
	}
	return edits, nil
}

func (l *layout) fileEdits(f fileLayout, p graph.Patch) []format.Edit {
	w := splicer{data: f.data}
	if f.list > 0 {
		s := jsonscan.Scanner{Data: f.data, Pos: f.list}
		s.Skip()
		w.indent, w.outdent = spaceAfter(f.data, f.list+1), spaceBefore(f.data, s.Pos-1)
	}
	edits := make([]format.Edit, 0, len(p))
	var names []string
	for i, e := range p {
		names = append(names, l.graph.Name(e.From))
		if i+1 == len(p) || p[i+1].To != e.To {
			edits, names = append(edits, w.add(l.sites[e.To], names)), names[:0]
		}
	}
	return edits
}

// A splicer writes edits in the style of the text around them.
type splicer struct {
	data            []byte
	indent, outdent []byte // the space inside the brackets of the file's lists
	arena           []byte
}

// add puts names into the "after" of the node at a site.
func (w *splicer) add(at site, names []string) format.Edit {
	s := jsonscan.Scanner{Data: w.data, Pos: int(at.key)}
	exists, keyEnd := s.Text() == "after", s.Pos
	s.Peek()
	s.Pos++
	s.Peek()
	value, end := s.Pos, int(at.end)
	lead, colon := spaceBefore(w.data, int(at.key)), w.data[keyEnd:value]

	var indent, outdent []byte
	if breaks(lead) || !breaks(w.indent) {
		indent, outdent = w.indent, w.outdent
	}
	if cap(w.arena)-len(w.arena) < 256 {
		w.arena = make([]byte, 0, 32<<10)
	}
	text := w.arena[len(w.arena):]
	edit := format.Edit{Start: end, End: end}
	switch {
	case !exists:
		text = append(append(append(append(text, ','), lead...), `"after"`...), colon...)
		text = append(append(appendNames(append(text, '['), names, indent, colon), outdent...), ']')
	case w.data[value] == 'n':
		edit.Start = value
		text = append(append(appendNames(append(text, '['), names, indent, colon), outdent...), ']')
	default:
		last := end - 1 - len(spaceBefore(w.data, end-1))
		edit.Start, edit.End = last, last
		if last > value+1 {
			indent = spaceAfter(w.data, value+1)
			text = appendNames(append(text, ','), names, separator(indent, colon), colon)
			break
		}
		text = appendNames(text, names, indent, colon)
		if last == end-1 {
			text = append(text, outdent...)
		}
	}
	if len(text) <= cap(w.arena)-len(w.arena) {
		w.arena = w.arena[:len(w.arena)+len(text)]
	}
	edit.Text = slices.Clip(text)
	return edit
}

func appendNames(b []byte, names []string, indent, colon []byte) []byte {
	b = append(b, indent...)
	for i, name := range names {
		if i > 0 {
			b = append(append(b, ','), separator(indent, colon)...)
		}
		b = jsonscan.AppendQuote(b, name)
	}
	return b
}

// separator returns the space after a comma: a new line if the list starts with
// one, and otherwise a blank if there is one after the colon.
func separator(indent, colon []byte) []byte {
	switch {
	case breaks(indent):
		return indent
	case colon[len(colon)-1] == ':':
		return nil
	}
	return blank
}

var blank = []byte{' '}

func breaks(space []byte) bool { return len(space) > 0 && bytes.ContainsAny(space, "\r\n") }

func spaceAfter(data []byte, start int) []byte {
	end := start
	for jsonscan.IsSpace(data[end]) {
		end++
	}
	return data[start:end]
}

func spaceBefore(data []byte, end int) []byte {
	start := end
	for jsonscan.IsSpace(data[start-1]) {
		start--
	}
	return data[start:end]
}
