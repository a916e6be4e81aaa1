package live_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

func TestSwaps(t *testing.T) {
	ways := map[string]func(id rune) call{
		"key":      func(id rune) call { return call{OriginFields: origin{Operand: string(id)}} },
		"line":     func(id rune) call { return call{Line: int(id)} },
		"variable": func(id rune) call { return call{Variable: string(id)} },
		"arms":     func(id rune) call { return call{Line: int(id), Branches: [][2]int64{{1, int64(id)}}} },
		"barrier":  func(id rune) call { return call{Line: int(id), OpFields: op{Kind: "barrier"}} },
		"rooted":   func(id rune) call { return call{Line: int(id), OpFields: op{Kind: "broadcast", Root: new(0)}} },
	}
	for _, c := range []struct{ first, second, swappedBy string }{
		{"ab", "ba", "key line variable"},
		{"abc", "bca", "key line variable"},
		{"aba", "abb", "key line"},
		{"aab", "bab", "key line"}, // the proof comes after the swap
		{"abab", "cdcd", ""},
		{"abcabc", "bcdbcd", ""}, // the ranks number things differently
		{"aa", "ab", ""},
	} {
		for name, way := range ways {
			r := newRun(t, 3, false)
			for rank, ids := range []string{c.first, c.first, c.second} {
				for _, id := range ids {
					r.Ranks[rank].Run(way(id))
				}
			}
			if r.exit().finish(); strings.Contains(c.swappedBy, name) {
				r.expect("calls-swapped").expectRanks("the suspects", r.suspects, 2)
			} else {
				r.expect("")
			}
		}
	}
}

func TestRanksPartLongBeforeTheFault(t *testing.T) {
	r := newRun(t, 2, false)
	for step := range int32(500) {
		if r.Ranks[0].Run(call{Line: 7, Step: step}); step != 3 {
			r.Ranks[1].Run(call{Line: 7, Step: step})
		}
		r.check()
	}
	r.Ranks[1].Block(call{Line: 9, Step: live.NoStep, OpFields: op{Kind: "barrier"}})
	r.pass(time.Second, nil)
	r.expect("members-differ", "parted after allreduce#3 of group 0 in step 2",
		"for allreduce#4 in step 4", "train.py:9")
}

func TestAFaultDoesNotWaitForRanksThatLag(t *testing.T) {
	r := newRun(t, 3, false)
	r.Ranks[0].Block(sized(1))
	r.Ranks[2].Block(sized(2))
	r.pass(1500*time.Millisecond, nil)
	r.expect("members-differ")

	// Rank 1 may be saving a checkpoint, which its launcher would cut short if the others ended.
	r.pass(time.Minute, map[int]stand{0: blocked, 1: busy, 2: blocked})
	r.expectRanks("those ended", r.ended)
	r.Ranks[1].Block(sized(1))
	r.pass(5*time.Second, map[int]stand{0: blocked, 1: blocked, 2: blocked})
	r.expectRanks("those ended", r.ended, 0, 1, 2)
}

func TestASlowCallWithWrongNumbersIsNotEnded(t *testing.T) {
	r := newRun(t, 2, false)
	r.Ranks[0].Block(call{OpFields: op{Reduce: "sum"}})
	r.Ranks[1].Block(call{OpFields: op{Reduce: "max"}})
	r.pass(time.Minute, map[int]stand{0: blocked, 1: blocked})
	r.expect("members-differ", "no member is missing").expectRanks("those ended", r.ended)
}

func TestOnlyProofEndsAJob(t *testing.T) {
	withThread := func(other live.Thread) stand { return stand{Threads: []live.Thread{blocked.Threads[0], other}} }
	for name, c := range map[string]struct {
		stands map[int]stand
		stuck  bool
	}{
		"both blocked":     {map[int]stand{0: blocked, 1: blocked}, true},
		"a parked thread":  {map[int]stand{0: blocked, 1: withThread(live.Thread{Name: "a", Parked: true})}, true},
		"a running thread": {map[int]stand{0: blocked, 1: withThread(live.Thread{Name: "a"})}, false},
		"one falls silent": {map[int]stand{0: blocked}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, false)
			r.Ranks[0].Block(transfer("recv", 1))
			r.Ranks[1].Block(transfer("recv", 0))
			r.pass(time.Second/2, map[int]stand{0: blocked, 1: blocked})
			if r.pass(time.Second, c.stands); c.stuck {
				r.expect("hang-cycle")
			}
			if r.pass(5*time.Second, c.stands); !c.stuck {
				r.expect("").expectRanks("those ended", r.ended)
			} else {
				r.expectRanks("those ended", r.ended, 0, 1)
			}
		})
	}
}

