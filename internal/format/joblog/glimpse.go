package joblog

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A glimpse is what a log shows of the ranks' calls, on its way to traces.
type glimpse struct {
	*builder
	traces  map[int]*trace.Trace
	groups  map[string]*seenGroup
	uses    map[use]trace.GroupID
	groupOf map[int][]*seenGroup // by rank, and then by its number in that rank's trace
	first   map[int]finding.Node // each rank's first call
	notes   []finding.Cause
	// strides holds those of the groups that PyTorch 2.3 numbers, by that number. Meshed is set if any was relied on.
	strides map[string]int
	meshed  bool
}

type use struct {
	rank  int
	group *seenGroup
}

// A meeting is the calls that have one number in a group.
type meeting struct {
	group *seenGroup
	seq   int32
}

// A seenGroup is what all lines say of one group.
type seenGroup struct {
	trace.Group
	ranks     map[int]int // by slot
	nameless  bool
	transfers bool // its counters mix them with its collectives
}

// unnamed stands for the group of lines that name none.
const unnamed = "(unnamed)"

func (b *builder) newGlimpse() *glimpse {
	return &glimpse{
		builder: b, traces: map[int]*trace.Trace{}, groups: map[string]*seenGroup{}, uses: map[use]trace.GroupID{},
		groupOf: map[int][]*seenGroup{}, first: map[int]finding.Node{},
	}
}

// namelessGroup returns one that stands for the group of some lines that name none.
func (g *glimpse) namelessGroup(label string) *seenGroup {
	group := g.group(label)
	group.nameless = true
	return group
}

func (g *glimpse) group(name string) *seenGroup {
	if g.groups[name] == nil {
		g.groups[name] = &seenGroup{Group: trace.Group{Name: name, World: name == world}, ranks: map[int]int{}}
		g.names[name] = true
	}
	return g.groups[name]
}

// seat notes a rank's slot. If another has it too, several groups share the name, and cannot be compared.
func (sg *seenGroup) seat(slot, rank int) {
	if old, ok := sg.ranks[slot]; ok && old != rank {
		sg.Misnumbered = true
	}
	sg.ranks[slot] = rank
}

// looksLikeWorld reports whether several members are known, and each has its rank as its slot.
func (sg *seenGroup) looksLikeWorld() bool {
	for slot, rank := range sg.ranks {
		if slot != rank {
			return false
		}
	}
	return len(sg.ranks) > 1
}

// join returns a rank's trace, and the group's number in it.
func (g *glimpse) join(rank int, group *seenGroup, e *event) (*trace.Trace, trace.GroupID) {
	t := g.traces[rank]
	if t == nil {
		t = &trace.Trace{Rank: rank, File: e.log.name, Text: true, Limits: trace.Limits{FinishedLeftOut: true}}
		g.traces[rank] = t
	}
	if _, ok := g.uses[use{rank, group}]; !ok {
		g.uses[use{rank, group}], g.groupOf[rank] = t.AddGroup(trace.Group{}), append(g.groupOf[rank], group)
	}
	if e.guessed && g.notes == nil {
		g.notes = []finding.Cause{finding.RanksNumbered{By: finding.ByGroupRank}}
	}
	return t, g.uses[use{rank, group}]
}

// addCall adds one that is unfinished.
func (g *glimpse) addCall(rank int, group *seenGroup, e *event, seq int, op trace.Op, frames *stack) *trace.Call {
	t, id := g.join(rank, group, e)
	c := trace.Call{Seq: int32(max(seq, 0)), Group: id, Op: t.AddOp(op)}
	if t.File == e.log.name {
		c.Place = int32(min(e.line, math.MaxInt32))
	}
	source := frames.origin().Source
	if source != "" { // one call from each of two lines is no swap
		c.Origin = t.AddOrigin(trace.Origin{Source: source})
	}
	if t.Calls == nil {
		name := op.Name
		if seq >= 0 {
			name += fmt.Sprint("#", seq)
		}
		g.first[rank] = finding.Node{ID: graph.None, Rank: rank, Name: name, Place: e.place(), Source: source}
	}
	t.Calls = append(t.Calls, c)
	return &t.Calls[len(t.Calls)-1]
}

