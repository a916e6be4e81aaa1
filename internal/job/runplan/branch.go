package runplan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// iterationTest returns the loop for which a Cond chooses between another iteration and
// the end, and how many iterations come before it. It returns 0 for any other Cond.
func iterationTest(scopes []graph.Scope, cond graph.ScopeID) (loop graph.ScopeID, before int) {
	for s := scopes[cond].Parent; ; s = scopes[s].Parent {
		switch scopes[s].Kind {
		case graph.Loop:
			return s, before
		case graph.Branch:
			before++
		case graph.Call:
			return 0, 0
		}
	}
}

// ways returns, by scope, the branches of each conditional and the iterations to which
// each loop is unrolled. It is 0 for other scopes.
func ways(scopes []graph.Scope) []int {
	n := make([]int, len(scopes))
	for _, s := range scopes {
		if s.Kind != graph.Branch {
			continue
		}
		if loop, before := iterationTest(scopes, s.Parent); loop != 0 {
			n[loop] = max(n[loop], before+1)
		} else {
			n[s.Parent]++
		}
	}
	return n
}

func (c *compiler) checkTake() error {
	if len(c.Take) == 0 {
		return nil
	}
	scopes, found := c.graph.Scopes(), map[string]bool{}
	for id, n := range ways(scopes) {
		s := scopes[id]
		if n == 0 {
			continue
		}
		found[s.Name] = true
		switch want := c.Take[s.Name]; {
		case s.Kind == graph.Loop && (want < 0 || want > n):
			return fmt.Errorf("loop %s can run from 0 to %d iterations, not %d: its last stands for all later ones",
				text.Name(s.Name), n, want)
		case s.Kind == graph.Cond && (want < 0 || want >= n):
			return fmt.Errorf("conditional %s has branches 0 to %d, and no branch %d", text.Name(s.Name), n-1, want)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Take)) {
		if found[name] {
			continue
		}
		known := []string{}
		for _, name := range slices.SortedFunc(maps.Keys(found), text.Compare) {
			known = append(known, text.Name(name))
		}
		if len(known) == 0 {
			known = append(known, "none")
		}
		return fmt.Errorf("no conditional or loop is called %q; the graph has %s", name, text.List(known, 6))
	}
	return nil
}

func (c *compiler) choice(p *program.Program) program.Choice {
	scopes, choice := p.Graph.Scopes(), program.Choice{}
	for id, s := range scopes {
		cond := graph.ScopeID(id)
		if s.Kind != graph.Cond {
			continue
		}
		loop, before := iterationTest(scopes, cond)
		if branch, ok := c.Take[s.Name]; ok && loop == 0 {
			choice[p.Class(cond)] = int32(branch)
		} else if iterations, ok := c.Take[scopes[loop].Name]; ok && loop != 0 && before >= iterations {
			choice[p.Class(cond)] = 1
		}
	}
	return choice
}

// describe lists the branches that a step takes, once for all ranks.
func (c *compiler) describe(p *program.Program, branches []graph.ScopeID) {
	if !p.Branches {
		return
	}
	scopes := p.Graph.Scopes()
	used := make([]bool, len(scopes))
	for _, op := range p.Ops {
		for s := p.Graph.ScopeOf(op.Node); s != 0 && !used[s]; s = scopes[s].Parent {
			used[s] = true
		}
	}
	taken := map[graph.ScopeID]int{}
	for _, branch := range branches {
		cond, number := scopes[branch].Parent, int(p.BranchNumber(branch))
		if loop, before := iterationTest(scopes, cond); loop != 0 {
			taken[loop] = max(taken[loop], before+1-number)
		} else {
			taken[cond] = number
		}
	}
	of := ways(scopes)
	for _, id := range slices.Sorted(maps.Keys(taken)) {
		b := Branch{scopes[id].Name, scopes[id].Kind == graph.Loop, taken[id], of[id]}
		if used[id] && p.Class(id) == id && !c.listed[b] {
			c.listed[b], c.common.Branches = true, append(c.common.Branches, b)
		}
	}
}
