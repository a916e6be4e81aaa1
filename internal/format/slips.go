package format

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Slips collects what a hand-written file holds that is valid, but may not be what
// its author meant. Any op and any field is allowed, so a misspelling could
// otherwise hide a collective. The zero Slips is ready to use.
type Slips struct {
	list    []*slip
	byCause map[string]*slip
}

type slip struct {
	place, cause string
	nodes        []graph.NodeID
}

// maxSlips bounds a report. The nodes of any further slips share one doubt.
const maxSlips = 16

func (s *Slips) find(cause string) *slip {
	if s.byCause[cause] == nil && len(s.list) >= maxSlips {
		cause = "there are more such doubts"
	}
	if s.byCause[cause] == nil {
		if s.byCause == nil {
			s.byCause = map[string]*slip{}
		}
		s.byCause[cause] = &slip{cause: cause}
		s.list = append(s.list, s.byCause[cause])
	}
	return s.byCause[cause]
}

// OnNode records a doubt about a node, unless the cause is empty.
func (s *Slips) OnNode(id graph.NodeID, n *graph.Node, cause string) {
	if cause == "" {
		return
	}
	found := s.find(cause)
	if found.place == "" {
		found.place = fmt.Sprintf("%v: node %s", n.Pos, text.Name(n.Name))
	} else if found.nodes == nil {
		return // it already concerns every step
	}
	found.nodes = append(found.nodes, id)
}

// At records a doubt that concerns every step, unless the cause is empty.
func (s *Slips) At(place, cause string) {
	if cause == "" {
		return
	}
	found := s.find(cause)
	if found.nodes = nil; found.place == "" {
		found.place = place
	}
}

// Note adds the doubts to a graph.
func (s *Slips) Note(b *graph.Builder) {
	for _, found := range s.list {
		others := ""
		if n := len(found.nodes) - 1; n > 0 {
			others = " and " + text.Count(n, "other")
		}
		b.AddNote(graph.Doubt, found.place+others+": "+found.cause, found.nodes...)
	}
}
