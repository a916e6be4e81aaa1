package run

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// gracePeriod is how long ranks have to say where they stand, once one has stalled.
const gracePeriod = 2 * time.Second

// A link ties a job to its other processes. The first rank to fail sets the key
// "abort", for which all the others are waiting.
type link struct {
	Peers
	private   store.Store // this job's alone
	stopWatch context.CancelFunc
}

// A peerFault reads as its error does, and is a [meet.ErrPeer].
type peerFault struct{ error }

func (p peerFault) Unwrap() []error { return []error{meet.ErrPeer, p.error} }

// join has rank 0 compile the whole job, and takes this rank's share.
func (j *Job) join(ctx context.Context, g *graph.Graph, shape runplan.Options, config *backend.Config) error {
	peers := *j.opts.Peers
	var summary []byte
	var err error
	if g != nil && peers.Rank != 0 {
		summary, err = Summarize(g)
	}
	decide := func(summaries [][]byte) ([][]byte, error) {
		shares, err := j.compileAll(ctx, g, summaries, shape)
		if errors.Is(err, ErrUnsafe) { // as an error, it would reach the others as mere text
			refusal, err := meet.Encode("notice", newNotice(0, err))
			return slices.Repeat([][]byte{refusal}, peers.Size), err
		}
		return shares, err
	}
	share, private, err := peers.member().Meet(ctx, "prepare", summary, err, decide)
	if err != nil {
		return err
	}
	if refusal := (notice{}); meet.Decode("notice", share, &refusal) == nil {
		return refusal
	}
	plan := new(runplan.Plan)
	if err := meet.Decode("plan", share, plan); err != nil {
		return fmt.Errorf("the plan from rank 0: %w", err)
	}
	watching, stop := context.WithCancel(j.lifetime)
	j.plan, j.link = plan, &link{peers, private, stop}
	config.Exchange, config.FirstGPU = private, peers.LocalRank
	go j.watch(watching)
	return nil
}

// compileAll returns each rank's plan. own is rank 0's graph.
func (j *Job) compileAll(
	ctx context.Context, own *graph.Graph, summaries [][]byte, shape runplan.Options,
) (shares [][]byte, err error) {
	job := &agree.Job{Graph: own}
	if slices.ContainsFunc(summaries, func(s []byte) bool { return len(s) > 0 }) {
		if summaries[0], err = Summarize(own); err != nil {
			return nil, err
		}
		if job, err = agree.Join(summaries, schedule.Wave); err != nil {
			return nil, err
		}
	}
	g, err := runplan.Resize(job.Graph, shape.Ranks)
	if err != nil {
		return nil, err
	}
	if err := agree.CheckRanksToRun(g, len(summaries)); err != nil {
		return nil, err
	}
	shape.Spread = true
	plans, err := j.compile(ctx, g, shape)
	if err != nil {
		return nil, err
	}
	shares = make([][]byte, len(plans))
	for rank, plan := range plans {
		if job.First != nil {
			plan.Renumber(job.First[rank])
		}
		if shares[rank], err = meet.Encode("plan", plan); err != nil {
			return nil, err
		}
	}
	return shares, nil
}

// watch fails the job when another rank fails, or the store does.
func (j *Job) watch(ctx context.Context) {
	err := j.link.private.Wait(ctx, "abort")
	if ctx.Err() != nil {
		return
	}
	cause := errors.New("another rank failed")
	if err != nil {
		cause = fmt.Errorf("lost the store: %w", err)
	}
	j.end(cause)
	j.mu.Lock() // between steps, nobody else would answer the other ranks
	defer j.mu.Unlock()
	_ = j.fail(cause)
}

