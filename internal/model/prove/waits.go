package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// An event is a moment of a run, and a vertex of the wait graph: each node starts,
// each instance meets, and each launch heads its lane and leaves it. A batch's later
// turns start too. An edge says that one event cannot happen before another.
type event int32

// waits numbers the events. Those of the nodes come first.
type waits struct {
	*program.Program
	meets, leaves, heads, turns event // where each other kind starts
}

func (w waits) meet(i program.InstanceID) event { return w.meets + event(i) }
func (w waits) leave(l program.LaunchID) event  { return w.leaves + event(l) }
func (w waits) turn(first program.OpID) event   { return w.turns + event(first) }

// head is a blocking launch's own node, since nothing else waits for its start.
func (w waits) head(l program.LaunchID) event {
	if release(w.Program, l) == program.OnLeaving {
		return event(w.Launches[l].Node)
	}
	return w.heads + event(l)
}

// A Hop is one link of a wait cycle: the op Then cannot meet until First has. If
// Then is None, First's rank never got to its part in the instance.
type Hop struct {
	First, Then program.OpID
	Instance    program.InstanceID // that of Then
}

// WaitCycles returns a short cycle from each knot of waits among the nodes that
// run, when the launches of each pair keep that order in their lane.
func WaitCycles(p *program.Program, runs program.Mask, lanes []Pair) (cycles [][]Hop) {
	w := waits{Program: p, meets: event(p.Next.Len())}
	w.leaves = w.meets + event(len(p.Instances))
	w.heads = w.leaves + event(len(p.Launches))
	events := int(w.heads)
	if p.Async {
		events += len(p.Launches)
	}
	w.turns = event(events)
	if p.TakesTurns() {
		events += len(p.Ops)
	}
	unreached := w.unreached()
	g := dag.Build(events, func(add func(from, to event)) {
		w.edges(runs, add)
		for _, pair := range lanes {
			add(w.leave(pair.First), w.head(pair.Then))
		}
		for _, e := range unreached {
			add(w.leave(e.last), w.meet(e.instance))
		}
	})
	happened, ok := g.Sort()
	if ok {
		return nil
	}
	if p.Graph.Traits().Prefix {
		if stuck := w.whereStuck(g, happened, unreached); stuck != nil {
			g = stuck
		}
	}
	byDepth := p.ByDepth()
	earlier := func(a, b event) int { return byDepth(w.instance(a), w.instance(b)) }
	for _, cycle := range g.Cycles(w.isMeeting, earlier) {
		cycles = append(cycles, w.hops(cycle))
	}
	return cycles
}

func (w waits) isMeeting(e event) bool              { return w.meets <= e && e < w.leaves }
func (w waits) instance(e event) program.InstanceID { return program.InstanceID(e - w.meets) }

func (w waits) edges(runs program.Mask, add func(from, to event)) {
	for node := range program.NodeID(w.meets) {
		if !runs.Has(node) {
			continue
		}
		from := event(node)
		if launch := w.Starts(node); launch != program.None {
			head, leave := w.head(launch), w.leave(launch)
			for _, op := range w.OpsOf(launch) {
				add(head, w.meet(op.Instance))
				add(w.meet(op.Instance), leave)
				if op.After != program.None {
					add(w.meet(w.Ops[op.After].Instance), w.meet(op.Instance))
				}
			}
			w.TurnEdges(launch,
				func(op, turn program.OpID) { add(w.turn(turn), w.meet(w.Ops[op].Instance)) },
				func(op, turn program.OpID) { add(w.meet(w.Ops[op].Instance), w.turn(turn)) })
			if head == from {
				from = leave
			} else {
				add(from, head)
				for done := range w.Dones(launch) {
					add(leave, event(done))
				}
			}
		}
		for _, to := range w.Next.Out(node) {
			add(from, event(to))
		}
	}
}

// An absence is an instance that a rank's trace stops short of, and the last launch
// on the lane that would have held it.
type absence struct {
	instance program.InstanceID
	last     program.LaunchID
}

