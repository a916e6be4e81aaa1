package schedule_test

import (
	"fmt"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A hub talks to its peers in any order. No search could try all of them.
func TestHubThatServesItsPeersInAnyOrder(t *testing.T) {
	const peers = 200
	for name, c := range map[string]struct {
		replies, barriers, gossip bool
		want                      schedule.Verdict
	}{
		"sends":             {want: schedule.Safe},
		"replies":           {replies: true, want: schedule.Safe},
		"between barriers":  {replies: true, barriers: true, want: schedule.Safe},
		"two peers confer":  {gossip: true, want: schedule.Racy},
		"confer in a round": {gossip: true, barriers: true, want: schedule.Racy},
	} {
		t.Run(name, func(t *testing.T) {
			s, last := newSketch(peers+1), make([]graph.NodeID, peers+1)
			for rank := range last {
				last[rank] = s.compute(rank, "start")
			}
			transfer := func(key string, from, to int, afterFrom, afterTo graph.NodeID) (send, recv graph.NodeID) {
				key = fmt.Sprint(key, "/", from, "/", to)
				return s.op(from, key, graph.Op{Kind: graph.Send, Peer: to, Key: key}, afterFrom),
					s.op(to, key, graph.Op{Kind: graph.Recv, Peer: from, Key: key}, afterTo)
			}
			for round := range 2 {
				key, ends := fmt.Sprint(round), make([]graph.NodeID, peers+1)
				for peer := 1; peer <= peers; peer++ {
					if c.gossip && peer == 2 { // it now waits for peer 1, which waits for the hub
						last[1], last[2] = transfer(key, 1, 2, last[1], last[2])
					}
					ends[peer], last[peer] = transfer(key, 0, peer, last[0], last[peer])
					if c.replies {
						last[peer], ends[peer] = transfer(key, peer, 0, last[peer], ends[peer])
					}
				}
				last[0] = s.compute(0, "join"+key, ends[1:]...)
				for rank := 0; c.barriers && rank <= peers; rank++ {
					last[rank] = s.sum(rank, "barrier"+key, last[rank])
				}
			}
			expect(t, s.graph(t), defaults, c.want)
		})
	}
}

func TestHubThatSendsEachPeerABatch(t *testing.T) {
	const peers = 200
	for _, swapped := range []bool{false, true} {
		s := newSketch(peers + 1)
		for peer := 1; peer <= peers; peer++ {
			last := graph.None
			for _, key := range []string{"weights", "biases"} {
				s.op(0, fmt.Sprint(key, peer), graph.Op{Kind: graph.Send, Peer: peer, Key: key, Batch: peer})
				if swapped && peer == peers {
					last = graph.None // this peer may ask for them in either order
				}
				last = s.op(peer, key, graph.Op{Kind: graph.Recv, Key: key}, last)
			}
		}
		expect(t, s.graph(t), defaults, map[bool]schedule.Verdict{false: schedule.Safe, true: schedule.Racy}[swapped])
	}
}
