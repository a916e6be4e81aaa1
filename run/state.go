package run

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A seat is one rank's side of a sequence in which ops pair by position: a
// group's collectives (From and To are -1), or its transfers between two ranks.
type seat struct {
	Group, From, To int
	Rank            int
	Receives        bool
}

// taken is an op's place in a seat.
type taken struct {
	seat
	count    *int
	position int
}

func (j *Job) seat(o *op) {
	rank := o.node.Rank
	add := func(s seat) {
		if j.seats[s] == nil {
			j.seats[s] = new(int)
		}
		o.seats = append(o.seats, taken{seat: s, count: j.seats[s]})
	}
	if !o.transfers() {
		add(seat{o.Group, -1, -1, rank, false})
	}
	if o.To >= 0 {
		add(seat{o.Group, rank, o.To, rank, false})
	}
	if o.From >= 0 {
		add(seat{o.Group, o.From, rank, rank, true})
	}
}

// A state is where a rank stands. It is all that a rank publishes on a stall.
type state struct {
	Rank    int
	Heads   []head
	Reached []reached
	Doing   string // what it does besides waiting in ops
}

// A head is an op that heads its lane.
type head struct {
	Seat      seat
	Position  int
	Label     string
	Signature string // what must agree with the ops that it meets
}

type reached struct {
	Seat  seat
	Count int
}

// states returns the state of each local rank.
func (j *Job) states() []state {
	if j.plan == nil {
		return nil
	}
	states, of := make([]state, len(j.plan.Local)), map[int]*state{}
	for i, rank := range j.plan.Local {
		states[i].Rank, of[rank] = rank, &states[i]
	}
	for s, count := range j.seats {
		of[s.Rank].Reached = append(of[s.Rank].Reached, reached{s, *count})
	}
	idle := "has finished " + text.Count(j.report.Steps, "step")
	if j.engine == nil {
		idle = "is still starting its backend"
	} else if s := j.loop.step; s != nil {
		idle = "has finished its part of the step"
		s.describe(of)
	}
	for rank, stream := range j.loop.streams {
		if stream.queue.Len() > 0 && rank != graph.NoRank {
			of[rank].Doing = "is computing " + text.Name((*stream.queue.At(0)).Name)
		}
	}
	for i := range states {
		if s := &states[i]; s.Doing == "" && len(s.Heads) == 0 {
			s.Doing = idle
		}
	}
	return states
}

func (s *step) describe(of map[int]*state) {
	for _, lane := range s.lanes {
		if lane.left == len(lane.queue) {
			continue
		}
		for _, o := range lane.queue[lane.left].ops {
			for _, t := range o.seats {
				of[lane.Rank].Heads = append(of[lane.Rank].Heads, head{t.seat, t.position, label(o.node.Name, o.Key), o.signature()})
			}
		}
	}
	for i := range s.nodes {
		n := s.nodes[i].Node
		for _, next := range n.Next {
			blocked := s.nodes[next].Node
			if state := of[blocked.Rank]; state != nil && state.Doing == "" && len(state.Heads) == 0 && s.pending[next] > 0 && s.unfinished(i) {
				state.Doing = fmt.Sprintf("cannot start %s before %s", text.Name(blocked.Name), text.Name(n.Name))
			}
		}
	}
}

// unfinished reports whether a node has not started, or is an op still in its lane.
func (s *step) unfinished(id int) bool {
	n := s.nodes[id].Node // not the whole node, whose call a kernel may be writing
	return s.pending[id] > 0 || n.Launch >= 0 && !s.launches[n.Launch].finished
}

func label(name, key string) string {
	if key == name || key == "" {
		return text.Name(name)
	}
	return fmt.Sprintf("%s (key %s)", text.Name(name), text.Name(key))
}

func (o *op) signature() string {
	s := fmt.Sprintf("%d %v", o.count, o.dtype)
	switch {
	case o.Kind == graph.Barrier:
		return "barrier"
	case o.transfers():
		return "transfer of " + s
	case runplan.Reduces(o.Kind):
		s += ", " + text.Name(string(o.Reduce))
	}
	if o.Kind.Rooted() {
		s += fmt.Sprint(", root ", o.Root)
	}
	return o.Kind.String() + " of " + s
}
