package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/tensor"
)

// maxHops bounds how far a constant or a shape is followed back.
const maxHops = 1000

// maxRank bounds the dimensions of a shape that is given as a tensor.
const maxRank = 254

// outputShapes is the attribute in which a node may declare its shapes.
const outputShapes = "_output_shapes"

// A value is what is known of a tensor.
type value struct {
	dtype tensor.DType
	shape tensor.Shape
}

// A shapeRule says where the shape of an op's first output comes from.
type shapeRule uint8

const (
	unknownShape     shapeRule = iota
	sameValue                  // it is its first input
	sameShape                  // as its first input
	broadcastShape             // of its two inputs
	attrShape                  // the attribute "shape"
	constShape                 // of the attribute "value"
	variableShape              // of the variable that it reads
	lastOperandShape           // the value of its last input
)

// origin follows a tensor back through the ops and arguments that pass it on.
func (c *copier) origin(in ref) (*copier, int32) {
	for range maxHops {
		switch t, operands := c.op(in.node), c.operands(in.node); {
		case in.node < c.args && c.caller != nil && c.passed[in.node].node >= 0:
			c, in = c.caller, c.passed[in.node]
		case t.shape == sameValue && len(operands) > 0:
			in = operands[0]
		default:
			return c, in.node
		}
	}
	return c, in.node
}

// constant returns the elements of a small integer tensor, if they are fixed.
func (c *copier) constant(in ref, limit int) ([]int64, bool) {
	c, v := c.origin(in)
	if c.op(v).shape != constShape {
		return nil, false
	}
	return c.attr(v, "value").Tensor().Ints(limit)
}

// scalar returns the fixed value of node v's i-th data input.
func (c *copier) scalar(v int32, i int) (int64, bool) {
	if in := c.operands(v); i < len(in) {
		if values, ok := c.constant(in[i], 1); ok && len(values) == 1 {
			return values[0], true
		}
	}
	return 0, false
}

// value returns what is known of a tensor that is so many hops from the asker.
// With SkipShapes only the shapes of ops are asked for, so the type may be left out.
func (c *copier) value(in ref, hops int) value {
	const nothing = 1 // the index of the empty value
	if hops > maxHops {
		return value{}
	}
	if in.port != 0 && c.op(in.node).role != switchRole {
		return c.declared(in)
	}
	if c.valueIDs == nil {
		c.valueIDs = make([]int32, c.len())
	}
	id := &c.valueIDs[in.node]
	if *id == 0 {
		*id = nothing // which ends a cycle
		if v, last := c.infer(in.node, hops+1), len(c.r.values)-1; v.equal(c.r.values[last]) {
			*id = int32(last)
		} else {
			*id, c.r.values = int32(last+1), append(c.r.values, v)
		}
	}
	return c.r.values[*id]
}

func (v value) equal(w value) bool {
	return v.dtype == w.dtype && (v.shape == nil) == (w.shape == nil) && slices.Equal(v.shape, w.shape)
}

// declared returns what a node's attributes say of any one of its outputs.
func (c *copier) declared(in ref) (v value) {
	shape, n := c.attr(in.node, outputShapes).ShapeAt(int(in.port % somePort))
	if in.port < somePort || n == 1 {
		v.shape = shape
	}
	if role := c.op(in.node).role; role >= callRole && role <= whileRole {
		attr := "Tout"
		if role == whileRole {
			attr = "T"
		}
		if types := c.attr(in.node, attr).Types(); int(in.port) < len(types) {
			v.dtype = types[in.port].DType()
		}
	}
	return v
}

func (c *copier) infer(v int32, hops int) (result value) {
	t, in := c.op(v), c.operands(v)
	switch {
	case v < c.args && c.caller != nil && c.passed[v].node >= 0:
		return c.caller.value(c.passed[v], hops)
	case t.dtype == "":
		return c.declared(ref{node: v})
	}
	var attrs pb.Attrs
	// Most nodes have no attribute that bears on their shape.
	if !c.r.opts.SkipShapes || c.declares.Load() || t.shape == attrShape || t.shape == constShape {
		attrs = pb.AppendAttrs(make(pb.Attrs, 0, 12), c.def(v))
	}
	result.dtype = boolResult
	if t.dtype != boolResult {
		result.dtype = attrs.Get(t.dtype).Type().DType()
	}
	result.shape, _ = attrs.Get(outputShapes).ShapeAt(0)
	if result.shape.Known() {
		return result
	}
	var shape tensor.Shape
	switch rule := t.shape; {
	case rule == attrShape:
		shape = attrs.Get("shape").Shape()
	case rule == constShape:
		shape = attrs.Get("value").Tensor().Shape()
	case len(in) == 0:
	case rule == sameValue || rule == sameShape:
		shape = c.value(in[0], hops).shape
	case rule == broadcastShape && len(in) == 2:
		shape = c.value(in[0], hops).shape
		if shape != nil {
			shape = broadcast(shape, c.value(in[1], hops).shape)
		}
	case rule == variableShape:
		if owner, handle := c.origin(in[0]); owner.op(handle).name == "VarHandleOp" {
			shape = owner.attr(handle, "shape").Shape()
		}
	case rule == lastOperandShape:
		shape, _ = c.constant(in[len(in)-1], maxRank)
		if open := slices.Index(shape, -1); open >= 0 && t.name == "Reshape" {
			shape[open] = 1
			part, ok := shape.Count()
			whole, known := c.value(in[0], hops).shape.Count()
			shape[open] = -1
			if ok && known && part > 0 {
				shape[open] = whole / part
			}
		}
	}
	if result.shape == nil || shape.Known() {
		result.shape = shape
	}
	return result
}

// broadcast returns the shape of an elementwise result, or nil.
func broadcast(a, b tensor.Shape) tensor.Shape {
	if a == nil || b == nil {
		return nil
	}
	if len(a) < len(b) {
		a, b = b, a
	}
	if len(b) == 0 {
		return a
	}
	shape := slices.Clone(a)
	for i, y := range b {
		switch x := &shape[len(a)-len(b)+i]; {
		case *x == 1 || *x < 0 && y != 1:
			*x = y
		case y >= 0 && y != 1 && y != *x:
			return nil
		}
	}
	return shape
}
