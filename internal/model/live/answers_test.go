package live_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format/record"
)

// Either rank's records may be read far ahead of the other's.
func TestASentTensorIsChangedAfterAnAnswer(t *testing.T) {
	const rounds, between = 50, 100
	for _, hasty := range []int{-1, 0, rounds - 1} { // the round in which the peer answers before it has received
		for first := range 2 {
			r := newRun(t, 2, false)
			sender, peer := r.Ranks[0], r.Ranks[1]
			for round := range rounds {
				sender.Block(transfer("send", 1))
				sender.Run(transfer("recv", 1))
				if round == hasty {
					peer.Run(transfer("send", 0))
				}
				if peer.Run(transfer("recv", 0)); round != hasty {
					peer.Run(transfer("send", 0))
				}
				for range between {
					sender.Run(sized(1))
					peer.Run(sized(1))
				}
				sender.Add(record.Early, record.EarlyFields{Back: between + 1, After: new(uint32(between))})
			}
			r.hear(r.Ranks[first])
			if r.check(); hasty < 0 {
				r.expect("")
			} else {
				r.expect("used-before-wait")
			}
		}
	}
}
