package trace

import (
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A ref is one call of one rank.
type ref struct {
	*rank
	index int
}

func (r ref) call() Call { return r.Calls[r.index] }

// id returns the node that the call becomes, if the rank's calls become nodes.
func (r ref) id() graph.NodeID {
	if r.firstNode == graph.None {
		return graph.None
	}
	return r.firstNode + graph.NodeID(r.index)
}

func (t *Trace) place(c Call) graph.Pos {
	if t.Text {
		return graph.Pos{File: t.File, Line: int(c.Place)}
	}
	return graph.Pos{File: t.File, Offset: int(c.Place)}
}

// describe names a call as its source does: by its label, or else by its number.
func (t *Trace) describe(c Call, id graph.NodeID) finding.Node {
	origin := t.origin(c)
	n := finding.Node{ID: id, Rank: t.Rank, Name: origin.Label, Place: t.place(c), Source: origin.Source}
	if !t.Limits.Compiled { // a compiler's origin says no more than its label and source do
		n.Call = origin.inGraph()
	}
	if n.Name == "" {
		n.Name = t.Op(c).Name + "#" + strconv.Itoa(int(c.Seq))
	}
	return n
}

// firstCalls collects evidence that stays small however many calls have the same fault.
// It keeps the first call of each rank, and ranks share a side if that is the same call.
type firstCalls struct {
	sides   []finding.Side
	last    *rank
	indexOf map[sideKey]int
}

type sideKey struct {
	position
	op string
}

// add takes the calls of one rank after another.
func (f *firstCalls) add(r *rank, c Call, id graph.NodeID) {
	if f.last == r {
		return
	}
	key := sideKey{r.position(c), r.Op(c).Name}
	if f.last == nil {
		f.indexOf = map[sideKey]int{}
	}
	f.last = r
	if i, ok := f.indexOf[key]; ok {
		f.sides[i].Ranks = append(f.sides[i].Ranks, r.Rank)
		return
	}
	f.indexOf[key] = len(f.sides)
	f.sides = append(f.sides, finding.Side{
		Ranks: []int{r.Rank}, Op: r.describe(c, id), Group: key.group.name, Values: r.values(c),
	})
}

func (r *rank) values(c Call) finding.Values {
	values := finding.ValuesOf(r.Op(c).inGraph())
	values.Peer = nil
	if peer, known := r.peerOf(c); known && r.IsTransfer(c) {
		values.Peer = &peer
	}
	return values
}
