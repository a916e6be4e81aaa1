package lockjson

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

var opInside = text.Pattern(`"op"\s*:\s*"(` + strings.Join(format.Collectives, "|") + `)"`)

// holdsOps reports whether a value that is ignored holds nodes that communicate.
func holdsOps(value []byte) bool {
	return len(value) > 0 && (value[0] == '[' || value[0] == '{') &&
		bytes.Contains(value, []byte(`"op"`)) && bytes.Contains(value, []byte(`"name"`)) && opInside().Match(value)
}

// skipValue passes over a value, and returns it as it is written.
func skipValue(s *jsonscan.Scanner) []byte {
	s.Peek()
	start := s.Pos
	s.Skip()
	return s.Data[start:s.Pos]
}

func unquoted(value []byte) string { return strings.Trim(format.String(value), `"`) }

// eachNested visits the fields of the objects in a well-formed value, at any depth.
func eachNested(s *jsonscan.Scanner, visit func(key string, value []byte)) {
	switch s.Peek() {
	case '{':
		for key := range s.Members() {
			if !s.Null() {
				start := s.Pos
				eachNested(s, visit)
				visit(key, s.Data[start:s.Pos])
			}
		}
	case '[':
		for range s.Elements() {
			eachNested(s, visit)
		}
	default:
		s.Skip()
	}
}

func holdsObjects(value []byte) bool {
	return value[0] == '{' || value[0] == '[' && bytes.IndexByte(value, '{') >= 0
}

// readExtra reads a field of a node that may hold anything.
func (r *reader) readExtra(n *node, key string) {
	if r.Null() {
		return
	}
	value := skipValue(&r.Scanner)
	switch {
	case r.failed():
	case format.IsDetail(key):
		r.details = append(r.details, detail{key, value})
	case key == "source" && value[0] == '"':
		n.Source, _ = detail{key, value}.text()
		fallthrough // it may name a rank instead
	default:
		r.keepUnknown(key, value)
	}
}

// keepUnknown keeps what may matter of an unknown field.
func (r *reader) keepUnknown(key string, value []byte) {
	if holdsOps(value) {
		r.extras = append(r.extras, format.Field{Key: key})
		return
	}
	r.keepExtra("", key, value)
	if holdsObjects(value) {
		eachNested(&jsonscan.Scanner{Data: value}, func(inner string, value []byte) { r.keepExtra(key, inner, value) })
	}
}

func (r *reader) keepExtra(within, key string, value []byte) {
	if name := r.slips.Name(key); name.Telling() || value[0] == '"' {
		r.extras = append(r.extras, format.Field{Name: name, Key: key, Within: within, Value: unquoted(value)})
	}
}

// doubtNode looks for signs that a node is not what it was read as.
func (r *reader) doubtNode(id graph.NodeID, n *node) {
	_, declared := r.opts.Ops[n.Type]
	compute := n.op.Kind == graph.Compute
	if compute && n.group != "" && len(r.opts.Groups) > 0 {
		r.members.Mention(n.group)
	}
	if compute && !declared {
		if cause := r.slips.DoubtOp(n.Type, n.opOnlyValues()); cause != nil {
			r.notes.AddOnNode(id, &n.Node, cause)
		}
	}
	if len(r.extras) == 0 {
		return
	}
	r.held = *n // so that n stays off the heap
	holder := format.Holder{
		ID: id, Node: &r.held.Node, Type: n.Type, Op: &r.held.op, Declared: declared,
		SPMD: len(r.ranks) == 0, Rank: r.rank, Has: r.heldHas,
	}
	for i := range r.extras {
		if f := &r.extras[i]; f.Name == nil {
			r.notes.AddOnNode(id, &n.Node, finding.OpsIgnored{Field: f.Key})
		} else {
			r.slips.Judge(f, &holder)
		}
	}
	r.extras = r.extras[:0]
}

// opOnlyValues gives the fields that only an op that communicates should have, as
// [format.Slips.DoubtOp] takes them.
func (n *node) opOnlyValues() func(field string) string {
	if n.opOnly == 0 {
		return nil
	}
	opOnly, values := n.opOnly, map[string]string{"group": n.group, "reduce": string(n.op.Reduce)}
	return func(field string) string {
		if opOnly&fieldOf(field) == 0 {
			return ""
		}
		return cmp.Or(values[field], "?")
	}
}

// skipOuter passes over an unknown field of the file, or of an entry of "ranks".
func (r *reader) skipOuter(key string, fields ...string) {
	keyAt := r.KeyPos
	if r.Null() {
		return
	}
	value, meant := skipValue(&r.Scanner), format.Misspells(key, fields)
	var cause finding.Cause
	switch {
	case r.failed():
	case holdsOps(value):
		cause = finding.OpsIgnored{Field: key}
	case slices.Contains([]string{"edges", "links", "dependencies", "deps"}, strings.ToLower(key)) && len(value) > 2:
		cause = finding.EdgesIgnored{Field: key, Syntax: finding.JSON}
	case key == "groups":
		cause = finding.MembersIgnored{Field: key, Syntax: finding.JSON}
	case key == "rank" && !r.alone && string(value) == strconv.Itoa(r.file.Rank):
	case key == "rank":
		r.ownRank = keyAt
	// A "node" or "group" with a plain value may name a machine or a team, and "notes" may be just that.
	case meant != "" && holdsObjects(value), meant != "nodes" && meant != "" && value[0] == '[':
		cause = finding.FieldMisspelt{Field: key, Meant: meant}
	default:
		place := r.pos(keyAt)
		r.slips.JobSize(place, key, unquoted(value))
		eachNested(&jsonscan.Scanner{Data: value}, func(inner string, value []byte) {
			if len(value) < len(`"2147483648"`) { // longer ones are no sizes, and may be large
				r.slips.JobSize(place, inner, unquoted(value))
			}
		})
	}
	if cause != nil {
		r.notes.AddAt(finding.Site{Place: r.pos(keyAt)}, cause)
	}
}

// doubtJob looks for the slips that show only once all files are read.
func (r *reader) doubtJob() {
	groups := make([]graph.Group, len(r.groups.list))
	for i, g := range r.groups.list {
		groups[i] = g.Group
		// If the ranks are listed one by one, those that a size leaves out already make a mismatch.
		if r.spmd && g.user != nil && g.at.File != "" && format.MayBeSize(g.Ranks) {
			r.notes.AddAt(finding.Site{Place: g.at}, finding.SizeForMembers{Group: g.Name, Size: g.Ranks[0]})
		}
	}
	r.slips.Finish(groups, slices.Collect(maps.Keys(r.ranks)))
}
