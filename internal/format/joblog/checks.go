package joblog

import (
	"cmp"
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
	g, spoke, atLeast, mixed := b.newGlimpse(), map[int]*fingerprint{}, 0, false
	for e, m := range records[*mismatch](b.events) {
		if old := spoke[e.rank]; old != nil {
			// Where lines give no rank, the members of several groups pass for one another.
			mixed = mixed || e.guessed && !old.equals(&m.own)
			continue
		}
		spoke[e.rank], claims = &m.own, append(claims, claim{e, &m.own, e.rank, m.frames})
		b.addWait(e, m.text, m.frames, true)
		if m.peer != nil {
			atLeast = max(atLeast, m.peer.slot+1)
		}
	}
	if claims == nil {
		claims = b.lastAnnounced()
	}
	parties := g.parties(claims, atLeast)
	for _, p := range parties {
		g.addHearsay(p, spoke)
		p.mixed = p.mixed || mixed
		g.addClaims(p.claims, g.groupFor(p, parties))
	}
	b.Checks = g.finish(finding.DebugDetail)
	for range records[garbledCheck](b.events) {
		if claims == nil {
			b.Checks.Notes = []finding.Cause{finding.CheckFailed{}}
		}
	}
}

// addHearsay adds what a party's errors say of the members that printed none. Each names the first
// member that differs from its own rank, so those before that one agree with it.
func (g *glimpse) addHearsay(p *party, spoke map[int]*fingerprint) {
	next := 0 // the slots before it are done
	for _, c := range p.claims {
		m, ok := c.record.(*mismatch)
		if !ok || m.peer == nil {
			continue
		}
		add := func(slot int, f *fingerprint) {
			if rank, known := p.rankAt(slot); known && spoke[rank] == nil {
				spoke[rank], p.claims = f, append(p.claims, claim{c.event, f, rank, nil})
				g.meshed = g.meshed || rank != slot
			}
		}
		for add(m.peer.slot, m.peer); next < m.peer.slot; next++ {
			add(next, &m.own)
		}
	}
}

func (f *fingerprint) equals(other *fingerprint) bool {
	return f.seq == other.seq && f.op == other.op && f.dtype == other.dtype && slices.Equal(f.shape, other.shape)
}

// addClaims adds the calls that met in one check.
func (g *glimpse) addClaims(claims []claim, group *seenGroup) {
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
}

// addBarriers makes traces of the calls that DETAIL found some ranks not to reach.
func (b *builder) addBarriers() {
	var claims []claim
	g, index, atLeast, ofRank := b.newGlimpse(), map[int]int{}, 0, map[int][]*event{}
	for e, r := range records[*barrier](b.events) {
		b.addWait(e, r.text, r.frames, false) // it fails at once if a peer has died
		c := claim{e, &fingerprint{slot: r.slot, seq: cmp.Or(r.call, &fingerprint{}).seq}, e.rank, r.frames}
		if i, again := index[e.rank]; !again {
			index[e.rank], claims = len(claims), append(claims, c)
		} else if r.frames != nil {
			claims[i] = c
		}
		ofRank[e.rank], atLeast = append(ofRank[e.rank], e), max(atLeast, slices.Max(append(r.absent, 0))+1)
	}
	parties := g.parties(claims, atLeast)
	for _, p := range parties {
		var events []*event
		for _, c := range p.claims {
			events = append(events, ofRank[c.rank]...)
		}
		g.addBarrier(p, g.groupFor(p, parties), events)
	}
	b.Barriers = g.finish(finding.DebugDetail)
}

// addBarrier adds the call of one party, if its errors say who was absent.
func (g *glimpse) addBarrier(p *party, group *seenGroup, events []*event) {
	absent, call := map[int]*event{}, &fingerprint{op: "BARRIER", seq: 0}
	for e, r := range records[*barrier](events) {
		for _, slot := range r.absent {
			if rank, known := p.rankAt(slot); known && slot != r.slot {
				absent[rank], g.meshed = e, g.meshed || rank != slot
			}
		}
		if r.call != nil {
			call = r.call
		} else if name := r.frames.call(); name != "" && call.op == "BARRIER" {
			call = &fingerprint{op: name}
		}
	}
	op, _ := torchOp(call.op)
	if len(absent) == 0 || op.Kind.PointToPoint() {
		return
	}
	seq := max(call.seq, 1)
	for _, c := range p.claims {
		if absent[c.rank] != nil { // it came too late
			continue
		}
		origin := trace.Origin{Source: c.frames.origin().Source}
		if call.seq < 1 { // the number is made up
			origin.Label = op.Name
		}
		added := g.addCall(c.rank, group, c.event, seq, op, nil)
		added.Origin = g.traces[c.rank].AddOrigin(origin)
	}
	for rank, e := range absent {
		g.count(rank, group, e, seq-1, seq-1)
	}
	if !g.meshed {
		g.notes = []finding.Cause{finding.RanksNumbered{By: finding.ByGroupRank}}
	}
}
