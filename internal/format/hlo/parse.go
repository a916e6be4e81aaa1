package hlo

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// A parser reads the structure of computations, and leaves attributes as text.
type parser struct {
	scanner
	custom     map[string]graph.Kind
	drafts     []draft // an inline computation comes before the one that holds it
	depth      int
	lookalikes format.Lookalikes // among the targets of custom calls

	// The computations being read keep their instructions and operands on
	// stacks, so that few of them need memory of their own.
	body     []instruction
	operands []int32
	arena    []int32
	attrs    []attr

	plain *[256]string // attributes that were read lately, and that name nothing; see repeatsAttributes
}

// A draft is a computation whose callees are only names as yet.
type draft struct {
	*computation
	start                     int
	calls                     []call
	choices                   []int32 // its loops and conditionals
	entry, inline             bool
	elided, custom, lookalike bool // as of a module
}

// A call is an instruction's use of a computation.
type call struct {
	name   string
	inline *computation
	at     uint32
	from   int32
	first  bool // it leads the callees, wherever it is written
}

// A frame is the computation being read.
type frame struct {
	draft
	base  int // in parser.body
	names names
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
	p.parseBody(draft{computation: &computation{name: name}, start: start, entry: entry})
	p.attributes() // as in execution_thread="host"
}

func (p *parser) parseBody(d draft) {
	c, f := d.computation, frame{draft: d, base: len(p.body)}
	p.expect('{')
	for first := true; first || p.err == nil && !p.accept('}'); first = false {
		in := instruction{links: noLinks}
		root := p.parseHead(&in)
		p.parseOperands(&in, &f)
		base := len(p.attrs)
		if !p.repeatsAttributes(&in) {
			p.parseAttributes(&in, &f)
		}
		id := p.add(&in, &f)
		if in.comm != nil {
			in.comm.attrs = slices.Clone(p.attrs[base:])
		}
		p.attrs = p.attrs[:base]
		if !f.names.add(p.body[f.base:]) {
			p.fail(int(in.start), "there is already an instruction named %q", in.name)
		}
		if root && c.marked {
			p.fail(int(in.start), "the computation has a second ROOT")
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
	p.drafts = append(p.drafts, f.draft)
}

// parseHead reads an instruction up to its operands, and reports whether it says ROOT.
func (p *parser) parseHead(in *instruction) (root bool) {
	c := p.peek()
	in.start = uint32(p.pos)
	root = c == 'R' && p.keyword("ROOT")
	if root {
		c = p.peek()
	}
	in.percent = c == '%'
	in.name = p.name("an instruction")
	if !p.printed(" = ") {
		p.expect('=')
	}
	in.shape = p.plainShape()
	if in.shape == "" {
		in.shape = p.shape()
	}
	in.opcode = p.name("an opcode")
	return root
}

func (p *parser) add(in *instruction, f *frame) int32 {
	action := in.action()
	kind := kindOf(action)
	if action == "custom-call" {
		target := in.target()
		var listed bool
		kind, listed = p.custom[target]
		if !listed && !annotates(target) {
			if p.lookalikes == nil {
				p.lookalikes = format.Lookalikes{}
			}
			f.custom, in.lookalike = true, p.lookalikes.Has(target)
		}
	} else if kind == graph.Compute {
		in.lookalike = unknownCollective(in)
	}
	f.lookalike = f.lookalike || in.lookalike
	id := int32(len(p.body) - f.base)
	switch {
	case kind != graph.Compute && in.attr("is_host_transfer") != "true":
		in.own().comm, f.launches = &collective{kind: kind}, append(f.launches, id)
	case action == "while" || action == "conditional":
		f.choices = append(f.choices, id)
	}
	p.body = append(p.body, *in)
	return id
}

// annotates reports whether a custom call only tells the partitioner something.
func annotates(target string) bool {
	return target == "Sharding" || strings.HasPrefix(target, "xla.sdy.") || strings.HasPrefix(target, "SPMD")
}

// enter bounds recursion. The caller must decrement depth.
func (p *parser) enter() bool {
	p.depth++
	if p.depth > format.MaxDepth {
		p.fail(p.pos, "%w", format.ErrTooDeep)
	}
	return p.err == nil
}

func (p *parser) parseOperands(in *instruction, f *frame) {
	if (in.opcode == "constant" || in.opcode == "parameter") && p.peek() == '(' {
		start := p.pos
		p.brackets()
		f.elided = f.elided || strings.Contains(p.src[start:p.pos], "{...}")
		if in.opcode == "parameter" && p.err == nil {
			number := scanner{src: p.src[start+1 : p.pos]}
			in.parameter = int32(number.number(1 << 30))
			if number.err != nil {
				p.fail(start, "%w", number.err)
			}
		}
		return
	}
	base := len(p.operands)
	p.expect('(')
	if !p.accept(')') {
		for more := true; more; more = p.printed(", ") || p.accept(',') {
			id := p.parseOperand(f)
			p.operands = append(p.operands, id)
		}
		p.expect(')')
	}
	in.operands = p.keep(base)
}

// keep moves the top of the operand stack to where it can stay.
func (p *parser) keep(base int) []int32 {
	n := len(p.operands) - base
	if n == 0 {
		return nil
	}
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
	if p.at(',') || p.at(')') || p.peek() != '(' {
		return p.lookUp(name, start, f)
	}
	in := instruction{name: name, shape: shape, opcode: name, links: noLinks, start: uint32(start), nested: true}
	if p.enter() {
		p.parseOperands(&in, f)
	}
	p.depth--
	in.end = uint32(p.pos)
	return p.add(&in, f)
}

func (p *parser) lookUp(name string, pos int, f *frame) int32 {
	// Most operands were defined just before, which saves a look-up.
	for i := len(p.body) - 1; i >= max(f.base, len(p.body)-2); i-- {
		if in := &p.body[i]; in.name == name && !in.nested {
			return int32(i - f.base)
		}
	}
	id := f.names.find(p.body[f.base:], name).id - 1
	if id < 0 {
		if p.pos == len(p.src) {
			p.unexpected("the rest of a name")
		}
		p.fail(pos, "no earlier instruction of this computation is named %q", name)
	}
	return id
}

// repeatsAttributes passes over the rest of a line, if it is the plain attributes of an
// earlier one. Each layer of a model repeats those, and they are half of the text.
func (p *parser) repeatsAttributes(in *instruction) bool {
	rest := p.src[p.pos:]
	n := strings.IndexByte(rest[:min(len(rest), longestPlain)], '\n')
	// A collective's are needed one by one, and a custom call may be one.
	if n < shortestPlain || *p.recent(rest[:n]) != rest[:n] || !startsLine(rest[n:]) ||
		in.action() == "custom-call" || kindOf(in.action()) != graph.Compute {
		return false
	}
	p.pos += n
	in.attrs, in.end = rest[:n], uint32(p.pos)
	return true
}

const shortestPlain, longestPlain = 8, 512

func (p *parser) recent(attrs string) *string {
	if p.plain == nil {
		p.plain = new([256]string)
	}
	return &p.plain[uint8(maphash.String(seed, attrs))]
}

func (p *parser) parseAttributes(in *instruction, f *frame) {
	start, calls := p.pos, len(f.calls)
	for in.end = uint32(p.pos); p.printed(", ") || !p.atLineEnd() && p.accept(','); in.end = uint32(p.pos) {
		key := p.name("an attribute")
		p.expect('=')
		switch key {
		case "control-predecessors":
			p.parseAfter(in, f)
		case "condition", "true_computation":
			p.parseCallee(in, f, true)
		case "to_apply", "calls", "body", "false_computation", "select", "scatter":
			p.parseCallee(in, f, false)
		case "branch_computations", "called_computations":
			p.list('{', '}', func() { p.parseCallee(in, f, false) })
		default:
			p.attrs = append(p.attrs, attr{key, p.attributeValue(key)})
		}
	}
	in.attrs = p.src[start:in.end]
	if p.err == nil && len(f.calls) == calls && in.after == nil && len(in.attrs) >= shortestPlain {
		*p.recent(in.attrs) = in.attrs
	}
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
		in.own().afterEnd = uint32(p.pos)
	})
	in.own().after = p.keep(base)
	if len(in.after) == 0 {
		p.fail(int(in.start), "control-predecessors is empty")
	}
}

func (p *parser) parseCallee(in *instruction, f *frame, first bool) {
	inline := p.peek() == '{'
	c := call{at: uint32(p.pos), from: int32(len(p.body) - f.base), first: first}
	if inline {
		c.inline = (&computation{name: in.name})
		if p.enter() {
			p.parseBody(draft{computation: c.inline, inline: true})
		}
		p.depth--
	} else {
		c.name = p.name("a computation")
	}
	f.calls = append(f.calls, c)
}
