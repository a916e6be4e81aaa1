package lanes

import (
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A step is a call that arrives in parts, one for each device, and nothing says
// how many, unless their names show it (see Op.Own). A part may rightly meet
// another call, if that is where its peer is. But if the step then brings a peer of
// its own, the wrong two have met. Failing that late part fails the whole call, so
// its client never sees the result.
//
// For example, call A's part on CPU:0 meets call B's part on CPU:1. If A's own part
// for CPU:1 arrives later, it finds its slot taken, and A fails.
type step struct {
	taken   map[slot]bool // by other calls, in the instances that the step has joined
	account *quota.Account
}

// A slot is one rank's place in an instance.
type slot struct {
	group, key int64
	rank       int
}

func (e *entry) slot() slot { return slot{e.Group, e.Key, e.Rank} }

// twin returns a waiting op that e's peers could not tell from e, if there is one.
// Which of the two they met would depend only on which had arrived first.
func (s *Set) twin(e *entry) *entry {
	for _, other := range s.lanes[e.Rank] {
		if other.slot() == e.slot() && other.Call == e.Call && (!e.Own || !other.Own || other.Step == e.Step) {
			return other
		}
	}
	return nil
}

// checkSteps refuses an op that faces another call's, though its own holds its
// peers, and one whose slot another call has taken. If the members have all met,
// it records which slots they take from each other's steps.
func (s *Set) checkSteps(members []*entry, met bool) error {
	for _, e := range members {
		if i := slices.IndexFunc(members, func(other *entry) bool { return e.Own && other.Step != e.Step }); i >= 0 {
			return wire.Fault(codes.FailedPrecondition, finding.CallsCrossed{Ops: describe(e, members[i])})
		}
		if st := s.steps[e.Step]; st != nil && st.taken[e.slot()] {
			return wire.Fault(codes.FailedPrecondition, finding.CallsCrossed{Ops: describe(e), Met: true})
		}
	}
	if !met {
		return nil
	}
	for _, e := range members {
		for _, other := range members {
			if e.Step == 0 || e.Step == other.Step {
				continue
			}
			if err := s.take(e.Step, other.slot()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Set) take(id int64, at slot) error {
	if s.steps[id] == nil {
		s.steps[id] = &step{map[slot]bool{}, s.jobs.account.Open()}
	}
	st := s.steps[id]
	if st.taken[at] {
		return nil
	}
	err := st.account.Charge(quota.Overhead)
	if err == nil {
		st.taken[at] = true
	}
	return err
}

// EndStep forgets a step, all of whose parts have ended.
func (s *Set) EndStep(id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.steps[id]; st != nil {
		st.account.Close()
		delete(s.steps, id)
	}
}
