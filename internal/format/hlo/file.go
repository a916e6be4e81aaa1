package hlo

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// A fileReader makes modules of a file's computations, and joins each to those
// that it calls.
type fileReader struct {
	parser
	file   *format.File
	module *module
	named  map[string]*computation
	pieces map[int]*piece // by offset
}

// parse reads the modules of a file. Only XLA's tests hold more than one.
func parse(f *format.File, custom map[string]graph.Kind, pieceSize int) ([]*module, error) {
	r := fileReader{parser: parser{scanner: scanner{src: format.String(f.Data)}, custom: custom}, file: f}
	var modules []*module
	for r.peek(); r.pos < len(r.src) || modules == nil; r.peek() {
		r.readHeader()
		if modules == nil {
			r.pieces = r.parsePieces(pieceSize)
		}
		r.readComputations()
		modules = append(modules, r.module)
	}
	if r.err != nil {
		return nil, f.ErrorAt(r.errPos, "%w", r.err)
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

func (r *fileReader) readHeader() {
	m := &module{file: r.file, tables: tables{}, sources: map[string]string{}, lines: format.Lines{Data: r.file.Data}}
	r.module, r.named = m, map[string]*computation{}
	if r.keyword("HloModule") {
		m.name = r.name("the module's name")
		m.header = r.attributes()
		m.scheduled = attribute(m.header, "is_scheduled") == "true"
	}
	maps.Copy(m.tables, r.tables())
}

func (r *fileReader) readComputations() {
	m := r.module
	for more := true; more; {
		if ahead := r.pieces[r.pos]; ahead != nil {
			r.drafts, r.pos = ahead.drafts, ahead.end
		} else {
			r.drafts = nil
			r.parseComputation()
		}
		for i := range r.drafts {
			r.link(&r.drafts[i])
		}
		maps.Copy(m.tables, r.tables())
		more = !r.moduleEnds()
	}
	if m.entry == nil {
		// XLA prints both, and the entry last.
		r.peek()
		if r.pos == len(r.src) && attribute(m.header, "entry_computation_layout") != "" {
			r.unexpected("the ENTRY computation that the header describes")
		}
		m.entry = m.computations[len(m.computations)-1]
	}
	if m.name == "" {
		m.name = m.entry.name
	}
}

// link adds a computation to the module.
func (r *fileReader) link(d *draft) {
	m, c := r.module, d.computation
	c.module, c.index, m.computations = m, len(m.computations), append(m.computations, c)
	m.elided, m.custom, m.lookalike = m.elided || d.elided, m.custom || d.custom, m.lookalike || d.lookalike
	for _, call := range d.calls {
		if r.err == nil {
			r.linkCall(c, call)
		}
	}
	for _, i := range d.choices {
		switch in := &c.body[i]; {
		case in.action() == "while" && (len(in.callees) != 2 || len(in.operands) != 1):
			r.fail(int(in.start), "a while needs one operand, a condition and a body")
		case in.action() == "conditional" && (len(in.callees) == 0 || len(in.operands) != len(in.callees)+1):
			r.fail(int(in.start), "a conditional needs a selector, and an operand for each branch")
		}
	}
	slices.Sort(c.launches)
	c.communicates = c.launches != nil
	switch {
	case d.inline:
		return
	case r.named[c.name] != nil:
		r.fail(d.start, "there is already a computation named %q", c.name)
	case d.entry && m.entry != nil:
		r.fail(d.start, "the module has a second ENTRY")
	case d.entry:
		m.entry = c
	}
	r.named[c.name] = c
}

func (r *fileReader) linkCall(c *computation, call call) {
	in, callee := &c.body[call.from], call.inline
	if callee == nil {
		callee = r.named[call.name]
		if callee == nil {
			r.fail(int(call.at), "no earlier computation is named %q", call.name)
			return
		}
	}
	place := len(in.callees)
	if call.first {
		place = 0
	}
	in.own().callees = slices.Insert(in.callees, place, callee)
	// Old printers repeat a start's callee on its update and its done.
	if callee.communicates && !in.launches() && !in.finishes() && !in.updates() {
		in.calls, c.launches = true, append(c.launches, call.from)
	}
}

// tables hold the stack frames of a module, by title and number.
type tables map[string]map[string]string

// tables reads those that are next, if any.
func (s *scanner) tables() (found tables) {
	for _, title := range [...]string{"FileNames", "FunctionNames", "FileLocations", "StackFrames"} {
		if s.peek() != title[0] || !s.keyword(title) {
			continue
		}
		if found == nil {
			found = tables{}
		}
		found[title] = map[string]string{}
		for c := s.peek(); '0' <= c && c <= '9'; c = s.peek() {
			id := s.word()
			found[title][id] = s.value()
		}
	}
	return found
}

// moduleEnds reports whether the computation just read is its module's last.
func (p *parser) moduleEnds() bool {
	p.peek()
	start, body := p.pos, p.drafts[len(p.drafts)-1].body
	ends := start == len(p.src) || p.keyword("HloModule")
	p.back(start, start)
	return ends || strings.Contains(p.src[body[len(body)-1].end:start], "\n// -----")
}
