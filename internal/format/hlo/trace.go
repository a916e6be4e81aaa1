package hlo

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A moduleTrace is what one process's module launches, for package trace to compare.
type moduleTrace struct {
	*trace.Trace
	module *module
	// choices holds the loops and conditionals that communicate, in the order of the trace.
	choices []*instruction

	added  additions
	groups map[*deviceGroups]trace.GroupID
	ops    map[opKey]trace.OpID
	calls  map[*instruction]trace.Call // a computation may be called many times
}

// newTrace lists what a module launches, in the order of its text once edges are added.
func newTrace(c compiled, added additions) *moduleTrace {
	t := &moduleTrace{
		Trace:  &trace.Trace{Rank: c.rank, File: c.module.file.Name, Text: true, Limits: trace.Limits{Compiled: true}},
		module: c.module, added: added,
		groups: map[*deviceGroups]trace.GroupID{}, ops: map[opKey]trace.OpID{},
		calls: map[*instruction]trace.Call{},
	}
	t.walk(c.module.entry)
	return t
}

// walk sees through calls, since one compilation may inline what another does not.
func (t *moduleTrace) walk(c *computation) {
	if !c.communicates {
		return
	}
	order, _ := c.order(t.added[c.index])
	for _, i := range order {
		switch in := &c.body[i]; {
		case in.comm != nil:
			t.Calls = append(t.Calls, t.collective(site{c, i}))
		case in.calls && in.chooses():
			t.walkChoice(site{c, i})
		case in.calls:
			for _, callee := range in.callees {
				t.walk(callee)
			}
		}
	}
}

// walkChoice puts a boundary before each part of a loop or conditional, and one after it.
func (t *moduleTrace) walkChoice(at site) {
	in := at.instruction()
	t.choices = append(t.choices, in)
	origin := t.AddOrigin(trace.Origin{Label: in.name, Source: t.module.source(in)})
	mark := func(part finding.Part, branch int) {
		boundary := &finding.Boundary{Part: part, Branch: branch, Iterations: in.iterations()}
		op := t.AddOp(trace.Op{Name: in.action(), Boundary: boundary})
		t.Calls = append(t.Calls, trace.Call{Op: op, Origin: origin, Place: int32(at.line())})
	}
	for i, callee := range in.callees {
		switch {
		case in.action() == "conditional":
			mark(finding.Branch, i)
		case i == 0:
			mark(finding.Test, 0)
		default:
			mark(finding.Body, 0)
		}
		t.walk(callee)
	}
	mark(finding.End, 0)
}

// iterations returns how often a loop runs, if XLA has worked that out.
func (in *instruction) iterations() *int {
	_, rest, _ := strings.Cut(strings.ReplaceAll(in.attr("backend_config"), `\`, ""), `"known_trip_count":{"n":"`)
	digits, _, _ := strings.Cut(rest, `"`)
	if n, err := strconv.Atoi(digits); err == nil && in.action() == "while" {
		return &n
	}
	return nil
}

func (t *moduleTrace) collective(at site) trace.Call {
	in := at.instruction()
	call, ok := t.calls[in]
	if ok {
		return call
	}
	var operands []string
	for _, i := range in.operands {
		operands = append(operands, at.comp.body[i].name)
	}
	source := t.module.source(in)
	origin := trace.Origin{
		Source: source, Stack: []trace.Frame{{Text: source, Key: source}},
		Label: in.name, Operand: strings.Join(operands, ", "),
	}
	call = trace.Call{
		Group: t.group(in.comm.groups), Op: t.op(at), Origin: t.AddOrigin(origin), Place: int32(at.line()),
	}
	t.calls[in] = call
	return call
}

// An opKey is all that a collective's op is made from.
type opKey struct {
	action, shapes, dimensions string
	kind                       graph.Kind
	reduce                     tensor.Reduction
	ids                        *idLists // which give its pairs, in this mode
	mode                       idMode
}

func (t *moduleTrace) op(at site) trace.OpID {
	in := at.instruction()
	comm, shapes := in.comm, at.comp.payload(in)
	key := opKey{
		in.action(), strings.Join(shapes, ";"), in.attr("dimensions"), comm.kind, in.reduction(), comm.ids, comm.mode,
	}
	id, ok := t.ops[key]
	if ok {
		return id
	}
	op := trace.Op{Name: key.action, Kind: key.kind, Reduce: key.reduce, Pairs: comm.pairs}
	for _, shape := range shapes {
		dtype, dims := firstArray(shape)
		op.Tensors = append(op.Tensors, trace.Tensor{DType: dtype, Shape: dims})
	}
	if key.dimensions != "" {
		op.Attrs = "dimensions=" + strings.Join(strings.Fields(key.dimensions), "")
	}
	t.ops[key] = t.AddOp(op)
	return t.ops[key]
}

func (t *moduleTrace) group(g *deviceGroups) trace.GroupID {
	id, ok := t.groups[g]
	if !ok {
		id = t.AddGroup(trace.Group{Name: text.Lists(g.parts, 120), Key: string(g.digest[:])})
		t.groups[g] = id
	}
	return id
}
