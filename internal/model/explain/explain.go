// Package explain turns what the other passes found, in a program's own indexes,
// into findings that stand by themselves: with the user's names, ranks, values and
// places. It uses no words; those are for package report.
package explain

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// An explainer describes the parts of one program.
type explainer struct {
	*program.Program
	reach *program.Reach // made when first needed
}

// Result returns the findings of a proof of one of g's steps. They are none if it is safe.
func Result(g *graph.Graph, r prove.Result) []finding.Finding {
	e := &explainer{Program: r.Program}
	switch r.Outcome {
	case prove.Unmatched:
		return e.faults(r.Faults)
	case prove.Cyclic:
		return e.edgeCycles()
	case prove.Deadlocks:
		return e.deadlocks(r.Cycles)
	case prove.SendsToItself:
		ends := e.sides(e.sorted(e.Members(r.Transfer)))
		return one(finding.SelfSend{Ends: ends}, opsOf(ends)...)
	case prove.NeverCompletes:
		waits, nodes := e.waits(r.Cycles[0], r.Issued)
		return one(finding.NoOrderCompletes{Waits: waits}, nodes...)
	case prove.Races:
		return []finding.Finding{e.race(r, g.Traits().Unscheduled)}
	case prove.Undecided:
		first, then := e.node(e.Launches[r.Gap.First].Node), e.node(e.Launches[r.Gap.Then].Node)
		return one(finding.OrderUndecided{First: first, Then: then}, first, then)
	case prove.TooLargeToExpand:
		return one(finding.TooLargeToExpand{Ranks: len(g.Ranks())})
	}
	return nil
}

func one(c finding.Cause, nodes ...finding.Node) []finding.Finding {
	return []finding.Finding{{Cause: c, Nodes: nodes}}
}

// node describes a node. If the program is a copy of an SPMD graph for some ranks,
// the rank is that of the copy, and the ID that of the original.
func (e *explainer) node(id program.NodeID) finding.Node {
	n := finding.NodeOf(e.Graph, id)
	n.ID = e.Source(id)
	return n
}

func (e *explainer) op(op program.OpID) finding.Node { return e.node(e.Ops[op].Node) }

// PrunedApart returns a finding for each instance that only some of its ranks may prune.
func PrunedApart(p *program.Program, step program.Step) []finding.Finding {
	e := &explainer{Program: p}
	return series(prove.PrunedApart(p, step), func(ops [2]program.OpID, _ bool) (finding.Finding, int) {
		c := finding.PrunedOnOneRank{Pruned: e.op(ops[0]), Kept: e.op(ops[1])}
		return finding.Finding{Cause: c, Nodes: []finding.Node{c.Pruned, c.Kept}}, 0
	})
}

// series explains faults of which all but the first are secondary. With each finding,
// explain returns how many ranks it lists. One mistake may give a fault at every op on
// every rank, so once the evidence has grown large the rest are only counted.
func series[T any](faults []T, explain func(fault T, first bool) (finding.Finding, int)) (list []finding.Finding) {
	const nodeSize, maxSize = 40, 200_000 // in listed ranks; a few megabytes of JSON
	size := 0
	for i, fault := range faults {
		if i == finding.MaxListed || size > maxSize {
			list[i-1].Omitted = len(faults) - i
			break
		}
		f, ranks := explain(fault, i == 0)
		f.Secondary = i > 0
		list, size = append(list, f), size+ranks+nodeSize*len(f.Nodes)
	}
	return list
}

// Notes returns what the graph's maker found, as far as it concerns the step and
// is of the given kinds.
func Notes(p *program.Program, kinds ...finding.Kind) (findings []finding.Finding) {
	for _, n := range p.Graph.Notes() {
		c := finding.FromNote(n)
		if slices.Contains(kinds, c.Class().Kind) && (len(n.Nodes) == 0 || slices.ContainsFunc(n.Nodes, p.Live.Has)) {
			findings = append(findings, finding.Finding{Cause: c, Nodes: finding.NodesOf(p.Graph, n.Nodes...)})
		}
	}
	return findings
}

// NotedFaults returns the Notes that rule out "safe".
func NotedFaults(p *program.Program) []finding.Finding {
	return Notes(p, finding.Doubt, finding.Race, finding.Deadlock, finding.Mismatch)
}

// Count returns the nodes that a graph's files hold, and how many of them communicate.
func Count(g *graph.Graph) (nodes, collectives int) {
	nodes, collectives = g.Traits().Repeats, g.Traits().Repeats
	for id := range graph.NodeID(g.Len()) {
		if g.Origin(id) == id && !g.Implicit(id) {
			nodes++
			if g.Communicates(id) {
				collectives++
			}
		}
	}
	return nodes, collectives
}

// NothingToOrder returns the finding for a graph whose steps run no collective.
func NothingToOrder(g *graph.Graph) finding.Finding {
	if _, collectives := Count(g); collectives > 0 {
		return finding.Finding{Cause: finding.NoCollectiveFetched{Collectives: collectives}}
	}
	return finding.Finding{Cause: finding.NoCollective{}}
}
