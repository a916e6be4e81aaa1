package program

import "strings"

// Demand knows which steps need which nodes. An edge from a to b makes fetching
// b run a, so it may be added only if every step that needs b needs a.
// A nil Demand is a single step.
type Demand struct {
	steps []Step
	ids   map[string]StepSet
	known map[NodeID]StepSet // of the nodes asked about so far
	sets  []string           // one byte for each step: 1 if it is in the set
}

// A StepSet numbers a set of steps.
type StepSet int32

// NewDemand returns the demand of a graph's steps.
func NewDemand(steps []Step) *Demand {
	if len(steps) < 2 {
		return nil
	}
	return &Demand{steps: steps, ids: map[string]StepSet{}, known: map[NodeID]StepSet{}}
}

// Of returns the steps that need a node.
func (d *Demand) Of(node NodeID) StepSet {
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
		id = StepSet(len(d.sets))
		d.ids[string(needs)], d.sets = id, append(d.sets, string(needs))
	}
	d.known[node] = id
	return id
}

// Allows reports whether an edge may run between nodes that these steps need.
func (d *Demand) Allows(from, to StepSet) bool { return d == nil || d.Objector(from, to) == nil }

// Objector returns a step that is in the second set and not in the first, or nil.
func (d *Demand) Objector(from, to StepSet) *Step {
	for i := range d.steps {
		if d.sets[to][i] > d.sets[from][i] {
			return &d.steps[i]
		}
	}
	return nil
}

// Count returns how many steps need a node.
func (d *Demand) Count(node NodeID) int32 {
	if d == nil {
		return 0
	}
	set := d.Of(node)
	return int32(strings.Count(d.sets[set], "\x01"))
}
