package kineto

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// Each rank profiles a window of its own. Calls are lined up by their numbers if they have any, else
// by the steps that all ranks marked, and else by position, as long as the windows look the same.

// world is the name of the group of all ranks.
const world = "0"

// Traces turns profiles into the traces of each round of profiling, and returns the names of their groups.
func Traces(profiles []*Profile, given map[string][]int) (found []evidence.Traces, groups []string) {
	names := map[string]bool{}
	for _, p := range profiles {
		for _, g := range p.groups {
			names[g.name] = true
		}
	}
	for _, ranks := range rounds(profiles) {
		found = append(found, lineUp(ranks, given))
	}
	return found, slices.Collect(maps.Keys(names))
}

// lineUp takes one profile of each rank.
func lineUp(ranks []*Profile, given map[string][]int) (found evidence.Traces) {
	found.Job = trace.Job{Source: finding.Profiler, Given: given}
	for _, p := range ranks {
		found.Size = max(found.Size, p.size)
		if p.ungrouped && len(p.groups) > 1 {
			return evidence.Traces{Notes: []finding.Cause{finding.GroupsUnrecorded{File: p.name}}}
		}
	}
	marked := !slices.ContainsFunc(ranks, func(p *Profile) bool { return p.steps == nil })
	if marked && !keepCommonSteps(ranks) {
		return evidence.Traces{Notes: []finding.Cause{finding.WindowsDiffer{Group: world}}}
	}
	windows, order := map[string][][]*call{}, []string(nil)
	for _, p := range ranks {
		own := map[string][]*call{}
		for i := range p.calls {
			key := p.identity(p.calls[i].group)
			if own[key] = append(own[key], &p.calls[i]); windows[key] == nil && len(own[key]) == 1 {
				order = append(order, key)
			}
		}
		for key, calls := range own {
			windows[key] = append(windows[key], calls)
		}
	}
	for _, key := range order {
		if !number(windows[key], marked) {
			found.Notes = append(found.Notes, finding.WindowsDiffer{Group: cmp.Or(windows[key][0][0].group, world)})
		}
	}
	found.Notes = append(found.Notes, pairTransfers(ranks, marked)...)
	for _, p := range ranks {
		found.Traces = append(found.Traces, p.trace(marked))
	}
	return found
}

// rounds puts each rank's first profile together, then each one's second, and so on. A schedule that repeats
// writes several.
func rounds(profiles []*Profile) (all [][]*Profile) {
	order := func(a, b *Profile) int { return cmp.Or(a.rank-b.rank, cmp.Compare(a.start, b.start)) }
	profiles = slices.SortedStableFunc(slices.Values(profiles), order)
	profiles = slices.CompactFunc(profiles, func(a, b *Profile) bool { return order(a, b) == 0 }) // copies
	round := 0
	for i, p := range profiles {
		if round++; i == 0 || p.rank != profiles[i-1].rank {
			round = 0
		}
		if round == len(all) {
			all = append(all, nil)
		}
		all[round] = append(all[round], p)
	}
	return all
}

// Distributed reports whether a profile is of a rank of some job.
func (p *Profile) Distributed() bool { return p.rank >= 0 }

func (p *Profile) group(name string) group {
	name = cmp.Or(name, world)
	if i := slices.IndexFunc(p.groups, func(g group) bool { return g.name == name }); i >= 0 {
		return p.groups[i]
	}
	return group{name: name}
}

// identity tells apart the groups that were split from one, and share its name.
func (p *Profile) identity(name string) string {
	g := p.group(name)
	return fmt.Sprint(g.name, g.ranks[:min(len(g.ranks), 1)])
}

// keepCommonSteps drops the calls outside the steps that all ranks have, and reports whether there are any such.
func keepCommonSteps(ranks []*Profile) bool {
	first, last := 0, math.MaxInt
	for _, p := range ranks {
		first, last = max(first, p.steps[0].number), min(last, p.steps[len(p.steps)-1].number)
	}
	if first > last {
		return false
	}
	for _, p := range ranks {
		outside := func(c call) bool {
			i, exact := slices.BinarySearchFunc(p.steps, c.time, func(s step, t float64) int {
				return cmp.Compare(s.time, t)
			})
			if !exact {
				i--
			}
			return i < 0 || p.steps[i].number < first || p.steps[i].number > last
		}
		p.calls, p.transfers = slices.DeleteFunc(p.calls, outside), slices.DeleteFunc(p.transfers, outside)
	}
	return true
}

// number gives each call of a group its position, or 0 if another window may lack it. It
// reports whether the windows could be lined up.
func number(windows [][]*call, marked bool) bool {
	first, last := int64(1), int64(math.MaxInt32)
	numbered := true
	for _, calls := range windows {
		numbered = numbered && !slices.ContainsFunc(calls, func(c *call) bool { return c.seq == 0 })
		first, last = max(first, calls[0].seq), min(last, calls[len(calls)-1].seq)
	}
	aligned := numbered && first <= last || !numbered && (marked || sameWindows(windows))
	for _, calls := range windows {
		previous := int64(0)
		for i, c := range calls {
			switch {
			case !aligned:
				c.seq = 0
			case !numbered:
				c.seq = int64(i) + 1
			case c.seq < first || c.seq > last || c.seq <= previous: // a barrier records its all-reduce too
				c.seq = 0
			default:
				previous = c.seq
			}
		}
	}
	return aligned
}

// sameWindows reports whether all windows are as long, agree in at least half of their
// calls, and do not look like the first one shifted.
func sameWindows(windows [][]*call) bool {
	const maxShift = 64
	alike := func(a, b *call) bool {
		return (a.op.Kind == b.op.Kind || a.op.Kind.PointToPoint()) && (a.op.Kind == graph.AllToAll ||
			slices.EqualFunc(a.op.Tensors, b.op.Tensors, func(a, b trace.Tensor) bool {
				return slices.Equal(a.Shape, b.Shape)
			}))
	}
	a := windows[0]
	for _, b := range windows[1:] {
		if len(a) != len(b) {
			return false
		}
		n, differing := len(a), 0
		for i := range a {
			if !alike(a[i], b[i]) {
				differing++
			}
		}
		if 2*differing > n {
			return false
		}
		for shift := 1; shift <= min(n/2, n-2, maxShift) && differing > 0; shift++ {
			if slices.EqualFunc(a[shift:], b[:n-shift], alike) || slices.EqualFunc(b[shift:], a[:n-shift], alike) {
				return false
			}
		}
	}
	return true
}

func (p *Profile) trace(marked bool) *trace.Trace {
	t := &trace.Trace{Rank: p.rank, File: p.name, Text: true, Listed: map[string][]int{}}
	// Without steps, a member that shows no call in a group may have made it outside its window.
	t.Limits = trace.Limits{NoReductions: true, NoRoots: true, StartLost: !marked}
	for _, g := range p.groups {
		t.Listed[g.name] = g.ranks
	}
	ids := map[string]trace.GroupID{}
	for _, c := range p.calls {
		if c.seq == 0 {
			continue
		}
		g := p.group(c.group)
		if _, ok := ids[g.name]; !ok {
			ids[g.name] = t.AddGroup(trace.Group{
				Name: g.name, Description: g.description, World: g.name == world, Independent: p.ungrouped,
			})
		}
		state := trace.Finished
		if !c.finished {
			state = trace.Ended
		}
		t.Calls = append(t.Calls, trace.Call{
			Seq: int32(c.seq), Group: ids[g.name], Op: t.AddOp(c.op), Place: int32(c.line), State: state,
		})
	}
	return t
}