// unreached lists the instances that wait for the end of a trace.
func (w waits) unreached() (absences []absence) {
	if len(w.Faults) == 0 {
		return nil
	}
	type place struct {
		rank  int
		group graph.GroupID
	}
	placeOf := func(rank int, instance program.InstanceID) place {
		if w.Model != program.Group {
			return place{rank: rank}
		}
		return place{rank, w.Channels[w.Instances[instance].Channel].Group}
	}
	last := map[place]program.LaunchID{}
	for _, launch := range w.LaunchesIn(w.Order) {
		for _, op := range w.OpsOf(launch) {
			last[placeOf(w.Graph.Rank(op.Node), op.Instance)] = launch
		}
	}
	for _, f := range w.Faults {
		for _, rank := range w.Absent(f.Instance) {
			if launch, ok := last[placeOf(rank, f.Instance)]; ok && f.Kind == program.Missing {
				absences = append(absences, absence{f.Instance, launch})
			}
		}
	}
	return absences
}

// whereStuck returns who waits for whom at the end of a trace: all that is left on a
// lane waits for the launch that heads it. A cycle through the launches queued behind
// that one would blame ranks that only wait. It returns nil if these waits have no cycle.
func (w waits) whereStuck(g *dag.Graph[event], happened []event, unreached []absence) *dag.Graph[event] {
	over := make([]bool, g.Len())
	for _, e := range happened {
		over[e] = true
	}
	left := slices.DeleteFunc(w.LaunchesIn(w.Order), func(l program.LaunchID) bool { return over[w.leave(l)] })
	heads := dag.Filled[program.LaunchID](len(w.Lanes), program.None)
	for _, launch := range slices.Backward(left) {
		heads[w.Launches[launch].Lane] = launch
	}
	stuck := dag.Build(g.Len(), func(add func(from, to event)) {
		for _, launch := range left {
			head := heads[w.Launches[launch].Lane]
			if launch != head {
				add(w.leave(head), w.head(launch))
			}
			for _, op := range w.OpsOf(launch) {
				add(w.head(launch), w.meet(op.Instance))
				add(w.meet(op.Instance), w.leave(launch))
			}
		}
		for _, a := range unreached {
			if !over[w.leave(a.last)] {
				add(w.leave(heads[w.Launches[a.last].Lane]), w.meet(a.instance))
			}
		}
	})
	if _, ok := stuck.Sort(); ok {
		return nil
	}
	return stuck
}

// hops turns a cycle of events that starts at a meeting into one of ops.
func (w waits) hops(cycle []event) []Hop {
	cycle = append(cycle, cycle[0])
	member := func(instance program.InstanceID, is func(program.Op) bool) program.OpID {
		members := w.Members(instance)
		return members[slices.IndexFunc(members, func(op program.OpID) bool { return is(w.Ops[op]) })]
	}
	in := func(launch program.LaunchID) func(program.Op) bool {
		return func(op program.Op) bool { return op.Launch == launch }
	}
	var hops []Hop
	from := 0
	for i := 1; i < len(cycle); i++ {
		if !w.isMeeting(cycle[i]) {
			continue
		}
		met, h := w.instance(cycle[from]), Hop{Then: program.None, Instance: w.instance(cycle[i])}
		switch {
		case i == from+1: // a batch lists the one before the other
			h.Then = member(h.Instance, func(op program.Op) bool {
				return op.After != program.None && w.Ops[op.After].Instance == met
			})
			h.First = w.Ops[h.Then].After
		case cycle[from+1] >= w.turns: // or the one's group before the other's
			batch := in(w.Ops[cycle[from+1]-w.turns].Launch)
			h.First, h.Then = member(met, batch), member(h.Instance, batch)
		default:
			h.First = member(met, in(program.LaunchID(cycle[from+1]-w.leaves)))
			if before := cycle[i-1]; before >= w.heads {
				h.Then = member(h.Instance, in(program.LaunchID(before-w.heads)))
			} else if before < w.meets {
				h.Then = member(h.Instance, in(w.LaunchOf(program.NodeID(before))))
			}
		}
		hops, from = append(hops, h), i
	}
	return shorten(hops)
}

// shorten joins "a before b" and "b before c" on one rank into "a before c".
func shorten(hops []Hop) []Hop {
	short := hops[:1]
	for _, h := range hops[1:] {
		if last := &short[len(short)-1]; last.Then == h.First {
			last.Then, last.Instance = h.Then, h.Instance
		} else {
			short = append(short, h)
		}
	}
	if last := short[len(short)-1]; len(short) > 1 && last.Then == short[0].First {
		short[0].First, short = last.First, short[:len(short)-1]
	}
	return short
}
