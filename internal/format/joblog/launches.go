package joblog

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A gpu is one rank: a process has one for each GPU that it drives.
type gpu struct {
	*process
	number int
	own    []*handle
	rank   int
}

// A communicator is the handles that belong together.
type communicator struct {
	name    string
	size    int
	members map[int]*gpu // by slot
	// ambiguous is set if two GPUs have one slot, so that it is several, which the log cannot tell apart.
	ambiguous bool
	nameless  bool // only its size tells it from others
	group     *evidence.Group
}

// A fleet is the GPUs and communicators of one run.
type fleet struct {
	gpus   []*gpu
	comms  []*communicator
	commOf map[*handle]*communicator
}

// addLaunches works out the ranks of NCCL's processes and communicators, and hands over their calls.
func (b *builder) addLaunches() {
	processes := b.processes()
	guessSlots(processes)
	f := newFleet(processes, false)
	if f.ambiguous() {
		if other := newFleet(processes, true); !other.ambiguous() {
			f = other
		}
	}
	f.doubtIncomplete(processes)
	l := &b.Launches
	l.Job = trace.Job{Source: finding.NCCLDebug, Glimpsed: true}
	by, size := f.number()
	b.Size, b.communicators = cmp.Or(b.Size, size), map[string]map[int]int{}
	l.Size = b.Size
	for _, c := range f.comms {
		b.communicators[c.name] = map[int]int{}
		for slot, g := range c.members {
			b.communicators[c.name][slot] = g.rank
		}
		if !c.ambiguous {
			c.group = &evidence.Group{
				Name: c.name, Ranks: c.ranks(by == finding.ByWidestCommunicator && c.size == size),
			}
		}
	}
	for _, g := range f.gpus {
		if len(g.own) == len(g.handles) && by != finding.ByHostAndDevice {
			g.event.rank = g.rank
		}
		l.Ranks = append(l.Ranks, f.launcher(g))
	}
	slices.SortFunc(l.Ranks, func(a, b *evidence.Launcher) int { return a.Rank - b.Rank })

	placed := false
	b.LogsNoCalls = processes != nil && !slices.ContainsFunc(processes, func(p *process) bool { return p.tape != nil })
	for h, c := range f.commOf {
		placed = placed || h.calls > 0 && c.group != nil
	}
	// Ray holds lines back before it says so, so that even the earlier calls cannot be counted.
	if !placed || slices.ContainsFunc(b.events, func(e *event) bool { return e.log.lost != nil && e.log.lost.Folded }) {
		l.Ranks = nil
	} else if by != "" {
		l.Notes = append(l.Notes, finding.RanksNumbered{By: by})
	}
	b.doubtLaunches(f)
	if !slices.ContainsFunc(b.events, func(e *event) bool { return e.log.foldedAt > 0 }) {
		b.Starting = f.unfinished(size)
	}
}

// unfinished returns the first communicator that ranks began to make, and that none made or used.
func (f *fleet) unfinished(size int) *finding.InitUnfinished {
	made, began := map[*communicator]bool{}, map[*communicator]*finding.InitUnfinished{}
	for _, g := range f.gpus {
		for _, h := range g.own {
			c := f.commOf[h]
			made[c] = made[c] || h.startedAt == 0 || h.calls > 0 || h.destroyed || g.cut
			if began[c] == nil {
				began[c] = &finding.InitUnfinished{Place: graph.Pos{File: g.event.log.name, Line: h.startedAt},
					Size: c.size}
			}
			began[c].Waiting = append(began[c].Waiting, g.rank)
		}
	}
	i := slices.IndexFunc(f.comms, func(c *communicator) bool { return !made[c] && !c.ambiguous })
	if i < 0 {
		return nil
	}
	found := began[f.comms[i]]
	slices.Sort(found.Waiting)
	for _, g := range f.gpus {
		if _, ok := slices.BinarySearch(found.Waiting, g.rank); !ok && found.Size == size {
			found.Absent = append(found.Absent, g.rank)
		}
	}
	slices.Sort(found.Absent)
	return found
}

