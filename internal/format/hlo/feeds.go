package hlo

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"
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
func (m *module) feeds() []feed { return m.feedsFrom(m.arguments((*instruction).argumentName)) }

// arguments returns a formula for each parameter of the entry, given what tells them apart.
func (m *module) arguments(name func(*instruction) string) (args []formula) {
	for i := range m.entry.body {
		in := &m.entry.body[i]
		if n := int(in.parameter); in.opcode == "parameter" && n < len(m.entry.body) {
			args = append(args, make([]formula, max(n+1-len(args), 0))...)
			args[n] = derive(name(in))
		}
	}
	return args
}

func (m *module) feedsFrom(args []formula) []feed {
	d := newDeriver(m)
	d.feeding = true
	d.run(m.entry, args, 0)
	if d.budget < 0 {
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
		if !bytes.Equal(lead.module.file.Data, other.module.file.Data) {
			feeds := other.module.feeds()
			changed, repacked := compareFeeds(leads(), feeds)
			if changed >= 0 {
				ops := [2]finding.Node{lead.describe(leads()[changed].in), other.describe(feeds[changed].in)}
				b.notes.Add(finding.FeedsDiffer{Ops: ops})
			}
			if repacked >= 0 {
				packings[repacked] = addPacking(packings[repacked], other, feeds[repacked])
				continue
			}
		}
		agreeing = append(agreeing, other.Rank)
	}
	for _, i := range slices.Sorted(maps.Keys(packings)) {
		sides := []finding.Packing{{Ranks: agreeing, Op: lead.describe(leads()[i].in)}}
		for _, p := range packings[i] {
			sides = append(sides, p.Packing)
		}
		b.notes.Add(finding.PackedDifferently{Sides: sides})
	}
}

// compareFeeds finds the first feed that holds the same values in another order, and the
// first before it that holds other values. An index is -1 if there is no such feed.
func compareFeeds(a, b []feed) (changed, repacked int) {
	changed = -1
	for i := range min(len(a), len(b)) {
		x, y := a[i].value, b[i].value
		if x.hash == y.hash && x.layout != y.layout {
			return changed, i
		}
		if x.hash != y.hash && changed < 0 {
			changed = i
		}
	}
	return changed, -1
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
