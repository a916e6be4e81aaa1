// Package finding holds what lockstep finds out about a job, as data. Each kind
// of finding is a struct of its evidence. Package report puts them into words.
package finding

import "github.com/lockstep-sched/lockstep/graph"

// A Cause is one kind of finding. Its fields are the evidence, which JSON reports
// show under their names in snake case.
type Cause interface{ Class() Class }

// A Class names a kind of finding, and says how it bears on the verdict.
type Class struct {
	// Code is what users' scripts match on, so it never changes.
	Code string
	Kind Kind
}

// A Kind says how a finding bears on the verdict.
type Kind uint8

// The kinds. From Doubt on they rule out "safe", and each is graver than the last.
const (
	Assumption Kind = iota // taken for granted, and listed in every report
	Extent                 // how much of a job the input shows
	Note                   // worth knowing, but no fault
	Warning                // about a rewrite
	Obstacle               // why no order was found, or an input is refused
	Doubt
	Race
	Deadlock
	Mismatch
)

// A Finding is a cause in its place.
type Finding struct {
	Cause Cause
	// Step is empty unless the graph has several.
	Step string
	// Nodes are those that the cause concerns. For a race or a deadlock they are in
	// the order in which they wait on each other.
	Nodes []Node
	// Secondary marks a fault that may only follow from an earlier one.
	Secondary bool
	// Omitted counts the secondary findings that would come next, and are left out.
	Omitted int
	// Witness is a run that fails, if one was found.
	Witness *Witness
}

// MaxListed is the most findings that a result lists. It counts the others.
const MaxListed = 1000

// Kind returns the kind of the finding's cause.
func (f Finding) Kind() Kind { return f.Cause.Class().Kind }

// A Witness is a run that the graph allows, and that hangs or mixes data.
type Witness struct {
	Step     string          // empty if the graph has no steps
	Branches []graph.ScopeID // the branches that it takes
	Orders   []Order
}

// An Order is the sequence in which ranks launch the ops of one lane.
type Order struct {
	Ranks []int
	Ops   []graph.NodeID
}

// A Suspect is a rank to look at first.
type Suspect struct {
	Rank   int
	Reason Reason
}

// A Reason says why a rank is a suspect.
type Reason uint8

// The reasons.
const (
	OnCycle    Reason = iota // it is one of the ranks that wait for each other
	Absent                   // others wait for it in a collective that it never joins
	InMinority               // most ranks pass other values
	Disputed                 // it disagrees with others, and no side has a majority
	Misplaced                // it runs an op where it should not

	NeverIssued  // it is idle, and never issued a call that others wait in
	Idling       // it is idle while others wait for it
	Stopped      // it stopped issuing calls, with only transfers in flight
	Lagging      // it has not finished what its peers have
	NeverStarted // its device has not started what its peers' have
	OutOfStep    // it is on a cycle, in another call than most
	Overtaken    // it lags, or else it issues calls in another order
	Silent       // others wait for it, and it left no trace

	Racing  // its threads, or a call and a use of its tensor, have no order
	Crashed // it ended first, and not as it should

	Failed      // it raised an error of its own, or died, before others failed
	Elsewhere   // its stack is not where the others' are
	OtherCounts // it has launched other collectives than most
	Unreachable // it does not answer
)

// An Accuser is a cause that points to some ranks.
type Accuser interface{ Suspects() []Suspect }

// Accuse makes suspects of ranks.
func Accuse(reason Reason, ranks ...int) []Suspect {
	suspects := make([]Suspect, len(ranks))
	for i, rank := range ranks {
		suspects[i] = Suspect{rank, reason}
	}
	return suspects
}

// Minority accuses the ranks outside the largest of several sides that disagree.
// If two sides are the largest, any rank may be the wrong one.
func Minority(sides ...[]int) (suspects []Suspect) {
	most, tied := 0, false
	for _, side := range sides {
		if len(side) >= most {
			most, tied = len(side), len(side) == most
		}
	}
	for _, side := range sides {
		if len(side) < most {
			suspects = append(suspects, Accuse(InMinority, side...)...)
		} else if tied {
			suspects = append(suspects, Accuse(Disputed, side...)...)
		}
	}
	return suspects
}
