package trace

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// script makes a trace from calls such as "g 1 allreduce n=4 line=7", with ";" between
// them. That is a group, a number and a kind. The words that may follow are in option.
func script(rank int, limits Limits, calls string) *Trace {
	t := &Trace{Rank: rank, File: "rank" + strconv.Itoa(rank), Limits: limits}
	groups := map[string]GroupID{}
	for line := range strings.FieldsFuncSeq(calls, func(r rune) bool { return r == ';' }) {
		words := strings.Fields(line)
		if _, ok := groups[words[0]]; !ok {
			groups[words[0]] = t.AddGroup(Group{Name: words[0], World: words[0] == "world"})
		}
		seq, _ := strconv.Atoi(words[1])
		kind, _ := graph.ParseKind(words[2])
		c := Call{Group: groups[words[0]], Seq: int32(seq), State: Finished}
		op, origin := Op{Name: words[2], Kind: kind, Root: NoSlot, Self: Slot(rank)}, Origin{}
		for _, word := range words[3:] {
			option(word, &c, &op, &origin)
		}
		c.Op = t.AddOp(op)
		if origin.Stack != nil || origin.Label != "" || origin.Operand != "" {
			c.Origin = t.AddOrigin(origin)
		}
		t.Calls = append(t.Calls, c)
	}
	return t
}

func option(word string, c *Call, op *Op, origin *Origin) {
	key, value, _ := strings.Cut(word, "=")
	n, _ := strconv.Atoi(value)
	switch key {
	case "issued":
		c.State = Issued
	case "started":
		c.State = Started
	case "ended":
		c.State = Ended
	case "batched":
		c.Batched = true
	case "n":
		op.Tensors = append(op.Tensors, Tensor{DType: tensor.Float32, Shape: tensor.Shape{int64(n)}})
	case "reduce":
		op.Reduce = tensor.Reduction(value)
	case "root":
		op.Root = Slot(n)
	case "self":
		op.Self = Slot(n)
	case "peer":
		op.Peer = Slot(n)
	case "loop":
		op.Boundary = &finding.Boundary{Part: finding.Body}
		if value != "" {
			op.Boundary.Iterations = &n
		}
	case "line":
		origin.Stack = []Frame{{"helper", "helper"}, {word, word}}
	case "label":
		origin.Label = value
	case "operand":
		origin.Operand = value
	default:
		panic(word)
	}
}

// scripts makes the traces of ranks 0, 1 and so on.
func scripts(limits Limits, ranks ...string) (traces []*Trace) {
	for rank, calls := range ranks {
		traces = append(traces, script(rank, limits, calls))
	}
	return traces
}

type causes []finding.Cause

func (all *causes) Add(c finding.Cause, _ ...graph.NodeID) { *all = append(*all, c) }

// faults lists the codes of those that rule out "safe".
func (all causes) faults() string {
	var codes []string
	for _, c := range all {
		if c.Class().Kind >= finding.Doubt {
			codes = append(codes, c.Class().Code)
		}
	}
	return strings.Join(codes, " ")
}

func (all causes) suspects() (ranks []int) {
	for _, c := range all {
		if accuser, ok := c.(finding.Accuser); ok {
			for _, s := range accuser.Suspects() {
				ranks = append(ranks, s.Rank)
			}
		}
	}
	slices.Sort(ranks)
	return ranks
}

// only returns the one cause of a type.
func only[C finding.Cause](t *testing.T, all causes) (found C) {
	t.Helper()
	n := 0
	for _, c := range all {
		if c, ok := c.(C); ok {
			found = c
			n++
		}
	}
	if n != 1 {
		t.Fatalf("want one %T in %+v", found, all)
	}
	return found
}

// align returns the graph of a job without its notes, and the notes.
func align(t *testing.T, j Job) (*graph.Graph, causes) {
	t.Helper()
	var b graph.Builder
	var notes causes
	j.Align(&b, &notes)
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g, notes
}

func verdictOf(t *testing.T, g *graph.Graph) schedule.Verdict {
	t.Helper()
	report, err := schedule.Verify(g, schedule.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return report.Verdict
}
