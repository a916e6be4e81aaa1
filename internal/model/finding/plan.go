package finding

import "time"

// These are found when edges are planned.

// NoOrderFound is a refusal whose reason is not known.
type NoOrderFound struct{}

func (NoOrderFound) Class() Class { return Class{"no-order-found", Obstacle} }

// PortShared is an edge that would have to enter a scope which another step runs too.
type PortShared struct{ Port Node }

func (PortShared) Class() Class { return Class{"scope-shared", Obstacle} }

// StepWouldGrow is a step that added edges would make run another collective.
type StepWouldGrow struct {
	Step string
	Op   Node
}

func (StepWouldGrow) Class() Class { return Class{"step-would-grow", Obstacle} }

// FetchBurdened is a step or an output that added edges would make depend on a
// node. If none of the reasons is set, that is the fetch's first collective.
type FetchBurdened struct {
	Fetch                            string
	Node                             Node
	Feed, Update, SetsUp, NeedsSetUp bool
	// OnlyByKey is set if no other order was tried, since the rank is alone.
	OnlyByKey bool
}

func (FetchBurdened) Class() Class { return Class{"fetch-burdened", Obstacle} }

// UpdateDropped is a change of state that added edges would let the runtime prune.
type UpdateDropped struct{ Update Node }

func (UpdateDropped) Class() Class { return Class{"update-dropped", Obstacle} }

// WokenOnOneRank is a pruned collective that added edges would run on only some ranks.
type WokenOnOneRank struct{ PrunedOnOneRank }

func (WokenOnOneRank) Class() Class { return Class{"woken-on-one-rank", Obstacle} }

// StepKeepsGaps is pairs of ops that stay unordered, for the sake of other steps.
type StepKeepsGaps struct {
	Step  string
	Pairs []KeptGap
	// More says that there are too many to list, or to look for.
	More bool
}

// A KeptGap is such a pair. Objector is a step that needs only the second, if there is one.
type KeptGap struct {
	First, Then Node
	Objector    string
}

func (StepKeepsGaps) Class() Class { return Class{"step-keeps-gaps", Warning} }

// InputsChained counts the pairs of ops of which only the producers were ordered.
type InputsChained struct{ Pairs int }

func (InputsChained) Class() Class { return Class{"inputs-chained", Warning} }

// OpsWoken is collectives that a step could prune, and now always runs.
type OpsWoken struct {
	Step string
	Ops  []string
}

func (OpsWoken) Class() Class { return Class{"ops-woken", Warning} }

// DoubtBetweenOps is a node that may communicate, and so kept a step from being ordered.
type DoubtBetweenOps struct{ Node Node }

func (DoubtBetweenOps) Class() Class { return Class{"doubt-between-ops", Warning} }

// PlannedAlone is the condition of a rank that does not know its peers' graphs.
type PlannedAlone struct {
	// ByKey is set if their compute nodes are free to differ.
	ByKey bool
}

func (PlannedAlone) Class() Class { return Class{"planned-alone", Warning} }

// NoCosts is a graph that gives nothing from which to predict a time.
type NoCosts struct{}

func (NoCosts) Class() Class { return Class{"no-costs", Obstacle} }

// WaveOrderKept is NoCosts for a plan that was to overlap communication.
type WaveOrderKept struct{}

func (WaveOrderKept) Class() Class { return Class{"wave-order-kept", Warning} }

// NoOrderToSimulate is a step whose ops could not be ordered.
type NoOrderToSimulate struct{}

func (NoOrderToSimulate) Class() Class { return Class{"no-order-to-simulate", Obstacle} }

// CostsGuessed is an order that was chosen by costs which the graph did not give.
type CostsGuessed struct{ Costs }

func (CostsGuessed) Class() Class { return Class{"costs-guessed", Warning} }

// OverlapSlowsStep is an order that was dropped, since it would slow another step down.
type OverlapSlowsStep struct{}

func (OverlapSlowsStep) Class() Class { return Class{"overlap-slows-step", Warning} }

// Costs counts the nodes by where their costs come from, and gives the figures
// behind the estimates. Rates are per second.
type Costs struct {
	Given, Estimated, Unknown         int
	Latency                           time.Duration
	Bandwidth, MemoryBandwidth, FLOPS float64
}

func (Costs) Class() Class { return Class{"costs", Assumption} }
