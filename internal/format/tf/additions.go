package tf

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// All that a rewrite adds, but for inputs, is written as text, and translated
// for a binary file. These are the fields that it goes into.
var (
	graphNodeField     = nested("node", graphNode, open(nodeSchema.Fields...))
	functionNodeField  = nested("node_def", functionNode, graphNodeField.Of)
	controlOutputField = str("control_output", opControlOutput)
	controlRetField    = nested("control_ret", functionControlRet, open(str("key", 1), str("value", 2)))

	argSchema  = open(str("name", 1), dataType("type", 3), str("type_attr", 4), str("number_attr", 5))
	opDefField = nested("op", opListOp, open(str("name", opName),
		nested("input_arg", opInputArg, argSchema), nested("output_arg", opOutputArg, argSchema),
		nested("attr", 4, open(str("name", 1), str("type", 2), integer("has_minimum", 5), integer("minimum", 6)))))
)

// opDefs declares the ops of new nodes, for a meta graph's stripped_op_list.
var opDefs = map[string][]string{
	"NoOp": {`name: "NoOp"`},
	"Const": {
		`name: "Const"`, `output_arg { name: "output" type_attr: "dtype" }`,
		`attr { name: "value" type: "tensor" }`, `attr { name: "dtype" type: "type" }`,
	},
	"Identity": {
		`name: "Identity"`, `input_arg { name: "input" type_attr: "T" }`,
		`output_arg { name: "output" type_attr: "T" }`,
		`attr { name: "T" type: "type" }`,
	},
	"Merge": {
		`name: "Merge"`, `input_arg { name: "inputs" type_attr: "T" number_attr: "N" }`,
		`output_arg { name: "output" type_attr: "T" }`, `output_arg { name: "value_index" type: DT_INT32 }`,
		`attr { name: "T" type: "type" }`, `attr { name: "N" type: "int" has_minimum: true minimum: 1 }`,
	},
}

type newNode struct {
	name, op           string
	beside             int32       // the node whose device it takes
	dtype              pb.DataType // of its output, if it has one
	operands, controls []string
}

func (b *body) nodeLines(n newNode) []string {
	lines := []string{"name: " + prototext.Quote(n.name), "op: " + prototext.Quote(n.op)}
	lines = append(append(lines, inputLines("", n.operands)...), inputLines("^", n.controls)...)
	if device := pb.Get(b.def(n.beside), pb.NodeDevice); len(device) > 0 {
		lines = append(lines, "device: "+prototext.Quote(string(device)))
	}
	if n.op == "Merge" {
		lines = append(lines, fmt.Sprintf(`attr { key: "N" value { i: %d } }`, len(n.operands)))
	}
	if n.op == "Const" {
		lines = append(lines, fmt.Sprintf(`attr { key: "dtype" value { type: %v } }`, n.dtype),
			fmt.Sprintf(`attr { key: "value" value { tensor { dtype: %v tensor_shape { } } } }`, n.dtype))
	}
	if n.operands != nil {
		lines = append(lines, fmt.Sprintf(`attr { key: "T" value { type: %v } }`, n.dtype))
	}
	return lines
}

// output spells the output of a new node as an input.
func (b *body) output(name string) string {
	if b == b.top {
		return name
	}
	return name + ":output:0"
}

func inputLines(prefix string, names []string) (lines []string) {
	for _, name := range names {
		lines = append(lines, "input: "+prototext.Quote(prefix+name))
	}
	return lines
}

// switchOutput spells an output of a Switch as an input.
func (b *body) switchOutput(v int32, port int) string {
	switch {
	case b == b.top:
		return fmt.Sprint(b.name(v), ":", port)
	case b.op(v).name == "_SwitchN":
		return fmt.Sprint(b.name(v), ":outputs:", port)
	case port == 1:
		return b.name(v) + ":output_true:0"
	}
	return b.name(v) + ":output_false:0"
}

// fieldLines puts a field's name around its content.
func fieldLines(field prototext.Field, content []string) []string {
	if field.Kind != prototext.Nested {
		return []string{field.Name + ": " + content[0]}
	}
	lines := []string{field.Name + " {"}
	for _, line := range content {
		lines = append(lines, "  "+line)
	}
	return append(lines, "}")
}
