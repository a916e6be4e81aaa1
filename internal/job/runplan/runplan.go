// Package runplan turns a graph into what a process needs to run its ranks.
//
// A Plan is plain data that refers to no graph, so that one process can compile
// a job and hand each of the others its share.
package runplan

import (
	"encoding/gob"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Plan is one process's share of a job. Within it, ranks go by their place in
// Ranks, which makes them dense, as the backends want them.
type Plan struct {
	Ranks        []int // the user's numbers
	Local        []int
	Groups       []Group
	LanePerGroup bool
	GroupsInTurn bool // within a batch
	Steps        []Step

	Tensors bool     // as the options said
	Types   []string // of the compute nodes of all ranks, sorted

	Branches []Branch
	Notes    []finding.Cause       // where the run departs from what the graph says
	Replay   *finding.RaceReplayed // if a witness is played
}

// A plan travels as gob, which must know each type that Notes may hold.
func init() {
	gob.Register(finding.SizesGuessed{})
	gob.Register(finding.SplitsPadded{})
	gob.Register(finding.TypesReplaced{})
	gob.Register(finding.DataCutShort{})
	gob.Register(finding.VerdictStands{})
}

// A Group is a communicator.
type Group struct {
	Name  string
	Ranks []int
	Pairs [][2]int // the sender and the receiver of its transfers, once each
}

// A Branch is the way taken through a conditional, or the iterations round a loop.
type Branch struct {
	Name string
	Loop bool
	// Taken is an branch's number, of that many branches; or iterations, of at most that many.
	Taken, Of int
}

// A Step holds the local nodes that run in one step of the graph.
type Step struct {
	Name      string
	Instances int // on all ranks
	Nodes     []Node
	Launches  []Launch
	Lanes     []Lane
}

// A Node is one rank's copy of a node.
type Node struct {
	ID         graph.NodeID // in the graph that was given
	Rank       int          // or graph.NoRank
	Name, Type string
	Cost       time.Duration
	Launch     int32   // that it is an op of, or -1
	Inputs     []int32 // its data inputs, in order; -1 for one that does not run here
	Next       []int32
	// Passes marks a node that computes nothing, whatever its type: one that the user
	// did not write, or an op of a group that this rank is not in.
	Passes bool
}

// A Launch is an op or a batch. Node holds the edges of all its ops.
type Launch struct {
	Node, Lane int32
	Release    program.Release
	Ops        []Op
	Dones      []int32
}

// A Lane is a FIFO queue of launches.
type Lane struct {
	Rank int
	// Script, if there is one, is the order in which a witness issues them.
	Script []int32
}

// An Op is a [graph.Op] with nothing left open.
type Op struct {
	Node     int32
	Instance int32 // numbered alike on all ranks
	Members  int   // of the instance, on all ranks
	Key      string
	Kind     graph.Kind
	Group    int
	Root     int // of a rooted kind
	To, From int // of a transfer or a permute, or -1
	Reduce   tensor.Reduction

	// DType and Shape are what the graph says, if anything.
	DType tensor.DType
	Shape tensor.Shape
	Sized bool // whether Shape is known: gob turns a scalar's into nil
	// TestType and Count, in elements for each member, size the test data.
	TestType tensor.DType
	Count    int
}

// Blocks returns how many blocks of Count elements an op of this kind reads and
// writes in a group of n. A gather runs as an all-gather, and a scatter as an
// all-to-all, since the backends have neither.
func Blocks(kind graph.Kind, n int) (in, out int) {
	switch kind {
	case graph.AllGather, graph.Gather:
		return 1, n
	case graph.ReduceScatter:
		return n, 1
	case graph.AllToAll, graph.Scatter:
		return n, n
	case graph.Send:
		return 1, 0
	case graph.Recv:
		return 0, 1
	}
	return 1, 1
}

// Reduces reports whether ops of this kind combine their members' elements.
func Reduces(kind graph.Kind) bool {
	return kind == graph.AllReduce || kind == graph.ReduceScatter || kind == graph.Reduce
}

// Renumber turns the IDs of a joined graph back into those of the rank's own,
// given the ID that its first node had.
func (p *Plan) Renumber(first graph.NodeID) {
	for _, s := range p.Steps {
		for i := range s.Nodes {
			s.Nodes[i].ID -= first
		}
	}
}
