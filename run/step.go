package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A step is a step of the plan, with its buffers and its state in a run.
type step struct {
	*runplan.Step
	nodes     []node
	launches  []launch
	lanes     []lane
	instances map[int32]*instance
	needs     []int32 // by node: how many releases it waits for
	pending   []int32 // the part of needs that is still to come
}

type node struct {
	*runplan.Node
	value  *value
	stream *stream
	kernel Kernel
	call   Call
	after  *gpuRank    // whose device kernels that kernel waits for
	device *deviceNode // in place of those three, for a device kernel
	// inputs are the values that its kernel is given, by way of the crossings.
	inputs    []content
	crossings []crossing
	began     time.Duration
	// lacksKernel marks a node that has none, in a job whose values kernels compute.
	lacksKernel bool
}

type launch struct {
	*runplan.Launch
	lane  *lane
	ops   []op
	parts []part
	// alone keeps later launches off the backend until this one has left, where
	// the backend's own lane would not hold them back for long enough.
	alone bool
	// The nodes that it releases at each moment.
	onReady, onIssue, onLeaving []int32

	ready, finished bool
	atHead          time.Duration // when it became first in its lane
	partsDone       atomic.Int32
}

// A part is what a launch issues to one of the backend's lanes at once. A batch that
// spans groups has one for each: side by side under the group model, and in turn under
// the exclusive one.
type part struct {
	lane   backend.Lane
	group  int
	batch  []backend.Op
	ticket backend.Ticket
}

type lane struct {
	*runplan.Lane
	number int // among its rank's lanes
	// queue lists the launches issued so far. Those from left on are in the
	// lane, and the backend has those before sent.
	queue      []*launch
	left, sent int
	engine     backend.Lane
	mixed      bool // it stands for others of the backend's lanes too
	waiter     chan *launch
}

// load makes a step ready to run.
func (j *Job) load(ctx context.Context, index int) (*step, error) {
	plan := &j.plan.Steps[index]
	s := &step{
		Step: plan, nodes: make([]node, len(plan.Nodes)), launches: make([]launch, len(plan.Launches)),
		lanes: make([]lane, len(plan.Lanes)), instances: map[int32]*instance{},
		needs: make([]int32, len(plan.Nodes)), pending: make([]int32, len(plan.Nodes)),
	}
	for i := range plan.Nodes {
		if err := j.loadNode(&s.nodes[i], &plan.Nodes[i]); err != nil {
			return nil, j.errorAt(&s.nodes[i], err)
		}
		for _, next := range plan.Nodes[i].Next {
			s.needs[next]++
		}
	}
	if j.opts.OnDevice {
		s.awaitAcrossRanks()
	}
	sizes, tests := make([]int, len(s.lanes)), &testData{step: index, sums: map[sumID][]byte{}}
	for i := range plan.Launches {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		l := &s.launches[i]
		l.Launch, l.lane = &plan.Launches[i], &s.lanes[plan.Launches[i].Lane]
		if err := j.loadLaunch(s, l, tests); err != nil {
			return nil, err
		}
		j.timeReleases(plan, l)
		sizes[l.Lane]++
	}
	numbers := map[int]int{}
	for i := range s.lanes {
		l := &s.lanes[i]
		l.Lane, l.number = &plan.Lanes[i], numbers[plan.Lanes[i].Rank]
		numbers[l.Rank]++
		l.queue, l.waiter = make([]*launch, 0, sizes[i]), make(chan *launch, sizes[i])
		j.workers.Go(func() { j.await(l) })
	}
	return s, nil
}

