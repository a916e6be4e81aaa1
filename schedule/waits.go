package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// waits numbers the events of a run, which are the vertices of the wait graph:
// each node starts, each instance meets, and each launch heads its lane and
// leaves it. An edge says that one event cannot happen before another.
type waits struct {
	*analysis
	meets, leaves, heads int32 // where each kind of event starts
}

func (w waits) meet(instance int32) int32 { return w.meets + instance }
func (w waits) leave(launch int32) int32  { return w.leaves + launch }

// head is a blocking launch's own node, since nothing else waits for its start.
func (w waits) head(launch int32) int32 {
	if w.mode(launch) == blocking {
		return w.Launches[launch].Node
	}
	return w.heads + launch
}

// A hop is one link of a wait cycle: op then cannot meet until op first has.
// If then is -1, first's rank never got to its part in the instance.
type hop struct{ first, then, instance int32 }

// waitCycle returns a short cycle of waits among the nodes that run, when the
// launches of each pair keep that order in their lane. It returns nil if none.
func (a *analysis) waitCycle(runs program.Mask, lanes []pair) []hop {
	w := waits{analysis: a, meets: int32(a.Next.Len())}
	w.leaves = w.meets + int32(len(a.Instances))
	w.heads = w.leaves + int32(len(a.Launches))
	events := int(w.heads) + len(a.modes)
	unreached := w.unreached()
	g := dag.Build(events, func(add func(from, to int32)) {
		w.edges(runs, add)
		for _, p := range lanes {
			add(w.leave(p.first), w.head(p.then))
		}
		for _, e := range unreached {
			add(e[0], e[1])
		}
	})
	if _, ok := g.Sort(); ok {
		return nil
	}
	var cyclic []int32
	for i, on := range g.OnCycle()[w.meets:w.leaves] {
		if on {
			cyclic = append(cyclic, int32(i))
		}
	}
	return w.hops(g.Cycle(w.meet(slices.MinFunc(cyclic, a.byDepth()))))
}

func (w waits) edges(runs program.Mask, add func(from, to int32)) {
	for node := range w.meets {
		if !runs.Has(graph.NodeID(node)) {
			continue
		}
		from := node
		if launch := w.starts(node); launch >= 0 {
			head, leave := w.head(launch), w.leave(launch)
			for _, op := range w.OpsOf(launch) {
				add(head, w.meet(op.Instance))
				add(w.meet(op.Instance), leave)
				if op.After >= 0 {
					add(w.meet(w.Ops[op.After].Instance), w.meet(op.Instance))
				}
			}
			if head == node {
				from = leave
			} else {
				add(node, head)
				w.Dones(launch, func(done int32) { add(leave, done) })
			}
		}
		for _, to := range w.Next.Out(node) {
			add(from, to)
		}
	}
}

// unreached returns the edges that make an instance wait for the end of the
// trace of each rank that it lacks.
func (w waits) unreached() (edges [][2]int32) {
	if len(w.Faults) == 0 || w.Model == program.Group {
		return nil
	}
	last := map[int]int32{}
	for _, node := range w.Order {
		if launch := w.starts(node); launch >= 0 {
			last[w.Lanes[w.Launches[launch].Lane].Rank] = launch
		}
	}
	for _, f := range w.Faults {
		for _, rank := range w.Absent(f.Instance) {
			if launch, ok := last[rank]; ok && f.Kind == program.Missing {
				edges = append(edges, [2]int32{w.leave(launch), w.meet(f.Instance)})
			}
		}
	}
	return edges
}

// hops turns a cycle of events that starts at a meeting into one of ops.
func (w waits) hops(cycle []int32) []hop {
	cycle = append(cycle, cycle[0])
	memberOf := func(instance, launch int32) int32 {
		members := w.Members(instance)
		return members[slices.IndexFunc(members, func(op int32) bool { return w.Ops[op].Launch == launch })]
	}
	var hops []hop
	from := 0
	for i := 1; i < len(cycle); i++ {
		if cycle[i] < w.meets || cycle[i] >= w.leaves {
			continue
		}
		met, h := cycle[from]-w.meets, hop{then: -1, instance: cycle[i] - w.meets}
		if i == from+1 {
			members := w.Members(h.instance)
			h.then = members[slices.IndexFunc(members, func(op int32) bool {
				return w.Ops[op].After >= 0 && w.Ops[w.Ops[op].After].Instance == met
			})]
			h.first = w.Ops[h.then].After
		} else {
			h.first = memberOf(met, cycle[from+1]-w.leaves)
			if before := cycle[i-1]; before >= w.heads {
				h.then = memberOf(h.instance, before-w.heads)
			} else if before < w.meets {
				h.then = memberOf(h.instance, w.LaunchOf(before))
			}
		}
		hops, from = append(hops, h), i
	}
	return shorten(hops)
}

// shorten joins "a before b" and "b before c" on one rank into "a before c".
func shorten(hops []hop) []hop {
	short := hops[:1]
	for _, h := range hops[1:] {
		if last := &short[len(short)-1]; last.then == h.first {
			last.then, last.instance = h.then, h.instance
		} else {
			short = append(short, h)
		}
	}
	if last := short[len(short)-1]; len(short) > 1 && last.then == short[0].first {
		short[0].first, short = last.first, short[:len(short)-1]
	}
	return short
}
