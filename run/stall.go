package run

import (
	"encoding/json"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

const (
	// maxWaits bounds the edges that one op adds to the graph of waits.
	maxWaits = 16
	// maxSides bounds the different ops of one meeting that each list all the ranks that they
	// wait for. Any more list only the first, or the report would grow as the square of the ranks.
	maxSides = 64
)

// A stall works out who waits for whom, from the states of the ranks that gave one.
type stall struct {
	*Job
	reached map[endpoint]int
	heads   map[position]head
	waits   [][2]int32 // between ranks
	// meetings spares each member of a group from looking at all the others.
	meetings map[position]*meeting

	hang   finding.Hang
	listed map[string]int // by the JSON of a state without its ranks: its index in hang.States
}

// A meeting is what the ops at one position of a channel find there.
type meeting struct {
	present []head
	alike   bool  // whether all those fit each other
	absent  []int // by their places in the plan
	sides   map[side]int
}

// A side is the ranks that bring one op to a meeting, after as many steps.
type side struct {
	op    opState
	steps int
}

// met stands for the state of an op that nothing holds up.
const met = -1

// A position is the n'th op of an endpoint.
type position struct {
	endpoint
	n int
}

// explain turns the ranks' states into the evidence of a hang.
func (j *Job) explain(states []state, silent []int) finding.Hang {
	s := &stall{Job: j, reached: map[endpoint]int{}, heads: map[position]head{}, listed: map[string]int{}}
	s.hang, s.meetings = finding.Hang{Timeout: j.opts.Timeout, Silent: silent}, map[position]*meeting{}
	for _, state := range states {
		for _, r := range state.Reached {
			s.reached[r.Endpoint] = r.Count
		}
		for _, h := range state.Heads {
			s.heads[position{h.Endpoint, h.Position}] = h
		}
	}
	for _, state := range states {
		held := false
		for _, h := range state.Heads {
			if i := s.wait(h, state.Steps); i != met {
				s.add(state, i)
				held = true
			}
		}
		if !held && len(state.Heads) > 0 {
			moving := finding.RankState{Activity: finding.Moving, Op: state.Heads[0].Op.named()}
			s.add(state, s.list(moving, state.Steps))
		}
		if state.Doing.Activity != "" {
			s.add(state, s.list(state.Doing, state.Steps))
		}
	}
	if len(silent) == 0 {
		s.hang.Cycle = s.cycle()
	}
	return s.hang
}

// list returns the index of a thing that ranks are doing. Each is listed once.
func (s *stall) list(doing finding.RankState, steps int) int {
	doing.Steps = steps
	key, _ := json.Marshal(doing) // it holds nothing that fails to encode
	i, ok := s.listed[string(key)]
	if !ok {
		i = len(s.hang.States)
		s.listed[string(key)] = i
		s.hang.States = append(s.hang.States, doing)
	}
	return i
}

// add adds a rank to those that do a listed thing.
func (s *stall) add(of state, doing int) {
	listed := &s.hang.States[doing]
	if rank := s.rank(of.Rank); listed.Ranks == nil || listed.Ranks[len(listed.Ranks)-1] != rank {
		listed.Ranks = append(listed.Ranks, rank) // a batch can have a rank do one thing twice
	}
}

// wait lists what holds up an op, and returns its index; or met.
func (s *stall) wait(h head, steps int) int {
	m := s.meetingOf(h)
	for _, rank := range m.absent[:min(len(m.absent), maxWaits)] {
		s.waits = append(s.waits, [2]int32{int32(h.Endpoint.Rank), int32(rank)})
	}
	i, known := m.sides[side{h.Op, steps}]
	if !known {
		i = met
		if doing := s.obstacle(h, m); doing.Others != nil {
			i = s.list(doing, steps)
		}
		m.sides[side{h.Op, steps}] = i
	}
	return i
}

func (s *stall) meetingOf(h head) *meeting {
	own, at := h.Endpoint, position{h.Endpoint, h.Position}
	peers := s.plan.Groups[own.Group].Ranks
	switch {
	case own.Receives:
		peers = []int{own.From}
	case own.To >= 0:
		peers = []int{own.To}
	default:
		at.Rank = -1 // all the members of a collective see the same
	}
	if m := s.meetings[at]; m != nil {
		return m
	}
	m := &meeting{sides: map[side]int{}}
	for _, rank := range peers {
		theirs := own
		theirs.Rank, theirs.Receives = rank, own.From >= 0 && !own.Receives
		if s.reached[theirs] < h.Position {
			m.absent = append(m.absent, rank)
		} else if other, there := s.heads[position{theirs, h.Position}]; there {
			m.alike = m.present == nil || m.alike && other.Op.fits(m.present[0].Op)
			m.present = append(m.present, other)
		}
	}
	s.meetings[at] = m
	return m
}

// obstacle says which ranks keep an op from meeting: those whose ops differ, or else those that are absent.
func (s *stall) obstacle(h head, m *meeting) finding.RankState {
	brief := len(m.sides) >= maxSides
	doing := finding.RankState{Activity: finding.Facing, Op: h.Op.withValues()}
	for _, other := range m.present {
		differs := !other.Op.fits(h.Op)
		if differs && (doing.Others == nil || other.Op.Name == doing.Faces.Name && other.Op.Key == doing.Faces.Key) {
			doing.Others, doing.Faces = append(doing.Others, s.rank(other.Endpoint.Rank)), other.Op.withValues()
		}
		if m.alike && !differs || brief && differs {
			break
		}
	}
	if doing.Others != nil {
		return doing
	}
	group := s.plan.Groups[h.Endpoint.Group].Name
	doing = finding.RankState{Activity: finding.Waiting, Op: h.Op.named(), Group: group}
	for _, rank := range m.absent {
		doing.Others = append(doing.Others, s.rank(rank))
		if brief {
			break
		}
	}
	return doing
}

// cycle returns some ranks that wait on each other, if there are any.
func (s *stall) cycle() (ranks []int) {
	g := dag.Build(len(s.plan.Ranks), func(add func(from, to int32)) {
		for _, w := range s.waits {
			add(w[0], w[1])
		}
	})
	start := slices.Index(g.OnCycle(), true)
	if start < 0 {
		return nil
	}
	for _, v := range g.Cycle(int32(start)) {
		ranks = append(ranks, s.rank(int(v)))
	}
	return ranks
}
