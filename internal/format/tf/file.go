package tf

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// A file is one input, scanned. Its messages are known by their heads: the
// offsets in wire at which their lengths are written.
type file struct {
	format.File
	index   int
	wire    []byte // Data, or its translation if it is text
	isText  bool
	saved   bool // it is a SavedModel
	lines   format.Lines
	symbols symbols
	modules []*module
	deviceRanks
}

// A path lists the heads of a message and of those around it, outermost first.
// The empty path is the whole file.
type path []int32

func (p path) child(head int) path { return append(slices.Clip(p), int32(head)) }

// A module is a GraphDef, with what its meta graph says of it.
type module struct {
	file      *file
	index     int
	top       *body
	functions []*body
	byName    map[string]*body

	tags       []string
	signatures map[string][]string // the tensors that each one fetches
	trainOps   []string
	// The Python package sends a live graph with one of these, in collections. Only
	// steps say that their nodes are always fetched together.
	liveTargets []string
	liveSteps   map[string][]string
	opList      path // the stripped_op_list, if there is one
}

func scanFile(in format.File, index int, custom map[string]graph.Kind) (*file, error) {
	schema, isText := sniff(in.Data)
	if schema == nil {
		return nil, fmt.Errorf("%s is not a TensorFlow GraphDef, MetaGraphDef or SavedModel", in.Name)
	}
	f := &file{File: in, index: index, wire: in.Data, isText: isText, saved: schema == savedModelSchema}
	f.lines.Data, f.symbols.custom = in.Data, custom
	if isText {
		var err error
		if f.wire, err = prototext.Translate(in.Data, schema); err != nil {
			fault, _ := errors.AsType[*prototext.Error](err)
			return nil, in.ErrorAt(fault.Offset, "%w", fault.Cause)
		}
	}
	if max(len(f.wire), len(f.Data)) > math.MaxInt32 {
		return nil, fmt.Errorf("%s is larger than 2 GiB, which protobuf does not allow", in.Name)
	}
	var err error
	switch schema {
	case graphSchema:
		err = f.newModule().scanGraph(nil)
	case metaGraphSchema:
		err = f.scanMetaGraph(nil)
	default:
		err = f.each(nil, func(field *pb.Fields) error {
			if field.Num != savedMetaGraphs {
				return nil
			}
			return f.scanMetaGraph(path{}.child(field.Head(f.wire)))
		})
	}
	return f, err
}

func (f *file) newModule() *module {
	m := &module{
		file: f, index: len(f.modules), byName: map[string]*body{},
		signatures: map[string][]string{}, liveSteps: map[string][]string{},
	}
	f.modules = append(f.modules, m)
	return m
}

func (f *file) message(p path) []byte {
	if len(p) == 0 {
		return f.wire
	}
	return pb.At(f.wire, int(p[len(p)-1]))
}

// each visits the delimited fields of a message.
func (f *file) each(p path, visit func(*pb.Fields) error) error {
	field := pb.Read(f.message(p))
	for field.Next() {
		if field.Delimited() {
			if err := visit(&field); err != nil {
				return err
			}
		}
	}
	if len(p) == 0 && errors.Is(field.Err, pb.ErrOverrun) {
		field.Err = format.ErrTruncated
	}
	return f.wireError(&field)
}

func (f *file) wireError(field *pb.Fields) error {
	if field.Err == nil {
		return nil
	}
	return f.ErrorAtByte(field.Offset(f.wire), "%w", field.Err)
}

// errorAt returns an error at a node or a function.
func (f *file) errorAt(head int32, cause string, args ...any) error {
	if f.isText {
		return f.ErrorAt(prototext.Place(pb.At(f.wire, int(head))), cause, args...)
	}
	return f.ErrorAtByte(int(head), cause, args...)
}

