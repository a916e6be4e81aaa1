package lockjson

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
)

// A detail is one of the [format.Details] of the node at hand, whose kind may not be known yet.
type detail struct {
	key   string
	value []byte
}

// applyDetails gives a node those that it can have. The rest count as unknown fields.
func (r *reader) applyDetails(n *node) {
	var read format.Details
	for _, d := range r.details {
		value, ok := d.text()
		if n.op.Kind == graph.Compute || !ok || !read.Set(n.op.Kind, d.key, value) {
			r.keepUnknown(d.key, d.value)
		}
	}
	read.Apply(&n.Node, &n.op)
	r.details = r.details[:0]
}

// text returns the value as [format.Details.Set] takes it.
func (d detail) text() (value string, ok bool) {
	s := jsonscan.Scanner{Data: d.value}
	switch {
	case format.IsCounts(d.key):
		return format.String(d.value), s.Peek() == '['
	case s.AtNumber():
		return s.Number(), true
	case s.Peek() == '"':
		return s.Text(), true
	case s.Peek() != '[' || d.key != "stack":
		return "", false
	}
	var frames []string
	for range s.Elements() {
		if s.Peek() != '"' {
			return "", false
		}
		frames = append(frames, s.Text())
	}
	return strings.Join(frames, "\n"), true
}
