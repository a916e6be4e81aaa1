package pb

import (
	"encoding/binary"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The fields of an AttrValue. Its list numbers them alike, but for functions.
const (
	attrList   = 1
	attrString = 2
	attrInt    = 3
	attrBool   = 5
	attrType   = 6
	attrShape  = 7
	attrTensor = 8
	listFunc   = 9
	attrFunc   = 10
)

// A Value is an AttrValue. A nil Value is one that is absent; asking a Value
// for what it does not hold gives a zero.
type Value []byte

// TooDeep reports whether an entry of an attribute map, inside so many messages,
// nests beyond the limit. Only functions nest, by attributes of their own.
func TooDeep(entry []byte, depth int) bool {
	if depth > format.MaxDepth {
		return true
	}
	if len(entry) < 2*(format.MaxDepth-depth) { // each level takes two bytes
		return false
	}
	const funcAttr = 2
	within := func(message []byte, num int, deep func([]byte) bool) bool {
		f := Read(message)
		for f.Next() {
			if f.Num == num && deep(f.Bytes()) {
				return true
			}
		}
		return false
	}
	function := func(fn []byte) bool {
		return within(fn, funcAttr, func(inner []byte) bool { return TooDeep(inner, depth+3) })
	}
	_, value := Entry(entry)
	return within(value, attrFunc, function) || within(value, attrList, func(list []byte) bool {
		return within(list, listFunc, function)
	})
}

// An Attr is one attribute of a node.
type Attr struct {
	Name  string
	Value Value
}

// Attrs are the attributes of a node.
type Attrs []Attr

// AppendAttrs appends the attributes of a NodeDef.
func AppendAttrs(attrs Attrs, node []byte) Attrs {
	if _, op, _, rest := SplitNode(node); op != nil {
		i := short(rest, 0, NodeDevice)
		for end := short(rest, i, NodeAttr); end > i && UsualEntry(rest[i+2:end]); end = short(rest, i, NodeAttr) {
			value := i + 4 + int(rest[i+3])
			attrs, i = append(attrs, Attr{format.String(rest[i+4 : value]), rest[value+2 : end]}), end
		}
		node = rest[i:]
	}
	f := Read(node)
	for f.Next() {
		if f.Num == NodeAttr {
			name, value := Entry(f.Bytes())
			attrs = append(attrs, Attr{name, value})
		}
	}
	return attrs
}

// Get returns the named attribute. As in any protobuf map, the last one counts.
func (a Attrs) Get(name string) Value {
	for i := len(a) - 1; i >= 0; i-- {
		if a[i].Name == name {
			return a[i].Value
		}
	}
	return nil
}

func number(message []byte, num int) (v int64, ok bool) {
	if b := message; len(b) == 2 && int(b[0]) == num<<3 && b[1] < 0x80 {
		return int64(b[1]), true
	}
	f := Read(message)
	for f.Next() {
		if f.Num == num && !f.Delimited() {
			v, ok = int64(f.Int), true
		}
	}
	return v, ok
}

func numbers(message []byte, num int) (list []int64) {
	f := Read(message)
	for f.Next() {
		if f.Num == num {
			list = f.AppendInts(list)
		}
	}
	return list
}

// Int returns the integer, if the value is one.
func (v Value) Int() (int64, bool) { return number(v, attrInt) }

// Ints returns a list of integers.
func (v Value) Ints() []int64 { return numbers(Get(v, attrList), attrInt) }

// Bool returns the boolean.
func (v Value) Bool() bool {
	b, _ := number(v, attrBool)
	return b != 0
}

// Text returns the string.
func (v Value) Text() string { return format.String(Get(v, attrString)) }

// Type returns the element type.
func (v Value) Type() DataType {
	t, _ := number(v, attrType)
	return DataType(t)
}

// Types returns a list of element types.
func (v Value) Types() (types []DataType) {
	for _, t := range numbers(Get(v, attrList), attrType) {
		types = append(types, DataType(t))
	}
	return types
}

// Shape returns the shape, or nil.
func (v Value) Shape() tensor.Shape { return Shape(Get(v, attrShape)) }

// ShapeAt returns one of a list of shapes, or nil, and the length of the list.
func (v Value) ShapeAt(i int) (shape tensor.Shape, n int) {
	f := Read(Get(v, attrList))
	for f.Next() {
		if f.Num == attrShape {
			n++
			if n == i+1 {
				shape = Shape(f.Bytes())
			}
		}
	}
	return shape, n
}

// Tensor returns the tensor.
func (v Value) Tensor() Tensor { return Get(v, attrTensor) }

// Funcs returns the names of the function, or list of functions, in the value.
func (v Value) Funcs() (names []string) {
	f, num := Read(v), attrFunc
	if list := Get(v, attrList); list != nil {
		f, num = Read(list), listFunc
	}
	for f.Next() {
		if f.Num == num {
			names = append(names, format.String(Get(f.Bytes(), 1)))
		}
	}
	return names
}

// Shape decodes a TensorShapeProto. It is nil if absent or of unknown rank.
func Shape(message []byte) tensor.Shape {
	if message == nil {
		return nil
	}
	shape := tensor.Shape{}
	f := Read(message)
	for f.Next() {
		switch {
		case f.Num == 2:
			size, _ := number(f.Bytes(), 1)
			shape = append(shape, size)
		case f.Num == 3 && f.Int != 0:
			return nil
		}
	}
	if f.Err != nil {
		return nil
	}
	return shape
}

// A Tensor is a TensorProto.
type Tensor []byte

// Type returns the element type.
func (t Tensor) Type() DataType {
	dtype, _ := number(t, 1)
	return DataType(dtype)
}

// Shape returns the shape. A tensor that gives none is a scalar.
func (t Tensor) Shape() tensor.Shape {
	if shape := Get(t, 2); shape != nil || t == nil {
		return Shape(shape)
	}
	return tensor.Shape{}
}

// Ints returns the elements of an int32 or int64 tensor that has at most limit.
func (t Tensor) Ints(limit int) ([]int64, bool) {
	n, ok := t.Shape().Count()
	width, field := 4, 7
	switch dtype := t.Type(); {
	case !ok || n > int64(limit) || dtype != Int32 && dtype != Int64:
		return nil, false
	case dtype == Int64:
		width, field = 8, 10
	}
	values := make([]int64, n)
	if content := Get(t, 4); len(content) > 0 {
		if len(content) != len(values)*width {
			return nil, false
		}
		for i := range values {
			if width == 4 {
				values[i] = int64(int32(binary.LittleEndian.Uint32(content[4*i:])))
			} else {
				values[i] = int64(binary.LittleEndian.Uint64(content[8*i:]))
			}
		}
	} else if listed := numbers(t, field); len(listed) > 0 {
		for i := range values {
			values[i] = listed[min(i, len(listed)-1)] // the last one repeats
		}
	}
	return values, true
}