func (f *file) scanMetaGraph(p path) error {
	m := f.newModule()
	err := f.each(p, func(field *pb.Fields) error {
		switch at := p.child(field.Head(f.wire)); field.Num {
		case metaInfo:
			return m.scanInfo(at)
		case metaGraphDef:
			if m.top != nil {
				return f.errorAt(at[len(at)-1], "the meta graph has a second graph_def")
			}
			return m.scanGraph(at)
		case metaCollections:
			m.scanCollection(pb.Entry(field.Bytes()))
		case metaSignatures:
			name, signature := pb.Entry(field.Bytes())
			m.signatures[name] = signatureOutputs(signature)
		}
		return nil
	})
	if err == nil && m.top == nil {
		return fmt.Errorf("%s: a meta graph has no graph_def", f.Name)
	}
	return err
}

func (m *module) scanCollection(name string, collection []byte) {
	const nodeList = 1
	if step, ok := strings.CutPrefix(name, "lockstep_step_"); ok {
		m.liveSteps[step] = appendStrings(nil, pb.Get(collection, nodeList))
	} else if name == "lockstep_targets" {
		m.liveTargets = appendStrings(nil, pb.Get(collection, nodeList))
	} else if name == "train_op" {
		m.trainOps = appendStrings(nil, pb.Get(collection, nodeList))
	}
}

func (m *module) scanInfo(p path) error {
	return m.file.each(p, func(field *pb.Fields) error {
		switch field.Num {
		case infoTags:
			m.tags = append(m.tags, field.Text())
		case infoOpList:
			m.opList = p.child(field.Head(m.file.wire))
		}
		return nil
	})
}

// label tells a module from the others of its file.
func (m *module) label() string {
	if len(m.tags) == 0 {
		return fmt.Sprint("meta graph ", m.index)
	}
	return strings.Join(slices.Sorted(slices.Values(m.tags)), ",")
}

func appendStrings(list []string, message []byte) []string {
	field := pb.Read(message)
	for field.Next() {
		list = append(list, field.Text())
	}
	return list
}

func signatureOutputs(signature []byte) (tensors []string) {
	const outputs, name, sparse, composite, components = 2, 1, 4, 5, 2
	var infos [][]byte
	field := pb.Read(signature)
	for field.Next() {
		if field.Num == outputs {
			infos = append(infos, pb.Get(field.Bytes(), 2))
		}
	}
	for i := 0; i < len(infos); i++ {
		if tensor := pb.Get(infos[i], name); len(tensor) > 0 {
			tensors = append(tensors, string(tensor))
		}
		tensors = appendStrings(tensors, pb.Get(infos[i], sparse))
		field = pb.Read(pb.Get(infos[i], composite))
		for field.Next() {
			if field.Num == components {
				infos = append(infos, field.Bytes())
			}
		}
	}
	return tensors
}

func (m *module) scanGraph(p path) error {
	f := m.file
	m.top = &body{module: m, path: p}
	err := f.each(p, func(field *pb.Fields) error {
		switch field.Num {
		case graphNode:
			m.top.heads = field.AppendRun(m.top.heads, f.wire)
		case graphLibrary:
			library := p.child(field.Head(f.wire))
			return f.each(library, func(field *pb.Fields) error {
				if field.Num == libraryFunction {
					m.functions = append(m.functions, &body{module: m, path: library.child(field.Head(f.wire))})
				}
				return nil
			})
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := m.top.scan(); err != nil {
		return err
	}
	if err := m.eachFunction((*body).scanFunction); err != nil {
		return err
	}
	for _, fn := range m.functions {
		if m.byName[fn.funcName] != nil {
			return fn.errorInFunction("is defined twice")
		}
		m.byName[fn.funcName] = fn
	}
	if err := format.InParts(len(m.top.nodes), nodeGrain, m.top.resolveInputs); err != nil {
		return err
	}
	m.top.hashes = nil
	if err := m.eachFunction((*body).resolveFunction); err != nil {
		return err
	}
	return m.link()
}

func (m *module) eachFunction(do func(*body) error) error {
	return format.InParts(len(m.functions), 16, func(lo, hi int) error {
		for _, fn := range m.functions[lo:hi] {
			if err := do(fn); err != nil {
				return err
			}
		}
		return nil
	})
}
