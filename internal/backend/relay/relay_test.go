package relay_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/backend/relay"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A job has three ranks, and keeps each rank's results as text.
type job struct {
	*testing.T
	relay *relay.Relay
	got   [3][]string
}

func newJob(t *testing.T) *job {
	j := &job{T: t}
	j.relay = relay.New(func(rank int, r relay.Result) {
		text := fmt.Sprintf("%d", bytes.Join(r.Data, nil))
		if r.Hollow {
			text = "hollow"
		} else if r.MadeUp {
			text += "?"
		}
		j.got[rank] = append(j.got[rank], text)
	})
	return j
}

func (j *job) issue(rank int, lane string, ops ...relay.Op) {
	j.Helper()
	var batch []*relay.Op
	for _, op := range ops {
		op.Members, op.Slot, op.Gives, op.DType = 3, rank, max(op.Gives, len(op.Data)), tensor.Uint8
		batch = append(batch, &op)
	}
	if err := j.relay.Issue(rank, lane, batch); err != nil {
		j.Fatal(err)
	}
}

func (j *job) expect(want string) {
	j.Helper()
	var ranks []string
	for _, results := range j.got {
		ranks = append(ranks, strings.Join(results, ""))
	}
	if got := strings.Join(ranks, "|"); got != want {
		j.Errorf("the ranks got %s, want %s", got, want)
	}
}

func only(holds bool, n int) int {
	if holds {
		return n
	}
	return 0
}

func TestCollectives(t *testing.T) {
	reduce := func(kind relay.Kind, how tensor.Reduction, r, takes int) relay.Op {
		return relay.Op{Kind: kind, Reduction: how, Data: []byte{byte(r + 1), 4}, Takes: takes, Parts: []int{1, 0, 1}}
	}
	for name, c := range map[string]struct {
		op   func(r int) relay.Op
		want string
	}{
		"sum":     {func(r int) relay.Op { return reduce(relay.AllReduce, "sum", r, 2) }, "[6 12]|[6 12]|[6 12]"},
		"average": {func(r int) relay.Op { return reduce(relay.Reduce, "avg", r, only(r == 0, 2)) }, "[2 4]|[]|[]"},
		"bitwise": {func(r int) relay.Op { return reduce(relay.Reduce, "bxor", r, only(r == 0, 2)) }, "[0 4]|[]|[]"},
		"reduce-scatter": {func(r int) relay.Op {
			return reduce(relay.ReduceScatter, "max", r, only(r != 1, 1))
		}, "[3]|[]|[4]"},
		"broadcast": {func(r int) relay.Op {
			return relay.Op{Kind: relay.Broadcast, Peer: 1, Data: []byte{7}[:only(r == 1, 1)], Takes: only(r != 1, 1)}
		}, "[7]|[]|[7]"},
		"uneven all-gather": {func(r int) relay.Op {
			return relay.Op{Kind: relay.AllGather, Data: bytes.Repeat([]byte{byte(r)}, r), Takes: 3}
		}, "[1 2 2]|[1 2 2]|[1 2 2]"},
		"scatter": {func(r int) relay.Op {
			data := []byte{7, 8, 9}[:only(r == 2, 3)]
			return relay.Op{Kind: relay.Scatter, Peer: 2, Data: data, Parts: []int{1, 1, 1}, Takes: 1}
		}, "[7]|[8]|[9]"},
		"all-to-all": {func(r int) relay.Op {
			data := []byte{byte(r), byte(10 + r)}
			return relay.Op{Kind: relay.AllToAll, Data: data, Parts: []int{1, 1, 0}, Takes: only(r < 2, 3)}
		}, "[0 1 2]|[10 11 12]|[]"},
		"one is hollow": {func(r int) relay.Op {
			data := []byte{1}[:only(r != 1, 1)]
			return relay.Op{Kind: relay.AllGather, Gives: 1, Hollow: r == 1, Data: data, Takes: 3}
		}, "hollow|hollow|hollow"},
		"one is made up, and one is blind": {func(r int) relay.Op {
			return relay.Op{Kind: relay.AllGather, Data: []byte{1}, MadeUp: r == 1, Blind: r == 2, Takes: 3}
		}, "[1 1 1]?|[1 1 1]?|[]?"},

		"other kinds hang": {func(r int) relay.Op {
			return relay.Op{Kind: []relay.Kind{relay.Barrier, relay.AllGather}[r/2]}
		}, "||"},
		"other reductions hang": {func(r int) relay.Op {
			return reduce(relay.AllReduce, []tensor.Reduction{"sum", "max"}[r/2], r, 2)
		}, "||"},
		"other roots hang": {func(r int) relay.Op { return relay.Op{Kind: relay.Broadcast, Peer: r / 2} }, "||"},
		"other sizes hang": {func(r int) relay.Op {
			return relay.Op{Kind: relay.AllGather, Data: make([]byte, 1+r/2), Takes: 3 + 3*(r/2)}
		}, "||"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.issue(2, "lane", c.op(2))
			j.issue(0, "lane", c.op(0))
			j.expect("||")
			j.issue(1, "lane", c.op(1))
			j.expect(c.want)
		})
	}
}

