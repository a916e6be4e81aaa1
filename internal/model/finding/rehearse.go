package finding

import "time"

// These are found in a rehearsal, beside what its records show.

// A Lack is something that a script would have had on a cluster.
type Lack string

// The lacks. With none, the script failed on its own.
const (
	LacksGPU     Lack = "gpu"
	LacksNetwork Lack = "network"
	LacksWrites  Lack = "writes"  // to a place that takes no overlay
	LacksSupport Lack = "support" // the error itself says for what
)

// ScriptFailed is one way in which the script ended badly, with all the ranks on which it did.
type ScriptFailed struct {
	Ranks []int
	// Error is the first line of an exception. Without one, Code is the exit code, or Signal killed the rank.
	Error  string
	Code   int
	Signal string
	Place  string
	Lacks  Lack
	// Traceback and Output are the first rank's last lines. Rank 0 has shown its output already.
	Traceback, Output []string
	// AfterMadeUp is set if that rank had read a made-up value.
	AfterMadeUp bool
	// Caught is set if the script went on after the error, which a cluster would not have raised.
	Caught bool
}

func (c ScriptFailed) Class() Class {
	if len(c.Lacks) > 0 {
		return Class{"cannot-rehearse", Doubt}
	}
	return Class{"script-failed", Doubt}
}

func (c ScriptFailed) Suspects() []Suspect { return Accuse(Crashed, c.Ranks...) }

// A LineOfRanks is a line of the script, and the ranks that were there.
type LineOfRanks struct {
	Place string
	Ranks []int
}

// MadeUpValuesRead is the lines at which the script read a value that derives from a hollow tensor.
type MadeUpValuesRead struct{ Lines []LineOfRanks }

func (MadeUpValuesRead) Class() Class { return Class{"made-up-values-read", Note} }

// An AbsentModule is one that a line of the script looked for in vain. If the error named none, its words stand in.
type AbsentModule struct{ Name, Place string }

// ModulesAbsent is the modules that are not installed, and without which the script went on.
type ModulesAbsent struct{ Modules []AbsentModule }

func (ModulesAbsent) Class() Class { return Class{"modules-absent", Note} }

// NetworkRefused is the lines that the guard kept from the network, and after which the script went on.
type NetworkRefused struct{ Lines []LineOfRanks }

func (NetworkRefused) Class() Class { return Class{"network-refused", Note} }

// TensorsHollow is the line from which on a rank's large tensors had no values.
type TensorsHollow struct{ Place string }

func (TensorsHollow) Class() Class { return Class{"tensors-hollow", Note} }

// A Headway is how far some ranks got.
type Headway struct {
	Ranks []int
	// Steps counts those of its optimizers. Calls holds the fewest and the most of any of these ranks.
	Steps int
	Calls [2]int
	Ended bool
	Place string // where the first was, if it had not ended and could tell
}

// RehearsalCutShort is a script that was still running when its time was up, or when the user stopped it.
type RehearsalCutShort struct {
	After       time.Duration
	Interrupted bool
	Headways    []Headway
	// Idle is how long some rank had by then made no call, if that was most of the time. Then the rest proves little.
	Idle time.Duration
}

func (c RehearsalCutShort) Class() Class {
	return Class{"rehearsal-cut-short", doubtUnless(c.Idle == 0 && !c.Interrupted)}
}

// MemoryCapPassed is a rehearsal that was ended for its use of memory. All figures are bytes.
type MemoryCapPassed struct {
	Cap, Used int64
	// Written is the part of Used that the script's files take.
	Written int64
}

func (MemoryCapPassed) Class() Class { return Class{"memory-cap-passed", Doubt} }

// NothingRehearsed is a script that ended without a collective.
type NothingRehearsed struct{}

func (NothingRehearsed) Class() Class { return Class{"nothing-rehearsed", Doubt} }

// RanksNeverJoined is ranks that ended in good order without having made a process group, while the others made one.
type RanksNeverJoined struct{ Ranks []int }

func (RanksNeverJoined) Class() Class          { return Class{"ranks-never-joined", Mismatch} }
func (c RanksNeverJoined) Suspects() []Suspect { return Accuse(Absent, c.Ranks...) }

// RankTakenTwice is processes that gave init_process_group one rank. Ranks holds those that the launcher gave them.
type RankTakenTwice struct {
	Claimed int
	Ranks   []int
	Place   string
}

func (RankTakenTwice) Class() Class          { return Class{"rank-taken-twice", Mismatch} }
func (c RankTakenTwice) Suspects() []Suspect { return Accuse(Disputed, c.Ranks...) }

// RehearsalFailed is a failure of lockstep's own.
type RehearsalFailed struct{ Reason string }

func (RehearsalFailed) Class() Class { return Class{"rehearsal-failed", Doubt} }

// GuardUnavailable is a system on which a script cannot be kept from doing harm.
type GuardUnavailable struct{ Reason string }

func (GuardUnavailable) Class() Class { return Class{"guard-unavailable", Doubt} }