// doubtLaunches notes the first calls that could not be counted or placed.
func (b *builder) doubtLaunches(f *fleet) {
	var lost, unplaced finding.Cause
	for e, p := range records[*process](b.events) {
		if p.cut && lost == nil {
			lost = *e.log.lost
		}
		if unplaced == nil && !p.copied && slices.ContainsFunc(p.handles, func(h *handle) bool {
			return h.calls > 0 && (f.commOf[h] == nil || f.commOf[h].group == nil)
		}) {
			unplaced = finding.LaunchesUnplaced{Place: e.place()}
		}
	}
	for _, doubt := range []finding.Cause{lost, unplaced} {
		if doubt != nil {
			b.Launches.Notes = append(b.Launches.Notes, doubt)
		}
	}
}

// processes returns those of a run. Of one that is in several files, it takes the copy with the most calls.
func (b *builder) processes() (all []*process) {
	type identity struct {
		host string
		pid  int
	}
	index := map[identity]int{}
	for _, p := range records[*process](b.events) {
		if len(p.handles) == 0 {
			continue
		}
		i, again := index[identity{p.host, p.pid}]
		// Containers may share both a host's name and a pid.
		if own := p.handles[0]; !again ||
			!own.guessed && !all[i].handles[0].guessed && own.slot != all[i].handles[0].slot {
			index[identity{p.host, p.pid}], all = len(all), append(all, p)
			continue
		}
		if all[i].handles[0].guessed || !p.handles[0].guessed && len(p.tape) > len(all[i].tape) {
			all[i], p = p, all[i]
		}
		// A file that starts in mid-run may go on where the other ends.
		p.copied, all[i].partial = !p.handles[0].guessed, all[i].partial || p.handles[0].guessed
	}
	return all
}

// newFleet finds the handles that belong together. NCCL 2.23 and 2.24 do not number a communicator's splits, and
// log none that leaves a rank out. So they are counted by their colour or, if inOrder is set, all together.
func newFleet(processes []*process, inOrder bool) *fleet {
	f := &fleet{commOf: map[*handle]*communicator{}}
	named := map[string]*communicator{}
	for _, p := range processes {
		gpus, seen, splits := map[int]*gpu{}, map[string]int{}, map[*handle]int{}
		for _, h := range p.handles {
			if h.slot < 0 {
				continue
			}
			if gpus[h.gpu] == nil {
				gpus[h.gpu] = &gpu{process: p, number: h.gpu, rank: graph.NoRank}
				f.gpus = append(f.gpus, gpus[h.gpu])
			}
			split := h.split
			if splits[h.parent]++; inOrder && split == "" {
				split = strconv.Itoa(splits[h.parent])
			}
			g, name := gpus[h.gpu], f.nameOf(h, split)
			// Without an ID, the third of a size on one rank goes with the third on the others.
			if seen[fmt.Sprint(h.gpu, name)]++; seen[fmt.Sprint(h.gpu, name)] > 1 {
				name = fmt.Sprint(name, " #", seen[fmt.Sprint(h.gpu, name)])
			}
			c := named[name]
			if c == nil {
				c = &communicator{name: name, size: h.size, members: map[int]*gpu{}}
				c.nameless = h.id == "" && h.parent == nil
				named[name], f.comms = c, append(f.comms, c)
			}
			c.ambiguous = c.ambiguous || c.members[h.slot] != nil || c.size != h.size
			c.members[h.slot], f.commOf[h], g.own = g, c, append(g.own, h)
		}
	}
	return f
}

func (f *fleet) ambiguous() bool {
	return slices.ContainsFunc(f.comms, func(c *communicator) bool { return c.ambiguous })
}

// doubtIncomplete gives up on communicators whose members the log may not show rightly. If some rank's log is
// missing, a narrow one without an ID may be parts of several. If a process's line on the start of one is lost,
// it may be the member that another lacks.
func (f *fleet) doubtIncomplete(processes []*process) {
	widest := 0
	for _, c := range f.comms {
		widest = max(widest, c.size)
	}
	startLost := slices.ContainsFunc(processes, func(p *process) bool {
		return slices.ContainsFunc(p.handles, func(h *handle) bool { return h.slot < 0 })
	})
	for _, c := range f.comms {
		c.ambiguous = c.ambiguous || c.nameless && c.size < widest && len(f.gpus) < widest ||
			startLost && len(c.members) < c.size
	}
}

