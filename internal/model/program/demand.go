package program

import "slices"

// Demand knows which steps need which nodes. An edge from a to b makes fetching
// b run a, so it may be added only if every step that needs b needs a.
// A nil Demand is a single step.
type Demand struct {
	needs *Needs
	of    []StepSet // by node of the whole graph
	sets  []stepSet
	part  Part
}

// A StepSet numbers a set of steps. The empty set is 0.
type StepSet int32

// A stepSet is a smaller set and one later step, so that n sets take room in proportion to n.
type stepSet struct {
	rest       StepSet
	last, size int32
	steps      []int32 // all of them, rising; made when first needed
}

// NewDemand returns the demand of a graph's steps.
func NewDemand(n *Needs) *Demand {
	if len(n.g.Steps()) < 2 {
		return nil
	}
	d := &Demand{needs: n, of: make([]StepSet, n.g.Len()), sets: make([]stepSet, 1)}
	grown := []StepSet{0} // by set: the latest that was made of it
	for need := range n.All() {
		step, made := int32(need.Index), StepSet(len(d.sets))
		for _, id := range need.Live {
			set := d.of[id]
			if grown[set] < made {
				grown = append(grown, 0)
				grown[set] = StepSet(len(d.sets))
				d.sets = append(d.sets, stepSet{rest: set, last: step, size: d.sets[set].size + 1})
			}
			d.of[id] = grown[set]
		}
	}
	return d
}

// In returns the same demand, for the nodes of a part.
func (d *Demand) In(p Part) *Demand {
	if d == nil {
		return nil
	}
	return &Demand{d.needs, d.of, d.sets, p}
}

// Of returns the steps that need a node.
func (d *Demand) Of(node NodeID) StepSet {
	if d == nil {
		return 0
	}
	return d.of[d.part.Node(node)]
}

// Size returns how many steps a set holds.
func (d *Demand) Size(set StepSet) int32 {
	if d == nil {
		return 0
	}
	return d.sets[set].size
}

// Allows reports whether an edge may run between nodes that these steps need.
func (d *Demand) Allows(from, to StepSet) bool {
	return from == to || d.Size(from) > d.Size(to) && d.objector(from, to) == None
}

// Objector names a step that is in the second set and not in the first, if there is one.
func (d *Demand) Objector(from, to StepSet) string {
	if step := d.objector(from, to); step != None {
		return d.needs.g.Steps()[step].Name
	}
	return ""
}

func (d *Demand) objector(from, to StepSet) int32 {
	for _, step := range d.steps(to) {
		if _, ok := slices.BinarySearch(d.steps(from), step); !ok {
			return step
		}
	}
	return None
}

func (d *Demand) steps(set StepSet) []int32 {
	s := &d.sets[set]
	if s.steps == nil {
		s.steps = make([]int32, s.size)
		for rest := s; rest.size > 0; rest = &d.sets[rest.rest] {
			s.steps[rest.size-1] = rest.last
		}
	}
	return s.steps
}
