package evidence

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Stack is where one process stood.
type Stack struct {
	Rank int    // or graph.NoRank
	Name string // of a process without a rank
	// Call is the function of torch.distributed that it is in, if any. Syncing is set if it
	// waits for its GPU instead, which is where NCCL's collectives hold a rank up.
	Call    string
	Syncing bool
	Source  string
	Key     string // is equal for the same line on all hosts
	Place   graph.Pos
}

// A stand is the stacks that are at one place.
type stand struct {
	finding.Stand
	waits bool
}

func (s *stand) size() int { return len(s.Ranks) + len(s.Others) }

func standsOf(stacks []Stack) (stands []*stand) {
	at := map[[2]string]*stand{}
	for _, s := range stacks {
		key := [2]string{s.Call, s.Key}
		if at[key] == nil {
			at[key] = &stand{finding.Stand{Call: s.Call, Source: s.Source, Place: s.Place}, s.Call != "" || s.Syncing}
			stands = append(stands, at[key])
		}
		if s.Rank == graph.NoRank {
			at[key].Others = append(at[key].Others, s.Name)
		} else {
			at[key].Ranks = append(at[key].Ranks, s.Rank)
		}
	}
	slices.SortStableFunc(stands, func(a, b *stand) int { return b.size() - a.size() })
	return stands
}

func (r *Run) readStacks() *reading {
	stands := standsOf(r.Stacks)
	switch len(stands) {
	case 0:
		return nil
	case 1:
		return readingOf(finding.StacksAgree{Stand: stands[0].Stand})
	}
	found := finding.StacksDiffer{Odd: oddOnesOut(stands, len(r.Stacks))}
	for _, s := range stands {
		found.Stands = append(found.Stands, s.Stand)
	}
	return readingOf(found)
}

// oddOnesOut returns the ranks that wait for nobody while most do or, if all wait, those that do so elsewhere.
func oddOnesOut(stands []*stand, total int) (odd []int) {
	busy := 0
	for _, s := range stands {
		if !s.waits {
			odd, busy = append(odd, s.Ranks...), busy+s.size()
		}
	}
	most := stands[0]
	switch {
	case !most.waits && 2*most.size() > total:
		// NCCL's calls return at once, so most ranks may wait in whatever next needs their GPU.
		return sortedSet(odd[len(most.Ranks):])
	case 2*busy > total:
		return nil
	case busy > 0:
		return sortedSet(odd)
	case 2*most.size() <= total || isTransfer(most.Call):
		return nil
	}
	for _, s := range stands[1:] {
		// A root calls from a line of its own, and the stages of a pipeline always differ.
		if !isTransfer(s.Call) && (s.Call != most.Call || !hasRoot(s.Call)) {
			odd = append(odd, s.Ranks...)
		}
	}
	return sortedSet(odd)
}

func isTransfer(call string) bool {
	return strings.Contains(call, "send") || strings.Contains(call, "recv")
}

func hasRoot(call string) bool {
	verb, _, _ := strings.Cut(call, "_")
	return call == "reduce" || slices.Contains([]string{"broadcast", "gather", "scatter"}, verb)
}

// placeSuspects says where the stacks show the suspects of other evidence to be.
func (r *Run) placeSuspects(answer *reading) {
	suspects := answer.suspects()
	if suspects == nil {
		return
	}
	if _, ok := answer.faults[0].(finding.StacksDiffer); ok {
		return
	}
	stands := standsOf(slices.DeleteFunc(slices.Clone(r.Stacks), func(s Stack) bool {
		return !contains(suspects, s.Rank)
	}))
	for _, s := range stands[:min(len(stands), maxPassedOver)] {
		answer.note(finding.SuspectStands{Stand: s.Stand})
	}
}
