package tf

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// A body is the nodes of a GraphDef or of a function, as they are written.
// It holds offsets, so that a node costs about 50 bytes and no pointer.
type body struct {
	*module
	path  path
	heads []int32
	nodes []node
	refs  []ref // the inputs of all nodes
	names nameTable
	// hashes holds those of the names, until the inputs are resolved.
	hashes []uint32
	// controlled says which nodes have a control input, once refs is gone.
	controlled []bool
	renames    atomic.Bool // some node has several names, of which the last counts
	declares   atomic.Bool // some node may have the attribute _output_shapes
	function

	ops          []int32         // the nodes that are collectives
	calls        map[int32]*call // the nodes that name functions
	communicates bool
	changesState bool
	mayFail      bool
	ranked       bool // something in it asks for the rank
	feedsCut     bool // a placeholder in it has inputs
	checked      checkState
	flow         *flow
	plans        [2]*plan
	consumers    successors     // only if it has an NcclBroadcast
	origins      []graph.NodeID // each node's first copy, plus one
}

// A node is a NodeDef or, at the start of a function's body, an argument.
type node struct {
	name, nameLen int32
	op, device    int32 // into the file's symbols
	end           int32 // of its inputs in refs
}

// A ref is an input: one of a node's outputs, or the node's end.
type ref struct{ node, port int32 }

const (
	controlPort = -1
	// somePort is an output that a function gives by a name, whose place only
	// the op's definition knows.
	somePort = 1 << 24
)

func (r ref) isControl() bool { return r.port == controlPort }

func (r ref) kind() graph.EdgeKind {
	if r.isControl() {
		return graph.Control
	}
	return graph.Data
}

func (b *body) len() int32 { return int32(len(b.heads)) }

func (b *body) name(v int32) string {
	if b.nodes == nil { // see shed
		for field := pb.Read(b.def(v)); field.Next(); {
			if field.Num == pb.NodeName && len(field.Bytes()) > 0 {
				return field.Text()
			}
		}
	}
	n := &b.nodes[v]
	return format.String(b.file.wire[n.name : n.name+n.nameLen])
}

func (b *body) op(v int32) *opType { return b.file.symbols.ops[b.nodes[v].op] }

// inputs returns a node's data inputs, followed by its control inputs.
func (b *body) inputs(v int32) []ref {
	if v == 0 {
		return b.refs[:b.nodes[0].end]
	}
	return b.refs[b.nodes[v-1].end:b.nodes[v].end]
}

// operands returns a node's data inputs.
func (b *body) operands(v int32) []ref {
	in := b.inputs(v)
	for len(in) > 0 && in[len(in)-1].isControl() {
		in = in[:len(in)-1]
	}
	return in
}

func (b *body) def(v int32) []byte {
	if v < b.args {
		return nil
	}
	if b.file.isText {
		return pb.At(b.file.wire, int(b.heads[v]))[prototext.PlaceSize:]
	}
	return pb.At(b.file.wire, int(b.heads[v]))
}

// load brings the starts of some nodes into the processor's cache. Waiting for them all at
// once takes little longer than waiting for one.
func (b *body) load(nodes []int32) {
	const line, lines = 64, 5
	var loaded byte
	wire := b.file.wire
	for _, v := range nodes {
		for i := range lines {
			loaded += wire[min(int(b.heads[v])+i*line, len(wire)-1)]
		}
	}
	runtime.KeepAlive(loaded)
}

func (b *body) attr(v int32, name string) pb.Value {
	var buffer [12]pb.Attr
	return pb.AppendAttrs(buffer[:0], b.def(v)).Get(name)
}

func (b *body) pos(v int32) graph.Pos {
	f := b.file
	if f.isText {
		return graph.Pos{File: f.Name, Line: f.lines.At(prototext.Place(pb.At(f.wire, int(b.heads[v]))))}
	}
	return f.PosAtByte(int(b.heads[v]))
}

func (b *body) errorf(v int32, cause string, args ...any) error {
	where := "node " + strconv.Quote(b.name(v))
	if b.funcName != "" {
		where += " of function " + strconv.Quote(b.funcName)
	}
	return b.file.errorAt(b.heads[v], "%s "+cause, append([]any{where}, args...)...)
}

// waitsFor reports whether node v has a control input of that name.
func (b *body) waitsFor(v int32, name string) bool {
	if b.controlled != nil && !b.controlled[v] {
		return false
	}
	for field := pb.Read(b.def(v)); field.Next(); {
		if input, ok := strings.CutPrefix(field.Text(), "^"); field.Num == pb.NodeInput && ok && input == name {
			return true
		}
	}
	return false
}

// isFlat reports whether a patch can only add inputs to the body's nodes, and never a node.
func (b *body) isFlat() bool { return b.calls == nil && b.flow == nil }

// shed drops all but what it takes to add inputs, which frees a third of what reading holds.
func (b *body) shed() {
	controlled := make([]bool, b.len())
	if slices.ContainsFunc(b.refs, ref.isControl) {
		for v := range b.len() {
			in := b.inputs(v)
			controlled[v] = len(in) > 0 && in[len(in)-1].isControl()
		}
	}
	b.nodes, b.refs, b.names, b.controlled = nil, nil, nil, controlled
}
