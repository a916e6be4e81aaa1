package lockjson

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// An extra is an unknown field of the node at hand, which may be a slip.
type extra struct {
	*format.Extra // nil if only the value is suspect
	key, value    string
}

var opInside = regexp.MustCompile(`"op"\s*:\s*"(` + strings.Join(format.Collectives, "|") + `)"`)

// holdsOps reports whether a value that is ignored holds nodes that communicate.
func holdsOps(value []byte) bool {
	return len(value) > 0 && (value[0] == '[' || value[0] == '{') &&
		bytes.Contains(value, []byte(`"op"`)) && bytes.Contains(value, []byte(`"name"`)) && opInside.Match(value)
}

// skipExtra passes over an unknown field of a node, and keeps it if it may matter.
func (r *reader) skipExtra(key string) {
	if r.Null() {
		return
	}
	start := r.Pos
	r.Skip()
	value := r.Data[start:r.Pos]
	if holdsOps(value) {
		r.extras = append(r.extras, extra{key: key})
	} else if x := r.known.Of(key); x != nil {
		r.extras = append(r.extras, extra{x, key, strings.Trim(format.String(value), `"`)})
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
		if field := n.opOnlyField(); field != "" || r.lookalikes.Has(n.Type) {
			r.notes.AddOnNode(id, &n.Node, format.MayCommunicate(n.Type, field))
		}
	}
	if len(r.extras) == 0 {
		return
	}
	has := n.has // so that n stays off the heap
	holder := format.Holder{
		Op: n.Type, Kind: n.op.Kind, KnownCompute: declared || n.Type == graph.Compute.String(),
		Has: func(field string) bool { return has&fieldOf(field) != 0 },
	}
	for _, x := range r.extras {
		switch {
		case x.Extra == nil:
			r.notes.AddOnNode(id, &n.Node, finding.OpsIgnored{Field: x.key})
		case x.key == "rank" || x.key == "ranks":
			r.notes.AddOnNode(id, &n.Node, r.doubtRank(x, compute))
		default:
			r.notes.AddOnNode(id, &n.Node, x.Doubt(x.value, holder))
		}
	}
	r.extras = r.extras[:0]
}

// doubtRank judges a node that says which ranks run it.
func (r *reader) doubtRank(x extra, compute bool) finding.Cause {
	switch {
	case len(r.ranks) == 0:
		return finding.NodeRanksIgnored{Field: x.key, Syntax: finding.JSON}
	// A compute node's rank may be a tensor's, and an op's ranks may repeat its group's.
	case !compute && x.key == "rank" && x.value != strconv.Itoa(r.rank):
		return finding.NodeRankDiffers{}
	}
	return nil
}

// opOnlyField returns a field of the node that only an op that communicates should have.
func (n *node) opOnlyField() string {
	if n.opOnly == 0 {
		return ""
	}
	for _, field := range format.OpOnlyFields {
		if n.opOnly&fieldOf(field) != 0 && (field != "group" || !format.CountsGroups(n.Type, n.group)) {
			return field
		}
	}
	return ""
}

// skipOuter passes over an unknown field of the file, or of an entry of "ranks".
func (r *reader) skipOuter(key string, fields ...string) {
	keyAt := r.KeyPos
	if r.Null() {
		return
	}
	start := r.Pos
	r.Skip()
	value, meant := r.Data[start:r.Pos], format.Misspells(key, fields)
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
	// A "node" or "group" with a plain value may name a machine or a team.
	case meant != "" && (value[0] == '[' || value[0] == '{'):
		cause = finding.FieldMisspelt{Field: key, Meant: meant}
	}
	if cause != nil {
		r.notes.AddAt(finding.Site{Place: r.pos(keyAt)}, cause)
	}
}

// doubtGroups looks for a size where a group's members belong. If the ranks are
// listed one by one, those that it leaves out already make a mismatch.
func (r *reader) doubtGroups() {
	for _, g := range r.groups.list {
		if r.spmd && g.user != nil && g.at.File != "" && format.MayBeSize(g.Ranks) {
			r.notes.AddAt(finding.Site{Place: g.at}, finding.SizeForMembers{Group: g.Name, Size: g.Ranks[0]})
		}
	}
}
