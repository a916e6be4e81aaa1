package evidence

import (
	"iter"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// NCCL's log has a line for each call that is made, and none for one that finishes. There may
// be many millions. So the calls on which all members agree are dropped but for the last, and
// the rest are played through to see which can have finished. Package trace judges those.

// Launches are the calls that NCCL logged.
type Launches struct {
	Traces // its Job has no traces yet
	Ranks  []*Launcher
}

// A Launcher is one rank, and every call that it made.
type Launcher struct {
	Rank   int
	File   string
	Groups []Membership
	Calls  iter.Seq[Launch] // it can be walked more than once
	// Cut is set if the rank may have made calls that the log has lost.
	Cut bool
}

// A Membership is one rank's part in a communicator.
type Membership struct {
	*Group
	Slot               int
	Destroyed, Aborted bool
}

// A Group is a communicator. Its members share it.
type Group struct {
	Name  string
	Ranks []int // by slot, or nil if some are not known

	logged      map[int]bool // the slots whose calls are there
	collectives channel
	transfers   map[[2]int]*channel // by the slots of the sender and the receiver
}

// A Launch is one call.
type Launch struct {
	Group int // among those of its Launcher
	Op    *trace.Op
	Line  int
}

// A channel is calls that pair by position: a group's collectives, or the transfers from one rank to another.
type channel struct {
	first    []*trace.Op // at each position, the first call that was seen
	parties  int
	shortest int
	parted   int // the first position at which two calls differ, counted from 1, or 0
	// The calls at positions from start to end are kept.
	start, end int
	waiting    map[int]int // by position, the ranks that have reached it in the replay
}

// An end is one rank's calls in a channel.
type end struct {
	*channel
	calls int
}

// keptCalls is about how many calls of all ranks are kept, and keptEach the least in each channel.
const keptCalls, keptEach = 1 << 14, 4

// walk yields a rank's calls, each with its end of the channel, which has counted it.
func (l *Launcher) walk(ends map[*channel]*end) iter.Seq2[Launch, *end] {
	return func(yield func(Launch, *end) bool) {
		endOf := func(c *channel) *end {
			if ends[c] == nil {
				ends[c] = &end{channel: c}
			}
			return ends[c]
		}
		collectives := make([]*end, len(l.Groups))
		for i, m := range l.Groups {
			collectives[i] = endOf(&m.collectives)
		}
		for call := range l.Calls {
			e := collectives[call.Group]
			if call.Op.Kind.PointToPoint() {
				m := l.Groups[call.Group]
				peer := int(call.Op.Peer)
				if peer == m.Slot || m.Ranks == nil || !m.logged[peer] { // an all-to-all sends to itself
					continue
				}
				e = endOf(m.channelTo(peer, call.Op.Kind))
			}
			e.calls++
			if !yield(call, e) {
				return
			}
		}
	}
}

func (m Membership) channelTo(peer int, kind graph.Kind) *channel {
	key := [2]int{m.Slot, peer}
	if kind == graph.Recv {
		key = [2]int{peer, m.Slot}
	}
	if m.transfers == nil {
		m.transfers = map[[2]int]*channel{}
	}
	if m.transfers[key] == nil {
		m.transfers[key] = new(channel)
	}
	return m.transfers[key]
}

// alike reports whether two calls need no closer look.
func alike(a, b *trace.Op) bool {
	return a == b || (a.Kind == b.Kind || a.Kind.PointToPoint()) && a.Reduce == b.Reduce && a.Root == b.Root &&
		a.Tensors[0].DType == b.Tensors[0].DType && a.Tensors[0].Shape[0] == b.Tensors[0].Shape[0]
}

// compare settles which calls of each channel are kept, and reports whether any differ.
func (l *Launches) compare() (parted bool) {
	for _, rank := range l.Ranks {
		for _, m := range rank.Groups {
			if m.logged == nil {
				m.logged = map[int]bool{}
			}
			m.logged[m.Slot] = true
		}
	}
	var all []*end
	for _, rank := range l.Ranks {
		ends := map[*channel]*end{}
		for call, e := range rank.walk(ends) {
			if e.calls > len(e.first) {
				e.first = append(e.first, call.Op)
			} else if (e.parted == 0 || e.calls < e.parted) && !alike(e.first[e.calls-1], call.Op) {
				e.parted, parted = e.calls, true
			}
		}
		for _, e := range ends {
			if e.parties == 0 || e.calls < e.shortest {
				e.shortest = e.calls
			}
			e.parties++
			all = append(all, e)
		}
	}
	keep := max(keptEach, keptCalls/max(len(all), 1))
	for _, e := range all {
		if e.parties == 1 && len(e.first) > 0 && e.first[0].Kind.PointToPoint() {
			e.parties, e.shortest = 2, 0
		}
		e.start, e.end = e.shortest-keep, e.shortest+keep
		if e.parted > 0 { // later calls may only be out of step
			e.start, e.end = min(e.shortest, e.parted)-keep, e.parted
		}
		e.first = nil
	}
	return parted
}

// A player is a rank whose kept calls are played through.
type player struct {
	*Launcher
	trace     *trace.Trace
	positions []position // of each call
	next      int        // the first call that has not finished
	reached   int        // the first call of which the channel does not know
}

type position struct {
	*channel
	n int
}

// keep makes a rank's trace, and counts the calls that it leaves out for agreeing. It also leaves out those
// that another member lacks: in any group if evenAll is set, and in those that it destroyed if evenEnded is.
func (l *Launcher) keep(evenAll, evenEnded bool) (p *player, agreed int) {
	t := &trace.Trace{Rank: l.Rank, File: l.File, Text: true, Listed: map[string][]int{}}
	p = &player{Launcher: l, trace: t}
	for _, m := range l.Groups {
		t.AddGroup(trace.Group{Name: m.Name})
		t.Listed[m.Name] = m.Ranks
	}
	type usedOp struct {
		*trace.Op
		slot int
	}
	ops, inRun := map[usedOp]trace.OpID{}, false
	for call, e := range l.walk(map[*channel]*end{}) {
		transfer := call.Op.Kind.PointToPoint()
		inRun = inRun && transfer
		if e.calls <= e.start {
			agreed++
		}
		evenOut := evenAll || evenEnded && l.Groups[call.Group].Destroyed
		if e.calls <= e.start || e.calls > e.end || evenOut && e.calls > e.shortest {
			continue
		}
		used := usedOp{call.Op, l.Groups[call.Group].Slot}
		if _, ok := ops[used]; !ok {
			op := *call.Op
			op.Self = trace.Slot(used.slot)
			ops[used] = t.AddOp(op)
		}
		// The log does not show batches, so transfers that follow each other are taken for one.
		t.Calls = append(t.Calls, trace.Call{
			Seq: int32(e.calls), Group: trace.GroupID(call.Group), Op: ops[used],
			Place: int32(min(call.Line, math.MaxInt32)), Batched: inRun,
		})
		p.positions, inRun = append(p.positions, position{e.channel, e.calls}), transfer
	}
	return p, agreed
}

func (r *Run) readLaunches() (*reading, error) {
	l := &r.Launches
	if l.Ranks == nil {
		return l.read(nil)
	}
	parted := l.compare()
	cut := slices.ContainsFunc(l.Ranks, func(l *Launcher) bool { return l.Cut })
	// The calls of a rank that has ended have finished. If another lacks some, it is its log that ends early.
	unended := slices.ContainsFunc(l.Ranks, func(l *Launcher) bool { return !l.destroyedAny() })
	var players []*player
	var running []int
	agreed, aborted := 0, false
	for _, rank := range l.Ranks {
		p, n := rank.keep(cut, unended)
		players, l.Job.Traces, agreed = append(players, p), append(l.Job.Traces, p.trace), agreed+n
		aborted = aborted || slices.ContainsFunc(p.Groups, func(m Membership) bool { return m.Aborted })
		if !p.ended() {
			running = append(running, rank.Rank)
		}
	}
	replay(players, cut || parted || running == nil)
	if agreed > 0 {
		l.Notes = append(l.Notes, finding.LaunchesAgreed{Count: agreed})
	}
	found, err := l.read(func(c finding.Cause) finding.Cause {
		switch c := c.(type) {
		case finding.CallNeverIssued:
			if c.Call.Values.Kind.PointToPoint() {
				c.Issued = nil
			}
			if r.Waits == nil && !aborted && contains(running, c.Ranks[0]) { // it may yet issue the call
				return finding.RankIdle(c)
			}
			return c
		case finding.NotSwapped, finding.MembersGuessed:
			return nil
		}
		return c
	})
	if err == nil && found.faults == nil && running != nil {
		found.note(finding.LaunchesUnfinished{Ranks: running})
	}
	return found, err
}

// ended reports whether a rank destroyed each communicator that it used, which waits for its calls.
func (p *player) ended() bool {
	return p.destroyedAny() &&
		!slices.ContainsFunc(p.trace.Calls, func(c trace.Call) bool { return !p.Groups[c.Group].Destroyed })
}

func (l *Launcher) destroyedAny() bool {
	return slices.ContainsFunc(l.Groups, func(m Membership) bool { return m.Destroyed })
}

// readStarting does not accuse a rank that is seen to wait elsewhere.
func (r *Run) readStarting() *reading {
	if r.Starting == nil {
		return nil
	}
	found, waiting := *r.Starting, r.waiting()
	found.Absent = slices.DeleteFunc(found.Absent, func(rank int) bool { return contains(waiting, rank) })
	if len(found.Absent) == 0 {
		found.Absent = nil
	}
	return readingOf(found)
}