func TestTheLateRankIsFoundBehindOthers(t *testing.T) {
	r := newRun(t, 3, false)
	r.Ranks[0].Block(transfer("recv", 1))
	r.Ranks[1].Block(transfer("recv", 2))
	r.pass(time.Minute, map[int]stand{0: blocked, 1: blocked, 2: busy})
	r.expect("", "rank 2 is late", "rank 2 on host0:\n    train.py:99")
	if n := strings.Count(r.text, "is late"); n != 1 {
		t.Errorf("it was said %d times", n)
	}
}

// A host runs ahead of its device, so every rank issues both calls.
func TestStreams(t *testing.T) {
	behind := func(calls int) stand {
		groups := []record.Behind{{Group: 0, Calls: calls}, {Group: 1, Calls: calls}}
		return stand{Threads: onDevice.Threads, Behind: groups}
	}
	for name, c := range map[string]struct {
		stand       stand
		otherStream string
		code        string
	}{
		"the device is stuck":  {behind(1), "", "hang-cycle"},
		"the device is done":   {behind(0), "", ""},
		"nothing is known":     {onDevice, "", ""},
		"each has its stream":  {behind(1), "0x7", ""},
		"the host is at other": {stand{Threads: busy.Threads, Behind: behind(1).Behind}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, true)
			for rank, p := range r.Ranks {
				calls := [2]call{{}, {Group: p.Group("1", 0, 1), OriginFields: origin{Stream: c.otherStream}}}
				p.Run(calls[rank], calls[1-rank])
			}
			r.pass(6*time.Second, map[int]stand{0: c.stand, 1: c.stand})
			if r.expect(c.code); (r.ended != nil) != (c.code != "") {
				t.Errorf("ended %v", r.ended)
			}
			r.exit().finish()
		})
	}
}

func TestAStreamThatWaitsForACallThatDoesNotFit(t *testing.T) {
	r := newRun(t, 2, true)
	for range 200 {
		r.Ranks[0].Run(sized(1))
	}
	r.Ranks[1].Block(call{OpFields: op{Kind: "barrier"}})
	r.pass(6*time.Second, map[int]stand{0: onDevice, 1: blocked})
	r.expect("members-differ").expectRanks("those ended", r.ended, 0, 1)
}

func TestEnds(t *testing.T) {
	crash := live.End{Code: 1, Error: "KeyError", Frames: recordtest.Frames(5)}
	for name, c := range map[string]struct {
		play    func(r *run, waiter, other *process)
		code    string
		mention string
	}{
		"a crash": {func(_ *run, waiter, other *process) {
			other.Exit(crash)
			waiter.End(live.Failed)
			waiter.Exit(live.End{Code: 1, Error: "RuntimeError"})
		}, "rank-crashed", "rank 1 on host0 crashed with KeyError\n    train.py:5"},
		"a kill that is noticed late": {func(r *run, waiter, other *process) {
			waiter.End(live.Failed)
			r.Now += 50 * time.Millisecond
			other.Vanish()
			waiter.Exit(crash)
		}, "rank-crashed", "without a word"},
		"a timeout, after which the launcher kills": {func(r *run, waiter, other *process) {
			other.Stand(busy)
			waiter.End(live.Failed)
			waiter.Exit(crash)
			r.Now += 100 * time.Millisecond
			other.Vanish()
		}, "call-failed", "train.py:99"},
		"an early return": {func(_ *run, waiter, other *process) {
			other.Exit(live.End{})
			waiter.End(live.Failed)
			waiter.Exit(crash)
		}, "call-never-issued", "rank 1 on host0, at the end of the program"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, false)
			r.Ranks[0].Block(call{})
			c.play(r, r.Ranks[0], r.Ranks[1])
			r.pass(time.Second, nil)
			r.finish().expect(c.code, c.mention).expectRanks("the suspects", r.suspects, 1)
		})
	}
}

func TestRanksThatWaitForOneThatCrashedAreEnded(t *testing.T) {
	r := newRun(t, 2, true)
	r.Ranks[0].Run(call{})
	r.Ranks[1].Vanish()
	r.pass(6*time.Second, map[int]stand{0: onDevice})
	r.expectRanks("those ended", r.ended, 0)
	r.Ranks[0].Vanish()
	r.finish().expect("rank-crashed", "rank 0 was left waiting")
}

func TestAJobThatIsAskedToStopMayEndAnywhere(t *testing.T) {
	r := newRun(t, 2, false)
	r.Ranks[0].Run(call{})
	r.Ranks[0].Block(call{})
	r.Ranks[1].Run(call{})
	r.Ranks[1].Add(record.Note, record.NoteFields{Kind: record.Interrupted, Time: r.Now})
	r.Ranks[1].Exit(live.End{})
	r.Ranks[0].Vanish()
	r.pass(time.Second, nil)
	r.finish().expect("")
}

