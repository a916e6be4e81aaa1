package finding

import "github.com/lockstep-sched/lockstep/graph"

// These are found in snapshots of a job: its stacks, ncclras's counts, and Horovod's stalled tensors.

// A Stand is the processes that stand at one place in their program.
type Stand struct {
	Ranks []int
	// Others names those whose rank is not known.
	Others []string
	Call   string // the function of torch.distributed, if they are in one
	Source string
	Place  graph.Pos
}

// StacksDiffer is processes that stand at different places.
type StacksDiffer struct {
	Stands []Stand // the largest first
	Odd    []int
}

func (StacksDiffer) Class() Class          { return Class{"stacks-differ", Doubt} }
func (c StacksDiffer) Suspects() []Suspect { return Accuse(Elsewhere, c.Odd...) }

// StacksAgree is processes that all stand at one place.
type StacksAgree struct{ Stand Stand }

func (StacksAgree) Class() Class { return Class{"stacks-agree", Doubt} }

// SuspectStands is where the stack of a suspect shows it to be.
type SuspectStands struct{ Stand Stand }

func (SuspectStands) Class() Class { return Class{"suspect-stands", Note} }

// An OpCount is how many collectives of one kind a rank has launched.
type OpCount struct {
	Op    string
	Count int64
}

// A Party is some members of a communicator.
type Party struct {
	Ranks []int // in the job, of those for which that is known
	Slots []int // their ranks in the communicator
	// Process is that of the first, as in "process 41877 on node 192.0.2.22", if it is known.
	Process string
	Counts  []OpCount
}

// A Tallies is the members of a communicator, by how much they have launched.
type Tallies struct {
	Communicator string
	Place        graph.Pos
	Parties      []Party // the largest first
	Accused      []int   `evidence:"-"`
}

// CountsCross is members that are ahead in one kind of collective and behind in another.
type CountsCross struct{ Tallies }

func (CountsCross) Class() Class          { return Class{"counts-cross", Mismatch} }
func (c CountsCross) Suspects() []Suspect { return Accuse(OtherCounts, c.Accused...) }

// CountsStuck is members that are behind others, by the same counts in two queries.
type CountsStuck struct{ Tallies }

func (CountsStuck) Class() Class          { return Class{"counts-stuck", Mismatch} }
func (c CountsStuck) Suspects() []Suspect { return Accuse(Absent, c.Accused...) }

// CountsDiffer is members that are behind others, as they may be in any job that runs.
type CountsDiffer struct {
	Tallies
	Moving bool // an earlier query has other counts
}

func (CountsDiffer) Class() Class { return Class{"counts-differ", Doubt} }

// CountsAgree is a query that shows no difference in counts.
type CountsAgree struct {
	Place graph.Pos
	// Trouble is the first line on anything else that is wrong, such as a rank's status.
	Trouble string
}

func (CountsAgree) Class() Class { return Class{"counts-agree", Doubt} }

// RanksUnreachable is processes that did not answer a query.
type RanksUnreachable struct {
	Party
	Count int
	Dead  bool
	Place graph.Pos
}

func (RanksUnreachable) Class() Class          { return Class{"ranks-unreachable", Doubt} }
func (c RanksUnreachable) Suspects() []Suspect { return Accuse(Unreachable, c.Ranks...) }

// An Unsubmitted is ranks that have not submitted some tensors, which others have.
type Unsubmitted struct {
	Ranks   []int
	Tensors []string
}

// TensorsStalled is Horovod's warning of tensors that only some ranks have submitted.
type TensorsStalled struct {
	Place   graph.Pos
	Missing []Unsubmitted
}

func (TensorsStalled) Class() Class { return Class{"tensors-stalled", Mismatch} }

func (c TensorsStalled) Suspects() []Suspect {
	if len(c.Missing) == 1 {
		return Accuse(Absent, c.Missing[0].Ranks...)
	}
	var sides [][]int
	for _, m := range c.Missing {
		sides = append(sides, m.Ranks)
	}
	return Minority(sides...)
}
