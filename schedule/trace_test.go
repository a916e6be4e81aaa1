package schedule_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// This file is the oracle's account of traces that stop short.

// continued returns a trace with the calls that it lacks. Each lane gets them in one
// last batch, where none can be in another's way. So if this job cannot complete,
// nothing that the ranks might have done next would have helped.
func (j job) continued() job {
	traced, instances := len(j.nodes), j.instances()
	j.nodes = slices.Clone(j.nodes)
	byPosition := func(a, b instance) int { return cmp.Compare(a.key, b.key) }
	for _, in := range slices.SortedFunc(maps.Keys(instances), byPosition) {
		for _, rank := range j.members(in.channel) {
			if slices.ContainsFunc(instances[in], func(i int) bool { return j.nodes[i].rank == rank }) {
				continue
			}
			n := j.nodes[instances[in][0]]
			n.op = map[string]string{"allreduce": "allreduce", "send": "recv", "recv": "send"}[n.op]
			n.rank, n.peer, n.batch, n.after = rank, n.rank, "rest", nil
			if j.model == "group" {
				n.batch = fmt.Sprint("rest of ", n.group)
			}
			for i := range traced {
				if j.nodes[i].rank == rank {
					n.after = append(n.after, edge{from: i})
				}
			}
			j.nodes = append(j.nodes, n)
		}
	}
	return j
}

// suspects plays a trace until it is stuck. It returns the ranks that then wait for
// themselves through others, and those that others wait for and that wait for nobody.
func (j job) suspects() (ranks []int) {
	o := j.explore(nil)
	var heads []node
	for _, queue := range o.stuck.lanes {
		for _, first := range queue[:min(len(queue), 1)] {
			for _, i := range o.launch[first] {
				if o.stuck.phase[i] == queued {
					heads = append(heads, j.nodes[i])
				}
			}
		}
	}
	waitsFor := map[int][]int{}
	for _, n := range heads {
		for _, rank := range j.members(n.channel()) {
			joins := func(other node) bool {
				return other.rank == rank && other.channel() == n.channel() && other.key == n.key
			}
			if !slices.ContainsFunc(heads, joins) {
				waitsFor[n.rank] = append(waitsFor[n.rank], rank)
			}
		}
	}
	for rank, others := range waitsFor {
		for k := 0; k < len(others); k++ {
			if others[k] == rank || waitsFor[others[k]] == nil {
				ranks = append(ranks, others[k])
			}
			for _, further := range waitsFor[others[k]] {
				if !slices.Contains(others, further) {
					others = append(slices.Clip(others), further)
				}
			}
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}
