package rehearse

import (
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend/relay"
)

// A play is a hub whose ranks are played by the test.
type play struct {
	*hub
	t     *testing.T
	now   time.Time
	asked int // questions so far
}

func newPlay(t *testing.T, ranks int) *play {
	p := &play{hub: &hub{ranks: make([]rank, ranks)}, t: t, now: time.Now()}
	p.relay = relay.New(p.deliver)
	for i := range ranks {
		p.ranks[i].out = &outbox{sending: true} // so it only queues
	}
	return p
}

func (p *play) barrier(number int, group string) {
	op := &relay.Op{Kind: relay.Barrier, Group: group, Members: len(p.ranks), Slot: number}
	if err := p.hearRank(number, message{Issue: &issue{Ops: []*relay.Op{op}}}); err != nil {
		p.t.Fatal(err)
	}
}

// halts lets time pass, while each rank that is asked answers as told.
func (p *play) halts(blocked func(number int) bool) bool {
	for range 20 {
		if p.now = p.now.Add(time.Second); p.isHalted(p.now) {
			return true
		}
		for _, number := range p.halt.asked {
			p.asked++
			_ = p.hearRank(number, message{Stand: &stand{Round: p.halt.round, Blocked: blocked(number)}})
		}
	}
	return false
}

func always(int) bool { return true }

func TestAJobHaltsOnlyWhenEveryRankWaits(t *testing.T) {
	p := newPlay(t, 100)
	for i := range 99 {
		p.barrier(i, "a")
	}
	if p.halts(always) || p.asked > 0 {
		t.Fatalf("a rank with no call can move, and yet %d were asked", p.asked)
	}
	p.barrier(99, "b")
	if p.halts(func(number int) bool { return number != 99 }) || p.asked > 125 {
		t.Fatalf("rank 99 computes, and only it need be asked again; there were %d questions", p.asked)
	}
	if !p.halts(always) {
		t.Fatal("all ranks wait, and the job has not halted")
	}
}

func TestARankThatEndsLeavesTheOthersHalted(t *testing.T) {
	p := newPlay(t, 2)
	p.barrier(1, "a")
	if err := p.hearOther(nil, message{Exit: &exit{Rank: 0}}); err != nil || !p.halts(always) {
		t.Fatal("the job has not halted", err)
	}
}

func TestAnswersFromBeforeAMoveDoNotCount(t *testing.T) {
	p := newPlay(t, 2)
	p.barrier(0, "a")
	p.barrier(1, "b")
	if p.halts(func(number int) bool {
		if number == 1 {
			p.barrier(1, "c") // as from another of its threads
		}
		return true
	}) {
		t.Fatal("a rank goes on making calls, and the job has halted")
	}
}