func TestAJobThatIsStoppedInALongWaitIsNotSafe(t *testing.T) {
	for name, c := range map[string]struct {
		call  call
		wait  time.Duration
		comes bool
		code  string
	}{
		"a collective":          {call{}, 5 * time.Second, false, "stopped-while-waiting"},
		"a receive from anyone": {transfer("recv", -1), 5 * time.Second, false, "stopped-while-waiting"},
		"a short wait":          {call{}, 2 * time.Second, false, ""},
		"the other rank comes":  {call{}, 5 * time.Second, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, false)
			r.Ranks[0].Run(call{})
			r.Ranks[1].Run(call{})
			r.Ranks[0].Block(c.call)
			r.pass(c.wait, map[int]stand{0: busy, 1: busy})
			r.Ranks[0].Add(record.Note, record.NoteFields{Kind: record.Interrupted, Time: r.Now})
			if r.pass(time.Second, nil); c.comes {
				r.Ranks[1].Run(c.call)
			}
			if r.exit().finish().expect(c.code); c.code != "" {
				r.expect(c.code, "rank 1 is late", "train.py:99")
			}
		})
	}
}

func TestRestarts(t *testing.T) {
	r := newRun(t, 3, false)
	for attempt := range 5 {
		for rank, p := range r.Ranks {
			for range attempt + rank {
				p.Issue(sized(attempt))
			}
		}
		r.Ranks[0].Exit(live.End{Code: 1, Error: "OSError"})
		for _, p := range r.Ranks[1:] {
			p.Vanish()
		}
		r.pass(time.Second, nil)
		r.Restart(2+attempt%2, false)
	}
	for _, p := range r.Ranks {
		p.Run(call{})
	}
	r.exit().finish().expect("", "crashed with OSError")
}

func TestTwoJobsThatLookLikeOne(t *testing.T) {
	r := newRun(t, 2, false)
	r.Restart(2, false)
	r.pass(time.Second, nil)
	for i, p := range r.All {
		p.Run(sized(i))
		p.Exit(live.End{})
	}
	r.finish().expect("jobs-confused")
}

func TestRanksOnOtherMachines(t *testing.T) {
	r := newRun(t, 4, false)
	r.All, r.Ranks = r.All[2:], r.Ranks[2:]
	for i := range 100 {
		for _, p := range r.Ranks {
			p.Run(call{OpFields: op{Kind: "broadcast", Root: new(i % 4)}}, transfer("send", 0))
		}
		r.pass(time.Second/4, nil)
	}
	r.expect("")
	r.Ranks[0].Run(call{OpFields: op{Kind: "broadcast", Root: new(0)}})
	r.Ranks[1].Run(call{OpFields: op{Kind: "broadcast", Root: new(1)}})
	r.exit().finish()
	if len(r.findings) != 2 || first(r.findings) != "members-differ" || !strings.Contains(r.text, "0-1 were not seen") {
		t.Error(r.text)
	}
}

func TestGroupsMadeDifferently(t *testing.T) {
	for want, members := range map[string][3][]int{
		"":                        {{0}, {1}, {2}},
		"groups-made-differently": {{0, 1}, {0, 1}, {0, 1, 2}},
	} {
		r := newRun(t, 3, false)
		for rank, p := range r.Ranks {
			p.Run(call{}, call{Group: p.Group("1", members[rank]...), OpFields: op{Kind: "make"}})
		}
		r.exit().finish().expect(want)
	}
}

func TestARefusedCallTakesNoPosition(t *testing.T) {
	r := newRun(t, 2, false)
	r.Ranks[1].Block(sized(1))
	r.Ranks[0].Issue(sized(2))
	r.check()
	r.Ranks[0].End(live.Refused)
	r.Ranks[0].Run(sized(1))
	r.Ranks[1].End(live.Finished)
	r.exit().finish().expect("")
}

func TestARecorderThatStops(t *testing.T) {
	r := newRun(t, 2, false)
	r.Ranks[1].Add(record.Note, record.NoteFields{Kind: record.Stopped, Text: "the disk is full", Time: r.Now})
	r.Ranks[0].Block(call{})
	r.pass(6*time.Second, map[int]stand{0: blocked})
	r.Ranks[0].Exit(live.End{})
	r.Ranks[1].Vanish()
	r.finish().expect("recording-stopped", "the disk is full").expectRanks("those ended", r.ended)
}
