package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/auto"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Job is a graph that is ready to run. It is safe for concurrent use, though
// its steps run one at a time. After a step fails, only Report and Close work.
type Job struct {
	opts   Options
	plan   *runplan.Plan
	engine backend.Job
	gpus   []*gpuRank // with Options.OnDevice
	link   *link      // to the other processes, if there are any

	// lifetime ends at the first failure, or at Close.
	lifetime context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup // that wait on lanes
	close    func() error
	stepping atomic.Bool
	// usingGPUs is held for reading by a kernel's goroutine while it may touch device memory.
	usingGPUs sync.RWMutex

	mu       sync.Mutex // held for the length of a step
	loop     loop
	steps    []*step
	values   map[valueID]*value
	lent     map[*tensor.Tensor]bool // those that Value has returned, and a later step may overwrite
	checksum checksum
	reached  map[endpoint]*int // how many of each one's ops have reached the head of a lane
	report   Report
	failure  error
}

// Prepare opens a backend and makes all that the graph's steps need. The context
// bounds only this call. The caller must close the job.
//
// It adds no edge. A graph that could hang or mix data is refused with [ErrUnsafe],
// unless [Options.Replay] asks to run it as it is.
//
// With Options.Peers, every process calls Prepare, each with its own rank's
// graph or all with the same one; or rank 0 with the whole job's, and the others
// with nil. Rank 0's Model, Ranks, Take, Replay and Memory hold for all.
//
// A mistake that would give a wrong number is an error. So is a kernel for a type that no
// compute node has. With Options.Tensors so are a node that may be a collective, an op whose
// root is not known, a value that would cross processes through an edge, and a rank that lacks
// the option; and with any kernel, a conditional or loop that communicates and that Options.Take
// does not name, since a run evaluates no predicate.
func Prepare(ctx context.Context, g *graph.Graph, opts Options) (*Job, error) {
	opts.OnDevice = opts.OnDevice || len(opts.DeviceKernels) > 0
	opts.Tensors = opts.Tensors || opts.OnDevice
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	j := &Job{opts: opts, values: map[valueID]*value{}, lent: map[*tensor.Tensor]bool{}}
	j.reached = map[endpoint]*int{}
	j.lifetime, j.end = context.WithCancelCause(context.WithoutCancel(ctx))
	j.close = sync.OnceValue(j.shutDown)
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.open(ctx, g); err != nil {
		err = j.fail(err)
		_ = j.release() // the first error says more
		return nil, err
	}
	return j, nil
}

