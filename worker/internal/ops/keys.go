package ops

import (
	"regexp"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// The lanes tell collectives apart by their keys. This file covers the two cases in
// which equal keys do not mean one instance: a key that a function uses twice, and a
// function that is called twice at once.

// checkKeys refuses a function in which a device uses one instance key for two ops
// and either may go first, since its peers could meet the wrong one.
func (p *program) checkKeys() error {
	type member struct {
		group, key int64
		device     int
	}
	inputs := dag.Build(len(p.nodes), func(add func(from, to int32)) {
		for id, n := range p.nodes {
			for _, from := range slices.Concat(n.inputs, n.after) {
				add(int32(id), int32(from))
			}
		}
	})
	order, _ := inputs.Sort() // last node first; link reports a cycle
	position, next := dag.Positions(order, len(p.nodes)), map[member]int32{}
	for _, id := range order {
		n := p.nodes[id]
		if n.group == nil || n.instance == nil {
			continue
		}
		at := member{*n.group, *n.instance, n.device}
		if later, used := next[at]; used && !waitsFor(inputs, position, later, id) {
			shared := finding.InstanceKeyShared{
				Ops: [2]string{n.String(), p.nodes[later].String()}, Group: at.group, Key: at.key,
			}
			return refuse(p.name, report.Library.Line(shared))
		}
		next[at] = id
	}
	return nil
}

// waitsFor reports whether inputs lead from one node to another. Only the nodes
// between the two in topological order can be on the way.
func waitsFor(inputs *dag.Graph[int32], position []int32, from, to int32) bool {
	seen := map[int32]bool{}
	for todo := []int32{from}; len(todo) > 0 && !seen[to]; todo = todo[1:] {
		for _, id := range inputs.Out(todo[0]) {
			if !seen[id] && position[id] <= position[to] {
				seen[id], todo = true, append(todo, id)
			}
		}
	}
	return seen[to]
}

// partName matches the name that TensorFlow gives one device's part of a function.
var partName = regexp.MustCompile(`^(.*_partitioned_\d+)_\d+$`)

// splitFrom returns what the names of a split function's parts share, or "".
func splitFrom(name string) string {
	if m := partName.FindStringSubmatch(name); m != nil {
		return m[1]
	}
	return ""
}

// members lists, by group key, the devices that have an op in the group.
type members map[int64][]int

func (m members) add(p *program) {
	for _, n := range p.collectives {
		if n.group != nil && !slices.Contains(m[*n.group], n.device) {
			m[*n.group] = append(m[*n.group], n.device)
		}
	}
}

// notePart records the members that a program brings to the function that it was
// split from, if it was. It needs functionsMu.
func (e *Env) notePart(p *program) {
	whole := splitFrom(p.name)
	if whole == "" {
		return
	}
	if e.split == nil {
		e.split = map[string]members{}
	}
	if e.split[whole] == nil {
		e.split[whole] = members{}
	}
	p.siblings = e.split[whole]
	p.siblings.add(p)
}

// partsHold reports whether a program and the other parts of its function hold all
// the members of a group.
func (e *Env) partsHold(p *program, group, size int64) bool {
	e.functionsMu.Lock()
	defer e.functionsMu.Unlock()
	return p != nil && int64(len(p.siblings[group])) == size
}
