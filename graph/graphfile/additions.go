package graphfile

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/graph"
)

// Additions returns, in JSON, what [Set.Rewrite] would add to a TensorFlow graph: its
// new nodes, control inputs and control outputs. The Python package applies them to a
// live graph. The JSON's shape may change from one release to the next.
func (s *Set) Additions(p graph.Patch) ([]byte, error) {
	if s.doc.Additions == nil {
		return nil, fmt.Errorf("%s: additions cannot be listed for %s", s.inputs[0].Name, s.format.Name)
	}
	if s.doc.Incomplete != nil {
		_, err := s.edits(p) // which refuses, and says why
		return nil, err
	}
	return s.doc.Additions(p)
}
