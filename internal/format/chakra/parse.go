package chakra

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// The fields of a node, and of an attribute, that are read.
const (
	nodeID, nodeName, nodeType, nodeDataDeps = 1, 2, 3, 5
	nodeDuration, nodeInputs, nodeAttr       = 7, 8, 10

	attrName, attrDouble, attrFloat    = 1, 3, 5
	attrSint32, attrSint64, attrString = 15, 17, 29
)

// The types of node.
const (
	typeStore, typeSend, typeRecv, typeCollective = 3, 5, 6, 7
)

var typeNames = []string{
	"INVALID_NODE", "METADATA_NODE", "MEM_LOAD_NODE", "MEM_STORE_NODE",
	"COMP_NODE", "COMM_SEND_NODE", "COMM_RECV_NODE", "COMM_COLL_NODE",
}

// A rankFile is the execution trace of one rank. It is a graph, with no order of its own.
type rankFile struct {
	file  *format.File
	nodes []node
}

type node struct {
	id, typ, micros uint64
	name, inputs    string
	deps            []uint64
	attrs           map[string]attr // only of a node that communicates
	mistyped        bool            // it has an attribute of such a node, but not the type

	prefix, start, end int // where its length and its message lie
}

type attr struct {
	number int64
	text   string
}

// A field is one field of a message: a number, or bytes.
type field struct {
	number protowire.Number
	wire   protowire.Type
	value  uint64
	bytes  []byte
}

// fields visits each field of a message.
func fields(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		var f field
		var n int
		f.number, f.wire, n = protowire.ConsumeTag(message)
		if n >= 0 {
			message = message[n:]
			switch f.wire {
			case protowire.VarintType:
				f.value, n = protowire.ConsumeVarint(message)
			case protowire.BytesType:
				f.bytes, n = protowire.ConsumeBytes(message)
			case protowire.Fixed32Type:
				var v uint32
				v, n = protowire.ConsumeFixed32(message)
				f.value = uint64(v)
			case protowire.Fixed64Type:
				f.value, n = protowire.ConsumeFixed64(message)
			default:
				return fmt.Errorf("field %d has wire type %d", f.number, f.wire)
			}
		}
		if n < 0 {
			return protowire.ParseError(n)
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[n:]
	}
	return nil
}

func (f field) want(wire protowire.Type) error {
	if f.wire != wire {
		return fmt.Errorf("field %d has wire type %d, not %d", f.number, f.wire, wire)
	}
	return nil
}

// checkMetadata checks the message that opens a file: a version and attributes.
func checkMetadata(message []byte) error {
	return fields(message, func(f field) error {
		if f.number > 2 {
			return errors.New("it is not a GlobalMetadata")
		}
		return f.want(protowire.BytesType)
	})
}

// sniff has no magic number to go by, so it reads the first two messages.
func sniff(data []byte) bool {
	metadata, n := protowire.ConsumeBytes(data)
	if n < 0 || checkMetadata(metadata) != nil {
		return false
	}
	first, n := protowire.ConsumeBytes(data[n:])
	if n < 0 { // cut short
		return bytes.Contains(metadata, []byte("chakra")) || bytes.Contains(metadata, []byte("0.0.4"))
	}
	var probe node
	return probe.parse(first) == nil && probe.typ < uint64(len(typeNames)) && (probe.name != "" || probe.typ > 0)
}

func parse(f *format.File) (*rankFile, error) {
	t := &rankFile{file: f}
	for at := 0; at < len(f.Data); {
		message, size := protowire.ConsumeBytes(f.Data[at:])
		if size < 0 {
			return nil, f.ErrorAtByte(at, "%w", format.ErrTruncated)
		}
		var err error
		if at == 0 {
			err = checkMetadata(message)
		} else {
			n := node{prefix: at, start: at + size - len(message), end: at + size}
			err = n.parse(message)
			t.nodes = append(t.nodes, n)
		}
		if err != nil {
			return nil, f.ErrorAtByte(at, "bad message: %w", err)
		}
		at += size
	}
	return t, nil
}

func (n *node) parse(message []byte) error {
	err := fields(message, func(f field) error {
		switch f.number {
		case nodeID:
			n.id = f.value
		case nodeType:
			n.typ = f.value
		case nodeDuration:
			n.micros = f.value
		case nodeName:
			n.name = format.String(f.bytes)
			return f.want(protowire.BytesType)
		case nodeDataDeps:
			return n.parseDeps(f)
		case nodeInputs:
			n.inputs = format.String(f.bytes)
			return nil
		case nodeAttr:
			n.mistyped = n.mistyped || namesCommunication(f.bytes)
			return nil
		default:
			return nil
		}
		return f.want(protowire.VarintType)
	})
	if err != nil || n.typ < typeSend || n.typ > typeCollective {
		return err
	}
	n.attrs, n.mistyped = map[string]attr{}, false
	return fields(message, func(f field) error {
		if f.number != nodeAttr {
			return nil
		}
		return n.parseAttr(f.bytes)
	})
}

// namesCommunication looks only at an attribute's first field, where protobuf writes its name.
func namesCommunication(attr []byte) bool {
	name, _ := protowire.ConsumeBytes(attr[min(len(attr), 1):])
	return string(name) == "comm_type" || string(name) == "comm_src" || string(name) == "comm_dst"
}

func (n *node) parseDeps(f field) error {
	if f.wire == protowire.VarintType {
		n.deps = append(n.deps, f.value)
		return nil
	}
	for packed := f.bytes; len(packed) > 0; {
		id, size := protowire.ConsumeVarint(packed)
		if size < 0 {
			return protowire.ParseError(size)
		}
		n.deps, packed = append(n.deps, id), packed[size:]
	}
	return f.want(protowire.BytesType)
}

func (n *node) parseAttr(message []byte) error {
	var name string
	var a attr
	err := fields(message, func(f field) error {
		switch {
		case f.number == attrName:
			name = format.String(f.bytes)
		case f.number == attrString:
			a.text = format.String(f.bytes)
		case f.wire != protowire.BytesType:
			a.number = f.integer()
			a.text = strconv.FormatInt(a.number, 10)
		}
		return nil
	})
	n.attrs[name] = a
	return err
}

// integer reads an attribute's value, whichever of the numeric types it has.
func (f field) integer() int64 {
	switch f.number {
	case attrDouble:
		return int64(math.Float64frombits(f.value))
	case attrFloat:
		return int64(math.Float32frombits(uint32(f.value)))
	case attrSint32, attrSint64:
		return protowire.DecodeZigZag(f.value)
	}
	return int64(f.value)
}

// edits appends data_deps to a node, which a reader merges with those it has.
// Chakra's feeder schedules by those alone, and ignores ctrl_deps.
func (n *node) edits(deps []uint64) []format.Edit {
	var packed []byte
	for _, id := range deps {
		packed = protowire.AppendVarint(packed, id)
	}
	added := protowire.AppendBytes(protowire.AppendTag(nil, nodeDataDeps, protowire.BytesType), packed)
	return []format.Edit{
		{Start: n.prefix, End: n.start, Text: protowire.AppendVarint(nil, uint64(n.end-n.start+len(added)))},
		{Start: n.end, End: n.end, Text: added},
	}
}
