package hlo

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A module is one program, which every device runs.
type module struct {
	file      *format.File
	name      string
	header    string // its attributes
	scheduled bool
	elided    bool // a constant was printed as {...}
	custom    bool // it has a custom call that may do anything
	lookalike bool // some instruction is named like a collective, and is read as compute

	computations []*computation // callees first
	entry        *computation
	tables       tables
	sources      map[string]string // by metadata, which every layer of a model repeats
	lines        format.Lines

	devices
}

// A computation is a function. Its instructions are in the order of the text,
// which is topological.
type computation struct {
	module       *module
	name         string
	index        int // in the module
	body         []instruction
	launches     []int32 // the instructions that start any communication
	lines        []int32 // of the instructions, once any is asked for
	root         int32
	marked       bool // the root says ROOT
	communicates bool // it holds a launch
}

type instruction struct {
	name, shape, opcode string
	attrs               string // as written
	operands            []int32
	*links

	start, end uint32 // its text
	parameter  int32  // its number, if it is one
	nested     bool   // it is written as an operand, without a name
	percent    bool   // its name is written with a "%"
	calls      bool   // a callee communicates
	lookalike  bool   // it is read as compute, but is named like a collective
}

// links are what few instructions have. The others share noLinks, since a large
// module's time goes largely to touching fresh memory.
type links struct {
	after    []int32
	afterEnd uint32         // where the last of those ends in the text, or 0
	callees  []*computation // of a while: the condition, then the body
	comm     *collective    // nil unless it is one, or the start of one
}

var noLinks = new(links)

// own returns the instruction's links, for writing.
func (in *instruction) own() *links {
	if in.links == noLinks {
		in.links = new(links)
	}
	return in.links
}

// A collective is what an instruction communicates.
type collective struct {
	kind   graph.Kind
	mode   idMode
	ids    *idLists // its replica groups, or its pairs
	groups *deviceGroups
	pairs  [][2]int // of devices
	attrs  []attr   // split up, since most of them are asked for
}

// shares reports whether all members of a group get the same result.
func (c *collective) shares() bool {
	return c.kind == graph.AllReduce || c.kind == graph.AllGather || c.kind == graph.Broadcast
}

type attr struct{ key, value string }

func kindOf(action string) graph.Kind {
	switch action {
	case "all-reduce":
		return graph.AllReduce
	case "all-gather":
		return graph.AllGather
	case "reduce-scatter":
		return graph.ReduceScatter
	case "all-to-all", "ragged-all-to-all":
		return graph.AllToAll
	case "collective-broadcast":
		return graph.Broadcast
	case "collective-reduce":
		return graph.Reduce
	case "collective-permute":
		return graph.Permute
	case "send":
		return graph.Send
	case "recv":
		return graph.Recv
	}
	return graph.Compute
}

func (in *instruction) attr(key string) string {
	if in.comm == nil {
		return attribute(in.attrs, key)
	}
	for _, a := range in.comm.attrs {
		if a.key == key {
			return a.value
		}
	}
	return ""
}

func (in *instruction) frontend(key string) string {
	return unquote(attribute(in.attr("frontend_attributes"), key))
}

// target returns what a custom call runs.
func (in *instruction) target() string { return unquote(in.attr("custom_call_target")) }

// launches reports whether the instruction starts any communication.
func (in *instruction) launches() bool { return in.comm != nil || in.calls }

// chooses reports whether a predicate decides what the instruction runs.
func (in *instruction) chooses() bool { return in.action() == "while" || in.action() == "conditional" }

// action is the opcode, less any sign that it is asynchronous.
func (in *instruction) action() string { return strings.TrimSuffix(in.opcode, "-start") }

func (in *instruction) starts() bool {
	return strings.HasSuffix(in.opcode, "-start") || in.opcode == "send" || in.opcode == "recv"
}

func (in *instruction) finishes() bool { return strings.HasSuffix(in.opcode, "-done") }

func (in *instruction) updates() bool { return strings.HasSuffix(in.opcode, "-update") }

