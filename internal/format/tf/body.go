package tf

import (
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
	function

	numCollectives int
	calls          map[int32]*call // the nodes that name functions
	communicates   bool
	changesState   bool
	mayFail        bool
	ranked         bool // something in it asks for the rank
	feedsCut       bool // a placeholder in it has inputs
	checked        checkState
	flow           *flow
	plans          [2]*plan
	consumers      successors     // only if it has an NcclBroadcast
	origins        []graph.NodeID // each node's first copy, plus one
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
	return pb.At(b.file.wire, int(b.heads[v]))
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
	for v := range b.len() {
		in := b.inputs(v)
		controlled[v] = len(in) > 0 && in[len(in)-1].isControl()
	}
	b.nodes, b.refs, b.names, b.controlled = nil, nil, nil, controlled
}

// nodeGrain is the fewest nodes that are worth a goroutine.
const nodeGrain = 1 << 11

// scan reads the nodes at heads, and allocates their inputs.
func (b *body) scan() error {
	b.nodes = append(b.nodes, make([]node, len(b.heads)-len(b.nodes))...)
	b.hashes = make([]uint32, len(b.nodes))
	if err := format.InParts(len(b.nodes), nodeGrain, b.scanNodes); err != nil {
		return err
	}
	var inputs int32
	for v := range b.nodes {
		inputs += b.nodes[v].end
		b.nodes[v].end = inputs
	}
	b.refs = make([]ref, inputs)
	if v := b.indexNames(); v >= 0 {
		return b.errorf(v, "has the name of an earlier node")
	}
	return nil
}

// scanNodes leaves in each node's end the number of its inputs.
func (b *body) scanNodes(lo, hi int) error {
	wire, symbols := b.file.wire, symbolCache{symbols: &b.file.symbols}
	for v := int32(lo); v < int32(hi); v++ {
		n := &b.nodes[v]
		op, device := "", ""
		field := pb.Read(b.def(v))
		for field.Next() {
			switch field.Num {
			case pb.NodeName:
				if n.nameLen > 0 {
					b.renames.Store(true)
				}
				n.setName(wire, field.Bytes())
			case pb.NodeOp:
				op = field.Text()
			case pb.NodeInput:
				n.end++
			case pb.NodeDevice:
				device = field.Text()
			case pb.NodeAttr:
				// Values are read only when needed, but damage should not pass unseen.
				if !pb.UsualEntry(field.Bytes()) {
					entry := pb.Read(field.Bytes())
					entry.Skip()
					if entry.Err != nil {
						return b.file.wireError(&entry)
					}
					if pb.TooDeep(field.Bytes(), 2) {
						return b.file.errorAt(b.heads[v], "an attribute is %w", format.ErrTooDeep)
					}
				}
			}
		}
		switch {
		case field.Err != nil:
			return b.file.wireError(&field)
		case n.nameLen == 0:
			return b.file.errorAt(b.heads[v], "a node has no name")
		case v < b.args:
			op = argumentOp
		case op == "":
			return b.errorf(v, "has no op")
		}
		n.op, n.device, b.hashes[v] = symbols.op(op), symbols.device(device), hashName(b.name(v))
	}
	return nil
}

func (n *node) setName(wire, name []byte) {
	if len(name) > 0 {
		n.name, n.nameLen = int32(cap(wire)-cap(name)), int32(len(name))
	}
}

func (b *body) resolveInputs(lo, hi int) error {
	names := finder{body: b}
	for v := int32(lo); v < int32(hi); v++ {
		names.expect(v)
		in := b.inputs(v)
		if len(in) == 0 {
			continue
		}
		field := pb.Read(b.def(v))
		for i := 0; i < len(in) && field.Next(); {
			if field.Num != pb.NodeInput {
				continue
			}
			in[i] = b.resolve(field.Text(), names.find)
			switch {
			case in[i].node < 0:
				return b.errorf(v, "has the input %q, but there is no such node", field.Text())
			case i > 0 && in[i-1].isControl() && !in[i].isControl():
				return b.errorf(v, "has the data input %q after a control input", field.Text())
			}
			i++
		}
	}
	return nil
}

// resolve finds "n", "n:1", "^n" or a function's "n:output:0". The node of the
// result is -1 if there is none.
func (b *body) resolve(input string, find func(name string) int32) ref {
	name, output, port := input, "", int32(0)
	if strings.HasPrefix(input, "^") {
		name, port = input[1:], controlPort
	} else if i := strings.IndexByte(input, ':'); i >= 0 {
		name, output = input[:i], input[i+1:]
	}
	from := find(name)
	if output == "" || from < 0 {
		return ref{from, port}
	}
	list, index, named := strings.Cut(output, ":")
	if !named {
		list, index = "", output
	}
	n, err := strconv.ParseUint(index, 10, 24)
	switch {
	case err != nil && (named || b.funcName == ""):
		return ref{node: -1}
	case err != nil: // "n:output" is that output's first tensor
		list, n = output, 0
	}
	if list == "" {
		return ref{from, int32(n)}
	}
	return ref{from, b.outputPort(from, list, int32(n))}
}
