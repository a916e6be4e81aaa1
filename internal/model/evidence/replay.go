package evidence

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// runAhead is how many calls a rank is taken to make, at most, once one of them is stuck.
const runAhead = 64

// replay marks the calls that can have finished. Each rank runs its launches one after another.
//
// Ranks that take two communicators in different orders then wait for each other. Real GPUs
// often get past that. So it counts as a hang only if the job is not known to have gone on,
// and the ranks stopped soon after the first such place.
func replay(players []*player, wentOn bool) {
	for moved := true; moved; {
		moved = false
		for _, p := range players {
			moved = p.advance() || moved
		}
	}
	wentOn = wentOn || slices.ContainsFunc(players, func(p *player) bool { return p.pairedAhead() > runAhead })
	for _, p := range players {
		for id := range trace.GroupID(len(p.Groups)) {
			p.trace.Group(id).Independent = wentOn
		}
		for i, at := range p.positions {
			if i < p.next || at.n <= at.shortest && (wentOn || at.waiting[at.n] == at.parties) {
				p.trace.Calls[i].State = trace.Finished
			}
		}
	}
}

// advance takes a rank past each launch that all its partners have reached, and reports whether it got further.
func (p *player) advance() (moved bool) {
	calls := p.trace.Calls
	for p.next < len(calls) {
		for p.reached == p.next || p.reached < len(calls) && calls[p.reached].Batched {
			at := p.positions[p.reached]
			if at.waiting == nil {
				at.waiting = map[int]int{}
			}
			at.waiting[at.n]++
			p.reached, moved = p.reached+1, true
		}
		if at := p.positions[p.next]; at.waiting[at.n] < at.parties {
			break
		}
		p.next, moved = p.next+1, true
	}
	return moved
}

// pairedAhead counts the calls that a rank has not got past, though all their members have made them.
func (p *player) pairedAhead() (n int) {
	for _, at := range p.positions[p.next:] {
		if at.n <= at.shortest {
			n++
		}
	}
	return n
}
