package hlo

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A moduleTrace is what one process's module launches, for package trace to compare.
type moduleTrace struct {
	*trace.Trace
	module *module
	// choices holds the loops and conditionals that communicate, in the order of the trace.
	choices []*instruction

	added  additions
	groups map[*deviceGroups]trace.GroupID
	calls  map[*instruction]trace.Call // so that the copies of a computation share their ops
}

// newTrace lists what a module launches, in the order of its text once edges are added.
func newTrace(c compiled, added additions) *moduleTrace {
	t := &moduleTrace{
		Trace:  &trace.Trace{Rank: c.rank, File: c.module.file.Name, Text: true, Limits: trace.Limits{Compiled: true}},
		module: c.module, added: added,
		groups: map[*deviceGroups]trace.GroupID{}, calls: map[*instruction]trace.Call{},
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
	op := trace.Op{Name: in.action(), Kind: in.comm.kind, Reduce: in.reduction(), Pairs: in.comm.pairs}
	for _, shape := range at.comp.payload(in) {
		dtype, dims := firstArray(shape)
		op.Tensors = append(op.Tensors, trace.Tensor{DType: dtype, Shape: dims})
	}
	if dims := in.attr("dimensions"); dims != "" {
		op.Attrs = "dimensions=" + strings.Join(strings.Fields(dims), "")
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
		Group: t.group(in.comm.groups), Op: t.AddOp(op), Origin: t.AddOrigin(origin), Place: int32(at.line()),
	}
	t.calls[in] = call
	return call
}

func (t *moduleTrace) group(g *deviceGroups) trace.GroupID {
	id, ok := t.groups[g]
	if !ok {
		id = t.AddGroup(trace.Group{Name: text.Lists(g.parts, 120), Key: string(g.digest[:])})
		t.groups[g] = id
	}
	return id
}
