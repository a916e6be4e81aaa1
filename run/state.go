package run

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// An endpoint is one rank's end of a sequence in which ops pair by position. All of a
// group's collectives form one such sequence, for which From and To are -1. So do its
// transfers from one rank to another: those from 0 to 1 have a sending endpoint on
// rank 0 and a receiving one on rank 1.
type endpoint struct {
	Group, From, To int
	Rank            int
	Receives        bool
}

// An endpointUse is one op's turn at an endpoint.
type endpointUse struct {
	endpoint
	count    *int // of the endpoint's ops that have reached the head of a lane
	position int  // what count became when this op did
}

func (j *Job) addEndpoints(o *op) {
	rank := o.node.Rank
	add := func(e endpoint) {
		if j.reached[e] == nil {
			j.reached[e] = new(int)
		}
		o.endpoints = append(o.endpoints, endpointUse{endpoint: e, count: j.reached[e]})
	}
	if !o.transfers() {
		add(endpoint{o.Group, -1, -1, rank, false})
	}
	if o.To >= 0 {
		add(endpoint{o.Group, rank, o.To, rank, false})
	}
	if o.From >= 0 {
		add(endpoint{o.Group, o.From, rank, rank, true})
	}
}

// A state is where a rank stands. It is all that a rank publishes on a stall.
type state struct {
	Rank    int
	Steps   int // that it has finished
	Heads   []head
	Reached []reached
	Doing   finding.RankState // besides waiting in ops, if anything
}

// A head is an op that is first in its lane.
type head struct {
	Endpoint endpoint
	Position int
	Op       opState
}

type reached struct {
	Endpoint endpoint
	Count    int
}

func (s *state) isEmpty() bool { return s.Doing.Activity == "" && len(s.Heads) == 0 }

// states returns the state of each local rank.
func (j *Job) states() []state {
	if j.plan == nil {
		return nil
	}
	states, of := make([]state, len(j.plan.Local)), map[int]*state{}
	for i, rank := range j.plan.Local {
		states[i], of[rank] = state{Rank: rank, Steps: j.report.Steps}, &states[i]
	}
	later := j.laterTurns()
	for e, count := range j.reached {
		of[e.Rank].Reached = append(of[e.Rank].Reached, reached{e, *count - later[e]})
	}
	otherwise := finding.Idle
	if j.engine == nil {
		otherwise = finding.Starting
	} else if s := j.loop.step; s != nil {
		otherwise = finding.StepDone
		j.describeStep(s, of)
	}
	for _, g := range j.gpus {
		if n := g.running(); n != nil {
			of[g.place].Doing = finding.RankState{Activity: finding.Computing, Node: n.Name}
		}
	}
	for rank, stream := range j.loop.streams {
		if stream.queue.Len() > 0 && rank != graph.NoRank && of[rank].Doing.Activity != finding.Computing {
			of[rank].Doing = finding.RankState{Activity: finding.Computing, Node: (*stream.queue.At(0)).Name}
		}
	}
	for i := range states {
		if states[i].isEmpty() {
			states[i].Doing.Activity = otherwise
		}
	}
	return states
}

// turn returns the part that is running, where parts take turns.
func (l *launch) turn() int { return min(int(l.partsDone.Load()), len(l.parts)-1) }

// laterTurns counts, for each endpoint, the ops of a lane's head whose turn has not come.
func (j *Job) laterTurns() map[endpoint]int {
	if j.loop.step == nil || !j.plan.GroupsInTurn {
		return nil
	}
	later := map[endpoint]int{}
	for _, lane := range j.loop.step.lanes {
		if lane.left == len(lane.queue) {
			continue
		}
		launch := lane.queue[lane.left]
		for _, o := range launch.ops {
			for _, use := range o.endpoints {
				if o.part > launch.turn() {
					later[use.endpoint]++
				}
			}
		}
	}
	return later
}

// describeStep gives each rank the heads of its lanes or, if it has none, a node that it cannot start.
func (j *Job) describeStep(s *step, of map[int]*state) {
	for _, lane := range s.lanes {
		if lane.left == len(lane.queue) {
			continue
		}
		launch := lane.queue[lane.left]
		for _, o := range launch.ops {
			if j.plan.GroupsInTurn && o.part != launch.turn() {
				continue
			}
			for _, use := range o.endpoints {
				of[lane.Rank].Heads = append(of[lane.Rank].Heads, head{use.endpoint, use.position, j.describe(&o)})
			}
		}
	}
	for i := range s.nodes {
		n := s.nodes[i].Node
		for _, next := range n.Next {
			blocked := s.nodes[next].Node
			state := of[blocked.Rank]
			if state != nil && state.isEmpty() && s.pending[next] > 0 && s.unfinished(i) {
				state.Doing = finding.RankState{Activity: finding.Blocked, Node: blocked.Name, Needs: n.Name}
			}
		}
	}
}

// unfinished reports whether a node has not started, or is an op still in its lane.
func (s *step) unfinished(id int) bool {
	n := s.nodes[id].Node // not the whole node, whose call a kernel may be writing
	return s.pending[id] > 0 || n.Launch >= 0 && !s.launches[n.Launch].finished
}

// An opState is an op's name, and what it must agree on with the ops that it meets. It has
// no pointer, as [finding.Values] has for a root, since gob would lose one to rank 0.
type opState struct {
	Name, Key string
	Kind      graph.Kind
	Transfers bool
	Elements  int
	DType     tensor.DType
	Reduce    tensor.Reduction
	Root      int
}

func (j *Job) describe(o *op) opState {
	s := opState{Name: o.node.Name, Key: o.Key, Kind: o.Kind, Transfers: o.transfers()}
	if o.Kind != graph.Barrier {
		s.Elements, s.DType = o.count, o.dtype
	}
	if runplan.Reduces(o.Kind) {
		s.Reduce = o.Reduce
	}
	if o.Kind.Rooted() {
		s.Root = j.rank(o.Root)
	}
	return s
}

// fits reports whether two ops can meet. Any kind of transfer may meet any other.
func (s opState) fits(t opState) bool {
	return (s.Kind == t.Kind || s.Transfers && t.Transfers) &&
		s.Elements == t.Elements && s.DType == t.DType && s.Reduce == t.Reduce && s.Root == t.Root
}

func (s opState) named() finding.RunningOp { return finding.RunningOp{Name: s.Name, Key: s.Key} }

func (s opState) withValues() finding.RunningOp {
	op := s.named()
	op.Values = finding.Values{Kind: s.Kind, Reduce: s.Reduce, DType: s.DType}
	if s.Kind != graph.Barrier {
		op.Values.Shape = tensor.Shape{int64(s.Elements)}
	}
	if s.Kind.Rooted() {
		op.Values.Root = &s.Root
	}
	return op
}
