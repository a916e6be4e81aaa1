package joblog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A desync is the report of TORCH_NCCL_DESYNC_DEBUG. Its ranks are those of a group that it does not name.
type desync struct {
	slot, seq int // of the rank that printed it, and of its call; or -1
	op        string
	summary   string
	states    []desyncState
	heading   int  // the number under which the snapshot now lists ranks
	whole     bool // it has come to the snapshot, which lists every member
}

// A desyncState is the last collective that some ranks started.
type desyncState struct {
	slots    []int
	seq      int
	op       string // empty unless it is from the snapshot
	finished bool
}

var (
	desyncHead     = text.Pattern(`\[(\d+)\] Timeout at collective: (\w+), #(\d+)`)
	desyncMissing  = text.Pattern(`ranks \[([\d, ]+)\] are the lagging ranks`)
	desyncLagging  = text.Pattern(`\[([\d, ]+)\] (joined but didn.{1,3}t finish|finished) collective #(\d+)\D`)
	desyncHeading  = text.Pattern(`#(\d+) (?:started|finished) ranks:`)
	desyncSnapshot = text.Pattern(`\[([\d, ]+)\] (started|finished) ([A-Z_]+)\b`)
)

// maxStates bounds the lines of one report.
const maxStates = 1 << 12

func (s *scanner) desync(l *line) {
	if m := desyncHead().FindStringSubmatch(l.all); m != nil {
		s.report = &desync{slot: rankOf(m[1]), seq: number(m[3]), op: s.intern(m[2]), heading: -1}
		s.add(l, 0, s.report)
		s.follow(onDesync)
	}
	missing, lagging := desyncMissing().FindStringSubmatch(l.all), desyncLagging().FindAllStringSubmatch(l.all, 2)
	if s.report == nil {
		if missing == nil && lagging == nil {
			return
		}
		s.report = &desync{slot: -1, seq: -1, heading: -1}
		s.add(l, 0, s.report)
	}
	r := s.report
	add := func(text string, state desyncState) {
		if state.seq >= 0 && len(r.states) < maxStates {
			r.states = append(r.states, state)
			s.follow(onDesync)
		}
		if r.summary == "" {
			r.summary = excerpt(text)
		}
	}
	if missing != nil {
		add(missing[0], desyncState{slots: ranksIn(missing[1]), finished: true})
	}
	for _, m := range lagging {
		add(m[0][:len(m[0])-1], desyncState{slots: ranksIn(m[1]), seq: number(m[3]), finished: m[2] == "finished"})
	}
	if strings.Contains(l.body, "latest states:") {
		r.whole = true
	}
	if m := desyncHeading().FindStringSubmatch(l.all); m != nil {
		r.heading = number(m[1])
	}
	if m := desyncSnapshot().FindStringSubmatch(l.all); m != nil {
		add(m[0], desyncState{slots: ranksIn(m[1]), seq: r.heading, op: s.intern(m[3]), finished: m[2] == "finished"})
	}
}

// addDesync adds what PyTorch's own reports say of the ranks that printed no timeout.
func (g *glimpse) addDesync(calls []*stuck) {
	timedOut, at := map[use]bool{}, map[[2]int]*seenGroup{} // the second is by slot and number
	for _, c := range calls {
		timedOut[use{c.rank, c.in}], at[[2]int{cmp.Or(c.group, &groupTag{slot: c.slot}).slot, c.seq}] = true, c.in
	}
	// Each rank that times out prints a report. The last is the furthest on.
	var groups []*seenGroup
	last := map[*seenGroup]*event{}
	for e, r := range records[*desync](g.events) {
		group := at[[2]int{r.slot, r.seq}]
		switch {
		case r.states == nil:
			continue
		case group != nil:
		case calls == nil:
			group = g.namelessGroup(unnamed)
		case slices.ContainsFunc(calls, func(c *stuck) bool { return c.in != calls[0].in }):
			continue
		default:
			group = calls[0].in
		}
		if last[group] == nil {
			groups = append(groups, group)
		}
		if old := last[group]; old == nil || len(r.states) >= len(old.record.(*desync).states) {
			last[group] = e
		}
	}
	for _, group := range groups {
		g.addReport(last[group], group, timedOut)
	}
}

func (g *glimpse) addReport(e *event, group *seenGroup, timedOut map[use]bool) {
	r := e.record.(*desync)
	if group.Misnumbered || group.transfers {
		return
	}
	// A report's ranks are those of the job if all that are known are.
	same := g.given[group.Name] == nil && (group.World || group.nameless)
	if !same && g.given[group.Name] == nil && group.looksLikeWorld() {
		same, g.notes = true, append(g.notes, finding.RanksNumbered{By: finding.ByGroupRank})
	}
	states, ops, members := slices.Clone(r.states), map[int]string{r.seq: r.op}, map[int]bool{}
	for _, state := range states {
		for _, slot := range state.slots {
			members[slot] = true
		}
		ops[state.seq] = cmp.Or(ops[state.seq], state.op)
	}
	if same = same || r.whole && len(members) == g.Size; same && r.whole && g.Size == 0 && group.World {
		g.Size = max(len(members), slices.Max(append(slices.Clip(g.Ranks), 0))+1)
	}
	if r.slot >= 0 && r.seq >= 0 {
		states = append(states, desyncState{slots: []int{r.slot}, seq: r.seq, op: r.op})
	}
	slices.Reverse(states) // the snapshot says more than the summary before it
	unused := false
	for _, state := range states {
		for _, slot := range state.slots {
			rank, known := group.ranks[slot]
			if list := g.given[group.Name]; slot < len(list) {
				rank, known = list[slot], true
			} else if same {
				rank, known = slot, true
			}
			if unused = unused || !known; !known || timedOut[use{rank, group}] {
				continue
			}
			timedOut[use{rank, group}] = true
			op, known := torchOp(cmp.Or(state.op, ops[state.seq]))
			if state.finished {
				g.count(rank, group, e, state.seq, state.seq)
			} else if known && !op.Kind.PointToPoint() {
				g.addCall(rank, group, e, state.seq, op, nil)
			}
		}
	}
	g.markStarted(r, group)
	if unused {
		g.notes = append(g.notes, finding.LineUnused{Quote: e.quote(r.summary)})
	}
}

// markStarted marks the calls of a group whose devices PyTorch has seen start them, if it has seen all of them.
func (g *glimpse) markStarted(r *desync, group *seenGroup) {
	for u, id := range g.uses {
		for i, c := range g.traces[u.rank].Calls {
			if u.group == group && c.Group == id && r.whole {
				g.traces[u.rank].Calls[i].State = trace.Started
			}
		}
	}
}
