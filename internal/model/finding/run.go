package finding

import "time"

// These are found when a job runs.

// BackendChosen is the backend that was picked for a caller who named none.
type BackendChosen struct {
	Backend string
	NoGPU   string `evidence:"no_gpu"` // why NCCL was not picked
}

func (BackendChosen) Class() Class { return Class{"backend-chosen", Note} }

// SizesGuessed counts the instances that move a default number of elements.
type SizesGuessed struct{ Instances, Elements int }

func (SizesGuessed) Class() Class { return Class{"sizes-guessed", Note} }

// SplitsPadded counts the instances with uneven splits, whose test data is padded to the largest.
type SplitsPadded struct{ Instances int }

func (SplitsPadded) Class() Class { return Class{"splits-padded", Note} }

// SplitsUnmovable is an op with uneven splits in a run that carries the caller's tensors.
type SplitsUnmovable struct{ Op Node }

func (SplitsUnmovable) Class() Class { return Class{"splits-unmovable", Obstacle} }

// TypesReplaced counts the instances whose type or reduction no backend has.
type TypesReplaced struct{ Instances int }

func (TypesReplaced) Class() Class { return Class{"types-replaced", Note} }

// DataCutShort counts the ops that move only so many elements, to fit in memory.
type DataCutShort struct {
	MemoryBytes   int64
	Ops, Elements int
}

func (DataCutShort) Class() Class { return Class{"data-cut-short", Note} }

// VerdictStands is a fault that a run may not show, such as one that only a file's reader sees.
type VerdictStands struct{ Verdict string }

func (VerdictStands) Class() Class { return Class{"verdict-stands", Note} }

// A Judged is a finding of the proof, which is in words already.
type Judged struct {
	Verdict, Code string
	Text, Advice  string `evidence:"-"`
	Nodes         []Node `evidence:"-"`
}

// RaceReplayed is a race whose failing run is being played.
type RaceReplayed struct{ Race Judged }

func (RaceReplayed) Class() Class { return Class{"race-replayed", Note} }

// UnsafeToRun is a graph whose run could hang or mix data.
type UnsafeToRun struct {
	Fault Judged
	// Fixable is set if added edges would make it safe.
	Fixable bool
}

func (UnsafeToRun) Class() Class { return Class{"unsafe-to-run", Obstacle} }

// A RunningOp is an op as a run knows it.
type RunningOp struct {
	Name, Key string
	// Values has the number of elements that the run moves for a shape.
	Values Values
}

// WrongResult is an op that returned test data which its own members did not put in.
type WrongResult struct {
	Rank    int
	Op      RunningOp
	Element int
	// Got and Want are numbers in decimal, since JSON has no NaN.
	Got, Want string
}

func (WrongResult) Class() Class { return Class{"wrong-result", Mismatch} }

// TensorsDiffer is two members of an instance that were given tensors of different types or sizes.
type TensorsDiffer struct {
	Rank, OtherRank int
	Op, Other       RunningOp
}

func (TensorsDiffer) Class() Class          { return Class{"tensors-differ", Mismatch} }
func (c TensorsDiffer) Suspects() []Suspect { return Accuse(Disputed, c.Rank, c.OtherRank) }

// WrongOpsMet is a job whose processes found, as it closed, that they had not run the same ops.
type WrongOpsMet struct{}

func (WrongOpsMet) Class() Class { return Class{"wrong-ops-met", Mismatch} }

// An Activity is what a rank was doing when its job stalled.
type Activity string

// The activities, each with the fields of a [RankState] that go with it.
const (
	Waiting   Activity = "waiting"   // in Op, on Group, for Others to arrive
	Facing    Activity = "facing"    // in Op, while Others are in Faces, which differs from it
	Moving    Activity = "moving"    // in Op, which has met but not finished
	Computing Activity = "computing" // Node
	Blocked   Activity = "blocked"   // Node cannot start before Needs
	Starting  Activity = "starting"  // its backend
	StepDone  Activity = "step-done" // it has finished its part of the step
	Idle      Activity = "idle"      // between steps
)

// A RankState is some ranks that were doing the same thing.
type RankState struct {
	Ranks       []int
	Steps       int // that they have finished
	Activity    Activity
	Op, Faces   RunningOp
	Group       string
	Others      []int
	Node, Needs string
}

// Hang is a job in which nothing finished for the length of the timeout.
type Hang struct {
	Timeout time.Duration `evidence:"timeout_ns"`
	States  []RankState
	// Silent ranks did not say what they were doing.
	Silent []int
	// Cycle is ranks that each wait for the next, and the last for the first.
	Cycle []int
	// StoreError says why no other process could be asked.
	StoreError string
}

func (Hang) Class() Class { return Class{"hang", Deadlock} }

// Suspects are the ranks on the cycle, those that are waited for and wait for nobody,
// and the minority of those whose ops differ.
func (c Hang) Suspects() []Suspect {
	var waiting, awaited []int
	suspects := Accuse(OnCycle, c.Cycle...)
	for _, s := range c.States {
		switch s.Activity {
		case Waiting:
			waiting, awaited = append(waiting, s.Ranks...), append(awaited, s.Others...)
		case Facing:
			waiting, suspects = append(waiting, s.Ranks...), append(suspects, Minority(s.Ranks, s.Others)...)
		}
	}
	if c.StoreError != "" {
		return suspects // a rank that was not asked may be waiting too
	}
	return append(suspects, Accuse(Absent, append(without(awaited, waiting), c.Silent...)...)...)
}
