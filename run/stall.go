package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A stall is the states of all ranks that gave one, indexed.
type stall struct {
	*Job
	reached map[seat]int
	heads   map[seatAt]head
	waits   [][2]int32 // between ranks
}

type seatAt struct {
	seat
	position int
}

// explain turns the ranks' states into the account of a hang.
func (j *Job) explain(states []state, silent []int) error {
	s := &stall{Job: j, reached: map[seat]int{}, heads: map[seatAt]head{}}
	for _, state := range states {
		for _, r := range state.Reached {
			s.reached[r.Seat] = r.Count
		}
		for _, h := range state.Heads {
			s.heads[seatAt{h.Seat, h.Position}] = h
		}
	}
	var lines folded
	for _, state := range states {
		var said []string
		for _, h := range state.Heads {
			if wait := s.wait(h); wait != "" {
				said = append(said, wait)
			}
		}
		if len(said) == 0 && len(state.Heads) > 0 {
			said = append(said, "in "+state.Heads[0].Label+", which has met but not finished")
		}
		for _, wait := range said {
			lines.add(j.rank(state.Rank), "waits "+wait)
		}
		if state.Doing != "" {
			lines.add(j.rank(state.Rank), state.Doing)
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "no progress within %v%s", j.opts.Timeout, lines.String())
	if len(silent) > 0 {
		fmt.Fprintf(&b, "\nNo word from %s, which may have been killed, or be frozen or cut off.", text.Ranks(silent))
	} else if cycle := s.cycle(); cycle != "" {
		fmt.Fprintf(&b, "\nThe waits form a cycle: %s.", cycle)
	}
	return fmt.Errorf("%w: %s", ErrHang, b.String())
}

// wait says what holds up an op, or nothing if it has met its like.
func (s *stall) wait(h head) string {
	others := s.plan.Groups[h.Seat.Group].Ranks
	if h.Seat.Receives {
		others = []int{h.Seat.From}
	} else if h.Seat.To >= 0 {
		others = []int{h.Seat.To}
	}
	var absent, differ []int
	var rival head
	for _, rank := range others {
		theirs := h.Seat
		theirs.Rank, theirs.Receives = rank, h.Seat.From >= 0 && !h.Seat.Receives
		other, there := s.heads[seatAt{theirs, h.Position}]
		switch {
		case s.reached[theirs] < h.Position:
			if absent = append(absent, s.rank(rank)); len(absent) <= mostLines {
				s.waits = append(s.waits, [2]int32{int32(h.Seat.Rank), int32(rank)})
			}
		case there && other.Signature != h.Signature && (differ == nil || other.Label == rival.Label):
			differ, rival = append(differ, s.rank(rank)), other
		}
	}
	switch {
	case differ != nil:
		return fmt.Sprintf("in %s [%s], which faces %s [%s] on %s", h.Label, h.Signature, rival.Label, rival.Signature, text.Ranks(differ))
	case absent != nil:
		return fmt.Sprintf("in %s, on group %s, for %s", h.Label, text.Name(s.plan.Groups[h.Seat.Group].Name), text.Ranks(absent))
	}
	return ""
}

// cycle returns some ranks that wait on each other, if there are any.
func (s *stall) cycle() string {
	g := dag.Build(len(s.plan.Ranks), func(add func(from, to int32)) {
		for _, w := range s.waits {
			add(w[0], w[1])
		}
	})
	start := slices.Index(g.OnCycle(), true)
	if start < 0 {
		return ""
	}
	var ranks []string
	for _, v := range append(g.Cycle(int32(start)), int32(start)) {
		ranks = append(ranks, fmt.Sprint("rank ", s.rank(int(v))))
	}
	if len(ranks) > mostLines {
		ranks = slices.Replace(ranks, mostLines-2, len(ranks)-2, "...")
	}
	return strings.Join(ranks, " -> ")
}

const mostLines = 16

// folded lists lines once each, with all the ranks that they hold for.
type folded struct {
	lines []string
	ranks map[string][]int
}

func (f *folded) add(rank int, line string) {
	if f.ranks == nil {
		f.ranks = map[string][]int{}
	}
	if f.ranks[line] == nil {
		f.lines = append(f.lines, line)
	}
	f.ranks[line] = append(f.ranks[line], rank)
}

var plural = map[string]string{"waits": "wait", "is": "are", "has": "have", "cannot": "cannot"}

func (f *folded) String() string {
	var b strings.Builder
	for i, line := range f.lines {
		if i == mostLines {
			fmt.Fprintf(&b, "\n  and %d more", len(f.lines)-i)
			break
		}
		ranks := f.ranks[line]
		if verb, rest, _ := strings.Cut(line, " "); slices.Min(ranks) != slices.Max(ranks) {
			line = plural[verb] + " " + rest
		}
		fmt.Fprintf(&b, "\n  %s %s", text.Ranks(ranks), line)
	}
	return b.String()
}
