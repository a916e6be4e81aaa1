package hlo

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
)

// Processes may launch the same collectives and put different things into them,
// as when each packs a buffer in the order of its own dict.

// A feed is what goes into one launch of a collective.
type feed struct {
	in    *instruction
	value formula
}

// feeds lists the feeds of a module in the order of its launches. It returns nil
// if the module is too intricate.
func (m *module) feeds() []feed {
	d := newDeriver(m)
	d.feeding = true
	var args []formula
	for i := range m.entry.body {
		in := &m.entry.body[i]
		if n := int(in.parameter); in.opcode == "parameter" && n < len(m.entry.body) {
			args = append(args, make([]formula, max(n+1-len(args), 0))...)
			// JAX records the argument's path, which holds where its number may not.
			args[n] = derive(cmp.Or(attribute(in.attr("metadata"), "op_name"), strconv.Itoa(n)))
		}
	}
	if d.run(m.entry, args, 0); d.budget < 0 {
		return nil
	}
	return d.feeds
}

// pack is derive for operands that are laid out one after another.
func pack(op string, operands []formula) formula {
	packed := derive(op, operands...)
	for i, f := range operands {
		packed.layout += maphash.Comparable(seed, [2]uint64{uint64(i), f.layout})
	}
	return packed
}

// feedStep is the formula of an instruction that calls nothing, where it matters
// what each element of the result is.
func (d *deriver) feedStep(in *instruction, operands []formula) formula {
	action := in.action()
	switch {
	case in.comm != nil:
		d.feeds = append(d.feeds, feed{in, pack(action, operands)})
		return derive(action, operands...)
	case len(operands) == 1 && (in.finishes() || in.updates()):
		return operands[0]
	}
	switch action {
	case "copy", "bitcast", "reshape", "transpose", "broadcast", "convert", "opt-barrier":
		if len(operands) == 1 { // a compiler adds and drops these
			return operands[0]
		}
	case "concatenate":
		return pack(action, operands)
	case "add", "multiply", "maximum", "minimum", "and", "or", "xor":
		return derive(action, operands...)
	case "divide", "subtract", "negate", "select":
		f := derive(action, operands...)
		for i, operand := range operands {
			f.hash += maphash.Comparable(seed, [2]uint64{uint64(i), operand.hash})
		}
		return f
	}
	// A sum or a slice may undo a difference in layout, which is then no proof of a fault.
	f := pack(action+in.attr("slice")+in.attr("direction"), operands)
	f.hash += f.layout
	return f
}

// noteFeeds reports the first collective into which two processes put different things.
func (b *builder) noteFeeds(lead, other *trace) {
	if bytes.Equal(lead.module.file.Data, other.module.file.Data) {
		return
	}
	if lead.feeds == nil {
		lead.feeds = lead.module.feeds()
	}
	feeds, doubted := other.module.feeds(), false
	for i := range min(len(lead.feeds), len(feeds)) {
		x, y := lead.feeds[i], feeds[i]
		const places = "\n  rank %d: %s\n  rank %d: %s"
		args := []any{lead.rank, lead.module.describe(x.in), other.rank, other.module.describe(y.in)}
		switch {
		case x.value.hash == y.value.hash && x.value.layout != y.value.layout:
			b.note(graph.Mismatch, "the processes pack the same operands of a collective in different orders, "+
				"as from a dict or a set; the sizes are equal, so that corrupts data and does not hang"+places, args...)
			return
		case x.value.hash != y.value.hash && !doubted:
			doubted = true
			b.note(graph.Doubt, "the processes' modules differ in what feeds a collective: in its inputs, "+
				"its constants or its arithmetic. Unless that is meant, or is a compiler's choice, "+
				"it corrupts data"+places, args...)
		}
	}
}
