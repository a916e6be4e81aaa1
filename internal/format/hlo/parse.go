package hlo

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/pages"
)

// A parser reads the structure of modules, and leaves attributes as text.
type parser struct {
	scanner
	custom map[string]graph.Kind
	module *module
	named  map[string]*computation
	depth  int

	// The computations being read keep their instructions and operands on
	// stacks, so that few of them need memory of their own.
	body     []instruction
	operands []int32
	arena    []int32
	attrs    []attr
}

// A frame is the computation being read.
type frame struct {
	base     int // in parser.body
	names    names
	launches []int32
}

// parse reads the modules of a file. Only XLA's tests hold more than one.
func parse(f *format.File, custom map[string]graph.Kind) ([]*module, error) {
	p := parser{scanner: scanner{src: format.String(f.Data)}, custom: custom}
	p.body = make([]instruction, 0, min(strings.Count(p.src, "\n"), len(p.src)/32))
	pages.UseHuge(p.body)
	var modules []*module
	for p.peek(); p.pos < len(p.src) || modules == nil; p.peek() {
		modules = append(modules, p.parseModule(f))
	}
	if p.err != nil {
		return nil, f.ErrorAt(p.errPos, "%w", p.err)
	}
	copies := 0
	for _, m := range modules {
		err := m.resolve()
		if err == nil {
			copies, err = m.countCopies(copies)
		}
		if err != nil {
			return nil, err
		}
	}
	return modules, nil
}

var tableTitles = []string{"FileNames", "FunctionNames", "FileLocations", "StackFrames"}

func (p *parser) parseModule(f *format.File) *module {
	m := &module{file: f, tables: map[string]map[string]string{}, sources: map[string]string{}}
	p.module, p.named = m, map[string]*computation{}
	if p.keyword("HloModule") {
		m.name = p.name("the module's name")
		start := p.pos
		for p.accept(',') {
			p.name("an attribute")
			p.expect('=')
			p.value()
		}
		m.header = p.src[start:p.pos]
		m.scheduled = attribute(m.header, "is_scheduled") == "true"
	}
	p.parseTables()
	for p.parseComputation(); !p.moduleEnds(); {
		p.parseComputation()
	}
	if m.entry == nil {
		// XLA prints both, and the entry last.
		if p.peek(); p.pos == len(p.src) && attribute(m.header, "entry_computation_layout") != "" {
			p.unexpected("the ENTRY computation that the header describes")
		}
		m.entry = m.computations[len(m.computations)-1]
	}
	if m.name == "" {
		m.name = m.entry.name
	}
	return m
}

func (p *parser) parseTables() {
	for _, title := range tableTitles {
		if !p.keyword(title) {
			continue
		}
		rows := map[string]string{}
		for c := p.peek(); '0' <= c && c <= '9'; c = p.peek() {
			id := p.word()
			rows[id] = p.value()
		}
		p.module.tables[title] = rows
	}
}

func (p *parser) moduleEnds() bool {
	p.parseTables()
	start := p.pos
	ends := start == len(p.src) || p.keyword("HloModule")
	p.back(start, start)
	return ends || strings.Contains(p.src[p.module.lastEnd():start], "\n// -----")
}

// lastEnd returns where the last instruction so far ends.
func (m *module) lastEnd() int {
	body := m.computations[len(m.computations)-1].body
	return body[len(body)-1].end
}

func (p *parser) parseComputation() {
	entry := p.keyword("ENTRY")
	p.peek()
	start := p.pos
	name := p.name("a computation")
	if p.peek() == '(' {
		p.brackets()
		p.expect('-')
		p.expect('>')
		p.shape()
	}
	c := p.parseBody(name)
	for p.accept(',') { // as in execution_thread="host"
		p.name("an attribute")
		p.expect('=')
		p.value()
	}
	switch {
	case p.named[name] != nil:
		p.fail(start, "there is already a computation named %q", name)
	case entry && p.module.entry != nil:
		p.fail(start, "the module has a second ENTRY")
	case entry:
		p.module.entry = c
	}
	p.named[name] = c
}

func (p *parser) parseBody(name string) *computation {
	c, f := &computation{name: name}, frame{base: len(p.body)}
	p.expect('{')
	for first := true; first || p.err == nil && !p.accept('}'); first = false {
		p.peek()
		in := instruction{start: p.pos}
		root := p.keyword("ROOT")
		in.percent = p.peek() == '%'
		in.name = p.name("an instruction")
		p.expect('=')
		in.shape = p.shape()
		in.opcode = p.name("an opcode")
		p.parseOperands(&in, &f)
		base := len(p.attrs)
		p.parseAttributes(&in, &f)
		id := p.add(&in, &f)
		if in.comm != nil {
			in.comm.attrs = slices.Clone(p.attrs[base:])
		}
		p.attrs = p.attrs[:base]
		if !f.names.add(p.body[f.base:]) {
			p.fail(in.start, "there is already an instruction named %q", in.name)
		}
		if root && c.marked {
			p.fail(in.start, "the computation has a second ROOT")
		}
		if !c.marked {
			c.root, c.marked = id, root
		}
	}
	if p.depth == 0 {
		c.body, p.body = slices.Clip(p.body), p.body[len(p.body):]
	} else {
		c.body, p.body = slices.Clone(p.body[f.base:]), p.body[:f.base]
	}
	c.launches, c.talks = f.launches, f.launches != nil
	c.index = len(p.module.computations)
	p.module.computations = append(p.module.computations, c)
	return c
}