// count raises a rank's counters in a group.
func (g *glimpse) count(rank int, group *seenGroup, e *event, issued, finished int) {
	t, id := g.join(rank, group, e)
	old := cmp.Or(t.Group(id).Counters, &trace.Counters{})
	t.Group(id).Counters = &trace.Counters{
		Issued: max(old.Issued, int32(issued)), Finished: max(old.Finished, int32(finished)),
	}
}

func (g *glimpse) finish(source finding.Source) evidence.Traces {
	g.evenOutSizes()
	calls := 0
	for u, id := range g.uses {
		used := g.traces[u.rank].Group(id)
		counters := used.Counters
		if *used = u.group.Group; !u.group.transfers && !u.group.Misnumbered {
			used.Counters = counters
		}
		calls += len(g.traces[u.rank].Calls)
	}
	if g.meshed {
		g.notes = append(g.notes, finding.RanksNumbered{By: finding.ByMesh})
	}
	found := evidence.Traces{
		Job: trace.Job{Source: source, Size: g.Size, Given: g.given, Glimpsed: true}, Notes: g.notes,
		Uncompared: g.uncompared(),
	}
	if calls == 0 {
		return evidence.Traces{}
	}
	for _, rank := range slices.Sorted(maps.Keys(g.traces)) {
		found.Traces = append(found.Traces, g.traces[rank])
	}
	return found
}

// uncompared returns each rank's first call, where that is a collective in a group that cannot be compared.
func (g *glimpse) uncompared() map[int]finding.Side {
	calls := map[int]finding.Side{}
	for rank, first := range g.first {
		if t := g.traces[rank]; t != nil && len(t.Calls) > 0 && g.groupOf[rank][t.Calls[0].Group].Misnumbered {
			op := t.Op(t.Calls[0])
			values := finding.Values{Kind: op.Kind, Attrs: op.Attrs}
			if values.DType, values.Shape = op.Total(); !op.Kind.PointToPoint() {
				calls[rank] = finding.Side{Op: first, Values: values}
			}
		}
	}
	return calls
}

// evenOutSizes keeps a call whose size is not shown from passing for the odd one out among those whose
// sizes are. Where the kinds differ, all sizes are left out. Where only sizes do, that call is.
func (g *glimpse) evenOutSizes() {
	type sizes struct {
		first                      []trace.Tensor
		unknown, differ, kindsVary bool
		kind                       graph.Kind
	}
	all := map[meeting]*sizes{}
	for rank, t := range g.traces {
		for _, c := range t.Calls {
			op, at := t.Op(c), meeting{g.groupOf[rank][c.Group], c.Seq}
			if t.IsTransfer(c) { // its number may be that of a collective
				continue
			}
			if all[at] == nil {
				all[at] = &sizes{kind: op.Kind}
			}
			s := all[at]
			if s.first == nil {
				s.first = op.Tensors
			}
			s.kindsVary, s.unknown = s.kindsVary || op.Kind != s.kind, s.unknown || op.Tensors == nil && sizesAgree(*op)
			s.differ = s.differ || op.Tensors != nil && !reflect.DeepEqual(op.Tensors, s.first)
		}
	}
	for rank, t := range g.traces {
		t.Drop(func(_ int, c trace.Call) bool {
			group := g.groupOf[rank][c.Group]
			if group.Misnumbered || t.IsTransfer(c) {
				return false
			}
			s := all[meeting{group, c.Seq}]
			if s.unknown && s.kindsVary {
				t.Op(c).Tensors = nil
			}
			return s.differ && !s.kindsVary && t.Op(c).Tensors == nil
		})
	}
}

// torchOp returns the op that PyTorch calls by a name such as "_ALLGATHER_BASE". The kind of a batch is not known.
func torchOp(name string) (op trace.Op, known bool) {
	op = trace.Op{Type: name, Root: trace.NoSlot, Self: trace.NoSlot, Peer: trace.NoSlot}
	if op.Kind, op.Name = format.TorchOp(name); op.Kind == graph.Compute {
		op.Kind, op.Name = graph.Barrier, strings.ToLower(name)
		return op, false
	}
	return op, true
}

// sizesAgree reports whether all members of a call must pass as many elements.
func sizesAgree(op trace.Op) bool {
	return !slices.Contains([]graph.Kind{graph.AllToAll, graph.Gather, graph.Scatter, graph.Barrier}, op.Kind) &&
		!strings.Contains(op.Type, "COALESCED") && !strings.Contains(op.Type, "SPARSE")
}
