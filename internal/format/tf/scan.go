package tf

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
)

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

// A likeness is what many nodes share: an op, and the very bytes of a device and attributes.
type likeness struct {
	op, rest     []byte
	opID, device int32
}

// scanNodes leaves in each node's end the number of its inputs.
func (b *body) scanNodes(lo, hi int) error {
	var recent [64]likeness
	wire, symbols := b.file.wire, symbolCache{symbols: &b.file.symbols}
	for v := int32(lo); v < int32(hi); v++ {
		n := &b.nodes[v]
		name, op, inputs, rest := pb.SplitNode(b.def(v))
		like := &recent[0]
		if len(op) > 0 && len(rest) > 4 {
			like = &recent[(len(op)+7*int(op[0])+3*len(rest)+5*int(rest[len(rest)-5]))%len(recent)]
		}
		if len(op) > 0 && bytes.Equal(op, like.op) && bytes.Equal(rest, like.rest) {
			n.setName(wire, name)
			n.op, n.device, n.end = like.opID, like.device, inputs
		} else if leading, err := b.scanNode(v, &symbols); err != nil {
			return err
		} else if len(op) > 0 && leading == 2+inputs { // so the rest holds no name, op or input
			*like = likeness{op, rest, n.op, n.device}
		}
		b.hashes[v] = hashName(b.name(v))
	}
	return nil
}

// scanNode reads a node whose fields may come in any order. It counts its names, ops and inputs.
func (b *body) scanNode(v int32, symbols *symbolCache) (leading int32, err error) {
	n, op, device := &b.nodes[v], "", ""
	field := pb.Read(b.def(v))
	for field.Next() {
		if field.Num <= pb.NodeInput {
			leading++
		}
		switch field.Num {
		case pb.NodeName:
			if n.nameLen > 0 {
				b.renames.Store(true)
			}
			n.setName(b.file.wire, field.Bytes())
		case pb.NodeOp:
			op = field.Text()
		case pb.NodeInput:
			n.end++
		case pb.NodeDevice:
			device = field.Text()
		case pb.NodeAttr:
			if name, _ := pb.Entry(field.Bytes()); name == outputShapes && !b.declares.Load() {
				b.declares.Store(true)
			}
			if !pb.UsualEntry(field.Bytes()) {
				if err := b.checkAttr(v, field.Bytes()); err != nil {
					return 0, err
				}
			}
		}
	}
	switch {
	case field.Err != nil:
		return 0, b.file.wireError(&field)
	case n.nameLen == 0:
		return 0, b.file.errorAt(b.heads[v], "a node has no name")
	case v < b.args:
		op = argumentOp
	case op == "":
		return 0, b.errorf(v, "has no op")
	}
	n.op, n.device = symbols.op(op), symbols.device(device)
	return leading, nil
}

// checkAttr looks for damage, which should not pass unseen, though values are read only when needed.
func (b *body) checkAttr(v int32, attr []byte) error {
	entry := pb.Read(attr)
	entry.Skip()
	if entry.Err == nil && pb.TooDeep(attr, 2) {
		return b.file.errorAt(b.heads[v], "an attribute is %w", format.ErrTooDeep)
	}
	return b.file.wireError(&entry)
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
		names.last = v - 1
		in := b.inputs(v)
		if len(in) == 0 {
			continue
		}
		def := b.def(v)
		for i := range in {
			var input string
			input, def = pb.NextInput(def)
			in[i] = b.resolve(input, names.find)
			switch {
			case in[i].node < 0:
				return b.errorf(v, "has the input %q, but there is no such node", input)
			case i > 0 && in[i-1].isControl() && !in[i].isControl():
				return b.errorf(v, "has the data input %q after a control input", input)
			}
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