func (p *parser) add(in *instruction, f *frame) int32 {
	kind := kindOf(in.action())
	if in.action() == "custom-call" {
		target := unquote(in.attr("custom_call_target"))
		kind = p.custom[target]
		p.module.custom = p.module.custom || kind == graph.Compute && !annotates(target)
	}
	switch {
	case kind != graph.Compute && in.attr("is_host_transfer") != "true":
		in.comm = &collective{kind: kind}
	case in.callees != nil && !in.finishes() && !in.updates(): // old printers repeat the callee on these
		in.calls = slices.ContainsFunc(in.callees, func(c *computation) bool { return c.talks })
	}
	if in.opcode == "while" && (len(in.callees) != 2 || len(in.operands) != 1) {
		p.fail(in.start, "a while needs one operand, a condition and a body")
	}
	if in.opcode == "conditional" && (len(in.callees) == 0 || len(in.operands) != len(in.callees)+1) {
		p.fail(in.start, "a conditional needs a selector, and an operand for each branch")
	}
	id := int32(len(p.body) - f.base)
	if p.body = append(p.body, *in); in.launches() {
		f.launches = append(f.launches, id)
	}
	return id
}

// annotates reports whether a custom call only tells the partitioner something.
func annotates(target string) bool {
	return target == "Sharding" || strings.HasPrefix(target, "xla.sdy.") || strings.HasPrefix(target, "SPMD")
}

// enter bounds recursion. The caller must decrement depth.
func (p *parser) enter() bool {
	if p.depth++; p.depth > format.MaxDepth {
		p.fail(p.pos, "%w", format.ErrTooDeep)
	}
	return p.err == nil
}

func (p *parser) parseOperands(in *instruction, f *frame) {
	if p.peek() == '(' && (in.opcode == "constant" || in.opcode == "parameter") {
		start := p.pos
		p.brackets()
		p.module.elided = p.module.elided || strings.Contains(p.src[start:p.pos], "{...}")
		if in.opcode == "parameter" && p.err == nil {
			number := scanner{src: p.src[start+1 : p.pos]}
			if in.parameter = int32(number.number(1 << 30)); number.err != nil {
				p.fail(start, "%w", number.err)
			}
		}
		return
	}
	base := len(p.operands)
	p.list('(', ')', func() {
		id := p.parseOperand(f)
		p.operands = append(p.operands, id)
	})
	in.operands = p.keep(base)
}

// keep moves the top of the operand stack to where it can stay.
func (p *parser) keep(base int) []int32 {
	n := len(p.operands) - base
	if n > cap(p.arena)-len(p.arena) {
		p.arena = make([]int32, 0, max(n, 1024))
	}
	p.arena, p.operands = append(p.arena, p.operands[base:]...), p.operands[:base]
	return slices.Clip(p.arena[len(p.arena)-n:])
}

func (p *parser) parseOperand(f *frame) int32 {
	p.peek()
	start, shape := p.pos, ""
	name := p.word()
	if name == "" || p.at('[') || p.at('(') { // few operands have a shape, so the name was tried first
		p.back(start, start)
		shape = p.shape()
		p.peek()
		start = p.pos
		name = p.name("an operand")
	}
	if p.peek() != '(' {
		return p.lookUp(name, start, f)
	}
	in := instruction{name: name, shape: shape, opcode: name, start: start, nested: true}
	if p.enter() {
		p.parseOperands(&in, f)
	}
	p.depth--
	in.end = p.pos
	return p.add(&in, f)
}

// undefined fails at a name that stands for nothing, unless it is only cut short.
func (p *parser) undefined(pos int, what, name string) {
	if p.pos == len(p.src) {
		p.unexpected("the rest of a name")
	}
	p.fail(pos, "no earlier %s is named %q", what, name)
}

func (p *parser) lookUp(name string, pos int, f *frame) int32 {
	if last := len(p.body) - 1; last >= f.base && p.body[last].name == name && !p.body[last].nested {
		return int32(last - f.base)
	}
	id := f.names.find(p.body[f.base:], name).id - 1
	if id < 0 {
		p.undefined(pos, "instruction of this computation", name)
	}
	return id
}

func (p *parser) parseAttributes(in *instruction, f *frame) {
	start := p.pos
	for in.end = p.pos; p.accept(','); in.end = p.pos {
		key := p.name("an attribute")
		p.expect('=')
		switch key {
		case "control-predecessors":
			p.parseAfter(in, f)
		case "condition", "true_computation":
			in.callees = slices.Insert(in.callees, 0, p.parseCallee(in))
		case "to_apply", "calls", "body", "false_computation", "select", "scatter":
			in.callees = append(in.callees, p.parseCallee(in))
		case "branch_computations", "called_computations":
			p.list('{', '}', func() { in.callees = append(in.callees, p.parseCallee(in)) })
		default:
			p.attrs = append(p.attrs, attr{key, p.attributeValue(key)})
		}
	}
	in.attrs = p.src[start:in.end]
}

func (p *parser) parseAfter(in *instruction, f *frame) {
	if in.afterEnd != 0 {
		p.fail(p.pos, "control-predecessors is given twice")
	}
	base := len(p.operands)
	p.list('{', '}', func() {
		p.peek()
		start := p.pos
		p.operands = append(p.operands, p.lookUp(p.name("an instruction"), start, f))
		in.afterEnd = p.pos
	})
	if in.after = p.keep(base); len(in.after) == 0 {
		p.fail(in.start, "control-predecessors is empty")
	}
}

// parseCallee returns an empty computation if it fails.
func (p *parser) parseCallee(in *instruction) *computation {
	c := p.peek()
	start := p.pos
	if c == '{' {
		defer func() { p.depth-- }()
		if p.enter() {
			return p.parseBody(in.name)
		}
	}
	name := p.name("a computation")
	if callee := p.named[name]; callee != nil {
		return callee
	}
	p.undefined(start, "computation", name)
	return &computation{}
}
