package lockjson

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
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

func opsIgnored(key string) string {
	return fmt.Sprintf(`%q was ignored, but holds ops that communicate; list them in "nodes"`, key)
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
		r.groups.mention(n.group)
	}
	if compute && !declared {
		if sign := n.sign(); sign != "" || r.lookalikes.Has(n.Type) {
			r.slips.OnNode(id, &n.Node, format.MayCommunicate(n.Type, sign))
		}
	}
	if len(r.extras) == 0 {
		return
	}
	has := n.has // so that n stays off the heap
	holder := format.Holder{
		Op: n.Type, Kind: n.op.Kind, Settled: declared || n.Type == graph.Compute.String(),
		Has: func(field string) bool { return has&fieldOf(field) != 0 },
	}
	for _, x := range r.extras {
		switch {
		case x.Extra == nil:
			r.slips.OnNode(id, &n.Node, opsIgnored(x.key))
		case x.key == "rank" || x.key == "ranks":
			r.slips.OnNode(id, &n.Node, r.doubtRank(x, compute))
		default:
			r.slips.OnNode(id, &n.Node, x.Doubt(x.value, holder))
		}
	}
	r.extras = r.extras[:0]
}

// doubtRank judges a node that says which ranks run it.
func (r *reader) doubtRank(x extra, compute bool) string {
	switch {
	case len(r.ranks) == 0:
		return fmt.Sprintf(`%q was ignored, since every rank runs all of a top-level "nodes"; `+
			`if the ranks differ, give each an entry in "ranks"`, x.key)
	// A compute node's rank may be a tensor's, and an op's ranks may repeat its group's.
	case !compute && x.key == "rank" && x.value != strconv.Itoa(r.rank):
		return `its "rank" was ignored, and is not the rank that it is listed under`
	}
	return ""
}

// sign returns a field that only an op that communicates should have.
func (n *node) sign() string {
	if n.signs == 0 {
		return ""
	}
	for _, field := range format.Signs {
		if n.signs&fieldOf(field) != 0 && (field != "group" || !format.CountsGroups(n.Type, n.group)) {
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
	value, cause := r.Data[start:r.Pos], ""
	meant := format.Misspells(key, fields)
	switch {
	case r.failed():
	case holdsOps(value):
		cause = opsIgnored(key)
	case slices.Contains([]string{"edges", "links", "dependencies", "deps"}, strings.ToLower(key)) && len(value) > 2:
		cause = fmt.Sprintf(`%q was ignored; a node lists what it follows in its own "inputs" and "after"`, key)
	case key == "groups":
		cause = `"groups" was ignored here; it belongs at the top of the file`
	case key == "rank" && !r.alone && string(value) == strconv.Itoa(r.file.Rank):
	case key == "rank":
		r.ownRank = keyAt
	case meant != "" && (value[0] == '[' || value[0] == '{'): // a plain "node" or "group" may name a machine or a team
		cause = format.Ignored(key, meant)
	}
	if cause != "" {
		r.slips.At(r.pos(keyAt).String(), cause)
	}
}

// doubtGroups looks for a size where a group's members belong. If the ranks are
// listed one by one, those that it leaves out already make a mismatch.
func (r *reader) doubtGroups() {
	for _, g := range r.groups.list {
		if r.spmd && g.user != nil && g.at.File != "" && format.MayBeSize(g.Ranks) {
			r.slips.At(g.at.String(), format.SizeForMembers(g.Name, g.Ranks[0]))
		}
	}
}
