package finding

import "github.com/lockstep-sched/lockstep/graph"

// These are found in what a job printed, and in the traces of its profiler.

// The sources among them.
const (
	Watchdog    Source = "watchdog"
	DebugDetail Source = "debug-detail"
	NCCLDebug   Source = "nccl-debug"
	Profiler    Source = "profiler"
)

// A Quote is a line that a process printed.
type Quote struct {
	Rank   int // or graph.NoRank
	Place  graph.Pos
	Text   string
	Source string // the line of the user's program, if a stack came with it
}

// An Errors is errors that did not come from communicating.
type Errors struct {
	Ranks  []int
	Quotes []Quote // the first, and one for each other kind
}

// RankFailed is ranks that failed by themselves, before others gave up waiting.
type RankFailed struct {
	RootCause
	Errors
	Waiting []int
}

func (RankFailed) Class() Class          { return Class{"rank-failed", Mismatch} }
func (c RankFailed) Suspects() []Suspect { return Accuse(Failed, c.Ranks...) }

// ErrorRaised is errors for which no rank is seen to have waited, or whose rank is not known.
type ErrorRaised struct {
	Errors
	// Everywhere is set if all ranks failed alike, and MayBeHandled if the process may have gone on.
	Everywhere, MayBeHandled bool
	Host                     string // where it happened, if a launcher says so
}

func (ErrorRaised) Class() Class { return Class{"error-raised", Doubt} }

func (c ErrorRaised) Suspects() []Suspect {
	if c.Everywhere || c.MayBeHandled {
		return nil
	}
	return Accuse(Failed, c.Ranks...)
}

// ErrorPassedOver is an error that was not taken for the cause.
type ErrorPassedOver struct {
	Quote Quote
	// Late is set if it came after the failure, and Survived if its rank went on to wait with the others.
	Late, Survived bool
}

func (ErrorPassedOver) Class() Class { return Class{"error-passed-over", Note} }

// TimeoutsUnexplained is ranks that timed out, with nothing to show that any of them is wrong.
type TimeoutsUnexplained struct {
	RootCause
	Calls  []Side
	Silent []int // the ranks that are known to exist, and printed no timeout
	// Counted is how far the ranks got that printed only their counters.
	Counted []Quote
	// Sized is set if the size of the job is known, and Folded if Ray left some ranks' lines out.
	Sized, Folded bool
}

func (TimeoutsUnexplained) Class() Class { return Class{"timeouts-unexplained", Doubt} }

// CheckFailed is a mismatch that PyTorch's own check found, of which the log shows one side.
type CheckFailed struct {
	RootCause
	Calls []Side
}

func (CheckFailed) Class() Class { return Class{"check-failed", Mismatch} }

// CommunicationFailed is errors that say only that a call failed, or that a peer went away.
type CommunicationFailed struct {
	Ranks, Silent []int
	First         Quote
	// Misfit is set if the first says that a message was not of the size that its receiver expected.
	Misfit bool
	// Barrier is set if it is from a monitored barrier, whose first rank alone knows who is absent.
	Barrier bool
}

func (CommunicationFailed) Class() Class { return Class{"communication-failed", Doubt} }

// LaunchesUnfinished is calls that agree, in a log that does not show the job's end.
type LaunchesUnfinished struct{ Ranks []int }

func (LaunchesUnfinished) Class() Class { return Class{"launches-unfinished", Doubt} }

// InitUnfinished is a communicator that some ranks began to make, and that none has finished.
type InitUnfinished struct {
	Place   graph.Pos
	Size    int
	Waiting []int
	Absent  []int // those that must be members, and whose logs do not show that they began
}

func (InitUnfinished) Class() Class          { return Class{"init-unfinished", Doubt} }
func (c InitUnfinished) Suspects() []Suspect { return Accuse(Absent, c.Absent...) }

// LaunchesUnplaced is logged calls whose communicator is not known.
type LaunchesUnplaced struct{ Place graph.Pos }

func (LaunchesUnplaced) Class() Class { return Class{"launches-unplaced", Doubt} }

// LaunchesLost is a line after which a log's calls cannot be counted.
type LaunchesLost struct {
	Place  graph.Pos
	Folded bool // by Ray; otherwise the line is damaged
}

func (LaunchesLost) Class() Class { return Class{"launches-lost", Doubt} }

// LaunchesAgreed counts the calls that were compared and agree, and are left out of the graph.
type LaunchesAgreed struct{ Count int }

func (LaunchesAgreed) Class() Class { return Class{"launches-agreed", Note} }

// WindowsDiffer is profiles of a group that may not cover the same calls.
type WindowsDiffer struct{ Group string }

func (WindowsDiffer) Class() Class { return Class{"windows-differ", Doubt} }

// GroupsUnrecorded is profiles that do not say which of several groups a call is in.
type GroupsUnrecorded struct{ File string }

func (GroupsUnrecorded) Class() Class { return Class{"groups-unrecorded", Doubt} }

// TransfersUnprofiled is what is taken for granted of the transfers in profiles.
type TransfersUnprofiled struct{}

func (TransfersUnprofiled) Class() Class { return Class{"transfers-unprofiled", Assumption} }

// NothingLogged is a log that shows no failure and no call.
type NothingLogged struct {
	SignOfJob bool
	NCCL      bool `evidence:"nccl"` // its log is on, but not for calls
}

func (NothingLogged) Class() Class { return Class{"nothing-logged", Doubt} }

// A Numbering is where ranks got their numbers from, if a log does not give them.
type Numbering string

// The numberings.
const (
	ByGroupRank          Numbering = "group-rank"
	ByWidestCommunicator Numbering = "widest-communicator"
	ByHostAndDevice      Numbering = "host-and-device"
	BySilence            Numbering = "silence"
	ByTask               Numbering = "task"
	ByMesh               Numbering = "mesh"
)

// RanksNumbered is what is taken for granted of a log without global ranks.
type RanksNumbered struct{ By Numbering }

func (RanksNumbered) Class() Class { return Class{"ranks-numbered", Assumption} }

// SeveralRuns says which of the runs in the logs a report is on.
type SeveralRuns struct {
	Run, Runs int
	Start     graph.Pos
}

func (SeveralRuns) Class() Class { return Class{"several-runs", Note} }

// AlsoFound is what other evidence shows, or another run if Run is not 0. It does not bear on the verdict.
type AlsoFound struct {
	Found Cause
	Run   int
	Start graph.Pos
}

func (AlsoFound) Class() Class { return Class{"also-found", Note} }

// LineUnused is a line of a log that is evidence, and that cannot be tied to ranks.
type LineUnused struct{ Quote Quote }

func (LineUnused) Class() Class { return Class{"line-unused", Note} }
