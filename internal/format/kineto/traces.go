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

// Traces turns profiles into traces, and returns the names of their groups.
func Traces(profiles []*Profile, given map[string][]int) (found evidence.Traces, groups []string) {
	found.Job = trace.Job{Source: finding.Profiler, Given: given}
	ranks := byRank(profiles)
	names := map[string]bool{}
	for _, p := range ranks {
		found.Size = max(found.Size, p.size)
		for _, g := range p.groups {
			names[g.name] = true
		}
		if p.ungrouped && len(p.groups) > 1 {
			return evidence.Traces{Notes: []finding.Cause{finding.GroupsUnrecorded{File: p.name}}}, nil
		}
	}
	marked := keepCommonSteps(ranks)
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
	for _, p := range ranks {
		found.Traces = append(found.Traces, p.trace(marked))
	}
	if slices.ContainsFunc(ranks, func(p *Profile) bool { return p.transfers }) {
		found.Notes = append(found.Notes, finding.TransfersUnprofiled{})
	}
	return found, slices.Collect(maps.Keys(names))
}

// byRank joins the windows of each rank.
func byRank(profiles []*Profile) []*Profile {
	start := func(p *Profile) float64 {
		if p.calls == nil {
			return 0
		}
		return p.calls[0].time
	}
	profiles = slices.Clone(profiles)
	slices.SortStableFunc(profiles, func(a, b *Profile) int {
		return cmp.Or(a.rank-b.rank, cmp.Compare(start(a), start(b)))
	})
	// A rank's calls have one file, so only its first window is taken.
	return slices.CompactFunc(profiles, func(a, b *Profile) bool { return a.rank == b.rank })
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
		if p.steps == nil {
			return false
		}
		first, last = max(first, p.steps[0].number), min(last, p.steps[len(p.steps)-1].number)
	}
	if first > last {
		return false
	}
	for _, p := range ranks {
		p.calls = slices.DeleteFunc(p.calls, func(c call) bool {
			i, exact := slices.BinarySearchFunc(p.steps, c.time, func(s step, t float64) int {
				return cmp.Compare(s.time, t)
			})
			if !exact {
				i--
			}
			return i < 0 || p.steps[i].number < first || p.steps[i].number > last
		})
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

// sameWindows reports whether all windows are as long, and none looks like the first one shifted.
func sameWindows(windows [][]*call) bool {
	const maxShift = 64
	same := func(a, b []*call) bool {
		return slices.EqualFunc(a, b, func(a, b *call) bool {
			return a.op.Kind == b.op.Kind && (a.op.Kind == graph.AllToAll ||
				slices.EqualFunc(a.op.Tensors, b.op.Tensors, func(a, b trace.Tensor) bool {
					return slices.Equal(a.Shape, b.Shape)
				}))
		})
	}
	a := windows[0]
	for _, b := range windows[1:] {
		if len(a) != len(b) {
			return false
		}
		for n, shift := len(a), 1; shift <= min(n/2, n-2, maxShift) && !same(a, b); shift++ {
			if same(a[shift:], b[:n-shift]) || same(b[shift:], a[:n-shift]) {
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
