package dot

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// drawingID names the graphs that Write draws.
const drawingID = "lockstep"

// Write draws a graph with each wave in a row. What it writes reads back as the
// same program, but for scopes: DOT cannot hold them, so it carries a doubt in
// their place.
func Write(w io.Writer, g *graph.Graph, waves [][]graph.NodeID) error {
	d := &drawing{Writer: bufio.NewWriter(w), g: g, steps: tags{}, outputs: tags{}, notes: tags{}}
	d.printf("digraph %s {\n  node [shape=box];\n", drawingID)
	d.header()
	for id := range graph.NodeID(g.Len()) { // in order, on which batches depend
		d.node(id)
	}
	for to := range graph.NodeID(g.Len()) {
		d.edges(to)
	}
	for _, wave := range waves {
		d.printf("  {rank=same;")
		for _, id := range wave {
			d.printf(" n%d;", id)
		}
		d.printf("}\n")
	}
	d.printf("}\n")
	return d.Flush()
}

type drawing struct {
	*bufio.Writer         // keeps its first error for Flush
	g                     *graph.Graph
	groups                []string
	steps, outputs, notes tags
}

// tags lists the steps, outputs or notes that name each node.
type tags map[graph.NodeID][]int

func (t tags) add(tag int, nodes []graph.NodeID) {
	for _, id := range nodes {
		t[id] = append(t[id], tag)
	}
}

func (d *drawing) printf(layout string, args ...any) { _, _ = fmt.Fprintf(d, layout, args...) }

func (d *drawing) header() {
	set := func(key, value string) { d.printf("  %s=%s;\n", quote(key), quote(value)) }
	for _, f := range flags(new(d.g.Traits())) {
		if *f.value {
			set(f.name, "true")
		}
	}
	taken := map[string]bool{}
	for i, group := range d.g.Groups() {
		name := group.Name
		for taken[name] { // groups with one name stay apart
			name += "#" + strconv.Itoa(i)
		}
		taken[name], d.groups = true, append(d.groups, name)
		set(groupPrefix+name, joinLists(group.Communicators()...))
		if group.Independent {
			set(alonePrefix+name, "true")
		}
		if group.ReusesKeys {
			set(reusesPrefix+name, "true")
		}
	}
	for i, step := range d.g.Steps() {
		set(stepPrefix+strconv.Itoa(i), step.Name)
		d.steps.add(i, step.Targets)
	}
	for i, output := range d.g.Outputs() {
		set(outputPrefix+strconv.Itoa(i), output.Name)
		d.outputs.add(i, output.Targets)
	}
	setNote := func(tag string, note graph.Note) {
		frozen := report.Command.Freeze(note)
		set(notePrefix+tag, noteKinds[note.Kind]+": "+frozen.Text)
		if note.Cause != nil || note.Code != "" {
			set(codePrefix+tag, frozen.Code)
		}
	}
	for i, note := range d.g.Notes() {
		setNote(strconv.Itoa(i), note)
		d.notes.add(i, note.Nodes)
	}
	if len(d.g.Scopes()) > 1 {
		setNote("scopes", finding.AsNote(finding.DrawingIsFlat{}))
	}
}

func joinLists(lists ...[]int) string {
	var b []byte
	for i, list := range lists {
		if i > 0 {
			b = append(b, "; "...)
		}
		for j, n := range list {
			if j > 0 {
				b = append(b, ',')
			}
			b = strconv.AppendInt(b, int64(n), 10)
		}
	}
	return string(b)
}

// set writes an attribute after the first, even if it is empty.
func (d *drawing) set(key, value string) { d.printf(", %s=%s", key, quote(value)) }

func (d *drawing) optional(key, value string) {
	if value != "" {
		d.set(key, value)
	}
}

// label makes one line of a label, in which Graphviz would expand entities.
func label(s string) string {
	quoted := quote(strings.ReplaceAll(text.Name(s), "&", "&amp;"))
	return quoted[1 : len(quoted)-1]
}

func (d *drawing) node(id graph.NodeID) {
	n, op := d.g.Node(id), d.g.Op(id)
	ranked := !d.g.Traits().SPMD && n.Rank != graph.NoRank
	detail := n.Type
	if detail == "" {
		detail = op.Kind.String()
	}
	if ranked {
		detail += fmt.Sprint(", rank ", n.Rank)
	}
	d.printf(`  n%d [label="%s\n%s"`, id, label(n.Name), label(detail))
	d.set("name", n.Name)
	d.optional("type", n.Type)
	if ranked {
		d.set("rank", strconv.Itoa(n.Rank))
	}
	if op.Kind != graph.Compute {
		n.DType, n.Shape = op.DType, op.Shape
		d.op(op)
	}
	d.optional("dtype", string(n.DType))
	if n.Shape != nil {
		d.set("dims", n.Shape.String())
	}
	if n.HasCost {
		d.set("cost_us", strconv.FormatFloat(float64(n.Cost)/1e3, 'f', -1, 64))
	}
	d.optional("source", n.Source)
	d.optional("steps", joinLists(d.steps[id]))
	d.optional("fetches", joinLists(d.outputs[id]))
	d.optional("notes", joinLists(d.notes[id]))
	if n.Effect {
		d.set("effect", "true")
	}
	if n.Feed {
		d.set("feed", "true")
	}
	if n.Implicit {
		d.printf(", implicit=true, color=gray, fontcolor=gray")
	}
	d.printf("];\n")
}

func (d *drawing) op(op graph.Op) {
	d.printf(", style=filled, fillcolor=lightblue, op=%v", op.Kind)
	d.set("group", d.groups[op.Group])
	d.set("key", op.Key)
	d.optional("reduce", string(op.Reduce))
	d.optional("attrs", op.Attrs)
	switch {
	case op.Pairs != nil:
		lists := make([][]int, len(op.Pairs))
		for i := range op.Pairs {
			lists[i] = op.Pairs[i][:]
		}
		d.set("pairs", joinLists(lists...))
	case op.Kind.PointToPoint():
		d.set("peer", strconv.Itoa(op.Peer))
	case !op.Kind.Rooted():
	case op.Root == graph.NoRank:
		d.set("root", "?")
	case op.Root == graph.OtherRank:
		d.set("root", "other")
	default:
		d.set("root", strconv.Itoa(op.Root))
	}
	if op.Batch != 0 {
		d.set("batch", strconv.Itoa(op.Batch))
	}
	if op.Async {
		d.set("async", "true")
	}
	if s := op.Splits; s != nil {
		d.counts("send_counts", s.Send)
		d.counts("recv_counts", s.Recv)
	}
	if c := op.Call; c != nil {
		d.optional("operand", c.Operand)
		d.optional("thread", c.Thread)
		d.optional("stream", c.Stream)
		d.optional("stack", strings.Join(c.Stack, "\n"))
	}
}

func (d *drawing) counts(key string, list []int64) {
	if list != nil {
		d.set(key, tensor.Shape(list).String())
	}
}

func (d *drawing) edges(to graph.NodeID) {
	waited := map[graph.NodeID]bool{}
	for from, kind := range d.g.Inputs(to) {
		style := ""
		switch {
		case kind == graph.Control:
			style = " [kind=control, style=dashed]"
		case kind == graph.Recorded:
			style = " [kind=recorded, style=dotted]"
		case kind == graph.Weak:
			style = " [kind=weak, style=dotted, color=gray]"
		case d.g.Awaits(to, from) && !waited[from]:
			style, waited[from] = " [kind=wait, style=bold]", true
		}
		d.printf("  n%d -> n%d%s;\n", from, to, style)
	}
}