// changesState reports whether running an instruction does more than give a value.
func (in *instruction) changesState() bool {
	switch in.opcode {
	case "infeed", "outfeed", "rng", "rng-get-and-update-state":
		return true
	case "send", "recv":
		return in.comm == nil // a transfer with the host
	case "custom-call":
		return in.attr("custom_call_has_side_effect") == "true"
	}
	return false
}

// inputs returns what must run before the instruction. The result is read-only.
func (in *instruction) inputs() []int32 {
	if len(in.after) == 0 {
		return in.operands
	}
	return append(in.operands[:len(in.operands):len(in.operands)], in.after...)
}

// startOf returns the launch that a done instruction waits for, or -1.
func (c *computation) startOf(done *instruction) int32 {
	if !done.finishes() {
		return -1
	}
	for in := done; len(in.operands) > 0; {
		i := in.operands[0]
		in = &c.body[i]
		if in.starts() && in.launches() {
			return i
		}
		if !in.updates() {
			break
		}
	}
	return -1
}

// payload returns the shapes of what a collective contributes.
func (c *computation) payload(in *instruction) []string {
	operands := in.operands
	switch {
	case in.comm.kind == graph.Recv:
		s := scanner{src: in.shape}
		s.accept('(')
		return []string{s.shape()}
	case in.comm.kind == graph.Send || in.action() == "ragged-all-to-all":
		operands = operands[:min(len(operands), 1)]
	}
	shapes := make([]string, len(operands))
	for i, operand := range operands {
		shapes[i] = c.body[operand].shape
	}
	return shapes
}

var reductions = map[string]tensor.Reduction{
	"add": tensor.Sum, "multiply": tensor.Prod, "maximum": tensor.Max, "minimum": tensor.Min, "and": "and", "or": "or",
}

// reduction names a collective's reducer, if it is a plain one.
func (in *instruction) reduction() tensor.Reduction {
	if len(in.callees) == 0 {
		return ""
	}
	reducer := in.callees[0]
	root := &reducer.body[reducer.root]
	for (root.opcode == "convert" || root.opcode == "copy") && len(root.operands) == 1 {
		root = &reducer.body[root.operands[0]]
	}
	return reductions[root.opcode]
}

var dtypes = map[string]tensor.DType{
	"pred": "bool", "s8": tensor.Int8, "s16": "int16", "s32": tensor.Int32, "s64": tensor.Int64,
	"u8": tensor.Uint8, "u16": "uint16", "u32": tensor.Uint32, "u64": tensor.Uint64,
	"f16": tensor.Float16, "bf16": tensor.BFloat16, "f32": tensor.Float32, "f64": tensor.Float64,
	"c64": "complex64", "c128": "complex128", "f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2",
	"s4": "int4", "u4": "uint4",
}

// firstArray decodes a shape, or the first array in a tuple.
func firstArray(shape string) (tensor.DType, tensor.Shape) {
	s := scanner{src: shape}
	for s.accept('(') {
		s.peek()
	}
	name := s.word()
	list, _, closed := strings.Cut(shape[s.pos:], "]")
	if !s.at('[') || !closed {
		return "", nil
	}
	dims := tensor.Shape{}
	for d := range strings.FieldsFuncSeq(list[1:], func(r rune) bool { return r == ',' || r == ' ' }) {
		n, err := strconv.ParseInt(strings.TrimPrefix(d, "<="), 10, 64)
		if err != nil {
			n = -1
		}
		dims = append(dims, n)
	}
	if dtype, ok := dtypes[name]; ok {
		return dtype, dims
	}
	return tensor.DType(name), dims
}

// partitioned reports whether the module's values are each device's own, as
// they are once the SPMD partitioner has run.
func (m *module) partitioned() bool { return m.scheduled || strings.Contains(m.entry.name, "_spmd") }

// awaitsPartitioner reports whether XLA may yet add collectives to the module.
func (m *module) awaitsPartitioner() bool {
	if m.partitioned() {
		return false
	}
	for _, c := range slices.Backward(m.computations) { // the entry is the likeliest
		for i := range c.body {
			attrs := c.body[i].attrs
			if strings.Contains(attrs, "devices=[") || strings.Contains(attrs, "xla.sdy.") ||
				strings.Contains(attrs, "sharding={mesh[") {
				return true
			}
		}
	}
	return false
}
