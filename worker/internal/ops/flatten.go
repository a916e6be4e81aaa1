package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// Limits on a function once its calls are inlined.
const (
	maxDepth = 64
	maxSize  = 1 << 20 // nodes and edges
)

func errTooLarge() error {
	return status.Errorf(codes.ResourceExhausted,
		"with its calls inlined, it has over %d nodes and edges, or nests over %d deep", maxSize, maxDepth)
}

// startNode is a name that no node of a program has.
const startNode = "_SOURCE"

// A program is a function with its calls inlined and its nodes placed. Its first
// nodes are the arguments. Once linked, it never changes.
type program struct {
	name        string
	nodes       []*node
	byName      map[string]int
	args        int
	results     []int
	collectives []*node
	waits       bool
	stateful    []int
	siblings    members // in all the parts, if it is one of a split function; guarded by functionsMu
}

type node struct {
	name, op string
	kernel   *kernel // nil for an argument
	attrs    map[string]*wire.Attr
	place
	inputs, after, next []int

	group    *int64 // of a collective, if it is a constant
	instance *int64 // likewise
	closed   bool   // whether the program holds all the members of that group
}

type place struct {
	device int
	placed bool // by the function, and not by the device that it is called on
}

func (n *node) String() string {
	if n.name == n.op {
		return n.op
	}
	return fmt.Sprintf("%s (%s on CPU:%d)", text.Name(n.name), n.op, n.device)
}

type flattener struct {
	*program
	env  *Env
	root *function
	size int
}

// A binding is what a name in a function's body stands for.
type binding struct {
	start, end int // the nodes that its control inputs and outputs join
	args       []int
	outputs    []int
	names      []*wire.Signature_Arg // of the outputs, if each has its own
	call       bool
}

func (e *Env) flatten(f *function, device int) (*program, error) {
	fl := &flattener{program: &program{name: f.Signature.Name, byName: map[string]int{}}, env: e, root: f}
	var args []int
	for _, arg := range f.Signature.Args {
		args = append(args, fl.add(&node{name: arg.Name, op: "Placeholder", place: place{device: device}}))
	}
	var err error
	if fl.results, err = fl.inline(f.Function, "", args, place{device: device}, 0); err != nil {
		return nil, wire.At(text.Name(fl.name), err)
	}
	fl.args = len(args)
	return fl.program, nil
}

func (fl *flattener) add(n *node) int {
	id := len(fl.nodes)
	n.name = strings.Map(func(r rune) rune {
		if r == ':' || r == '^' { // which would change the meaning of an input
			return '_'
		}
		return r
	}, n.name)
	for _, taken := fl.byName[n.name]; taken || n.name == "" || n.name == startNode; _, taken = fl.byName[n.name] {
		n.name += "_" + strconv.Itoa(id)
	}
	fl.nodes, fl.byName[n.name] = append(fl.nodes, n), id
	fl.size += 1 + len(n.name)/64
	if k := n.kernel; k != nil {
		fl.waits = fl.waits || k.waits
		if k.form != nil {
			fl.collectives = append(fl.collectives, n)
		}
		if k.stateful && !slices.Contains(fl.stateful, n.device) {
			fl.stateful = append(fl.stateful, n.device)
		}
	}
	return id
}

// inline adds a function's body, and returns the nodes of its results.
func (fl *flattener) inline(
	f *wire.Function, prefix string, args []int, at place, depth int,
) (results []int, err error) {
	scope := map[string]binding{}
	for i, arg := range f.Signature.GetArgs() {
		scope[arg.Name] = binding{end: args[i], outputs: args[i : i+1]}
	}
	for _, def := range f.Nodes {
		if _, twice := scope[def.Name]; twice {
			return nil, invalid("the name %s is used twice", text.Name(def.Name))
		}
		fl.size += len(def.Inputs)
		if fl.size > maxSize || depth > maxDepth {
			return nil, errTooLarge()
		}
		if scope[def.Name], err = fl.declare(def, prefix+def.Name, at, depth); err != nil {
			return nil, err
		}
	}
	for _, def := range f.Nodes {
		if err := fl.connect(def, scope); err != nil {
			return nil, wire.At(text.Name(prefix+def.Name), err)
		}
	}
	for _, result := range f.Signature.GetResults() {
		id, err := resolve(f.Returns[result.Name], scope)
		if err != nil {
			return nil, wire.At("result "+text.Name(result.Name), err)
		}
		results = append(results, id)
	}
	return results, nil
}

