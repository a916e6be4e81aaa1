package tf

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// sniff returns the schema of a file's outermost message, or nil.
func sniff(data []byte) (schema *prototext.Message, isText bool) {
	if name := prototext.FirstField(data); name != "" && name != "version" {
		for _, m := range []*prototext.Message{graphSchema, metaGraphSchema, savedModelSchema} {
			if slices.ContainsFunc(m.Fields, func(f prototext.Field) bool { return f.Name == name }) {
				return m, true
			}
		}
	}
	switch {
	case startsGraph(data):
		return graphSchema, false
	case startsMetaGraph(data):
		return metaGraphSchema, false
	case startsMetaGraph(peek(data, savedMetaGraphs)):
		return savedModelSchema, false
	}
	return nil, false
}

func startsGraph(data []byte) bool {
	if node := peek(data, graphNode); node != nil {
		// Other formats start with two strings too, but an op is capitalised,
		// unless it names a function.
		op := string(peek(node, 2))
		return isName(op) && isName(string(peek(node, 1))) &&
			(op[0] == '_' || 'A' <= op[0] && op[0] <= 'Z' || startsLibrary(peek(data, graphLibrary)))
	}
	const versionsOnly = "\x22\x03\x08" // what TensorFlow writes for an empty graph
	return startsLibrary(peek(data, graphLibrary)) || len(data) == 5 && strings.HasPrefix(string(data), versionsOnly)
}

func startsLibrary(data []byte) bool {
	signature := peek(peek(data, libraryFunction), functionSignature)
	return isName(string(peek(signature, opName)))
}

func startsMetaGraph(data []byte) bool {
	firstOp := peek(peek(peek(data, metaInfo), infoOpList), opListOp)
	return startsGraph(peek(data, metaGraphDef)) || isName(string(peek(firstOp, opName)))
}

// peek returns a message's first delimited field with that number, or as much
// of it as a truncated file holds.
func peek(data []byte, want protowire.Number) []byte {
	for len(data) > 0 {
		num, kind, n := protowire.ConsumeTag(data)
		if n < 0 || kind == protowire.StartGroupType {
			return nil
		}
		data = data[n:]
		if size, n := protowire.ConsumeVarint(data); num == want && kind == protowire.BytesType && n > 0 {
			return data[n:][:min(size, uint64(len(data)-n))]
		}
		n = protowire.ConsumeFieldValue(num, kind, data)
		if n < 0 {
			return nil
		}
		data = data[n:]
	}
	return nil
}

func isName(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r == '"' })
}
