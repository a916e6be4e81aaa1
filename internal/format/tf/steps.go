package tf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// steps gathers each step's targets from all files.
type steps struct {
	list  []graph.Step
	index map[stepKey]int
	// whole lists the nodes of the graphs that name no step. They are steps too,
	// if anything else is.
	whole []wholeGraph
	ties  []tie
}

type stepKey struct {
	module int
	name   string
}

type wholeGraph struct {
	module     *module
	start, end graph.NodeID
}

func (s *steps) add(m *module, name string, targets []graph.NodeID) {
	key := stepKey{m.index, name}
	i, ok := s.index[key]
	if !ok {
		if s.index == nil {
			s.index = map[stepKey]int{}
		}
		if len(m.file.modules) > 1 {
			name += " in " + m.label()
		}
		i, s.index[key], s.list = len(s.list), len(s.list), append(s.list, graph.Step{Name: name})
	}
	s.list[i].Targets = append(s.list[i].Targets, targets...)
}

// collectSteps notes the targets in an entry that was copied from node first on.
func (r *reader) collectSteps(c *copier, first graph.NodeID) error {
	s, m := &r.steps, c.module
	all := wholeGraph{m, first, graph.NodeID(r.Len())}
	switch {
	case c.body != m.top:
		// Ranks number their functions differently, but trace them in one order.
		stem, earlier := functionStem(c.funcName), 0
		for _, fn := range m.entries()[1:] {
			if functionStem(fn.funcName) == stem && text.Compare(fn.funcName, c.funcName) < 0 {
				earlier++
			}
		}
		if earlier > 0 {
			stem += fmt.Sprintf(" (%d)", earlier+1)
		}
		s.add(m, "function "+stem, all.nodes())
	case r.opts.Targets != nil:
		for _, step := range r.targets.Steps(c.fetch) {
			if step.Targets != nil {
				s.add(m, step.Name, step.Targets)
			}
		}
	default:
		return c.defaultSteps(all)
	}
	return nil
}

// fetches returns what a meta graph says is fetched, by step.
func (m *module) fetches() map[string][]string {
	switch {
	case len(m.liveSteps) > 0:
		return m.liveSteps
	case m.liveTargets != nil:
		return map[string][]string{"graph_targets": m.liveTargets}
	case len(m.signatures) > 0:
		return m.signatures
	case m.trainOps != nil:
		return map[string][]string{"train_op": m.trainOps}
	}
	return nil
}

// defaultSteps finds the steps and outputs of a graph for which no target is given.
func (c *copier) defaultSteps(all wholeGraph) error {
	fetches := c.fetches()
	var fetched []int32
	for _, step := range slices.SortedFunc(maps.Keys(fetches), text.Compare) {
		for _, name := range fetches[step] {
			v := c.resolve(name, c.find).node
			if v < 0 {
				return fmt.Errorf("%s: %s fetches %q, but there is no such node", c.file.Name, text.Name(step), name)
			}
			c.r.steps.add(c.module, step, c.nodesOf(v))
			fetched = append(fetched, v)
		}
	}
	if fetches == nil {
		c.r.steps.whole = append(c.r.steps.whole, all)
	}
	if !c.communicates || len(c.liveSteps) > 0 {
		return nil
	}
	sinks := c.sinks()
	c.addOutputs(sinks)
	if c.liveTargets != nil || len(c.signatures) == 0 { // a list of targets may be fetched in parts
		for _, v := range fetched {
			c.r.AddOutput(c.name(v), c.nodesOf(v)...)
		}
	}
	if fetches != nil && c.liveTargets == nil {
		c.r.notes.Add(finding.OutputsFetchedApart{Signatures: len(c.signatures) > 0})
		c.addOtherSteps(fetched, sinks)
	}
	return nil
}

// fetch returns the nodes that fetching a node or a tensor runs, or nil.
func (c *copier) fetch(name string) []graph.NodeID {
	if in := c.resolve(name, c.find); in.node >= 0 {
		return c.nodesOf(in.node)
	}
	return nil
}

func (w wholeGraph) nodes() []graph.NodeID {
	ids := make([]graph.NodeID, w.end-w.start)
	for i := range ids {
		ids[i] = w.start + graph.NodeID(i)
	}
	return ids
}

func (r *reader) addSteps(inputs []format.File) error {
	if err := r.targets.Check(inputs, topNames(r.files)); err != nil {
		return err
	}
	r.joinTiedSteps()
	s := &r.steps
	if s.list != nil || slices.ContainsFunc(s.whole, func(w wholeGraph) bool { return w.module.index > 0 }) {
		for _, w := range s.whole {
			s.add(w.module, "the whole graph", w.nodes())
		}
	}
	for _, step := range s.list {
		r.AddStep(step.Name, step.Targets...)
	}
	return nil
}

// functionStem returns "step" for "__inference_step_389".
func functionStem(name string) string {
	if stem, ok := strings.CutPrefix(name, "__inference_"); ok {
		return strings.TrimSuffix(strings.TrimRight(stem, "0123456789"), "_")
	}
	return name
}
