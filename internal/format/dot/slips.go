package dot

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Graphviz lets any attribute stand anywhere. This file looks for those that were
// meant for lockstep and are not read, and for drawing that is read as more.

// own marks, in a node's attrs, a group or root that is no default of its subgraph.
// a [group=tp] has the key "own group", and a node under node [group=tp] does not.
const own = "own "

// extra marks, in a node's attrs, an attribute that is not known but may be a slip.
const extra = "extra "

// doubtNode looks for signs that a node is not what it was read as.
func (r *reader) doubtNode(s *digraph, id graph.NodeID, n *graph.Node, a attrs, read *graph.Op) {
	op := a["op"]
	_, declared := r.opts.Ops[op]
	holder := format.Holder{
		ID: id, Node: n, Type: op, Op: read, Declared: declared, SPMD: r.spmd, Rank: n.Rank,
		Has: func(field string) bool {
			return a[field] != "" && field != "shape" || field == "shape" && n.Shape != nil
		},
	}
	// A drawing's names and types are its source's, whose reader has judged them.
	_, named := a["name"]
	drawn := s.drawing && named
	if read.Kind == graph.Compute && !declared {
		cause := r.slips.DoubtOp(op, func(attr string) string { return r.opOnlyValue(a, attr) })
		if cause == nil && op == "" && !drawn && spellsCollective(n.Name) {
			cause = finding.KindOutsideOp{}
		}
		r.notes.AddOnNode(id, n, cause)
	}
	judge := func(key, value string) {
		r.slips.Judge(&format.Field{Name: r.slips.Name(key), Key: key, Value: value}, &holder)
	}
	for _, key := range []string{"type", "source"} { // these may hold any text
		if a[key] != "" && !drawn {
			judge(key, a[key])
		}
	}
	for _, key := range a.with(extra) {
		switch value := a[extra+key]; {
		case strings.HasPrefix(key, groupPrefix):
			r.notes.AddOnNode(id, n, finding.MembersIgnored{Field: key, Syntax: finding.DOT})
		case slices.Contains([]string{"inputs", "after", "wait"}, key):
			r.notes.AddOnNode(id, n, finding.EdgesIgnored{Field: key, Syntax: finding.DOT})
		case op == "" && !drawn && spellsCollective(value):
			r.notes.AddOnNode(id, n, finding.KindOutsideOp{Field: key, Value: value})
		default:
			judge(key, value)
		}
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// spellsCollective reports whether a name is a collective's and nothing else, but for a number.
func spellsCollective(name string) bool {
	if len(name) < len("barrier") || strings.IndexAny(name, "aAbBrR") != 0 {
		return false
	}
	name = strings.ToLower(separators.Replace(strings.TrimRight(name, "0123456789")))
	return name == "barrier" || slices.Contains(format.Unmistakable, name)
}

// opOnlyValue returns an attribute that only an op that communicates should have. It is
// empty for a group or root that may be Graphviz's, or a default meant for the ops nearby.
func (r *reader) opOnlyValue(a attrs, attr string) string {
	op, value := a["op"], a[attr]
	plain := op == "" || op == graph.Compute.String()
	_, isOwn := a[own+attr]
	switch _, declared := r.groups[value]; {
	case value == "true", value == "false", attr == "root" && !isOwn:
	case attr == "group" && plain && (!isOwn || !declared && value != world):
	default:
		return value
	}
	return ""
}

var onlyOnNodes = strings.Fields("op group key peer pairs reduce dtype dims batch async")

var sizeOfWorld = text.Pattern(`(?i)^(world([-_. ]?size)?|(n|num)?[-_. ]?(ranks|procs)|groups|members)$`)

// doubtGraphAttr says why an attribute of a graph or a subgraph cannot be ignored.
func doubtGraphAttr(key, value string) finding.Cause {
	_, numeric := rankNumber(value)
	head, name, cut := cutAny(key, "._-: ")
	_, listsRanks := rankLists(value)
	switch {
	case strings.HasPrefix(key, groupPrefix):
	case listsRanks && value != "" && (sizeOfWorld().MatchString(key) || key == "group"):
		return finding.MembersIgnored{Field: key, Syntax: finding.DOT}
	case listsRanks && cut && format.Misspells(head, []string{"group"}) != "":
		return finding.FieldMisspelt{Field: key, Meant: groupPrefix + name}
	case slices.Contains(onlyOnNodes, key), key == "root" && numeric:
		return finding.NodeFieldOnGraph{Field: key}
	case numeric && format.Misspells(key, []string{"rank"}) != "":
		return finding.FieldMisspelt{Field: key, Meant: "rank"}
	}
	return nil
}

func cutAny(s, chars string) (before, after string, found bool) {
	if i := strings.IndexAny(s, chars); i >= 0 {
		return s[:i], s[i+1:], true
	}
	return s, "", false
}

// An edgeStyle is what an edge's attributes, or the defaults for them, say.
type edgeStyle struct {
	kind       string
	style, dir string
	slip       finding.Cause
}

func (e *edgeStyle) set(key, value string) {
	switch {
	case key == "kind":
		e.kind = value
	case key == "style":
		e.style = value
	case key == "dir":
		e.dir = value
	case format.Misspells(key, []string{"kind"}) != "",
		strings.EqualFold(key, "type") &&
			slices.Contains([]string{"wait", "weak", "recorded"}, strings.ToLower(value)):
		e.slip = finding.FieldMisspelt{Field: key, Meant: "kind"}
	case slices.Contains([]string{"op", "peer", "pairs"}, key),
		slices.Contains([]string{"type", "label"}, key) && spellsCollective(value):
		e.slip = finding.OpOnEdge{Field: key, Value: value}
	}
}

// doubt says why an edge may not be the dependency that it is read as.
func (e *edgeStyle) doubt() finding.Cause {
	switch {
	case e.kind != "" || e.slip != nil:
	case strings.Contains(e.style, "invis"):
		return finding.EdgeForLayout{}
	case e.dir != "" && e.dir != "forward":
		return finding.EdgeForLayout{Dir: e.dir}
	}
	return e.slip
}

// doubtGroup says why a group's list may not be its members. If the nodes have
// ranks, those that it leaves out already make a mismatch.
func doubtGroup(name string, parts [][]int) finding.Cause {
	switch {
	case len(parts) == 1 && format.MayBeSize(parts[0]):
		return finding.SizeForMembers{Group: name, Size: parts[0][0]}
	case len(parts) > 1 && !slices.ContainsFunc(parts, func(part []int) bool { return len(part) > 1 }):
		return finding.MembersApart{Group: name}
	}
	return nil
}
