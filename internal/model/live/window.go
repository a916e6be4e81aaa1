package live

import (
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A Case is some calls of a job, and what else has been found. Package schedule gives the verdict on its graph.
type Case struct {
	// Fault is set if something is known to be wrong.
	Fault bool

	fallback finding.Cause // if not nil, it is the fault, unless the traces show a more telling one
	traces   []*trace.Trace
	hangs    bool
	causes   []finding.Cause
}

// CaseOf returns a case that has no calls.
func CaseOf(causes ...finding.Cause) *Case { return &Case{causes: causes} }

// Without takes some causes out of the case, and returns it.
func (c *Case) Without(omit func(finding.Cause) bool) *Case {
	c.causes = slices.DeleteFunc(c.causes, omit)
	return c
}

// Align adds the case to a graph, and uses it up.
func (c *Case) Align(b *graph.Builder, notes trace.Notes, skipShapes bool) {
	b.SetTraits(graph.Traits{Prefix: true})
	kept := &filter{Notes: notes, hangs: c.hangs}
	if len(c.traces) > 0 {
		job := trace.Job{Source: finding.Records, Traces: c.traces, SkipShapes: skipShapes}
		job.Align(b, kept)
	}
	if c.fallback != nil && !kept.fault {
		notes.Add(c.fallback)
	}
	for _, cause := range c.causes {
		notes.Add(cause)
	}
}

// A filter drops the doubts that come only from a case holding few of the ranks, and few of their calls.
type filter struct {
	trace.Notes
	hangs, fault bool
}

func (f *filter) Add(c finding.Cause, nodes ...graph.NodeID) {
	if kind := c.Class().Kind; kind != finding.Doubt && (f.hangs || !finding.IsHang(c)) {
		f.fault = f.fault || kind > finding.Doubt
		f.Notes.Add(c, nodes...)
	}
}

// An extent says which calls a window holds.
type extent bool

const (
	onlyCited    extent = false
	wholeHistory extent = true // and the matched calls that all members still hold
)

// window turns calls into traces.
func (job *job) window(e extent) *Case {
	w := windowWriter{
		extent: e, start: map[*queue]int64{}, members: map[*queue][]int{}, origins: map[*Origin]trace.Origin{},
	}
	c, ranks := &Case{fallback: job.fallback}, job.sorted()
	for _, r := range ranks {
		for _, call := range r.recent {
			if c.hangs = c.hangs || call.blocking; call.seat != nil {
				w.noteStart(call.seat.queue)
			}
		}
	}
	w.hangs = c.hangs
	// Without a hang, a rank that has no call to show would seem to have skipped the others'.
	w.shown = map[int]bool{}
	for _, r := range ranks {
		w.shown[r.number] = job.watched(r.number) != nil && (w.hangs || slices.ContainsFunc(r.recent, w.holds))
	}
	for _, r := range ranks {
		if w.shown[r.number] {
			c.traces = append(c.traces, w.trace(r))
		}
	}
	return c
}

type windowWriter struct {
	extent
	hangs   bool
	start   map[*queue]int64 // the latest position that some member has forgotten
	shown   map[int]bool     // the ranks that get a trace
	members map[*queue][]int // those of each queue
	origins map[*Origin]trace.Origin
}

func (w *windowWriter) noteStart(q *queue) {
	if _, ok := w.start[q]; ok {
		return
	}
	w.start[q] = 0
	for _, s := range q.seats {
		if s != nil {
			w.start[q] = max(w.start[q], s.forgotten)
		}
	}
}

func (w *windowWriter) holds(c call) bool {
	if c.cited || w.extent == onlyCited || c.seat == nil {
		return c.cited
	}
	q := c.seat.queue
	if q.channel != nil && (q.quorum < 2 || q.loose) {
		return false
	}
	return !c.op.makes && c.isMatched() && c.seq > w.start[q] && (q.disputed == 0 || c.seq < q.disputed) &&
		(q.failed == 0 || c.seq < q.failed)
}

// membersOf returns those of a queue's group that have a trace.
func (w *windowWriter) membersOf(q *queue) []int {
	key := q.group.collectives
	if w.members[key] == nil {
		w.members[key] = slices.DeleteFunc(slices.Clone(q.group.Members), func(n int) bool { return !w.shown[n] })
	}
	return w.members[key]
}

func (w *windowWriter) trace(r *rank) *trace.Trace {
	t := &trace.Trace{Rank: r.number, File: r.File, Listed: map[string][]int{}}
	t.Limits.SwapsKnown, t.Limits.WaitsKnown = true, true
	type usedOp struct {
		*Op
		*queue
	}
	groups, ops, origins := map[string]trace.GroupID{}, map[usedOp]trace.OpID{}, map[*Origin]trace.OriginID{}
	previous := int64(-1)
	for _, c := range r.recent {
		if !w.holds(c) {
			continue
		}
		q := c.seat.queue
		name := q.name()
		if _, ok := groups[name]; !ok {
			// An order that finished is no fault, whatever another run might make of it.
			independent := !q.group.Streamed || !w.hangs
			groups[name] = t.AddGroup(trace.Group{
				Name: name, Description: q.group.Description, Independent: independent,
			})
			t.Listed[name] = w.membersOf(q)
		}
		if _, ok := ops[usedOp{c.op, q}]; !ok {
			ops[usedOp{c.op, q}] = t.AddOp(w.op(c))
		}
		if origins[c.origin] == 0 {
			if _, ok := w.origins[c.origin]; !ok {
				w.origins[c.origin] = c.origin.inTrace()
			}
			origins[c.origin] = t.AddOrigin(w.origins[c.origin])
		}
		out := trace.Call{
			Seq: shownSeq(c.seq), Group: groups[name], Op: ops[usedOp{c.op, q}], Origin: origins[c.origin],
			State: trace.Finished, Batched: c.batched && c.op.isTransfer() && previous == c.number-1,
		}
		if c.blocking {
			out.State = trace.Issued
		}
		t.Calls, previous = append(t.Calls, out), c.number
	}
	return t
}

// op counts slots among the members that have a trace.
func (w *windowWriter) op(c call) trace.Op {
	op, q := c.op.Op, c.seat.queue
	members := w.membersOf(q)
	slotOf := func(number int) trace.Slot { return trace.Slot(slices.Index(members, number)) }
	switch {
	case q.channel != nil:
		op.Self = slotOf(c.seat.rank.number)
		op.Peer = slotOf(q.members[0] + q.members[1] - c.seat.rank.number)
	case len(members) == len(q.members):
	case op.Kind.Rooted() && op.Root >= 0 && int(op.Root) < len(q.members):
		root := q.members[op.Root]
		if op.Root = slotOf(root); op.Root < 0 {
			op.Attrs += "root=" + strconv.Itoa(root)
		}
		fallthrough
	default:
		if c.op.splits {
			op.Splits, op.Tensors = [2][]int64{}, []trace.Tensor{{DType: c.op.dtype}}
		}
	}
	return op
}