// finish waits until every rank has got this far, so that none reports success
// for a job that fails, and none takes the store or a communicator away too soon.
func (j *Job) finish() error {
	l := j.link
	ctx, cancel := context.WithTimeoutCause(j.lifetime, j.opts.Timeout, errStalled)
	defer cancel()
	agreed, err := l.meetAtTheEnd(ctx, j.checksum)
	switch {
	case err == nil && !agreed:
		return j.opts.newFault(finding.WrongOpsMet{})
	case err == nil:
		l.stopWatch()
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("lost the store: %w", err)
}

// meetAtTheEnd waits for the other ranks. The last to come reports at once if the
// checksums do not cancel, and the others then hear of its failure.
func (l *link) meetAtTheEnd(ctx context.Context, own checksum) (agreed bool, err error) {
	if _, err := l.private.Add(ctx, "checksum", own.reduced()); err != nil {
		return false, err
	}
	n, err := l.private.Add(ctx, "finishing", 1)
	if err != nil {
		return false, err
	}
	if int(n) < l.Size {
		return true, l.private.Wait(ctx, "finished")
	}
	sum, err := l.private.Add(ctx, "checksum", 0)
	if err != nil || checksum(sum).reduced() != 0 {
		return false, err
	}
	return true, l.private.Set(ctx, "finished", nil)
}

// A notice is a failure on its way to the other ranks.
type notice struct {
	Rank                 int
	Text                 string
	Fault                []byte // in JSON, if the failure is a [Fault]
	Failure              []byte // otherwise; see [meet.EncodeFailure]
	Stalled, Unavailable bool
}

func newNotice(rank int, err error) notice {
	n := notice{
		Rank: rank, Text: err.Error(), Stalled: errors.Is(err, errStalled), Unavailable: errors.Is(err, ErrUnavailable),
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		n.Fault, _ = json.Marshal(fault) // its evidence is made for JSON
	} else {
		n.Failure = meet.EncodeFailure(err)
	}
	return n
}

func (n notice) Error() string {
	if n.Fault != nil {
		return n.Text // which names its ranks
	}
	return fmt.Sprintf("rank %d failed: %s", n.Rank, n.Text)
}

func (n notice) Unwrap() []error {
	if n.Unavailable {
		return []error{ErrUnavailable}
	}
	if fault := new(Fault); json.Unmarshal(n.Fault, fault) == nil {
		for i := range fault.Finding.Nodes {
			fault.Finding.Nodes[i].ID = graph.None // an ID is that of the sender's graph
		}
		return []error{meet.ErrPeer, fault}
	}
	return []error{meet.ErrPeer, meet.DecodeFailure(n.Failure)}
}

// conclude tells the other ranks of a failure, and returns the job's first. If
// that is a stall, each rank publishes its state, and the first explains them all.
func (j *Job) conclude(cause error, states []state) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(j.lifetime), 2*gracePeriod)
	defer cancel()
	first, mine, err := j.link.firstFailure(ctx, newNotice(j.link.Rank, cause))
	switch {
	case err != nil && !errors.Is(cause, errStalled):
		return peerFault{cause} // the store is lost, whatever else went wrong
	case err == nil && mine && !first.Stalled:
		return cause
	case err == nil && !first.Stalled:
		return first
	case err == nil && mine:
		report := j.opts.newFault(j.explain(j.link.gather(ctx, states[0])))
		_ = j.link.publish(ctx, "report", newNotice(j.link.Rank, report)) // without it, each gives its own
		return report
	case err == nil:
		var report notice
		if err = j.link.publish(ctx, stateKey(j.link.Rank), states[0]); err == nil {
			err = j.link.read(ctx, "report", &report)
		}
		if err == nil {
			return report
		}
	}
	hang := j.explain(states, nil)
	hang.StoreError = err.Error()
	return j.opts.newFault(hang)
}

// firstFailure returns the first notice that any rank gave, and whether it is this one.
func (l *link) firstFailure(ctx context.Context, own notice) (first notice, mine bool, err error) {
	data, err := meet.Encode("notice", own)
	if err != nil {
		return first, false, err
	}
	winner, err := l.private.CompareAndSet(ctx, "abort", nil, data)
	if err == nil {
		err = meet.Decode("notice", winner, &first)
	}
	return first, bytes.Equal(winner, data), err
}

func stateKey(rank int) string { return fmt.Sprint("state/", rank) }

func (l *link) publish(ctx context.Context, key string, v any) error {
	data, err := meet.Encode("notice", v)
	if err != nil {
		return err
	}
	return l.private.Set(ctx, key, data)
}

func (l *link) read(ctx context.Context, key string, v any) error {
	data, err := l.private.Get(ctx, key)
	if err != nil {
		return err
	}
	return meet.Decode("notice", data, v)
}

// gather returns the states of the ranks that give one in time, and the others.
func (l *link) gather(ctx context.Context, own state) (states []state, silent []int) {
	waiting, cancel := context.WithTimeout(ctx, gracePeriod)
	defer cancel()
	for rank := range l.Size {
		s, heard := own, true
		if rank != l.Rank {
			key := stateKey(rank)
			if l.private.Wait(waiting, key) != nil {
				heard, _ = l.private.Check(ctx, key) // a rank that cannot be asked is silent
			}
			s = state{}
			heard = heard && l.read(ctx, key, &s) == nil
		}
		if heard {
			states = append(states, s)
		} else {
			silent = append(silent, rank)
		}
	}
	return states, silent
}
