package format

import (
	"fmt"
	"reflect"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

const (
	// maxApart is how many notes of one code a graph gets. The last stands for all the rest.
	maxApart = 8
	// maxEvidence bounds the sites or findings that one note lists. It still counts
	// the others, and names all their nodes, so no verdict depends on this.
	maxEvidence = 1000
)

// Notes collects what a reader finds. Equal causes become one note, and a long run of
// causes with one code ends in a [finding.Several]. The zero Notes is ready to use.
type Notes struct {
	list    []*note
	byCause map[noteKey]*note
}

type note struct {
	cause finding.Cause
	nodes []graph.NodeID
	sites []finding.Site
	count int // of sites
}

// A noteKey keeps a note about every step apart from one about some nodes.
type noteKey struct {
	cause     any
	everyStep bool
}

// Add records a cause, unless it is nil. If nodes are given, it concerns only the
// steps that run one of them.
func (ns *Notes) Add(c finding.Cause, nodes ...graph.NodeID) {
	if c != nil {
		ns.add(c, nodes)
	}
}

// AddAt is Add for a cause that does not itself say where it was found. The note
// becomes a [finding.Located], which lists the sites.
func (ns *Notes) AddAt(site finding.Site, c finding.Cause, nodes ...graph.NodeID) {
	if c == nil {
		return
	}
	n := ns.add(c, nodes)
	if n.count > 0 && n.sites[len(n.sites)-1] == site {
		return
	}
	n.count++
	if len(n.sites) < maxEvidence {
		n.sites = append(n.sites, site)
	}
}

// AddOnNode is AddAt for a cause that was found on one node.
func (ns *Notes) AddOnNode(id graph.NodeID, n *graph.Node, c finding.Cause) {
	ns.AddAt(finding.Site{Place: n.Pos, Node: n.Name}, c, id)
}

func (ns *Notes) add(c finding.Cause, nodes []graph.NodeID) *note {
	key := noteKey{c, len(nodes) == 0}
	if !reflect.ValueOf(c).Comparable() { // a map cannot hash a struct that holds a slice
		key.cause = fmt.Sprintf("%#v", c)
	}
	n := ns.byCause[key]
	if n == nil {
		if ns.byCause == nil {
			ns.byCause = map[noteKey]*note{}
		}
		n = &note{cause: c}
		ns.byCause[key], ns.list = n, append(ns.list, n)
	}
	n.nodes = append(n.nodes, nodes...)
	return n
}

// Has reports whether a cause of that kind was added.
func (ns *Notes) Has(kind finding.Kind) bool {
	for _, n := range ns.list {
		if n.cause.Class().Kind == kind {
			return true
		}
	}
	return false
}

// Annotate adds the notes to a graph, in the order in which they were found.
func (ns *Notes) Annotate(b *graph.Builder) {
	type topic struct {
		finding.Class
		everyStep bool
	}
	var shared [][]*note // each becomes one note of the graph
	made, latest := map[topic]int{}, map[topic]int{}
	for _, n := range ns.list {
		t := topic{n.cause.Class(), n.nodes == nil}
		if made[t] < maxApart {
			made[t]++
			latest[t], shared = len(shared), append(shared, nil)
		}
		shared[latest[t]] = append(shared[latest[t]], n)
	}
	for _, notes := range shared {
		b.Annotate(merge(notes))
	}
}

func merge(notes []*note) graph.Note {
	if len(notes) == 1 {
		return finding.AsNote(notes[0].located(), notes[0].nodes...)
	}
	all := finding.Several{Code: notes[0].cause.Class().Code, Count: len(notes)}
	var nodes []graph.NodeID
	for _, n := range notes {
		if len(all.Findings) < maxEvidence {
			all.Findings = append(all.Findings, n.located())
		}
		if accuser, ok := n.cause.(finding.Accuser); ok {
			all.Accused = append(all.Accused, accuser.Suspects()...)
		}
		nodes = append(nodes, n.nodes...)
	}
	return finding.AsNote(all, nodes...)
}

func (n *note) located() finding.Cause {
	if n.count == 0 {
		return n.cause
	}
	return finding.Located{Cause: n.cause, Sites: n.sites, Count: n.count}
}