func (j *Job) loadNode(n *node, plan *runplan.Node) (err error) {
	id := valueID{j.rank(plan.Rank), plan.ID}
	if j.values[id] == nil {
		j.values[id] = &value{op: plan.Launch >= 0}
	}
	n.Node, n.value = plan, j.values[id]
	if plan.Launch >= 0 {
		return nil
	}
	if n.kernel = j.opts.Kernels[plan.Type]; n.kernel != nil {
		n.call = Call{Node: plan.ID, Rank: id.rank, Inputs: make([]*tensor.Tensor, len(plan.Inputs))}
		n.after = j.gpuOf(id.rank)
	} else if kernel := j.opts.DeviceKernels[plan.Type]; kernel != nil {
		if n.device, err = j.loadDeviceNode(n, kernel); err != nil {
			return err
		}
	}
	if n.hasKernel() {
		n.inputs, n.crossings = make([]content, len(plan.Inputs)), make([]crossing, len(plan.Inputs))
	}
	n.lacksKernel = !n.hasKernel() && j.opts.computes() && !plan.Passes && !onlyPasses(plan.Type)
	if n.hasKernel() || n.Cost > 0 {
		n.stream = j.loop.stream(plan.Rank, n.hasKernel())
	}
	return nil
}

func (n *node) hasKernel() bool { return n.kernel != nil || n.device != nil }

func (j *Job) loadLaunch(s *step, l *launch, tests *testData) error {
	for _, done := range l.Dones {
		s.needs[done]++
	}
	l.ops = make([]op, len(l.Ops))
	for i := range l.ops {
		o := &l.ops[i]
		o.Op, o.node = &l.Ops[i], &s.nodes[l.Ops[i].Node]
		o.group = j.plan.Groups[o.Group].Ranks
		o.place = o.placeOf(o.node.Rank)
		o.gpu = j.gpuOf(j.rank(o.node.Rank))
		engine := j.engine.Lane(o.node.Rank, o.Group)
		if engine == nil {
			return j.errorAt(o.node, fmt.Errorf("the rank is not in group %s", text.Name(j.plan.Groups[o.Group].Name)))
		}
		o.part = slices.IndexFunc(l.parts, func(p part) bool {
			return p.lane == engine && (p.group == o.Group || !j.plan.GroupsInTurn)
		})
		if o.part < 0 {
			o.part, l.parts = len(l.parts), append(l.parts, part{lane: engine, group: o.Group})
		}
		l.lane.engine = cmp.Or(l.lane.engine, engine)
		l.alone, l.lane.mixed = l.alone || o.node.Cost > 0, l.lane.mixed || engine != l.lane.engine
		o.instance = s.instances[o.Instance]
		if o.instance == nil {
			o.instance = new(instance)
			s.instances[o.Instance] = o.instance
		}
		o.instance.launches = append(o.instance.launches, l)
		j.addEndpoints(o)
		if !j.opts.Tensors {
			if err := tests.fill(j.engine, o); err != nil {
				return j.errorAt(o.node, err)
			}
		}
	}
	return nil
}

// timeReleases says when a launch releases each node that follows it. A blocking op
// that follows on the same lane need not wait to be issued: the lane keeps it from
// starting early, and a GPU that finds it queued does not idle between the two.
func (j *Job) timeReleases(plan *runplan.Step, l *launch) {
	needsResult := func(op runplan.Op) bool {
		return j.opts.Tensors && slices.ContainsFunc(plan.Nodes[op.Node].Inputs, func(input int32) bool {
			return input >= 0 && plan.Nodes[input].Launch == plan.Nodes[l.Node].Launch
		})
	}
	queuesBehind := func(next int32) bool {
		if plan.Nodes[next].Launch < 0 || plan.Lanes[l.Lane].Script != nil {
			return false
		}
		other := &plan.Launches[plan.Nodes[next].Launch]
		return other.Lane == l.Lane && other.Release == program.OnLeaving &&
			!slices.ContainsFunc(other.Ops, needsResult)
	}
	for _, next := range plan.Nodes[l.Node].Next {
		switch {
		case l.Release == program.OnReady:
			l.onReady = append(l.onReady, next)
		case l.Release == program.OnIssue || queuesBehind(next):
			l.onIssue = append(l.onIssue, next)
		default:
			l.onLeaving = append(l.onLeaving, next)
		}
	}
	l.onLeaving = append(l.onLeaving, l.Dones...)
}

// rank returns the user's number for one of the plan's ranks.
func (j *Job) rank(place int) int {
	if place == graph.NoRank {
		return place
	}
	return j.plan.Ranks[place]
}

func (j *Job) errorAt(n *node, err error) error {
	return fmt.Errorf("%s on rank %d: %w", text.Name(n.Name), j.rank(n.Rank), err)
}
