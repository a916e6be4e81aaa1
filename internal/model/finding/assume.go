package finding

// Assumed is something taken for granted that needs no evidence. Its value is its code.
type Assumed string

func (a Assumed) Class() Class { return Class{string(a), Assumption} }

// What a verdict may take for granted.
const (
	DeviceModel      Assumed = "model-device"
	ExclusiveModel   Assumed = "model-exclusive"
	GroupModel       Assumed = "model-group"
	BackendModel     Assumed = "model-backend"
	SameGraph        Assumed = "same-graph"
	SizesAgree       Assumed = "sizes-agree"
	SendsUnbuffered  Assumed = "sends-unbuffered"
	BatchesProgress  Assumed = "batches-progress"
	BatchesTakeTurns Assumed = "batches-take-turns"
	BatchJoinsLanes  Assumed = "batch-joins-lanes"
	SameBranches     Assumed = "same-branches"
	StepsInTurn      Assumed = "steps-in-turn"
)

// What a prediction may take for granted.
const (
	SamePace         Assumed = "same-pace"
	TransfersAtOnce  Assumed = "transfers-at-once"
	ShownIterations  Assumed = "shown-iterations"
	FirstBranchTaken Assumed = "first-branch-taken"
)

// MatchedByKey lists the groups whose ops were matched by their keys.
type MatchedByKey struct{ Groups []string }

func (MatchedByKey) Class() Class { return Class{"matched-by-key", Assumption} }

// MatchedByName lists those whose ops were matched by their names.
type MatchedByName struct{ Groups []string }

func (MatchedByName) Class() Class { return Class{"matched-by-name", Assumption} }

// MatchedByOrder lists those whose ops were matched by the order of their launch.
type MatchedByOrder struct{ Groups []string }

func (MatchedByOrder) Class() Class { return Class{"matched-by-order", Assumption} }

// Unfetched lists the ops that no step needs.
type Unfetched struct{ Ops []string }

func (Unfetched) Class() Class { return Class{"ops-unfetched", Assumption} }

// NamedTargets is the extent of a graph whose steps leave some ops out.
type NamedTargets struct{}

func (NamedTargets) Class() Class { return Class{"named-targets", Extent} }
