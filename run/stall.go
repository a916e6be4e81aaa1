package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/dag"
	"github.com/lockstep-sched/lockstep/internal/runplan"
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

// A stall is the states of all ranks that gave one, indexed.
type stall struct {
	*Job
	reached map[seat]int
	heads   map[seatAt]head
	waits   [][2]int32 // between ranks
}

type seatAt struct {
	seat
	position int
}

// explain turns the ranks' states into the account of a hang.
func (j *Job) explain(states []state, silent []int) error {
	s := &stall{Job: j, reached: map[seat]int{}, heads: map[seatAt]head{}}
	for _, state := range states {
		for _, r := range state.Reached {
			s.reached[r.Seat] = r.Count
		}
		for _, h := range state.Heads {
			s.heads[seatAt{h.Seat, h.Position}] = h
		}
	}
	var lines folded
	for _, state := range states {
		var said []string
		for _, h := range state.Heads {
			if wait := s.wait(h); wait != "" {
				said = append(said, wait)
			}
		}
		if len(said) == 0 && len(state.Heads) > 0 {
			said = append(said, "in "+state.Heads[0].Label+", which has met but not finished")
		}
		for _, wait := range said {
			lines.add(j.rank(state.Rank), "waits "+wait)
		}
		if state.Doing != "" {
			lines.add(j.rank(state.Rank), state.Doing)
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "no progress within %v%s", j.opts.Timeout, lines.String())
	if len(silent) > 0 {
		fmt.Fprintf(&b, "\nNo word from %s, which may have been killed, or be frozen or cut off.", text.Ranks(silent))
	} else if cycle := s.cycle(); cycle != "" {
		fmt.Fprintf(&b, "\nThe waits form a cycle: %s.", cycle)
	}
	return fmt.Errorf("%w: %s", ErrHang, b.String())
}

// wait says what holds up an op, or nothing if it has met its like.
func (s *stall) wait(h head) string {
	others := s.plan.Groups[h.Seat.Group].Ranks
	if h.Seat.Receives {
		others = []int{h.Seat.From}
	} else if h.Seat.To >= 0 {
		others = []int{h.Seat.To}
	}
	var absent, differ []int
	var rival head
	for _, rank := range others {
		theirs := h.Seat
		theirs.Rank, theirs.Receives = rank, h.Seat.From >= 0 && !h.Seat.Receives
		other, there := s.heads[seatAt{theirs, h.Position}]
		switch {
		case s.reached[theirs] < h.Position:
			if absent = append(absent, s.rank(rank)); len(absent) <= mostLines {
				s.waits = append(s.waits, [2]int32{int32(h.Seat.Rank), int32(rank)})
			}
		case there && other.Signature != h.Signature && (differ == nil || other.Label == rival.Label):
			differ, rival = append(differ, s.rank(rank)), other
		}
	}
	switch {
	case differ != nil:
		return fmt.Sprintf("in %s [%s], which faces %s [%s] on %s", h.Label, h.Signature, rival.Label, rival.Signature, text.Ranks(differ))
	case absent != nil:
		return fmt.Sprintf("in %s, on group %s, for %s", h.Label, text.Name(s.plan.Groups[h.Seat.Group].Name), text.Ranks(absent))
	}
	return ""
}

// cycle returns some ranks that wait on each other, if there are any.
func (s *stall) cycle() string {
	g := dag.Build(len(s.plan.Ranks), func(add func(from, to int32)) {
		for _, w := range s.waits {
			add(w[0], w[1])
		}
	})
	start := slices.Index(g.OnCycle(), true)
	if start < 0 {
		return ""
	}
	var ranks []string
	for _, v := range append(g.Cycle(int32(start)), int32(start)) {
		ranks = append(ranks, fmt.Sprint("rank ", s.rank(int(v))))
	}
	if len(ranks) > mostLines {
		ranks = slices.Replace(ranks, mostLines-2, len(ranks)-2, "...")
	}
	return strings.Join(ranks, " -> ")
}

const mostLines = 16

// folded lists lines once each, with all the ranks that they hold for.
type folded struct {
	lines []string
	ranks map[string][]int
}

func (f *folded) add(rank int, line string) {
	if f.ranks == nil {
		f.ranks = map[string][]int{}
	}
	if f.ranks[line] == nil {
		f.lines = append(f.lines, line)
	}
	f.ranks[line] = append(f.ranks[line], rank)
}

var plural = map[string]string{"waits": "wait", "is": "are", "has": "have", "cannot": "cannot"}

func (f *folded) String() string {
	var b strings.Builder
	for i, line := range f.lines {
		if i == mostLines {
			fmt.Fprintf(&b, "\n  and %d more", len(f.lines)-i)
			break
		}
		ranks := f.ranks[line]
		if verb, rest, _ := strings.Cut(line, " "); slices.Min(ranks) != slices.Max(ranks) {
			line = plural[verb] + " " + rest
		}
		fmt.Fprintf(&b, "\n  %s %s", text.Ranks(ranks), line)
	}
	return b.String()
}
