package tf

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// A live graph has no bytes to splice. The Python package asks for a list of what a
// rewrite would add, and adds that through TensorFlow's own calls. The plan's edges
// would not do: leaving a branch or a function may take new nodes or control outputs.

// A listing is all that a patch adds to one GraphDef.
type listing struct {
	Graph     *bodyListing            `json:"graph"`
	Functions map[string]*bodyListing `json:"functions"`
}

// A bodyListing is what a patch adds to the top level or to one function. It takes
// the place of a splicer, so it is told exactly what a file would gain.
type bodyListing struct {
	// Nodes are the new nodes with all their inputs, each a binary NodeDef.
	Nodes [][]byte `json:"nodes"`
	// ControlInputs holds, by an old node's name, the nodes that it must now follow.
	ControlInputs map[string][]string `json:"control_inputs"`
	// ControlOutputs holds the new entries of a function's control_ret.
	ControlOutputs map[string]string `json:"control_outputs"`
}

func newBodyListing() *bodyListing {
	return &bodyListing{[][]byte{}, map[string][]string{}, map[string]string{}}
}

// list returns a patch's listing in JSON.
func (w *writer) list(p graph.Patch) ([]byte, error) {
	if len(w.files) != 1 || len(w.files[0].modules) != 1 {
		return nil, errors.New("additions can be listed only for one file that holds one graph")
	}
	changes, err := w.changes(p)
	if err != nil {
		return nil, err
	}
	all := listing{newBodyListing(), map[string]*bodyListing{}}
	for _, c := range changes {
		if err := c.check(); err != nil {
			return nil, err
		}
		body := all.Graph
		if c.body != c.top {
			body = newBodyListing()
		}
		c.write(body)
		if c.body != c.top && len(body.Nodes)+len(body.ControlInputs)+len(body.ControlOutputs) > 0 {
			all.Functions[c.funcName] = body
		}
	}
	return json.Marshal(all)
}

func (l *bodyListing) addInputs(b *body, v int32, names []string) {
	l.ControlInputs[b.name(v)] = slices.Clone(names)
}

func (l *bodyListing) add(_ path, field prototext.Field, lines []string) {
	switch value := pb.Get(encodeField(field, lines), field.Num); field.Name {
	case graphNodeField.Name, functionNodeField.Name:
		l.Nodes = append(l.Nodes, value)
	case controlRetField.Name: // whose key is also the control_output that goes with it
		key, node := pb.Entry(value)
		l.ControlOutputs[key] = string(node)
	}
}

func (l *bodyListing) finish() []format.Edit { return nil }
