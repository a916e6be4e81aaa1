// Package schedule proves that the ranks of a job launch their collectives in
// one order, and adds the control edges that make them do so.
//
// It does no I/O, and its results depend on nothing but its arguments.
package schedule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/plan"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// Options adjust Verify, Serialize and Waves. The zero value is the default.
type Options struct {
	Model  Model
	Policy Policy
	Chain  Chain
	// Budget bounds the search for a failing run, in steps of the model. If it
	// is 0, the search gets a fraction of a second or a few passes over the
	// graph, whichever is more.
	Budget int
	// Agreed says that every rank is known to hold this graph, though it was read
	// as only one rank's or one worker's.
	Agreed bool
	// Whole says that each step will run whole, as in package run, so that added
	// edges may tie its outputs together.
	Whole bool
	// ForCommand words advice for users of the serialize command, who pass flags
	// where a Go program sets options.
	ForCommand bool
	// Hardware matters only to Overlap and Simulate.
	Hardware Hardware
}

// A Model says which ops share a lane, the FIFO queue through which a rank
// launches them, and what it takes to order two ops there. The empty Model is
// Device, unless the graph's traits ask for Exclusive.
type Model string

const (
	// Device has one lane for each rank, filled in the order in which ops start.
	// It fits blocking ops, a single stream, and NCCL's implicit launch order.
	Device Model = "device"
	// Exclusive has one lane for each rank, but an asynchronous op is ahead of
	// another only if it is done before the other starts. It fits any NCCL setup.
	Exclusive Model = "exclusive"
	// Group has a lane for each rank and group. It fits runtimes whose
	// communicators progress independently.
	Group Model = "group"
)

// A Policy picks among the orders that are safe. The empty Policy is Wave, but
// Key for a rank that plans alone: see [Plan.Condition].
type Policy string

const (
	// Wave orders by the length of the longest path to an op, then by key.
	Wave Policy = "wave"
	// Key takes the least key among the ops that are ready.
	Key Policy = "key"
	// Overlap searches, by simulation, for the order that ends a step soonest.
	// It keeps the order of Wave unless it finds a faster one.
	Overlap Policy = "overlap"
)

// A Chain says which nodes the added edges join. The empty Chain is Collectives.
type Chain string

const (
	// Collectives joins the ops themselves.
	Collectives Chain = "collectives"
	// Inputs joins the nodes that produce their inputs instead, where it can.
	// That keeps launches asynchronous, but does not force their order.
	Inputs Chain = "inputs"
	// Both joins the ops and their producers, so that inputs are computed in
	// the order in which they are needed.
	Both Chain = "both"
)

// Validate reports an option that has no meaning.
func (o Options) Validate() error {
	if o.Budget < 0 {
		return fmt.Errorf("the search budget is negative: %d", o.Budget)
	}
	for _, err := range []error{
		oneOf("model", o.Model, Device, Exclusive, Group),
		oneOf("policy", o.Policy, Wave, Key, Overlap),
		oneOf("chain", o.Chain, Collectives, Inputs, Both),
		o.Hardware.validate(),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func oneOf[T ~string](what string, v T, known ...T) error {
	if v == "" || slices.Contains(known, v) {
		return nil
	}
	names := make([]string, len(known))
	for i, k := range known {
		names[i] = string(k)
	}
	return fmt.Errorf("unknown %s %q: choose from %s", what, v, strings.Join(names, ", "))
}

// alone reports whether g is one rank's or one worker's, and the others' are not known.
func (o Options) alone(g *graph.Graph) bool {
	return (g.Traits().Lone || g.Traits().Partial) && !o.Agreed
}

// PolicyFor returns the policy by which g is ordered.
func (o Options) PolicyFor(g *graph.Graph) Policy {
	switch {
	case o.Policy != "":
		return o.Policy
	case o.alone(g):
		// One compute node more on one rank can swap two ops in its wave order.
		return Key
	}
	return Wave
}

func (o Options) audience() report.Audience { return report.Audience(o.ForCommand) }

func (o Options) forPlan(g *graph.Graph) plan.Options {
	return plan.Options{
		Model: program.Model(o.Model), Policy: plan.Policy(o.PolicyFor(g)), Chain: plan.Chain(o.Chain),
		Budget: o.Budget, Hardware: o.Hardware.orDefault(), Alone: o.alone(g), Whole: o.Whole,
	}
}
