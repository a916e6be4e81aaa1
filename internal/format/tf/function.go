package tf

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// function is what a FunctionDef adds to a body.
type function struct {
	funcName    string
	signature   path
	args        int32
	outputNames []string
	rets        map[string]string // the tensor for each output
	controlRets map[string]string // the node for each control output
	results     []ref
	controls    []int32 // the nodes that a control edge from a caller waits for
	unconverged []bool  // by argument, if it is the body of a loop
	called      bool
	compiled    bool // by XLA, whoever calls it
	noinline    bool
}

const noinlineAttr = "_noinline"

// compileAttrs are the attributes of a call or a function that hand it to XLA.
var compileAttrs = []string{"_XlaMustCompile", "_XlaCompile"}

// A call is a node that names functions.
type call struct {
	role    role    // computeRole if there is no telling how it runs them
	callees []*body // branches in order, or a loop's test and body
	direct  bool    // the node's op is the function's name

	communicates, changesState, mayFail bool
}

func (b *body) errorInFunction(cause string, args ...any) error {
	return b.file.errorAt(b.path[len(b.path)-1], "function %q "+cause, append([]any{b.funcName}, args...)...)
}

func (b *body) scanFunction() error {
	f := b.file
	heads := make([]int32, 0, min(len(f.message(b.path))/100, 1024)) // a node takes about 100 bytes
	b.rets, b.controlRets = map[string]string{}, map[string]string{}
	err := f.each(b.path, func(field *pb.Fields) error {
		switch field.Num {
		case functionSignature:
			b.signature = b.path.child(field.Head(f.wire))
		case functionNode:
			heads = append(heads, int32(field.Head(f.wire)))
		case functionAttr:
			name, value := pb.Entry(field.Bytes())
			b.compiled = b.compiled || slices.Contains(compileAttrs, name) && pb.Value(value).Bool()
			b.noinline = b.noinline || name == noinlineAttr && pb.Value(value).Bool()
		case functionRet:
			output, tensor := pb.Entry(field.Bytes())
			b.rets[output] = format.String(tensor)
		case functionControlRet:
			output, node := pb.Entry(field.Bytes())
			b.controlRets[output] = format.String(node)
		}
		return nil
	})
	if err != nil {
		return err
	}
	head := b.path[len(b.path)-1]
	if b.signature == nil {
		return f.errorAt(head, "a function has no signature")
	}
	err = f.each(b.signature, func(field *pb.Fields) error {
		switch field.Num {
		case opName:
			b.funcName = field.Text()
		case opInputArg:
			var arg node
			arg.setName(f.wire, pb.Get(field.Bytes(), 1))
			b.nodes, b.heads = append(b.nodes, arg), append(b.heads, head)
		case opOutputArg:
			b.outputNames = append(b.outputNames, format.String(pb.Get(field.Bytes(), 1)))
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.args, b.heads = b.len(), append(b.heads, heads...)
	return b.scan()
}

func (b *body) resolveFunction() error {
	if err := b.resolveInputs(0, len(b.nodes)); err != nil {
		return err
	}
	b.hashes = nil
	for _, output := range b.outputNames {
		result := b.resolve(b.rets[output], b.find)
		if result.node < 0 || result.isControl() {
			return b.errorInFunction("returns %q as %q, but there is no such tensor", b.rets[output], output)
		}
		b.results = append(b.results, result)
	}
	// A control output counts only if both the signature and control_ret list it.
	return b.file.each(b.signature, func(field *pb.Fields) error {
		if name, ok := b.controlRets[field.Text()]; ok && field.Num == opControlOutput {
			v := b.find(name)
			if v < 0 {
				return b.errorInFunction("has the control output %q, but there is no such node", name)
			}
			b.controls = append(b.controls, v)
		}
		return nil
	})
}

// outputPort numbers the i-th tensor of node v's named output.
func (b *body) outputPort(v int32, output string, i int32) int32 {
	switch t := b.op(v); {
	case output == "output_true" || output == "value_index":
		return 1
	case t.dtype != "" || t.role >= forwardRole:
		return i
	case b.byName[t.name] != nil:
		if i := slices.Index(b.byName[t.name].outputNames, output); i >= 0 {
			return int32(i)
		}
	}
	return somePort + i
}

type checkState uint8

const (
	unchecked checkState = iota
	checking
	checked
)

// link finds each body's calls, and the bodies that communicate.
func (m *module) link() error {
	for _, b := range append([]*body{m.top}, m.functions...) {
		if err := b.link(0); err != nil {
			return err
		}
	}
	return nil
}

func (b *body) link(depth int) error {
	switch {
	case b.checked == checked:
		return nil
	case depth > format.MaxDepth:
		return b.errorInFunction("is %w", format.ErrTooDeep)
	}
	b.checked = checking
	hasFlow := false
	var settled [128]bool // by op type: another node of it would tell nothing new
	for v := b.args; v < b.len(); v++ {
		id := int(b.nodes[v].op)
		if id < len(settled) && settled[id] {
			continue
		}
		t := b.op(v)
		if id < len(settled) {
			settled[id] = t.role == computeRole && !t.mayHoldFunctions()
		}
		if t.mayHoldFunctions() {
			if err := b.linkCall(v, depth); err != nil {
				return err
			}
		}
		b.communicates = b.communicates || b.mayCommunicate(v)
		if t.role == collectiveRole {
			b.ops = append(b.ops, v)
		}
		b.ranked = b.ranked || t.role == rankRole
		b.changesState = b.changesState || t.effect
		b.mayFail = b.mayFail || t.hazard == graph.MayFail
		b.feedsCut = b.feedsCut || t.role == feedRole && len(b.inputs(v)) > 0
		hasFlow = hasFlow || t.role >= switchRole
	}
	b.checked = checked
	if hasFlow {
		return b.findFlow()
	}
	return nil
}

// mayCommunicate reports whether a node is a collective, is named like one, or calls one.
func (b *body) mayCommunicate(v int32) bool {
	if c := b.calls[v]; c != nil {
		return c.communicates
	}
	role := b.op(v).role
	return role == collectiveRole || role == suspectRole
}

func (b *body) linkCall(v int32, depth int) error {
	c, names := b.namedFunctions(v)
	for _, name := range names {
		callee := b.byName[name]
		switch {
		case callee == nil && c.role == computeRole:
			continue // SymbolicGradient and the like may name an op
		case callee == nil:
			return b.errorf(v, "calls the function %q, which is not in the library", name)
		case callee.checked == checking:
			return b.errorf(v, "calls %q recursively, so its collectives have no fixed order", name)
		}
		if err := callee.link(depth + 1); err != nil {
			return err
		}
		callee.called = true
		c.callees, c.communicates = append(c.callees, callee), c.communicates || callee.communicates
		b.ranked = b.ranked || callee.ranked
		// A dataset only holds its functions, until an iterator runs them.
		if !strings.Contains(b.op(v).name, "Dataset") {
			c.changesState, c.mayFail = c.changesState || callee.changesState, c.mayFail || callee.mayFail
			b.changesState, b.mayFail = b.changesState || c.changesState, b.mayFail || c.mayFail
		}
	}
	if c.role == computeRole && c.callees == nil {
		return nil
	}
	if b.calls == nil {
		b.calls = map[int32]*call{}
	}
	b.calls[v] = new(c)
	return b.checkCall(v, &c)
}

func (b *body) namedFunctions(v int32) (call, []string) {
	t := b.op(v)
	one := func(attr string) string { return append(b.attr(v, attr).Funcs(), "")[0] }
	switch {
	case t.role == callRole:
		return call{role: callRole}, []string{one("f")}
	case t.role == ifRole:
		return call{role: ifRole}, []string{one("then_branch"), one("else_branch")}
	case t.role == caseRole:
		return call{role: caseRole}, b.attr(v, "branches").Funcs()
	case t.role == whileRole:
		return call{role: whileRole}, []string{one("cond"), one("body")}
	case b.byName[t.name] != nil || strings.HasPrefix(t.name, "__inference_"):
		return call{role: callRole, direct: true}, []string{t.name}
	}
	var names []string
	if len(b.functions) > 0 {
		for _, attr := range pb.AppendAttrs(nil, b.def(v)) {
			if attr.Name != "" && attr.Name[0] != '_' { // the rest are hints, and are not run
				names = append(names, attr.Value.Funcs()...)
			}
		}
	}
	return call{}, names
}

// checkCall checks that the functions fit the node, which copying relies on.
func (b *body) checkCall(v int32, c *call) error {
	given := len(b.operands(v))
	switch {
	case c.role == computeRole:
		return nil
	case c.callees == nil:
		return b.errorf(v, "has no branches")
	case c.role != callRole && given == 0:
		return b.errorf(v, "has no inputs")
	case c.role == ifRole || c.role == caseRole:
		given--
	}
	for i, fn := range c.callees {
		results := len(c.callees[0].results)
		if c.role == whileRole {
			results = [2]int{1, given}[i]
		}
		if int(fn.args) != given || len(fn.results) != results {
			return b.errorf(v, "needs a function of %s and %s, but %q has %d and %d",
				text.Count(given, "argument"), text.Count(results, "result"), fn.funcName, fn.args, len(fn.results))
		}
	}
	return nil
}
