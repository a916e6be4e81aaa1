package format

import (
	"iter"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Finder returns the nodes that fetching a name runs, or none if it is not known.
type Finder func(name string) []graph.NodeID

// Targets turns the names in Options.Targets into steps.
type Targets struct {
	steps [][]string
	found map[string]bool
}

// NewTargets returns the targets of the options, none of them found yet.
func NewTargets(opts Options) *Targets { return &Targets{opts.Targets, map[string]bool{}} }

// AddSteps adds the user's steps to a graph. It is Steps and Check, for a reader that
// can look in all its files at once.
func AddSteps(b *graph.Builder, files []File, opts Options, find Finder, names iter.Seq[string]) error {
	t := NewTargets(opts)
	for _, step := range t.Steps(find) {
		b.AddStep(step.Name, step.Targets...)
	}
	return t.Check(files, names)
}

// Steps returns the steps of which find knows a target. A reader may call it for each
// part of its input, since a target need not be in all of them.
func (t *Targets) Steps(find Finder) (steps []graph.Step) {
	for _, names := range t.steps {
		step := graph.Step{Name: strings.Join(names, ",")}
		for _, name := range names {
			if ids := find(name); len(ids) > 0 {
				t.found[name], step.Targets = true, append(step.Targets, ids...)
			}
		}
		if step.Targets != nil || len(names) == 0 {
			steps = append(steps, step)
		}
	}
	return steps
}

// Check refuses a target that was never found. Only then does it ask for the names
// that could have been meant, which may come in any order and with repeats.
func (t *Targets) Check(files []File, names iter.Seq[string]) error {
	for _, target := range slices.Concat(t.steps...) {
		if t.found[target] {
			continue
		}
		cause := finding.UnknownTarget{Target: target}
		cause.Nearest = nearestNode(target, slices.Compact(slices.Sorted(names)))
		for _, f := range files {
			cause.Files = append(cause.Files, f.Name)
		}
		return report.Error{Cause: cause}
	}
	return nil
}

// nearestNode also allows for an output's number and a scope that was left out:
// "loss:0" may mean "tower/loss".
func nearestNode(target string, names []string) string {
	if near := Nearest(target, names); near != "" {
		return near
	}
	node, _, numbered := strings.Cut(target, ":")
	if numbered {
		return nearestNode(node, names)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, "/"+node) }); i >= 0 {
		return names[i]
	}
	return ""
}

// Nearest returns the candidate that a name may be a misspelling of, or "".
func Nearest(name string, candidates []string) string {
	if i := text.Nearest(name, candidates); i >= 0 {
		return candidates[i]
	}
	return ""
}
