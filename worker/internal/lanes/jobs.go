package lanes

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
)

// maxJobs bounds the jobs, and so the communicators, that a context keeps open.
const maxJobs = 16

// An Engine is the backend that a worker's contexts share.
type Engine struct {
	Backend string
	Ranks   int
	Timeout time.Duration

	// mu lets one instance run at a time, since NCCL can deadlock if communicators
	// share a GPU at once. An instance starts with all its members, so none waits long.
	mu sync.Mutex
}

// Probe opens the backend once, and settles on the one that "auto" chose.
func (e *Engine) Probe() error {
	job, err := e.prepare([]*entry{{Op: &Op{Kind: graph.AllGather}}})
	if err != nil {
		return err
	}
	e.Backend = job.Report().Backend
	return job.Close()
}

// prepare makes the job of one collective. Node r holds the input of rank r, and
// node Ranks+i is the op of member i.
func (e *Engine) prepare(members []*entry) (*run.Job, error) {
	var b graph.Builder
	for rank := range e.Ranks {
		b.Add(graph.Node{Name: "input", Rank: rank})
	}
	op, group := graph.Op{Kind: members[0].Kind, Reduce: members[0].Reduce, Key: "op"}, graph.Group{Name: "group"}
	for _, m := range members {
		group.Ranks = append(group.Ranks, m.Rank)
		if m.Root {
			op.Root = m.Rank
		}
	}
	op.Group = b.AddGroup(group)
	for _, m := range members {
		b.AddEdge(graph.NodeID(m.Rank), b.AddOp(graph.Node{Name: op.Kind.String(), Rank: m.Rank}, op), graph.Data)
	}
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	return run.Prepare(context.Background(), g, run.Options{Backend: e.Backend, Tensors: true, Timeout: e.Timeout})
}

// jobs holds a context's job for each form of collective that it has run lately.
type jobs struct {
	*Engine
	account *quota.Account
	open    []*job // the latest last; guarded by Engine.mu
}

type job struct {
	*run.Job
	form    string
	buffers *quota.Account
}

func (j *job) close() {
	_ = j.Close() // its results are all in, or its failure has been reported
	j.buffers.Close()
}

func (js *jobs) close() {
	for _, j := range js.open {
		j.close()
	}
	js.open = nil
}

func (js *jobs) run(members []*entry) {
	js.mu.Lock()
	err := js.step(members)
	js.mu.Unlock()
	if _, ok := status.FromError(err); !ok {
		err = status.Error(codes.Internal, err.Error())
	}
	for _, m := range members {
		m.err = err
		close(m.done)
	}
}

func (js *jobs) step(members []*entry) (err error) {
	j, err := js.take(members)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			j.close() // a job fails for good
		} else {
			js.open = append(js.open, j)
		}
	}()
	// For each member a job keeps an input, an output and a copy of the output.
	n, in := int64(len(members)), int64(len(members[0].Input.Bytes()))
	out := in
	if members[0].Kind == graph.AllGather {
		out *= n
	}
	if err := j.buffers.Charge(max(0, n*(in+2*out)-j.buffers.Used())); err != nil {
		return err
	}
	for _, m := range members {
		if err := j.Feed(m.Rank, graph.NodeID(m.Rank), m.Input); err != nil {
			return err
		}
	}
	if err := j.Step(context.Background()); err != nil {
		return err
	}
	for i, m := range members {
		m.result = j.Value(m.Rank, graph.NodeID(js.Ranks+i)).Clone()
		if err := j.Feed(m.Rank, graph.NodeID(m.Rank), nil); err != nil {
			return err
		}
	}
	return nil
}

// take removes the members' job from those that are open, or makes it.
func (js *jobs) take(members []*entry) (*job, error) {
	form := fmt.Sprint(members[0].Kind, members[0].Reduce)
	for _, m := range members {
		form += fmt.Sprint(" ", m.Rank, m.Root)
	}
	if i := slices.IndexFunc(js.open, func(j *job) bool { return j.form == form }); i >= 0 {
		j := js.open[i]
		js.open = slices.Delete(js.open, i, i+1)
		return j, nil
	}
	if len(js.open) == maxJobs {
		js.open[0].close()
		js.open = slices.Delete(js.open, 0, 1)
	}
	prepared, err := js.prepare(members)
	if err != nil {
		return nil, err
	}
	return &job{prepared, form, js.account.Open()}, nil
}
