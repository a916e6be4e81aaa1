package finding

// These are found while a job is watched, or in its records afterwards.

// Records is what `serialize watch` records of each process.
const Records Source = "records"

// A RankStack is where some ranks are, or were.
type RankStack struct {
	Ranks []int
	Host  string // of the first
	// Call is the call that they make there, as in "all_reduce#7", if they make one.
	Call string
	// Step is the counter of the training loop around the call, if it has one.
	Step *int
	// Handling describes the error that they are handling there, if any.
	Handling string
	// Ended is set if this is where they left the job.
	Ended bool
	// Stack holds the lines of the program, innermost first.
	Stack []string
}

// FaultStacks is the stacks of the sides of a fault.
type FaultStacks struct{ Stacks []RankStack }

func (FaultStacks) Class() Class { return Class{"fault-stacks", Note} }

// RanksParted is the place at which ranks went different ways, which may be long before a fault shows.
type RanksParted struct {
	Group string
	// Last is the last call that they all made from one place, if there was one.
	Last *RankStack
	// First holds where two of them went next. Each stack is only the outermost line that differs.
	First [2]RankStack
}

func (RanksParted) Class() Class { return Class{"ranks-parted", Note} }

// A GroupMaking is what some ranks take a group to be.
type GroupMaking struct {
	Ranks, Members []int
	Source         string
}

// GroupsMadeDifferently is one name that ranks give to groups with different members.
type GroupsMadeDifferently struct {
	Group string
	Sides []GroupMaking
}

func (GroupsMadeDifferently) Class() Class { return Class{"groups-made-differently", Mismatch} }

func (c GroupsMadeDifferently) Suspects() []Suspect {
	sides := make([][]int, len(c.Sides))
	for i, side := range c.Sides {
		sides[i] = side.Ranks
	}
	return Minority(sides...)
}

// ThreadsUnordered is two calls on one group from threads of one rank that do not wait for each other.
type ThreadsUnordered struct {
	Group   string
	Calls   [2]Node
	Threads [2]string // empty for the main thread
}

func (ThreadsUnordered) Class() Class          { return Class{"threads-unordered", Race} }
func (c ThreadsUnordered) Suspects() []Suspect { return Accuse(Racing, c.Calls[0].Rank) }

// UsedBeforeWait is a tensor that the program uses while a call may still be working on it.
type UsedBeforeWait struct {
	Group string
	Call  Node
	// Use names what used it. It is empty if the tensor was only found changed, at the wait.
	Use   string
	Place string // of the use, or else of the wait
}

func (UsedBeforeWait) Class() Class          { return Class{"used-before-wait", Race} }
func (c UsedBeforeWait) Suspects() []Suspect { return Accuse(Racing, c.Call.Rank) }

// StuckForGood is ranks that can never move again, where no other finding says why.
type StuckForGood struct{ Ranks []int }

func (StuckForGood) Class() Class { return Class{"stuck-for-good", Deadlock} }

// RankCrashed is the ranks that ended first, and not as they should.
type RankCrashed struct {
	RankStack
	// Error is the type of an exception. Without one, Code is the exit code, or 0 if a signal killed the rank.
	Error string
	Code  int
	// Waiting holds the ranks that were left in a call with them.
	Waiting []int
	// Harmless is set if the job was started again, or if all its ranks failed alike.
	Harmless bool
}

func (c RankCrashed) Class() Class        { return Class{"rank-crashed", doubtUnless(c.Harmless)} }
func (c RankCrashed) Suspects() []Suspect { return Accuse(Crashed, c.Ranks...) }

// CallFailed is a call that raised an error, as after a timeout, though no rank had crashed.
type CallFailed struct {
	Group string
	Call  RankStack
	// Late holds the members that had not issued it.
	Late []RankStack
	// Harmless is set if the job was started again.
	Harmless bool
}

func (c CallFailed) Class() Class { return Class{"call-failed", doubtUnless(c.Harmless)} }

func (c CallFailed) Suspects() (suspects []Suspect) {
	for _, late := range c.Late {
		suspects = append(suspects, Accuse(Absent, late.Ranks...)...)
	}
	return suspects
}

func doubtUnless(harmless bool) Kind {
	if harmless {
		return Note
	}
	return Doubt
}

// RanksLate is ranks that are busy elsewhere, while others have long waited for them.
// If it names none, then every member has issued the call.
type RanksLate struct {
	Seconds int
	Group   string
	Call    RankStack // the ranks that wait
	Late    []RankStack
	// Unseen holds the late ranks of which there is no record.
	Unseen []int
}

func (RanksLate) Class() Class { return Class{"ranks-late", Note} }

// StoppedWhileWaiting is a job that was asked to stop during a long wait, which might have been a hang.
type StoppedWhileWaiting struct{ Wait RanksLate }

func (StoppedWhileWaiting) Class() Class { return Class{"stopped-while-waiting", Doubt} }

// RanksEnded is ranks that the watcher ended.
type RanksEnded struct {
	Ranks []int
	// Stuck is set if they could never have moved again. Otherwise the user asked to fail fast.
	Stuck bool
}

func (RanksEnded) Class() Class { return Class{"ranks-ended", Note} }

// RanksUnwatched is ranks of a job of which there is no record.
type RanksUnwatched struct {
	Ranks []int
	Size  int
	// Harmless is set if the job was started again.
	Harmless bool
}

func (c RanksUnwatched) Class() Class { return Class{"ranks-unwatched", doubtUnless(c.Harmless)} }

// RecordingStopped is ranks whose records end before they did.
type RecordingStopped struct {
	Ranks  []int
	Reason string
}

func (RecordingStopped) Class() Class { return Class{"recording-stopped", Doubt} }

// JobsConfused is two running processes with one rank, in jobs that cannot be told apart.
type JobsConfused struct {
	Rank  int
	Hosts [2]string
}

func (JobsConfused) Class() Class { return Class{"jobs-confused", Doubt} }

// TooFarAhead is a job whose unmatched calls passed the limit, after which it was not checked.
type TooFarAhead struct{ Limit int }

func (TooFarAhead) Class() Class { return Class{"too-far-ahead", Doubt} }

// WatchFailed is a failure of the watcher's own.
type WatchFailed struct{ Reason string }

func (WatchFailed) Class() Class { return Class{"watch-failed", Doubt} }

// WatchersCutOff is a watcher that could not reach the others, or lost them.
// It is no doubt by itself, since each rank that goes unseen because of it is one.
type WatchersCutOff struct{ Reason string }

func (WatchersCutOff) Class() Class { return Class{"watchers-cut-off", Note} }

// RecordsNotKept is a directory that took no more records. The job was checked all the same.
type RecordsNotKept struct{ Reason string }

func (RecordsNotKept) Class() Class { return Class{"records-not-kept", Note} }

// JudgedElsewhere is a watcher that ended before the one that judges the job had a verdict.
type JudgedElsewhere struct{ Host string }

func (JudgedElsewhere) Class() Class { return Class{"judged-elsewhere", Doubt} }

// NothingRecorded is a command in which no process made a call.
type NothingRecorded struct{}

func (NothingRecorded) Class() Class { return Class{"nothing-recorded", Doubt} }

// CallsUnseen is ways to communicate that the job uses, and the recorder cannot see.
type CallsUnseen struct{ Ways []string }

func (CallsUnseen) Class() Class { return Class{"calls-unseen", Note} }

// OtherRunsLeftOut is records of further runs, beside the one that was judged.
type OtherRunsLeftOut struct{ Runs int }

func (OtherRunsLeftOut) Class() Class { return Class{"other-runs-left-out", Note} }
