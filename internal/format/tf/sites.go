package tf

import (
	"sort"

	"github.com/lockstep-sched/lockstep/graph"
)

// A site is the place in a file that a node of the graph stands for.
type site struct {
	body *body
	node int32
	part part
	port int32 // of a branchPart
}

type part uint8

const (
	wholePart          part = iota // the node; of a call that is copied, its control inputs
	exitPart                       // the control output of a call
	returnPart                     // the control outputs of the body
	mergePart                      // the Merge, not yet written, that stands for the cond of this Switch
	branchPart                     // that Merge's input from one branch
	firstIterationPart             // the Enter nodes of the gates of this Enter's loop
	nextIterationPart              // their NextIteration nodes
)

func (s site) startsEdges() bool {
	return s.part != returnPart && s.part != firstIterationPart && s.part != nextIterationPart
}

func (s site) takesEdges() bool {
	return s.part != exitPart && s.part != mergePart && (s.part != wholePart || s.node >= s.body.args)
}

// A run is consecutive nodes of the graph that are consecutive in a body.
type run struct {
	site
	first, end graph.NodeID
}

type sites struct {
	runs    []run
	origins map[site]graph.NodeID // of the parts of nodes
}

func (s *sites) add(id graph.NodeID, at site) {
	if n := len(s.runs); n > 0 {
		last := &s.runs[n-1]
		if last.end == id && at == (site{last.body, last.node + int32(id-last.first), last.part, last.port}) {
			last.end++
			return
		}
	}
	s.runs = append(s.runs, run{at, id, id + 1})
}

// place records the site of a node that stands for a part.
func (r *reader) place(id graph.NodeID, at site) {
	s := &r.sites
	s.add(id, at)
	if origin, ok := s.origins[at]; ok {
		r.SetOrigin(id, origin)
		return
	}
	if s.origins == nil {
		s.origins = map[site]graph.NodeID{}
	}
	s.origins[at] = id
}

// findSite returns a node's site, if the file has a place for it.
func findSite(runs []run, id graph.NodeID) (site, bool) {
	i := sort.Search(len(runs), func(i int) bool { return runs[i].end > id })
	if i == len(runs) || runs[i].first > id {
		return site{}, false
	}
	at := runs[i].site
	at.node += int32(id - runs[i].first)
	return at, true
}
