package tf

import (
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// The steps for the collectives that a file's own steps do not run.
const (
	setUpStep = "initialization"
	otherStep = "the other collectives"
)

// upstream finds the seeds and all that they depend on.
func (b *body) upstream(seeds []int32) *search {
	s := newSearch(b)
	s.from(seeds, func(v int32) { s.pushInputs(b, v) })
	return s
}

// setUp finds the collectives that give variables their first values: all that an
// initializer runs, and any broadcast whose result is assigned to a variable.
func (b *body) setUp() (ofInitializers, broadcasts []int32) {
	assigns := func(t *opType) bool { return t.assigns || t.kind == graph.Broadcast }
	if !slices.ContainsFunc(b.file.symbols.ops, assigns) {
		return nil, nil
	}
	var initializers []int32
	for v := range b.len() {
		in := b.operands(v)
		switch t := b.op(v); {
		case t.kind == graph.Broadcast && t.effect: // it assigns in place
			broadcasts = append(broadcasts, v)
		case !t.assigns || len(in) < 2:
		case b.name(v) == b.name(in[0].node)+"/Assign": // as TensorFlow names an initializer
			initializers = append(initializers, v)
		case b.op(b.behindIdentities(in[1].node)).kind == graph.Broadcast:
			broadcasts = append(broadcasts, b.behindIdentities(in[1].node))
		}
	}
	if initializers != nil {
		s := newSearch(b)
		s.from(initializers, func(v int32) {
			s.pushInputs(b, v)
			if b.mayCommunicate(v) {
				ofInitializers = append(ofInitializers, v)
			}
		})
	}
	return ofInitializers, broadcasts
}

func (b *body) behindIdentities(v int32) int32 {
	for hops := 0; hops < maxHops && b.op(v).name == "Identity" && len(b.operands(v)) > 0; hops++ {
		v = b.operands(v)[0].node
	}
	return v
}

// setUpHazards marks the collectives of a graph that is ordered whole, so that no
// edge ties its training to its setting up. It returns nil if there is none to mark.
func (b *body) setUpHazards() map[int32]graph.Hazard {
	ofInitializers, broadcasts := b.setUp()
	if ofInitializers == nil && broadcasts == nil {
		return nil
	}
	hazards := map[int32]graph.Hazard{}
	if ofInitializers != nil {
		for _, v := range b.collectives() {
			hazards[v] = graph.NeedsSetUp
		}
	}
	for _, v := range slices.Concat(ofInitializers, broadcasts) {
		hazards[v] = graph.SetsUp
	}
	return hazards
}

// addOtherSteps makes steps of the collectives that the fetched nodes do not need.
// Broadcasts and those of initializers are one, since they run before all else, and
// the rest are another.
//
// The steps hold the collectives and not the outputs that use them, since ranks
// often differ in those: only the first may have a summary.
func (c *copier) addOtherSteps(fetched, sinks []int32) {
	left := slices.DeleteFunc(c.collectives(), c.upstream(fetched).reached)
	if len(left) == 0 {
		return
	}
	c.r.notes.Add(finding.StepsFetchedApart{})
	ofInitializers, _ := c.setUp()
	slices.Sort(ofInitializers)
	var others []int32
	for _, v := range left {
		if _, ok := slices.BinarySearch(ofInitializers, v); ok || c.op(v).kind == graph.Broadcast {
			c.r.steps.add(c.module, setUpStep, c.nodesOf(v))
		} else {
			c.r.steps.add(c.module, otherStep, c.nodesOf(v))
			others = append(others, v)
		}
	}
	// An output that needs the other step, and a collective outside it, ties the two.
	next := c.successors(nil, 0)
	within := c.downstream(next, others)
	outside := c.downstream(next, slices.DeleteFunc(c.collectives(), c.upstream(others).reached))
	for _, v := range sinks {
		if within.reached(v) && outside.reached(v) {
			c.r.steps.ties = append(c.r.steps.ties, tie{c.module, c.name(v)})
		}
	}
}

// A tie is an output that needs collectives of more than one step.
type tie struct {
	module *module
	output string
}

// joinTiedSteps has the other collectives of a meta graph with a tie run together with
// its own steps, so that they are ordered after those. A rank that is alone must not,
// since its peers may lack that output and would order less. For it, a tie is a doubt.
func (r *reader) joinTiedSteps() {
	s, joined := &r.steps, map[int]bool{}
	for _, t := range s.ties {
		if r.alone {
			r.notes.Add(finding.OutputSpansSteps{Output: t.output})
			return
		}
		if joined[t.module.index] {
			continue
		}
		joined[t.module.index] = true
		for _, name := range slices.SortedFunc(maps.Keys(t.module.fetches()), text.Compare) {
			if i, ok := s.index[stepKey{t.module.index, name}]; ok {
				s.add(t.module, otherStep, s.list[i].Targets)
			}
		}
	}
}
