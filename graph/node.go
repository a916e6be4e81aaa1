package graph

import (
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/tensor"
)

// NoRank is the rank of a compute node that no rank owns, and a root that is
// not known.
const NoRank = -1

// A Node is one operation of one rank.
type Node struct {
	Name string // the user's name for it
	Type string // the framework's name for the operation
	Rank int

	// DType and Shape describe the first output, as far as it is known.
	DType tensor.DType
	Shape tensor.Shape

	// Cost is how long the node takes, if HasCost is set.
	Cost    time.Duration
	HasCost bool

	Scope ScopeID
	// Implicit marks a node that the user did not write, such as the point at
	// which a function returns. Listings and counts leave it out.
	Implicit bool
	// Effect marks a node that changes state, such as a variable's update. No plan
	// makes a step or an output run one that it did not.
	Effect bool
	// Feed marks a node that fails unless the user has supplied something, such
	// as a placeholder. No plan makes a step or an output need one that it did not.
	Feed bool
	// Hazard is what else a step or an output may suffer by coming to run the node.
	Hazard Hazard
	// Omitted counts the launches that its rank was seen to make just before it, and that
	// have no nodes. Reports go by that in telling which fault came first.
	Omitted int

	Pos    Pos    // where the graph's file holds it
	Source string // the line of the user's program that made it
}

// A Hazard is a reason to keep a node from a step or an output that runs no node
// with the same hazard yet.
type Hazard uint8

const (
	// NoHazard is what most nodes have.
	NoHazard Hazard = iota
	// SetsUp marks a collective that gives variables their first values. No plan
	// makes a training step run it again.
	SetsUp
	// NeedsSetUp marks a collective that may read those variables. No plan puts it
	// before their initializers.
	NeedsSetUp
	// MayFail marks an assertion, or the read of a variable that may have no value
	// yet. A plan prefers an order that spreads it no further.
	MayFail
)

// A Pos is a place in a file: a line of text, or else an offset in bytes.
type Pos struct {
	File   string
	Line   int
	Offset int
}

// String gives "file:line", "file at byte N", the file alone, or nothing.
func (p Pos) String() string {
	switch {
	case p.Line > 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	case p.Offset > 0:
		return fmt.Sprintf("%s at byte %d", p.File, p.Offset)
	}
	return p.File
}

// A NodeError is a fault in how a node is described.
type NodeError struct {
	Node  Node
	Cause string
}

func (e *NodeError) Error() string {
	s := fmt.Sprintf("node %q", e.Node.Name)
	if e.Node.Rank != NoRank {
		s += fmt.Sprintf(" of rank %d", e.Node.Rank)
	}
	if at := e.Node.Pos.String(); at != "" {
		s = at + ": " + s
	}
	return s + ": " + e.Cause
}

// A NoteKind says how a Note bears on the verdict.
type NoteKind uint8

const (
	// Assumption is something taken for granted. Every report lists it.
	Assumption NoteKind = iota
	// Warning is something to tell the user when the graph is rewritten.
	Warning
	// Doubt is something that the input does not say. It rules out "safe".
	Doubt
	// Mismatch is a disagreement between ranks that their ops do not show.
	Mismatch
	// Deadlock is a reason why an op may be held back for good.
	Deadlock
	// Extent says how much of a job the graph shows, as in "this module". A
	// verdict of "safe" names it.
	Extent
	// Remark is something worth knowing that is no fault. Every report lists it.
	Remark
	// Race is a way in which some run may hang or mix data, that the edges do not show.
	Race
)

// A Note is a fact about a program that only its maker can know. If it lists
// nodes, it concerns only the steps that run one of them.
type Note struct {
	Kind  NoteKind
	Text  string
	Nodes []NodeID
	// Code, if not empty, is the code of the finding that the text puts into words.
	Code string
	// Cause takes the place of Text and Code in the notes of lockstep's own readers.
	// It is the finding as data, which a report words for its reader.
	Cause any
}
