package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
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
func (a *analysis) gapsAreHarmless() bool {
	if a.Batched || a.Branches || a.Graph.Traits().Partial || slices.Contains(a.lanesIsolated(), false) {
		return false // there are other ways to wait
	}
	order := a.launchesIn(a.Order)
	places := dag.Buckets(len(a.Lanes), len(order), func(i int32) int32 { return a.Launches[order[i]].Lane })
	byLane := make([]int32, 0, len(order))
	places.Edges(func(_, i int32) { byLane = append(byLane, order[i]) })
	component := a.mayWaitForEachOther(byLane)

	// Each launch is an edge between its instance and its lane within the component.
	ends, vertices := make([][2]int32, len(byLane)), map[[2]int32]int32{}
	for i, launch := range byLane {
		instance := a.instanceOf(launch)
		key := [2]int32{component[instance], a.Launches[launch].Lane}
		if _, ok := vertices[key]; !ok {
			vertices[key] = int32(len(a.Instances) + len(vertices))
		}
		ends[i] = [2]int32{instance, vertices[key]}
	}
	s, latest := a.newSweep(a.Next, a.Order), map[[2]int32]int32{}
	for i, block := range dag.Blocks(len(a.Instances)+len(vertices), ends) {
		launch := byLane[i]
		key := [2]int32{block, a.Launches[launch].Lane}
		earlier, ok := latest[key]
		if ok && !s.ordered(entry{node: a.Launches[earlier].Node, launch: earlier}, a.Launches[launch].Node) {
			return false
		}
		latest[key] = launch
	}
	return true
}

// instanceOf returns the instance of a launch that is no batch.
func (a *analysis) instanceOf(launch int32) int32 { return a.Ops[a.Launches[launch].First].Instance }

// mayWaitForEachOther numbers the instances so that those on a possible cycle of
// waits are equal. It takes the launches lane by lane, in a topological order.
//
// A launch that is ordered against all others of its lane splits the lane. The
// launches between two such are taken to go in any order.
func (a *analysis) mayWaitForEachOther(byLane []int32) []int32 {
	fixed := a.fixedInLane(byLane)
	component, _ := dag.Build(len(a.Instances), func(add func(from, to int32)) {
		for i := 1; i < len(byLane); i++ {
			if first, then := byLane[i-1], byLane[i]; a.Launches[first].Lane == a.Launches[then].Lane {
				add(a.instanceOf(first), a.instanceOf(then))
				if !fixed[i-1] && !fixed[i] {
					add(a.instanceOf(then), a.instanceOf(first))
				}
			}
		}
	}).Components()
	return component
}

// fixedInLane reports, by place in byLane, whether a launch follows all before it
// in its lane and precedes all after it. No edge may join two lanes.
func (a *analysis) fixedInLane(byLane []int32) []bool {
	n := int32(len(byLane))
	// By node: the first launch that waits for it, and the last that it waits for.
	next, previous := dag.Filled(a.Next.Len(), n), dag.Filled(a.Next.Len(), -1)
	start, tail := dag.Filled(a.Next.Len(), n), dag.Filled(a.Next.Len(), -1)
	for i, launch := range byLane {
		start[a.Launches[launch].Node] = int32(i)
		if node := a.tail(launch); node >= 0 {
			tail[node] = int32(i)
		}
	}
	for _, v := range slices.Backward(a.Order) {
		for _, w := range a.Next.Out(v) {
			next[v] = min(next[v], next[w], start[w])
		}
	}
	for _, v := range a.Order {
		for _, w := range a.Next.Out(v) {
			previous[w] = max(previous[w], previous[v], tail[v])
		}
	}
	newLane := func(i, j int32) bool {
		return j < 0 || j == n || a.Launches[byLane[i]].Lane != a.Launches[byLane[j]].Lane
	}
	// All earlier launches lead to i if each leads to some launch that is not past i.
	fixed, furthest := make([]bool, n), int32(0)
	for i := range n {
		if newLane(i, i-1) {
			furthest = i
		}
		fixed[i] = furthest <= i
		if node := a.tail(byLane[i]); node >= 0 {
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
		furthest = min(furthest, previous[a.Launches[byLane[i]].Node])
	}
	return fixed
}
