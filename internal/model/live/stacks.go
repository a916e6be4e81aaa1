package live

import (
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A sighting is where a rank was seen. Its Stack is only spelled out if a finding shows it.
type sighting struct {
	finding.RankStack
	frames []Frame
}

// shownSeq makes a position fit a trace, even after a billion calls.
func shownSeq(seq int64) int32 { return int32((seq-1)%(1<<30) + 1) }

func callName(op *Op, seq int64) string {
	if op.makes {
		return op.Name
	}
	return op.Name + "#" + strconv.Itoa(int(shownSeq(seq)))
}

func (r *rank) node(c *call) finding.Node {
	o := c.origin
	return finding.Node{
		ID: graph.None, Rank: r.number, Name: callName(c.op, c.seq), Source: sourceOf(o.frames),
		Call: &graph.CallInfo{Operand: o.operand, Stack: lines(o.frames)},
	}
}

func (r *rank) at(frames []Frame) sighting {
	return sighting{finding.RankStack{Ranks: []int{r.number}, Host: r.Host}, frames}
}

func (r *rank) in(c *call) sighting {
	s := r.at(c.origin.frames)
	s.Handling = c.origin.handling
	if s.Call = callName(c.op, c.seq); c.step != NoStep {
		s.Step = new(int(c.step))
	}
	return s
}

func (e entry) sighting(seq int64) sighting {
	return e.seat.rank.in(&call{op: e.op, origin: e.origin, seq: seq, step: e.step})
}

// lastSeen returns where a rank ended, or where it stands, or else its latest call.
func (r *rank) lastSeen() sighting {
	switch {
	case r.ended != nil && !r.killed:
		s := r.at(ofProgram(r.ended.Frames))
		s.Ended = true
		return s
	case r.seenAt != nil:
		return r.at(ofProgram(r.seenAt))
	case len(r.recent) > 0:
		return r.in(&r.recent[len(r.recent)-1])
	}
	return r.at(nil)
}

func (s sighting) spelled() finding.RankStack {
	s.Stack = lines(s.frames)
	return s.RankStack
}

// fold joins the ranks that were seen at one place. The fewest come first.
func fold(all []sighting) (folded []sighting) {
	type key struct {
		place uint64
		call  string
		step  int
	}
	index := map[key]int{}
	for _, s := range all {
		k := key{hashFrames(s.frames), s.Call, NoStep}
		if s.Step != nil {
			k.step = *s.Step
		}
		if i, ok := index[k]; ok {
			folded[i].Ranks = append(folded[i].Ranks, s.Ranks...)
		} else {
			s.Ranks = slices.Clone(s.Ranks)
			index[k], folded = len(folded), append(folded, s)
		}
	}
	slices.SortStableFunc(folded, func(a, b sighting) int { return len(a.Ranks) - len(b.Ranks) })
	return folded
}

func spell(all []sighting) (stacks []finding.RankStack) {
	const most = 64
	for _, s := range all[:min(len(all), most)] {
		stacks = append(stacks, s.spelled())
	}
	return stacks
}

// A parting follows where the members of a queue last made a call from one place, in one step of their loop.
// A rank that skips a step goes on from the same lines, so its fault may show only when the loop ends.
type parting struct {
	last     entry
	lastSeq  int64
	apart    [2]entry // the first calls since then that differ
	apartSeq int64
}

func (p *parting) together(e entry, seq int64) { p.last, p.lastSeq, p.apartSeq = e, seq, 0 }

func (p *parting) maybeApart(entries []entry, seq int64) {
	first := entries[0]
	i := slices.IndexFunc(entries, func(e entry) bool {
		return e.origin.place != first.origin.place || e.step != first.step
	})
	switch {
	case i < 0:
		p.together(first, seq)
	case p.apartSeq == 0:
		p.apart, p.apartSeq = [2]entry{first, entries[i]}, seq
	}
}

func (q *queue) explain(sides []sighting) []finding.Cause { return q.parting.explain(q, sides) }

// explain returns the notes that go with a fault: its sides' stacks, and where they parted.
func (p parting) explain(q *queue, sides []sighting) []finding.Cause {
	sides = fold(sides)
	notes := []finding.Cause{finding.FaultStacks{Stacks: spell(sides)}}
	if p.apartSeq > 0 {
		sides = []sighting{p.apart[0].sighting(p.apartSeq), p.apart[1].sighting(p.apartSeq)}
	}
	if len(sides) < 2 || q.channel != nil {
		return notes
	}
	first := [2]sighting{sides[0], sides[len(sides)-1]}
	ours, theirs, _, forks := fork(first[0].frames, first[1].frames)
	stepsDiffer := first[0].Step != nil && first[1].Step != nil && *first[0].Step != *first[1].Step
	if !forks && !stepsDiffer && first[0].Ended == first[1].Ended {
		return notes
	}
	parted := finding.RanksParted{Group: q.label()}
	for i, f := range []Frame{ours, theirs} {
		parted.First[i] = first[i].RankStack
		if source := sourceOf(first[i].frames); forks && f.Role == User {
			parted.First[i].Stack = []string{f.String()}
		} else if source != "" {
			parted.First[i].Stack = []string{source}
		}
	}
	if p.lastSeq > 0 {
		parted.Last = new(p.last.sighting(p.lastSeq).RankStack)
		parted.Last.Ranks, parted.Last.Stack = q.members, []string{sourceOf(p.last.origin.frames)}
	}
	return append(notes, parted)
}