func TestGroupsInOppositeOrdersHangOnlyOnOneLane(t *testing.T) {
	for shared, want := range map[bool]string{true: "||", false: "[][]|[][]|[][]"} {
		j := newJob(t)
		for rank, groups := range []string{"ab", "ab", "ba"} {
			for _, group := range strings.Split(groups, "") {
				j.issue(rank, "lane"+group[only(shared, 1):], relay.Op{Kind: relay.Barrier, Group: group})
			}
		}
		j.expect(want)
	}
}

func send(to, tag int, value byte) relay.Op {
	return relay.Op{Kind: relay.Send, Peer: to, Tag: tag, Data: []byte{value}}
}

func receive(from, tag int) relay.Op {
	return relay.Op{Kind: relay.Recv, Peer: from, Tag: tag, Takes: 1}
}

func TestSendsAreNotBuffered(t *testing.T) {
	j := newJob(t)
	for rank := range 2 {
		j.issue(rank, "pair", send(1-rank, 0, 5))
		j.issue(rank, "pair", receive(1-rank, 0))
	}
	j.expect("||")

	j = newJob(t)
	for rank := range 2 {
		j.issue(rank, "pair", send(1-rank, 0, byte(rank)), receive(1-rank, 0))
	}
	j.expect("[1][]|[][0]|")
}

func TestTransfersPairByPeerTagAndPosition(t *testing.T) {
	j := newJob(t)
	j.issue(1, "", send(0, 0, 1), send(0, 0, 2), send(0, 9, 3))
	j.issue(2, "", send(0, 0, 4))
	j.issue(0, "", receive(1, 9), receive(2, 0), receive(relay.Anyone, 0), receive(1, 0), receive(2, 0))
	j.expect("[3][4][1][2]|[][][]|[]")
}

func TestInvalidOpsAreRefused(t *testing.T) {
	for _, op := range []relay.Op{
		{Kind: "gossip", Members: 1},
		{Kind: relay.Barrier, Members: 2, Slot: 2},
		{Kind: relay.Barrier, Members: relay.MaxMembers + 1},
		{Kind: relay.Send, Members: 2, Peer: relay.Anyone},
		{Kind: relay.Send, Members: 2, Gives: 4},
		{Kind: relay.AllReduce, Members: 1, DType: tensor.Float32, Reduction: "sum", Gives: 1, Data: []byte{1}},
		{Kind: relay.AllToAll, Members: 2, Gives: 2, Hollow: true, Parts: []int{3, -1}},
		{Kind: relay.AllToAll, Members: 2, Gives: 2, Hollow: true, Parts: []int{2}},
	} {
		if newJob(t).relay.Issue(0, "", []*relay.Op{&op}) == nil {
			t.Errorf("%+v was accepted", op)
		}
	}
}
