package runplan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/flat"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Unsafe returns the report on a graph whose run could hang or mix data, or nil.
// With tensors, a node that may be a collective counts too, since the run would
// leave it out of the caller's results.
func Unsafe(g *graph.Graph, opts schedule.Options, tensors bool) (*schedule.Report, error) {
	doubt := func(n graph.Note) bool { return n.Kind == graph.Doubt }
	report, err := schedule.Verify(g, opts)
	if err == nil && report.Verdict == schedule.Unknown {
		// What the graph does not show of a framework's job is no part of this run,
		// and no compiler will order it.
		f := flat.From(g)
		f.Traits.Unscheduled, f.Traits.Lone = false, false
		if !tensors {
			f.Notes = slices.DeleteFunc(slices.Clone(f.Notes), doubt)
		}
		if g, err = f.Build(); err != nil {
			return nil, err
		}
		if !communicates(g) && !slices.ContainsFunc(f.Notes, doubt) {
			return nil, nil
		}
		report, err = schedule.Verify(g, opts)
	}
	if err != nil || report.Verdict == schedule.Safe {
		return nil, err
	}
	return report, nil
}

// communicates reports whether any step runs an op.
func communicates(g *graph.Graph) bool {
	fetched := program.Fetched(g)
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) && fetched.Has(id) {
			return true
		}
	}
	return false
}

func (c *compiler) verifyOptions() schedule.Options {
	return schedule.Options{Model: c.Model, ForCommand: c.ForCommand}
}

func (c *compiler) admit() error {
	unsafe, err := Unsafe(c.graph, c.verifyOptions(), c.Tensors)
	if unsafe == nil {
		return err
	}
	cause := finding.UnsafeToRun{Fault: judged(unsafe, unsafe.Findings[0]), Fixable: unsafe.Verdict == schedule.Racy}
	return report.Error{Cause: cause}
}

func judged(r *schedule.Report, f schedule.Finding) finding.Judged {
	j := finding.Judged{Verdict: string(r.Verdict), Code: f.Code, Advice: f.Advice}
	f.Advice = ""
	j.Text = f.String()
	for _, n := range f.Nodes {
		j.Nodes = append(j.Nodes, finding.Node{Rank: n.Rank, Name: n.Name})
	}
	return j
}

// checkBranches refuses a loop or a conditional whose way the caller has left open.
// A run evaluates no predicate, so the caller's results would be those of a guess.
func (c *compiler) checkBranches() error {
	for _, b := range c.common.Branches {
		if _, given := c.Take[b.Name]; c.Computes && !given {
			return fmt.Errorf("a run evaluates no predicate, so with kernels Options.Take must say which way %s goes",
				text.Name(b.Name))
		}
	}
	return nil
}

// computeTypes returns the types of the graph's compute nodes, sorted.
func computeTypes(g *graph.Graph) []string {
	types := map[string]bool{}
	for id := range graph.NodeID(g.Len()) {
		if !g.Communicates(id) {
			types[g.Node(id).Type] = true
		}
	}
	return slices.Sorted(maps.Keys(types))
}