func (j *Job) open(ctx context.Context, g *graph.Graph) error {
	shape := runplan.Options{
		Model: j.opts.Model, Ranks: j.opts.Ranks, Replay: j.opts.Replay, Take: j.opts.Take,
		ForCommand: j.opts.ForCommand,
		Tensors:    j.opts.Tensors, Computes: j.opts.computes(), Memory: cmp.Or(j.opts.Memory, defaultMemory),
	}
	var config backend.Config
	if g == nil && (j.opts.Peers == nil || j.opts.Peers.Rank == 0) {
		return errors.New("there is no graph to run")
	}
	if j.opts.Peers == nil {
		plans, err := j.compile(ctx, g, shape)
		if err != nil {
			return err
		}
		j.plan = plans[0]
	} else if err := j.join(ctx, g, shape, &config); err != nil {
		return err
	}
	if j.plan.Tensors != j.opts.Tensors {
		return fmt.Errorf("Options.Tensors is %t here, and %t on rank 0", j.opts.Tensors, j.plan.Tensors)
	}
	if err := cmp.Or(checkKernels(j.opts.Kernels, j.plan.Types),
		checkKernels(j.opts.DeviceKernels, j.plan.Types)); err != nil {
		return err
	}
	config.World, config.Local, config.LanePerGroup = len(j.plan.Ranks), j.plan.Local, j.plan.LanePerGroup
	for g, group := range j.plan.Groups {
		config.Groups = append(config.Groups, group.Ranks)
		for _, pair := range group.Pairs {
			config.Channels = append(config.Channels, backend.Channel{Group: g, From: pair[0], To: pair[1]})
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(j.lifetime, func() { cancel(context.Cause(j.lifetime)) })()
	timeout := j.startTimeout()
	late := peerFault{fmt.Errorf("the backend did not start in %v", timeout)}
	ctx, stop := context.WithTimeoutCause(ctx, timeout, late)
	defer stop()
	engine, choice, err := auto.Open(ctx, j.opts.Backend, config)
	if err != nil {
		return err
	}
	j.engine = engine
	if j.opts.OnDevice {
		if err := j.openGPUs(choice); err != nil {
			return err
		}
	}
	j.startReport(choice)
	j.loop.init(j)
	for i := range j.plan.Steps {
		s, err := j.load(ctx, i)
		if err != nil {
			return err
		}
		j.steps = append(j.steps, s)
	}
	return nil
}

// compile is [runplan.Compile], with a Fault for a graph that is not safe.
// It touches nothing of the job, so the end of the context leaves it to finish unheard.
func (j *Job) compile(ctx context.Context, g *graph.Graph, shape runplan.Options) ([]*runplan.Plan, error) {
	var plans []*runplan.Plan
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		plans, err = runplan.Compile(g, shape)
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-done:
	}
	if refusal, ok := errors.AsType[report.Error](err); ok {
		if unsafe, ok := refusal.Cause.(finding.UnsafeToRun); ok {
			return nil, j.opts.newFault(unsafe)
		}
	}
	return plans, err
}

// startReport fills in what is known before the first step.
func (j *Job) startReport(choice auto.Choice) {
	r, audience := &j.report, report.Audience(j.opts.ForCommand)
	r.Backend, r.Ranks, r.Findings = choice.Name, len(j.plan.Ranks), []schedule.Finding{}
	if choice.Automatic {
		chosen := finding.BackendChosen{Backend: choice.Name, NoGPU: choice.NoGPU}
		r.Reason, r.Findings = report.BackendReason(chosen), append(r.Findings, j.opts.newFinding(chosen))
	}
	if replayed := j.plan.Replay; replayed != nil {
		r.Replay, r.Findings = report.Judged(replayed.Race), append(r.Findings, j.opts.newFinding(*replayed))
	}
	for _, note := range j.plan.Notes {
		r.Notes, r.Findings = append(r.Notes, audience.Line(note)), append(r.Findings, j.opts.newFinding(note))
	}
	for _, b := range j.plan.Branches {
		r.Branches = append(r.Branches, Branch(b))
	}
}

// startTimeout allows for NCCL, which takes seconds over each communicator even when
// all is well. A rank makes its own in turn, and different ranks side by side.
func (j *Job) startTimeout() time.Duration {
	const perGroup = 10 * time.Second
	groups := make([]int, len(j.plan.Ranks))
	for _, group := range j.plan.Groups {
		for _, rank := range group.Ranks {
			groups[rank]++
		}
	}
	return max(j.opts.Timeout, defaultTimeout+time.Duration(max(slices.Max(groups)-1, 0))*perGroup)
}

// Step runs the named steps of the graph in turn, or all of them if none is
// named. It returns when every local node has finished. Any failure, and the end
// of the context, aborts every lane and fails the job for good.
//
// Once buffers have reached their size, Step does not allocate.
//
// It fails if a kernel has computed an op's input in a job without Options.Tensors, if a node uses
// the result of an asynchronous op that has not finished, or if an op's members in this process
// have tensors of different types or sizes.
func (j *Job) Step(ctx context.Context, names ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lifetime.Err() != nil {
		return j.fail(context.Cause(j.lifetime))
	}
	for _, name := range names {
		if j.find(name) == nil {
			return fmt.Errorf("the graph has no step called %q", name)
		}
	}
	start, instances := time.Now(), 0
	j.stepping.Store(true)
	defer func() {
		j.stepping.Store(false)
		j.report.Elapsed += time.Since(start)
	}()
	for i := range cmp.Or(len(names), len(j.steps)) {
		var s *step
		if len(names) > 0 {
			s = j.find(names[i])
		} else {
			s = j.steps[i]
		}
		if err := j.loop.run(ctx, s); err != nil {
			return j.fail(err)
		}
		instances += s.Instances
	}
	j.report.Steps++
	j.report.Instances += instances
	return nil
}

func (j *Job) find(name string) *step {
	if i := slices.IndexFunc(j.steps, func(s *step) bool { return s.Name == name }); i >= 0 {
		return j.steps[i]
	}
	return nil
}

// Report says what the job has done so far.
func (j *Job) Report() Report {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.report
	r.Events = slices.Clip(r.Events)
	return r
}

// Close frees the job, and aborts a step that is running. With Options.Peers it
// first waits for the other processes to finish, and fails if one of them does.
//
// It also fails if the processes' ops met though they differ in key, type or size, as when they
// ran different steps. NCCL does not notice that, and a step sends no message to find it, so check
// this error before you trust a job's results.
func (j *Job) Close() error { return j.close() }

func (j *Job) shutDown() error {
	if j.stepping.Load() {
		j.end(backend.ErrClosed)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	var err error
	if j.link != nil && j.failure == nil {
		if err = j.finish(); err != nil {
			err = j.fail(err)
		}
	}
	j.failure = cmp.Or(j.failure, backend.ErrClosed)
	return cmp.Or(err, j.release())
}

// release does not wait for kernels on the host, since one that hangs may be why the job failed.
func (j *Job) release() error {
	j.end(backend.ErrClosed)
	if j.engine == nil {
		return nil
	}
	j.engine.Abort(backend.ErrClosed)
	j.workers.Wait()
	if err := j.awaitKernels(); err != nil {
		return err
	}
	err := j.engine.Close()
	if errors.Is(err, gpu.ErrStuck) {
		return err // closing the GPUs would wait for NCCL too
	}
	return cmp.Or(err, j.closeGPUs())
}

// fail ends the job, and returns the fullest account of why. It needs j.mu.
func (j *Job) fail(cause error) error {
	if j.failure != nil {
		return j.failure
	}
	states := j.states()
	j.end(cause)
	cause = context.Cause(j.lifetime)
	switch {
	case j.link != nil:
		cause = j.conclude(cause, states)
	case errors.Is(cause, errStalled):
		cause = j.opts.newFault(j.explain(states, nil))
	}
	// Only now, or the peers would see a broken connection before they heard why.
	if j.engine != nil {
		j.engine.Abort(cause)
	}
	j.failure = cause
	return cause
}
