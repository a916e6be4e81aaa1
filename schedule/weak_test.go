package schedule_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/schedule"
)

// The hub may receive in either order if both weak edges go, and is held to the right one
// if both stay. It hangs if only the edge to rank 1 stays.
func TestSomeWeakEdgesMayStayWhileOthersGo(t *testing.T) {
	w := newWriter(0)
	w.ranks, w.groups = 3, [][]int{{0, 1, 2}}
	var after []edge
	for peer := 2; peer > 0; peer-- {
		w.rank = peer
		w.add(node{name: "send", op: "send", key: "x", after: after})
		w.rank = 0
		after = []edge{{w.add(node{name: w.name("recv"), op: "recv", key: "x", peer: peer, after: after}), weak}}
	}
	if truth := w.judge(nil).verdict; truth != "racy" {
		t.Fatalf("the oracle says %s", truth)
	}
	expect(t, w.checked(t, schedule.Wave), defaults, schedule.Unknown, "A rewrite would settle it")
}
