package prove

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// gapsAreHarmless reports whether no choice of orders can close a cycle of waits,
// given that the graph's own edges close none. It spares a search of the 2^24
// states of a rank that sends to 24 peers in any order.
//
// A run that hangs has a ring of different lanes, each headed by an instance that
// waits for the next lane. All the ring's instances can wait for each other, so
// they lie in one strongly connected component of "may come before". And the ring
// is a cycle in the graph that joins each lane to its instances, so it lies in one
// biconnected component of that. If the launches that any such component has on
// a lane are in a forced order, the ring would be forced too, and there is none.
//
// The instances that batches join count as one. A ring within one such needs two of
// its launches on a lane to be in no forced order, and those share a component too.
func gapsAreHarmless(p *program.Program) bool {
	if p.Branches || p.Graph.Traits().Partial || slices.Contains(p.Isolated(), false) {
		return false // there are other ways to wait
	}
	for range newKnots(p).loose() {
		return false
	}
	return true
}

// knots sorts the launches by those components. Only launches of one knot can make a ring.
type knots struct {
	p      *program.Program
	sweep  *Sweep
	byLane []program.LaunchID // lane by lane, in a topological order
	knot   []dag.Vertex       // by place in byLane
}

// A lanePart is what a lane has of one component.
type lanePart struct {
	lane program.LaneID
	part dag.Vertex
}

func newKnots(p *program.Program) *knots {
	byLane := make([]program.LaunchID, 0, len(p.Launches))
	splitByLane(p, p.LaunchesIn(p.Order)).Edges(func(_ program.LaneID, l program.LaunchID) {
		byLane = append(byLane, l)
	})
	joined := joinBatches(p)
	component := mayWaitForEachOther(p, byLane, joined)

	// Each launch is an edge between its instance and its lane within the component.
	ends, vertices := make([][2]int32, len(byLane)), map[lanePart]int32{}
	for i, launch := range byLane {
		instance := joined[launch]
		key := lanePart{p.Launches[launch].Lane, component[instance]}
		if _, ok := vertices[key]; !ok {
			vertices[key] = int32(len(p.Instances) + len(vertices))
		}
		ends[i] = [2]int32{int32(instance), vertices[key]}
	}
	return &knots{p, NewSweep(p, p.Next, p.Order), byLane, dag.Blocks(len(p.Instances)+len(vertices), ends)}
}

// loose yields the neighbours on a lane, within a knot, that are in no forced order.
func (k *knots) loose() iter.Seq2[dag.Vertex, Pair] {
	return func(yield func(dag.Vertex, Pair) bool) {
		latest := map[lanePart]program.LaunchID{}
		for i, launch := range k.byLane {
			key := lanePart{k.p.Launches[launch].Lane, k.knot[i]}
			earlier, ok := latest[key]
			if pair := (Pair{earlier, launch}); ok && !k.sweep.Ordered(pair) && !yield(key.part, pair) {
				return
			}
			latest[key] = launch
		}
	}
}

// joinBatches returns, by launch, one name for all the instances that batches join to its own.
func joinBatches(p *program.Program) []program.InstanceID {
	sets, joined := dag.NewSets[program.InstanceID](len(p.Instances)), make([]program.InstanceID, len(p.Launches))
	for _, op := range p.Ops {
		sets.Union(op.Instance, p.Ops[p.Launches[op.Launch].First].Instance)
	}
	for i, l := range p.Launches {
		joined[i] = sets.Find(p.Ops[l.First].Instance)
	}
	return joined
}

// mayWaitForEachOther numbers the instances so that those on a possible cycle of
// waits are equal. It takes the launches lane by lane, in a topological order.
//
// A launch that is ordered against all others of its lane splits the lane. The
// launches between two such are taken to go in any order.
func mayWaitForEachOther(p *program.Program, byLane []program.LaunchID, joined []program.InstanceID) []dag.Vertex {
	fixed := fixedInLane(p, byLane)
	component, _ := dag.Build(len(p.Instances), func(add func(from, to program.InstanceID)) {
		for i := 1; i < len(byLane); i++ {
			if first, then := byLane[i-1], byLane[i]; p.Launches[first].Lane == p.Launches[then].Lane {
				add(joined[first], joined[then])
				if !fixed[i-1] && !fixed[i] {
					add(joined[then], joined[first])
				}
			}
		}
	}).Components()
	return component
}

// fixedInLane reports, by place in byLane, whether a launch follows all before it
// in its lane and precedes all after it. No edge may join two lanes.
func fixedInLane(p *program.Program, byLane []program.LaunchID) []bool {
	n, nodes := int32(len(byLane)), p.Next.Len()
	// By node: the place of the first launch that waits for it, and of the last that it waits for.
	next, previous := dag.Filled(nodes, n), dag.Filled[int32](nodes, -1)
	start, tail := dag.Filled(nodes, n), dag.Filled[int32](nodes, -1)
	for i, launch := range byLane {
		start[p.Launches[launch].Node] = int32(i)
		if node := p.Tail(launch); node != program.None {
			tail[node] = int32(i)
		}
	}
	for _, v := range slices.Backward(p.Order) {
		for _, w := range p.Next.Out(v) {
			next[v] = min(next[v], next[w], start[w])
		}
	}
	for _, v := range p.Order {
		for _, w := range p.Next.Out(v) {
			previous[w] = max(previous[w], previous[v], tail[v])
		}
	}
	newLane := func(i, j int32) bool {
		return j < 0 || j == n || p.Launches[byLane[i]].Lane != p.Launches[byLane[j]].Lane
	}
	// All earlier launches lead to i if each leads to some launch that is not past i.
	fixed, furthest := make([]bool, n), int32(0)
	for i := range n {
		if newLane(i, i-1) {
			furthest = i
		}
		fixed[i] = furthest <= i
		if node := p.Tail(byLane[i]); node != program.None {
			furthest = max(furthest, next[node])
		} else {
			furthest = n
		}
	}
	for i := n - 1; i >= 0; i-- {
		if newLane(i, i+1) {
			furthest = i
		}
		fixed[i] = fixed[i] && furthest >= i
		furthest = min(furthest, previous[p.Launches[byLane[i]].Node])
	}
	return fixed
}
