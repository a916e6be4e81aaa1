package timing

import (
	"iter"
	"math"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// Proposals yields orders of the instances, as the place of each. Every one is
// faster than the one before if lanes were free to follow it, which added edges
// may not leave them; the caller must judge it with [Model.Follow].
//
// The first is a list schedule: whenever a lane frees, it takes the ready
// instance with the longest path after it. That goes wrong when a lane starts
// something that can wait just before urgent ones are ready. Further rounds try
// that instance behind all of them, and ahead of all of them: Carlier's branch
// and bound for one machine. Ties go by usual, the places in some other order.
func (m *Model) Proposals(usual []int32, rounds int) iter.Seq[[]int32] {
	return func(yield func([]int32) bool) {
		s := &search{
			m: m, usual: usual, tail: m.tails()[m.nodes:], held: make([]time.Duration, len(m.p.Instances)),
			rounds: rounds, best: Forever, yield: yield,
		}
		if m.paired != nil {
			s.usual = m.unpair(usual)
			s.yield = func(places []int32) bool { return yield(m.pair(places)) }
		}
		s.explore()
	}
}

// unpair gives each op its instance's place, with a send before its receive.
func (m *Model) unpair(places []int32) []int32 {
	byOp := make([]int32, len(m.paired.Ops))
	for i, op := range m.paired.Ops {
		byOp[i] = 2 * places[op.Instance]
		if m.p.Graph.Op(op.Node).Kind == graph.Recv {
			byOp[i]++
		}
	}
	return byOp
}

// pair gives each instance the place of its first op.
func (m *Model) pair(byOp []int32) []int32 {
	places := dag.Filled[int32](len(m.paired.Instances), math.MaxInt32)
	for i, op := range m.paired.Ops {
		places[op.Instance] = min(places[op.Instance], byOp[i])
	}
	return places
}

type search struct {
	m          *Model
	usual      []int32
	tail, held []time.Duration // as in chooser; a branch raises one of them
	rounds     int             // still to play
	best       time.Duration
	yield      func([]int32) bool
}

// A branch raises a limit, under which the step should take at least some time.
type branch struct {
	limit     *time.Duration
	to, least time.Duration
}

// explore recurses no deeper than there are rounds.
func (s *search) explore() {
	s.rounds--
	c := s.m.newChooser(s.usual, s.tail, s.held)
	c.play()
	if !c.Completed {
		return
	}
	if c.Time < s.best {
		s.best = c.Time
		if !s.yield(c.places()) {
			s.rounds = 0
		}
	}
	for _, b := range c.branches() {
		if was := *b.limit; s.rounds > 0 && b.least < s.best && b.to > was {
			*b.limit = b.to
			s.explore()
			*b.limit = was
		}
	}
}

// branches finds the instance that decides when the step ends, and the last less
// urgent one in the unbroken run ahead of it. It returns the two ways to take
// that one out of the run's midst, the more promising first.
func (c *chooser) branches() []branch {
	critical, latest := program.InstanceID(program.None), time.Duration(-1)
	for _, i := range c.started {
		if end := add(c.end(c.m.taskOf(i)), c.tail[i]); end >= latest {
			critical, latest = i, end
		}
	}
	since, work := Forever, time.Duration(0) // of the urgent instances
	for i := critical; i >= 0; i = c.ahead[i] {
		cost := c.m.cost[c.m.taskOf(i)]
		if c.tail[i] >= c.tail[critical] {
			since, work = min(since, c.since[i]), add(work, cost)
			continue
		}
		done, rest := add(since, work), add(work, c.tail[critical])
		behind := branch{&c.held[i], done, add(done, add(cost, c.tail[i]))}
		ahead := branch{&c.tail[i], rest, add(add(c.since[i], cost), rest)}
		if ahead.least < behind.least {
			return []branch{ahead, behind}
		}
		return []branch{behind, ahead}
	}
	return nil
}
