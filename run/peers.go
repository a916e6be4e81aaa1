package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// grace is how long ranks have to say where they stand, once one has stalled.
const grace = 2 * time.Second

// A link ties a job to its other processes. The first rank to fail sets the key
// "abort", for which all the others are waiting.
type link struct {
	Peers
	room      store.Store // this job's alone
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
	share, room, err := peers.party().Meet(ctx, "prepare", summary, err, func(summaries [][]byte) ([][]byte, error) {
		shares, err := compileAll(g, summaries, shape)
		if errors.Is(err, ErrUnsafe) { // as an error, it would reach the others as mere text
			refusal, err := meet.Encode("notice", notice{Text: err.Error(), Unsafe: true})
			return slices.Repeat([][]byte{refusal}, peers.Size), err
		}
		return shares, err
	})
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
	watching, stop := context.WithCancel(j.life)
	j.plan, j.link = plan, &link{peers, room, stop}
	config.Exchange, config.FirstGPU = room, peers.LocalRank
	go j.watch(watching)
	return nil
}

// compileAll returns each rank's plan. own is rank 0's graph.
func compileAll(own *graph.Graph, summaries [][]byte, shape runplan.Options) (shares [][]byte, err error) {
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
	plans, err := runplan.Compile(g, shape)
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
	err := j.link.room.Wait(ctx, "abort")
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
	ctx, cancel := context.WithTimeoutCause(j.life, j.opts.Timeout, errStalled)
	defer cancel()
	balanced, err := l.meetAtTheEnd(ctx, j.balance)
	switch {
	case err == nil && !balanced:
		return errUnbalanced
	case err == nil:
		l.stopWatch()
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("lost the store: %w", err)
}

// meetAtTheEnd waits for the other ranks. The last to come reports at once if the
// balances do not cancel, and the others then hear of its failure.
func (l *link) meetAtTheEnd(ctx context.Context, own balance) (balanced bool, err error) {
	if _, err := l.room.Add(ctx, "balance", own.reduced()); err != nil {
		return false, err
	}
	n, err := l.room.Add(ctx, "finishing", 1)
	if err != nil {
		return false, err
	}
	if int(n) < l.Size {
		return true, l.room.Wait(ctx, "finished")
	}
	sum, err := l.room.Add(ctx, "balance", 0)
	if err != nil || balance(sum).reduced() != 0 {
		return false, err
	}
	return true, l.room.Set(ctx, "finished", nil)
}

// A notice is a failure on its way to the other ranks.
type notice struct {
	Rank                 int
	Text                 string
	Stalled, Hang, Wrong bool
	Unavailable, Unsafe  bool
}

func newNotice(rank int, err error) notice {
	return notice{
		Rank: rank, Text: err.Error(), Stalled: errors.Is(err, errStalled), Hang: errors.Is(err, ErrHang),
		Wrong: errors.Is(err, ErrWrong), Unavailable: errors.Is(err, ErrUnavailable),
	}
}

func (n notice) Error() string {
	if n.Hang || n.Wrong || n.Unsafe {
		return n.Text // which names its ranks
	}
	return fmt.Sprintf("rank %d failed: %s", n.Rank, n.Text)
}

func (n notice) Is(target error) bool {
	return n.Hang && target == ErrHang || n.Wrong && target == ErrWrong || n.Unsafe && target == ErrUnsafe ||
		n.Unavailable && target == ErrUnavailable || !n.Unavailable && target == meet.ErrPeer
}

// conclude tells the other ranks of a failure, and returns the job's first. If
// that is a stall, each rank publishes its state, and the first explains them all.
func (j *Job) conclude(cause error, states []state) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(j.life), 2*grace)
	defer cancel()
	first, mine, err := j.link.race(ctx, newNotice(j.link.Rank, cause))
	switch {
	case err != nil && !errors.Is(cause, errStalled):
		return peerFault{cause} // the store is lost, whatever else went wrong
	case err == nil && mine && !first.Stalled:
		return cause
	case err == nil && !first.Stalled:
		return first
	case err == nil && mine:
		account := j.explain(j.link.gather(ctx, states[0]))
		_ = j.link.publish(ctx, "account", newNotice(j.link.Rank, account)) // without it, each gives its own
		return account
	case err == nil:
		var account notice
		if err = j.link.publish(ctx, stateKey(j.link.Rank), states[0]); err == nil {
			err = j.link.read(ctx, "account", &account)
		}
		if err == nil {
			return account
		}
	}
	return fmt.Errorf("%w\nNothing is known of the other ranks: %w", j.explain(states, nil), err)
}

// race returns the first notice that any rank gave, and whether it is this one.
func (l *link) race(ctx context.Context, own notice) (first notice, mine bool, err error) {
	data, err := meet.Encode("notice", own)
	if err != nil {
		return first, false, err
	}
	winner, err := l.room.CompareAndSet(ctx, "abort", nil, data)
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
	return l.room.Set(ctx, key, data)
}

func (l *link) read(ctx context.Context, key string, v any) error {
	data, err := l.room.Get(ctx, key)
	if err != nil {
		return err
	}
	return meet.Decode("notice", data, v)
}

// gather returns the states of the ranks that give one in time, and the others.
func (l *link) gather(ctx context.Context, own state) (states []state, silent []int) {
	waiting, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for rank := range l.Size {
		s, heard := own, true
		if key := stateKey(rank); rank != l.Rank {
			if l.room.Wait(waiting, key) != nil {
				heard, _ = l.room.Check(ctx, key) // a rank that cannot be asked is silent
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
