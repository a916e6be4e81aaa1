package run

import (
	"encoding/json"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// maxWaits bounds the edges that one op adds to the graph of waits.
const maxWaits = 16

// A stall works out who waits for whom, from the states of the ranks that gave one.
type stall struct {
	*Job
	reached map[endpoint]int
	heads   map[position]head
	waits   [][2]int32 // between ranks

	hang   finding.Hang
	listed map[string]int // by the JSON of a state without its ranks: its index in hang.States
}

// A position is the n'th op of an endpoint.
type position struct {
	endpoint
	n int
}

// explain turns the ranks' states into the evidence of a hang.
func (j *Job) explain(states []state, silent []int) finding.Hang {
	s := &stall{Job: j, reached: map[endpoint]int{}, heads: map[position]head{}, listed: map[string]int{}}
	s.hang = finding.Hang{Timeout: j.opts.Timeout, Silent: silent}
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
			if wait, ok := s.wait(h); ok {
				s.add(state, wait)
				held = true
			}
		}
		if !held && len(state.Heads) > 0 {
			s.add(state, finding.RankState{Activity: finding.Moving, Op: nameOnly(state.Heads[0].Op)})
		}
		if state.Doing.Activity != "" {
			s.add(state, state.Doing)
		}
	}
	if len(silent) == 0 {
		s.hang.Cycle = s.cycle()
	}
	return s.hang
}

// add lists each thing that ranks are doing once, with all the ranks that do it.
func (s *stall) add(of state, doing finding.RankState) {
	doing.Steps = of.Steps
	key, _ := json.Marshal(doing) // it holds nothing that fails to encode
	i, ok := s.listed[string(key)]
	if !ok {
		i = len(s.hang.States)
		s.listed[string(key)] = i
		s.hang.States = append(s.hang.States, doing)
	}
	listed := &s.hang.States[i]
	if rank := s.rank(of.Rank); listed.Ranks == nil || listed.Ranks[len(listed.Ranks)-1] != rank {
		listed.Ranks = append(listed.Ranks, rank) // a batch can have a rank do one thing twice
	}
}

func nameOnly(op finding.RunningOp) finding.RunningOp {
	return finding.RunningOp{Name: op.Name, Key: op.Key}
}

// wait says what holds up an op. It reports false if the op has met its peers.
func (s *stall) wait(h head) (finding.RankState, bool) {
	own := h.Endpoint
	group := s.plan.Groups[own.Group]
	peers := group.Ranks
	if own.Receives {
		peers = []int{own.From}
	} else if own.To >= 0 {
		peers = []int{own.To}
	}
	var absent, differ []int
	var faces finding.RunningOp
	for _, rank := range peers {
		theirs := own
		theirs.Rank, theirs.Receives = rank, own.From >= 0 && !own.Receives
		other, there := s.heads[position{theirs, h.Position}]
		switch {
		case s.reached[theirs] < h.Position:
			absent = append(absent, s.rank(rank))
			if len(absent) <= maxWaits {
				s.waits = append(s.waits, [2]int32{int32(own.Rank), int32(rank)})
			}
		case !there || other.Op.Signature == h.Op.Signature:
		case differ == nil || nameOnly(other.Op) == nameOnly(faces):
			differ, faces = append(differ, s.rank(rank)), other.Op
		}
	}
	if differ != nil {
		return finding.RankState{Activity: finding.Facing, Op: h.Op, Faces: faces, Others: differ}, true
	}
	waiting := finding.RankState{Activity: finding.Waiting, Op: nameOnly(h.Op), Group: group.Name, Others: absent}
	return waiting, absent != nil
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