// nameOf returns what all members call a communicator. Its address differs between them.
func (f *fleet) nameOf(h *handle, split string) string {
	switch parent := f.commOf[h.parent]; {
	case parent != nil && split != "":
		return fmt.Sprintf("%.200s/split %s/color %s", parent.name, split, h.colour)
	case parent != nil:
		return fmt.Sprintf("%.200s/color %s", parent.name, h.colour)
	case h.id != "" && h.colour == "":
		return h.id
	case h.id != "":
		return h.id + "/color " + h.colour
	}
	return "of " + text.Count(h.size, "rank")
}

// guessSlots places the calls of a log without INIT lines, if each process has just one communicator of them all.
// The order of its members matters only to the names of roots and peers, which must then be the launcher's.
// A count that stays at 0 does not show that the log has the first call.
func guessSlots(processes []*process) {
	slots := map[int]*handle{}
	for _, p := range processes {
		whole := slices.DeleteFunc(slices.Clone(p.handles), func(h *handle) bool { return h.size != len(processes) })
		slot := p.event.rank
		if slot == graph.NoRank && p.host == processes[0].host {
			slot = p.firstGPU
		}
		if len(whole) != 1 || !whole[0].guessed || !whole[0].counts ||
			slot < 0 || slot >= len(processes) || slots[slot] != nil {
			return
		}
		slots[slot] = whole[0]
	}
	for slot, h := range slots {
		h.slot = slot
	}
}

// number gives each GPU its rank. It returns how, unless the launcher said, and the size of the job if that shows.
func (f *fleet) number() (by finding.Numbering, size int) {
	var widest *communicator
	for _, c := range f.comms {
		if !c.ambiguous && (widest == nil || c.size > widest.size ||
			c.size == widest.size && len(c.members) > len(widest.members)) {
			widest = c
		}
	}
	if widest != nil && len(widest.members) == len(f.gpus) {
		size = widest.size
	}
	given := map[int]bool{}
	for _, g := range f.gpus {
		g.rank, given[g.event.rank] = g.event.rank, true
	}
	switch {
	case !given[graph.NoRank] && len(given) == len(f.gpus) && (size == 0 || size == len(f.gpus)):
		return "", size
	case size > 0 && !f.gpus[0].own[0].guessed:
		for slot, g := range widest.members {
			g.rank = slot
		}
		return finding.ByWidestCommunicator, size
	}
	slices.SortStableFunc(f.gpus, func(a, b *gpu) int {
		return cmp.Or(text.Compare(a.host, b.host), a.number-b.number, a.firstGPU-b.firstGPU)
	})
	for rank, g := range f.gpus {
		g.rank = rank
	}
	return finding.ByHostAndDevice, 0
}

// ranks lists the members by slot. If some left no log, they are known only in the world.
func (c *communicator) ranks(isWorld bool) (ranks []int) {
	isWorld = isWorld && c.isIdentity()
	for slot := range c.size {
		switch g := c.members[slot]; {
		case g != nil:
			ranks = append(ranks, g.rank)
		case isWorld:
			ranks = append(ranks, slot)
		default:
			return nil
		}
	}
	return ranks
}

func (c *communicator) isIdentity() bool {
	for slot, g := range c.members {
		if g.rank != slot {
			return false
		}
	}
	return true
}

func (f *fleet) launcher(g *gpu) *evidence.Launcher {
	l := &evidence.Launcher{Rank: g.rank, File: g.event.log.name, Cut: g.cut || g.partial}
	groups := slices.Repeat([]int{-1}, len(g.handles)) // by the index of a handle
	for _, h := range g.own {
		if c := f.commOf[h]; c.group != nil {
			groups[h.index] = len(l.Groups)
			l.Groups = append(l.Groups, evidence.Membership{
				Group: c.group, Slot: h.slot, Destroyed: h.destroyed, Aborted: h.aborted,
			})
		}
	}
	l.Calls = func(yield func(evidence.Launch) bool) {
		tape, line := g.tape, 0
		next := func() int {
			v, n := binary.Uvarint(tape)
			tape = tape[n:]
			return int(v)
		}
		for len(tape) > 0 {
			group, op := groups[next()], (*g.ops)[next()]
			if line += next(); group >= 0 && !yield(evidence.Launch{Group: group, Op: op, Line: line}) {
				return
			}
		}
	}
	return l
}