// declare adds a node, or the body that it calls, without their inputs.
func (fl *flattener) declare(def *wire.Node, name string, at place, depth int) (binding, error) {
	device, err := fl.env.Device(def.Device, -1)
	if err != nil {
		return binding{}, wire.At(text.Name(name), err)
	}
	if device >= 0 {
		at = place{device, true}
	}
	if k := kernels[def.Op]; k != nil {
		id := fl.add(&node{name: name, op: def.Op, kernel: k, attrs: def.Attrs, place: at})
		if k.void {
			return binding{start: id, end: id}, nil
		}
		return binding{start: id, end: id, outputs: []int{id}}, nil
	}
	callee := def.Op
	if callee == "PartitionedCall" || callee == "StatefulPartitionedCall" {
		callee = cmp.Or(def.Attrs["f"].GetFunc().GetName(), callee)
	}
	f := fl.root.library[callee]
	if registered, _ := fl.env.lookUp(callee, 0); f == nil && registered != nil {
		f = registered.Function
	}
	if f == nil {
		return binding{}, wire.At(text.Name(name), unknownOp(callee))
	}
	// As in TensorFlow, a result waits only for the arguments that it uses, but
	// a control edge holds for the whole body.
	b := binding{call: true, start: fl.add(&node{name: name + "/enter", op: "NoOp", kernel: noOp, place: at})}
	if callee == def.Op {
		b.names = f.Signature.GetResults()
	}
	for _, arg := range f.Signature.GetArgs() {
		if fl.size > maxSize {
			return b, errTooLarge()
		}
		b.args = append(b.args, fl.add(&node{name: name + "/" + arg.Name, op: "Identity", kernel: forward, place: at}))
	}
	if b.outputs, err = fl.inline(f, name+"/", b.args, at, depth+1); err != nil {
		return b, err
	}
	end := &node{name: name, op: "NoOp", kernel: noOp, place: at, after: []int{b.start}}
	for id := b.start + 1; id < len(fl.nodes); id++ {
		if n := fl.nodes[id]; len(n.inputs)+len(n.after) == 0 {
			n.after = append(n.after, b.start)
		}
		end.after = append(end.after, id)
	}
	fl.size += len(end.after) + len(b.outputs)
	b.end = fl.add(end)
	return b, nil
}

func (fl *flattener) connect(def *wire.Node, scope map[string]binding) error {
	b := scope[def.Name]
	n := fl.nodes[b.start]
	var data []int
	for _, input := range def.Inputs {
		if name, control := strings.CutPrefix(input, "^"); control {
			from, ok := scope[name]
			if !ok {
				return invalid("there is no input %q", input)
			}
			n.after = append(n.after, from.end)
			continue
		}
		id, err := resolve(input, scope)
		if err != nil {
			return err
		}
		data = append(data, id)
	}
	if !b.call {
		n.inputs = data
		return nil
	}
	if len(data) != len(b.args) {
		return invalid("it takes %s, not %d", text.Count(len(b.args), "input"), len(data))
	}
	for i, arg := range b.args {
		fl.nodes[arg].inputs = data[i : i+1]
	}
	return nil
}

// resolve finds "arg" or "node:output:index".
func resolve(input string, scope map[string]binding) (int, error) {
	parts := strings.Split(input, ":")
	b, index := scope[parts[0]], 0
	if len(parts) == 3 {
		var err error
		if index, err = strconv.Atoi(parts[2]); err != nil {
			index = -1
		}
		if b.names != nil && index == 0 {
			index = slices.IndexFunc(b.names, func(r *wire.Signature_Arg) bool { return r.Name == parts[1] })
		}
	}
	if len(parts) != 1 && len(parts) != 3 || index < 0 || index >= len(b.outputs) {
		return 0, invalid("there is no input %q", input)
	}
	return b.outputs[index], nil
}
