package finding

import "github.com/lockstep-sched/lockstep/graph"

// What a reader finds travels with its graph, as a note.

var noteKinds = map[Kind]graph.NoteKind{
	Assumption: graph.Assumption, Extent: graph.Extent, Note: graph.Remark, Warning: graph.Warning,
	Doubt: graph.Doubt, Race: graph.Race, Deadlock: graph.Deadlock, Mismatch: graph.Mismatch,
}

// AsNote wraps a cause for [graph.Builder.Annotate]. If it lists nodes, it concerns
// only the steps that run one of them.
func AsNote(c Cause, nodes ...graph.NodeID) graph.Note {
	if c.Class().Kind == Obstacle {
		c = Doubted{c}
	}
	return graph.Note{Kind: noteKinds[c.Class().Kind], Cause: c, Nodes: nodes}
}

// FromNote returns the cause of a note.
func FromNote(n graph.Note) Cause {
	if c, ok := n.Cause.(Cause); ok {
		return c
	}
	v := Verbatim{Kind: Doubt, Code: n.Code, Text: n.Text}
	for kind, noted := range noteKinds {
		if noted == n.Kind {
			v.Kind = kind
		}
	}
	return v
}

// Verbatim is a note that has only words: one that a Go program added to its graph,
// or that was stored in a drawing or a summary.
type Verbatim struct {
	Kind Kind   `evidence:"-"`
	Code string `evidence:"-"`
	Text string `evidence:"-"`
}

func (v Verbatim) Class() Class {
	if v.Code == "" {
		return Class{"note", v.Kind}
	}
	return Class{v.Code, v.Kind}
}
