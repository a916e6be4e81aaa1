package tf

import (
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// Field numbers, by message.
const (
	savedMetaGraphs = 2

	metaInfo        = 1
	metaGraphDef    = 2
	metaCollections = 4
	metaSignatures  = 5
	infoOpList      = 2
	infoTags        = 4
	opListOp        = 1

	graphNode       = 1
	graphLibrary    = 2
	libraryFunction = 1

	functionSignature  = 1
	functionNode       = 3
	functionRet        = 4
	functionAttr       = 5
	functionControlRet = 6

	opName          = 1
	opInputArg      = 2
	opOutputArg     = 3
	opControlOutput = 20
)

// The parts of TensorFlow's messages that are read from text files.
var (
	savedModelSchema = closed("SavedModel", nested("meta_graphs", savedMetaGraphs, metaGraphSchema),
		skip("saved_model_schema_version"))

	metaGraphSchema = closed("MetaGraphDef",
		nested("meta_info_def", metaInfo, open(str("tags", infoTags),
			nested("stripped_op_list", infoOpList, placed(open(nested("op", opListOp, open(str("name", opName)))))))),
		nested("graph_def", metaGraphDef, graphSchema),
		entries("collection_def", metaCollections, open(nested("node_list", 1, open(str("value", 1))))),
		entries("signature_def", metaSignatures, open(entries("outputs", 2, tensorInfoSchema()))),
		skip("saver_def"), skip("asset_file_def"), skip("object_graph_def"))

	graphSchema = bulky(placed(closed("GraphDef", nested("node", graphNode, nodeSchema),
		nested("library", graphLibrary, open(nested("function", libraryFunction, functionSchema))),
		skip("versions"), skip("version"), skip("debug_info"))))

	functionSchema = placed(closed("FunctionDef", nested("node_def", functionNode, nodeSchema),
		nested("signature", functionSignature, placed(open(str("name", opName), str("control_output", opControlOutput),
			nested("input_arg", opInputArg, open(str("name", 1))),
			nested("output_arg", opOutputArg, open(str("name", 1)))))),
		nested("ret", functionRet, open(str("key", 1), str("value", 2))),
		nested("control_ret", functionControlRet, open(str("key", 1), str("value", 2))),
		entries("attr", functionAttr, attrSchema), skip("arg_attr"), skip("resource_arg_unique_id")))

	nodeSchema = placed(closed("NodeDef", repeating(entries("attr", pb.NodeAttr, attrSchema)),
		str("input", pb.NodeInput),
		str("name", pb.NodeName), str("op", pb.NodeOp), str("device", pb.NodeDevice),
		skip("experimental_debug_info"), skip("experimental_type")))

	attrSchema = open(append(attrFields(10), nested("list", 1, open(attrFields(9)...)),
		nested("tensor", 8, open(dataType("dtype", 1), nested("tensor_shape", 2, shapeSchema),
			str("tensor_content", 4), integer("int_val", 7), integer("int64_val", 10))))...)

	shapeSchema = open(nested("dim", 2, open(integer("size", 1))), integer("unknown_rank", 3))
)

func attrFields(function int) []prototext.Field {
	return []prototext.Field{
		dataType("type", 6), str("s", 2), integer("i", 3), integer("b", 5),
		nested("shape", 7, shapeSchema), nested("func", function, open(str("name", 1))),
	}
}

func tensorInfoSchema() *prototext.Message {
	info := open(str("name", 1), nested("coo_sparse", 4,
		open(str("values_tensor_name", 1), str("indices_tensor_name", 2), str("dense_shape_tensor_name", 3))))
	info.Fields = append(info.Fields, nested("composite_tensor", 5, open(nested("components", 2, info))))
	return info
}

func open(fields ...prototext.Field) *prototext.Message { return &prototext.Message{Fields: fields} }

func closed(name string, fields ...prototext.Field) *prototext.Message {
	return &prototext.Message{Name: name, Fields: fields, Closed: true}
}

func placed(m *prototext.Message) *prototext.Message {
	m.Placed = true
	return m
}

func bulky(m *prototext.Message) *prototext.Message {
	m.Bulky = true
	return m
}

func repeating(f prototext.Field) prototext.Field {
	f.Repeats = true
	return f
}

func skip(name string) prototext.Field { return prototext.Field{Name: name} }

func str(name string, num int) prototext.Field {
	return prototext.Field{Name: name, Num: num, Kind: prototext.String}
}

func integer(name string, num int) prototext.Field {
	return prototext.Field{Name: name, Num: num, Kind: prototext.Int}
}

func dataType(name string, num int) prototext.Field {
	f := integer(name, num)
	f.Enum = func(s string) int64 { return int64(pb.ParseDataType(s)) }
	return f
}

func nested(name string, num int, of *prototext.Message) prototext.Field {
	return prototext.Field{Name: name, Num: num, Kind: prototext.Nested, Of: of}
}

func entries(name string, num int, of *prototext.Message) prototext.Field {
	return nested(name, num, open(str("key", 1), nested("value", 2, of)))
}
