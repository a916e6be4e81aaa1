package hlo

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// What Python knows at tracing, such as process_index, becomes a constant. So modules
// that hold the same collectives may yet choose differently as they run.

// notePredicateChanges compares what steers each module's loops and branches with what
// steers those of the first. The modules' traces must agree.
func (b *builder) notePredicateChanges(modules []*moduleTrace) {
	lead := modules[0]
	leads := lead.module.predicates(nil)
	for _, other := range modules[1:] {
		if !bytes.Equal(lead.module.file.Data, other.module.file.Data) {
			b.notes.Add(predicateChange(lead, other, leads, other.module.predicates(nil)))
		}
	}
}

// predicateChange returns nil if another module is steered as the lead is, given the predicates of each.
func predicateChange(lead, other *moduleTrace, leads, others map[*instruction]uint64) finding.Cause {
	if leads == nil || others == nil {
		return finding.PredicatesUncompared{Files: [2]string{lead.File, other.File}}
	}
	for i, x := range lead.choices {
		y := other.choices[i]
		if leads[x] != others[y] && (x.iterations() == nil || y.iterations() == nil) {
			return predicatesDiffer(lead, other, x, y)
		}
	}
	return nil
}

func predicatesDiffer(lead, other *moduleTrace, x, y *instruction) finding.Cause {
	cause := finding.PredicatesDiffer{Type: x.action(), Ops: [2]finding.Node{lead.describe(x), other.describe(y)}}
	if a, b := x.callees[0].scalars(), y.callees[0].scalars(); x.action() == "while" && !slices.Equal(a, b) {
		cause.Constants = [][]string{a, b}
	}
	return cause
}

// describe gives an instruction as one of this process.
func (t *moduleTrace) describe(in *instruction) finding.Node {
	n := t.module.describe(in)
	n.Rank = t.Rank
	return n
}

// A formula is a hash of how a value is computed from constants and inputs. It
// sees through what compilations of one program differ in: names, calls, fusions,
// tuples, and the ops of one operand, among which are those of layout.
type formula struct {
	hash     uint64
	layout   uint64    // also tells the order in which the parts are packed
	elements []formula // of a tuple
}

func (f formula) element(i int) formula {
	if i < len(f.elements) {
		return f.elements[i]
	}
	return formula{hash: f.hash, layout: f.layout}
}

// derive ignores the order of the operands, which XLA may swap.
func derive(op string, operands ...formula) formula {
	hash := maphash.String(seed, op)
	layout := hash
	for _, f := range operands {
		hash, layout = hash+maphash.Comparable(seed, f.hash), layout+maphash.Comparable(seed, f.layout)
	}
	return formula{hash: hash, layout: layout}
}

// A deriver follows formulas through a module.
type deriver struct {
	predicates map[*instruction]uint64
	budget     int
	feeding    bool // it records feeds, and so follows more than a predicate needs
	feeds      []feed
}

func newDeriver(m *module) *deriver {
	return &deriver{predicates: map[*instruction]uint64{}, budget: 1<<22 + 4*len(m.file.Data)}
}

// predicates hashes the predicate of each loop and conditional that communicates.
// It returns nil if the module is too intricate. Without args, parameters are known by their numbers.
func (m *module) predicates(args []formula) map[*instruction]uint64 {
	d := newDeriver(m)
	if !m.chooses() {
		return d.predicates
	}
	d.run(m.entry, args, 0)
	if d.budget < 0 {
		return nil
	}
	return d.predicates
}

func (d *deriver) run(c *computation, args []formula, depth int) formula {
	d.budget -= len(c.body)
	if d.budget < 0 || depth > maxCallDepth {
		d.budget = -1
		return formula{}
	}
	values := make([]formula, len(c.body))
	var operands []formula
	for i := range c.body {
		in := &c.body[i]
		operands = operands[:0]
		for _, j := range in.operands {
			operands = append(operands, values[j])
		}
		switch {
		case in.opcode == "constant":
			values[i] = derive(c.literal(in))
		case in.opcode != "parameter":
			values[i] = d.step(in, operands, depth+1)
		case int(in.parameter) < len(args):
			values[i] = args[in.parameter]
		default:
			values[i].hash = uint64(in.parameter)
		}
	}
	return values[c.root]
}

func (d *deriver) step(in *instruction, operands []formula, depth int) formula {
	switch action := in.action(); {
	case in.comm != nil && in.comm.shares() && !d.feeding:
		return formula{} // its members get one value, whatever each gave
	case action == "tuple":
		tuple := derive(action, operands...)
		tuple.elements = slices.Clone(operands)
		return tuple
	case action == "while":
		return d.loop(in, operands[0], depth)
	case action == "conditional":
		d.record(in, operands[0])
		result := operands[0]
		for i, branch := range in.callees {
			result = blend(d.run(branch, operands[i+1:i+2], depth), result)
		}
		return result
	case len(in.callees) == 1 && (action == "call" || action == "fusion" || action == "async"):
		return d.run(in.callees[0], operands, depth)
	case len(operands) == 1 && action == "get-tuple-element":
		index := scanner{src: in.attr("index")}
		return operands[0].element(index.number(1 << 30))
	case d.feeding:
		return d.feedStep(in, operands)
	case len(operands) == 1:
		return operands[0]
	case action == "compare":
		return derive(in.attr("direction"), operands...)
	default:
		return derive(action, operands...)
	}
}

// loop follows a few iterations. A value that takes longer to reach the test, passing
// from one loop variable to the next, is not seen.
func (d *deriver) loop(in *instruction, state formula, depth int) formula {
	const iterations = 3
	tests := derive("test", formula{}, d.run(in.callees[0], []formula{state}, depth))
	for range iterations {
		state = d.run(in.callees[1], []formula{state}, depth)
		tests = derive("test", tests, d.run(in.callees[0], []formula{state}, depth))
	}
	d.record(in, tests)
	return blend(state, tests)
}

func (d *deriver) record(caller *instruction, predicate formula) {
	if caller.calls {
		d.predicates[caller] += derive("", predicate).hash
	}
}

// blend makes each element of a depend on that of b.
func blend(a, b formula) formula {
	blended := derive("blend", a, b)
	for i, element := range a.elements {
		blended.elements = append(blended.elements, derive("blend", element, b.element(i)))
	}
	return blended
}

// literal returns a constant's value as it is written.
func (c *computation) literal(in *instruction) string {
	_, rest, _ := strings.Cut(format.String(c.module.file.Data[in.start:int(in.end)-len(in.attrs)]), "constant(")
	return strings.TrimSpace(strings.TrimSuffix(rest, ")"))
}

// scalars lists the distinct scalar constants in a computation and in those that it calls
// itself, such as its fusions.
func (c *computation) scalars() (values []string) {
	bodies := []*computation{c}
	for i := range c.body {
		bodies = append(bodies, c.body[i].callees...)
	}
	for _, c := range bodies {
		for i := range c.body {
			if in := &c.body[i]; in.opcode == "constant" && strings.Contains(in.shape, "[]") {
				values = append(values, c.literal(in))
			}
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}
