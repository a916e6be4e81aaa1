package schedule_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// inTurn returns a graph in which each rank launches some ops in a forced order. An op is
// written as the ranks of its group, such as "01", or as ">1" or "<1" for a send to rank 1
// or a receive from it. Its key is its position in its group, or among those transfers.
func inTurn(t *testing.T, traits graph.Traits, ranks ...string) *graph.Graph {
	s, groups := newSketch(len(ranks)), map[string]graph.GroupID{}
	s.SetTraits(traits)
	for rank, ops := range ranks {
		last, counts := graph.None, map[string]int{}
		for name := range strings.FieldsSeq(ops) {
			counts[name]++
			op := graph.Op{Kind: graph.AllReduce, Key: fmt.Sprint(counts[name]), Async: traits.Prefix}
			if side := strings.IndexByte("><", name[0]); side >= 0 {
				op.Kind, op.Peer = []graph.Kind{graph.Send, graph.Recv}[side], int(name[1]-'0')
			} else {
				if groups[name] == 0 {
					group := graph.Group{Name: name}
					for _, digit := range name {
						group.Ranks = append(group.Ranks, int(digit-'0'))
					}
					groups[name] = s.AddGroup(group)
				}
				op.Group = groups[name]
			}
			last = s.op(rank, name, op, last)
		}
	}
	return s.graph(t)
}

func suspectsOf(report *schedule.Report) (ranks []int) {
	for _, s := range report.Suspects {
		ranks = append(ranks, s.Rank)
	}
	return ranks
}

func TestSuspectsOfATrace(t *testing.T) {
	for name, c := range map[string]struct {
		model    schedule.Model
		ranks    []string
		verdict  schedule.Verdict
		suspects []int
	}{
		"a rank that only waits behind a cycle": {
			schedule.Device, []string{"01 01 01", ">2 01 01 <2", ">1"}, schedule.Deadlock, []int{1, 2},
		},
		"a rank that waits for one that is stuck": {
			schedule.Device, []string{"<1 <2 0123", "", ">0", "0123"}, schedule.Mismatch, []int{1},
		},
		"two ranks that both send, in one group": {
			schedule.Group, []string{">1", ">0"}, schedule.Deadlock, []int{0, 1},
		},
		"two ranks that each wait in another group": {
			schedule.Group, []string{"01", "10"}, schedule.Mismatch, []int{1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			report := verify(t, inTurn(t, graph.Traits{Prefix: true}, c.ranks...), schedule.Options{Model: c.model})
			if report.Verdict != c.verdict || !slices.Equal(suspectsOf(report), c.suspects) {
				t.Errorf("got the suspects %v in\n%v", report.Suspects, report)
			}
		})
	}
}
