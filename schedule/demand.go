package schedule

import (
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// demand knows which steps need which nodes. An edge from a to b makes fetching
// b run a, so it may be added only if every step that needs b needs a.
//
// Nodes that the same steps need form a class. A nil demand is a single step.
type demand struct {
	steps   []program.Step
	ids     map[string]int32
	known   map[int32]int32 // the classes of the nodes asked about so far
	classes []string        // one byte for each step: 1 if it needs the class
}

func newDemand(steps []program.Step) *demand {
	if len(steps) < 2 {
		return nil
	}
	return &demand{steps: steps, ids: map[string]int32{}, known: map[int32]int32{}}
}

func (d *demand) class(node int32) int32 {
	if d == nil {
		return 0
	}
	if id, ok := d.known[node]; ok {
		return id
	}
	needs := make([]byte, len(d.steps))
	for i, step := range d.steps {
		if step.Live[node] {
			needs[i] = 1
		}
	}
	id, ok := d.ids[string(needs)]
	if !ok {
		id = int32(len(d.classes))
		d.ids[string(needs)], d.classes = id, append(d.classes, string(needs))
	}
	d.known[node] = id
	return id
}

// allows reports whether an edge may run between nodes of these classes.
func (d *demand) allows(from, to int32) bool {
	return d == nil || d.objector(from, to) < 0
}

// objector returns a step that needs the second class and not the first, or -1.
func (d *demand) objector(from, to int32) int {
	for i := range d.steps {
		if d.classes[to][i] > d.classes[from][i] {
			return i
		}
	}
	return -1
}

// count returns how many steps need a node.
func (d *demand) count(node int32) int32 {
	if d == nil {
		return 0
	}
	class := d.class(node)
	return int32(strings.Count(d.classes[class], "\x01"))
}
