package program

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// NCCL runs a kernel for each communicator of a batch, and on one stream those take
// turns. Exclusive stands for any setup, so there a batch's ops on one group are a
// turn, which starts when the one before has met. Turns go in the order in which the
// batch first lists their groups, which NCCL's guide says all ranks must share.

// splitTurns makes each turn's ops adjacent, and fills turnOf if any batch has two turns.
func (p *Program) splitTurns() {
	if p.Model != Exclusive || !p.Batched {
		return
	}
	groupOf := func(op Op) graph.GroupID { return p.Graph.Op(op.Node).Group }
	turnOf, several := make([]OpID, len(p.Ops)), false
	// By group: the last batch that had it, counted from 1, and where that first lists it.
	seenIn, place := make([]int, len(p.Graph.Groups())), make([]int, len(p.Graph.Groups()))
	for launch, l := range p.Launches {
		ops := p.Ops[l.First:l.End]
		for i, op := range ops {
			if g := groupOf(op); seenIn[g] != launch+1 {
				seenIn[g], place[g] = launch+1, i
			}
		}
		slices.SortStableFunc(ops, func(a, b Op) int { return cmp.Compare(place[groupOf(a)], place[groupOf(b)]) })
		for op, turn := l.First, l.First; op < l.End; op++ {
			if groupOf(p.Ops[op]) != groupOf(p.Ops[turn]) {
				turn, several = op, true
			}
			turnOf[op] = turn
		}
	}
	if several {
		p.turnOf = turnOf
	}
}

// TakesTurns reports whether any batch has more than one turn.
func (p *Program) TakesTurns() bool { return p.turnOf != nil }

// TurnOf returns the first op of an op's turn. Most launches have only one turn.
func (p *Program) TurnOf(op OpID) OpID {
	if p.turnOf == nil {
		return p.LaunchFor(op).First
	}
	return p.turnOf[op]
}

// TurnEnd returns the op after the last of the turn that starts at first.
func (p *Program) TurnEnd(first OpID) OpID {
	end := p.LaunchFor(first).End
	if p.turnOf == nil {
		return end
	}
	next := first + 1
	for next < end && p.turnOf[next] == first {
		next++
	}
	return next
}

// TurnEdges calls waits with each op that is not in its batch's first turn, and the first op
// of its own. It calls lets with each op that is not in the last turn, and the first op of the next.
func (p *Program) TurnEdges(launch LaunchID, waits, lets func(op, turn OpID)) {
	l := p.Launches[launch]
	for turn := l.First; p.turnOf != nil && turn < l.End; {
		next := p.TurnEnd(turn)
		for op := turn; op < next; op++ {
			if turn > l.First {
				waits(op, turn)
			}
			if next < l.End {
				lets(op, next)
			}
		}
		turn = next
	}
}
