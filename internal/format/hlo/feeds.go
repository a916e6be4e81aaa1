package hlo

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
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

// noteFeeds finds, for each module, the first collective into which it puts other things
// than the first module does. The modules' traces must agree.
func (b *builder) noteFeeds(modules []*moduleTrace) {
	lead := modules[0]
	leads := sync.OnceValue(lead.module.feeds)
	agreeing := []int{lead.Rank}
	packings := map[int][]packing{} // by the index of the feed
	for _, other := range modules[1:] {
		var feeds []feed
		if !bytes.Equal(lead.module.file.Data, other.module.file.Data) {
			feeds = other.module.feeds()
			feeds = feeds[:min(len(feeds), len(leads()))]
		}
		if i := b.compareFeeds(lead, other, leads, feeds); i >= 0 {
			packings[i] = addPacking(packings[i], other, feeds[i])
		} else {
			agreeing = append(agreeing, other.Rank)
		}
	}
	for _, i := range slices.Sorted(maps.Keys(packings)) {
		sides := []finding.Packing{{Ranks: agreeing, Op: lead.describe(leads()[i].in)}}
		for _, p := range packings[i] {
			sides = append(sides, p.Packing)
		}
		b.notes.Add(finding.PackedDifferently{Sides: sides})
	}
}

// compareFeeds returns the index of the first feed that holds the lead's values in another
// order, or -1. It doubts the first one before that which holds other values.
func (b *builder) compareFeeds(lead, other *moduleTrace, leads func() []feed, feeds []feed) int {
	doubted := false
	for i, y := range feeds {
		switch x := leads()[i]; {
		case x.value.hash == y.value.hash && x.value.layout != y.value.layout:
			return i
		case x.value.hash != y.value.hash && !doubted:
			doubted = true
			b.notes.Add(finding.FeedsDiffer{Ops: [2]finding.Node{lead.describe(x.in), other.describe(y.in)}})
		}
	}
	return -1
}

// A packing is the ranks that lay out one feed alike.
type packing struct {
	finding.Packing
	layout uint64
}

func addPacking(all []packing, t *moduleTrace, f feed) []packing {
	i := slices.IndexFunc(all, func(p packing) bool { return p.layout == f.value.layout })
	if i < 0 {
		i, all = len(all), append(all, packing{finding.Packing{Op: t.describe(f.in)}, f.value.layout})
	}
	all[i].Ranks = append(all[i].Ranks, t.Rank)
	return all
}
