package joblog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

func (f *fingerprint) asOp() trace.Op {
	op, _ := torchOp(f.op)
	if f.shape != nil {
		op.Tensors = []trace.Tensor{{DType: f.dtype, Shape: f.shape}}
	}
	return op
}

// A claim is a call that an event ascribes to a rank.
type claim struct {
	*event
	*fingerprint
	rank   int
	frames *stack
}

// lastAnnounced returns each rank's last call, if those have one number and differ, so that their check must fail.
// No line names its group, so it returns none if there is a sign of a second.
func (b *builder) lastAnnounced() (claims []claim) {
	last, differ := map[int]claim{}, false
	for e, a := range records[*announcement](b.events) {
		if old, ok := last[e.rank]; a.slot != e.rank || a.seq < 0 || ok && a.seq <= old.seq {
			return nil
		}
		last[e.rank] = claim{e, &a.fingerprint, e.rank, nil}
	}
	for _, rank := range slices.Sorted(maps.Keys(last)) {
		c := last[rank]
		if claims = append(claims, c); c.seq != claims[0].seq {
			return nil
		}
		differ = differ || c.op != claims[0].op || c.shape != nil && claims[0].shape != nil &&
			(c.dtype != claims[0].dtype || !slices.Equal(c.shape, claims[0].shape))
	}
	if !differ {
		return nil
	}
	return claims
}

// addChecks makes traces of the calls that DETAIL found to differ. They met in its check, whatever their numbers.
func (b *builder) addChecks() {
	var claims []claim
	g, spoke, inWorld := b.newGlimpse(), map[int]bool{}, true
	group := g.group(unnamed)
	for e, m := range records[*mismatch](b.events) {
		if !spoke[e.rank] {
			spoke[e.rank], inWorld = true, inWorld && e.rank == m.own.slot
			claims = append(claims, claim{e, &m.own, e.rank, m.frames})
			group.seat(m.own.slot, e.rank)
			b.addWait(e, m.text, m.frames, true)
		}
	}
	for e, m := range records[*mismatch](b.events) {
		if m.peer != nil && inWorld && !spoke[m.peer.slot] {
			spoke[m.peer.slot], claims = true, append(claims, claim{e, m.peer, m.peer.slot, nil})
		}
	}
	if claims == nil {
		claims = b.lastAnnounced()
	}
	differ := func(same func(a, b *fingerprint) bool) bool {
		return slices.ContainsFunc(claims, func(c claim) bool { return !same(c.fingerprint, claims[0].fingerprint) })
	}
	// Package trace compares sizes, where DETAIL compares shapes and numbers too.
	numbers := differ(func(a, b *fingerprint) bool { return a.seq == b.seq })
	shapes := differ(func(a, b *fingerprint) bool {
		m, _ := a.shape.Count()
		n, _ := b.shape.Count()
		return a.op != b.op || m != n || slices.Equal(a.shape, b.shape)
	})
	for _, c := range claims {
		op := c.asOp()
		if numbers {
			op.Attrs = fmt.Sprint("number ", c.seq)
		} else if shapes {
			op.Attrs = "shape " + c.shape.String()
		}
		g.addCall(c.rank, group, c.event, claims[0].seq, op, c.frames)
	}
	b.Checks = g.finish(finding.DebugDetail)
	for range records[garbledCheck](b.events) {
		if claims == nil {
			b.Checks.Notes = []finding.Cause{finding.CheckFailed{}}
		}
	}
}

// addBarriers makes traces of a call that DETAIL found some ranks not to reach.
func (b *builder) addBarriers() {
	g, inWorld := b.newGlimpse(), true
	calls, absent := map[int]*event{}, map[int]*event{}
	call := &fingerprint{op: "BARRIER", seq: 0}
	for e, r := range records[*barrier](b.events) {
		b.addWait(e, r.text, r.frames, false) // it fails at once if a peer has died
		inWorld = inWorld && e.rank == r.slot
		if calls[e.rank] == nil || r.frames != nil {
			calls[e.rank] = e
		}
		for _, rank := range r.absent {
			absent[rank] = e
		}
		if r.call != nil {
			call = r.call
		} else if name := r.frames.call(); name != "" && call.op == "BARRIER" {
			call = &fingerprint{op: name}
		}
	}
	op, _ := torchOp(call.op)
	if len(absent) == 0 || !inWorld || op.Kind.PointToPoint() {
		return
	}
	group, seq := g.group(unnamed), max(call.seq, 1)
	for rank, e := range calls {
		c, t := g.addCall(rank, group, e, seq, op, nil), g.traces[rank]
		origin := trace.Origin{Source: e.record.(*barrier).frames.origin().Source}
		if call.seq < 1 { // the number is made up
			origin.Label = op.Name
		}
		c.Origin = t.AddOrigin(origin)
	}
	for rank, e := range absent {
		if calls[rank] == nil {
			g.count(rank, group, e, seq-1, seq-1)
		} else if calls[rank].record.(*barrier).absent == nil { // it came too late
			delete(g.traces, rank)
			delete(g.uses, use{rank, group})
			delete(g.groupOf, rank)
			g.count(rank, group, e, seq-1, seq-1)
		}
	}
	g.notes = []finding.Cause{finding.RanksNumbered{By: finding.ByGroupRank}}
	b.Barriers = g.finish(finding.DebugDetail)
}
