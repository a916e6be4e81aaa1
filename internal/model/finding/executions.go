package finding

// These are found in a watched job whose calls are executions of compiled modules.

// ModulesDiffer is executions that meet, of modules that do not fit each other.
type ModulesDiffer struct {
	Group string
	// Sides holds the ranks whose modules agree, the most first. Each stack is only the line of the call.
	Sides []RankStack
	// Detail is how the modules of the first two sides differ.
	Detail Cause
}

func (ModulesDiffer) Class() Class          { return Class{"modules-differ", Mismatch} }
func (c ModulesDiffer) Suspects() []Suspect { return minorityOf(c.Sides, ranksOfStack) }

func ranksOfStack(s RankStack) []int { return s.Ranks }

// MeshesDiffer is a module that ranks run on devices in different orders.
type MeshesDiffer struct {
	Ranks [2][]int
	// Owners holds, for each side, the process of each device in its order.
	Owners [2][]int
}

func (MeshesDiffer) Class() Class { return Class{"meshes-differ", Mismatch} }

// HostValuesDiffer is an argument that must be equal on all ranks, since it decides whether a collective runs.
type HostValuesDiffer struct {
	Group string
	// Sides holds the ranks that pass one value, the most first. Each stack is only the line of the call.
	Sides    []RankStack
	Argument string
	// Op is the collective, and Under the loop or the conditional around it.
	Op, Under Node
	UnderType string
}

func (HostValuesDiffer) Class() Class          { return Class{"host-values-differ", Mismatch} }
func (c HostValuesDiffer) Suspects() []Suspect { return minorityOf(c.Sides, ranksOfStack) }

// ModuleUnread is a module that had to be looked into, and could not be.
type ModuleUnread struct{ Module, Reason string }

func (ModuleUnread) Class() Class { return Class{"module-unread", Doubt} }
