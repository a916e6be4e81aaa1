package meet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/store"
)

// Two jobs that use one store at once under one prefix could each take ranks of the
// other for their own. So a process that finds its rank taken at a meeting says so,
// under the key "duplicate". If the leader is alive, it ends the meeting for all. If not,
// the rank was taken by an earlier attempt, and the next leader moves everyone on.

// abandoned is the value of the key "over" at a meeting whose leader died.
const abandoned = "abandoned"

// probeTime is how long a leader has to show a second rank 0 that it is alive.
const probeTime = 2 * time.Second

func errDuplicate(rank string) error {
	return peerError("another process also calls itself rank %s. Jobs that use one store at the same time "+
		"need a run ID each: set LOCKSTEP_RUN_ID, or in Go give each a prefix of its own", rank)
}

// open names a new meeting, and sends on those who wait at the one before.
func (m *meeting) open(ctx context.Context) error {
	name := rand.Text()
	m.private = store.WithPrefix(m.topic, name)
	var old store.Store
	var died bool
	for before := []byte(nil); ; {
		latest, err := m.topic.CompareAndSet(ctx, "latest", before, []byte(name))
		if err != nil {
			return err
		}
		if string(latest) == name {
			break
		}
		before, old = latest, store.WithPrefix(m.topic, string(latest))
		if died, err = m.leaderDied(ctx, old); err != nil {
			return err
		}
	}
	if old == nil {
		return nil
	}
	err := old.Set(ctx, "next", []byte(name))
	if err == nil && died {
		err = old.Set(ctx, "over", []byte(abandoned))
		for rank := 1; rank < m.Size && err == nil; rank++ {
			err = put(ctx, old, key("answer", rank), []byte{moved})
		}
	}
	return err
}

// leaderDied reports whether an earlier meeting was left unfinished. It fails if
// that meeting is still going on.
func (m *meeting) leaderDied(ctx context.Context, old store.Store) (bool, error) {
	if over, err := old.Check(ctx, "over"); err != nil || over {
		return false, err
	}
	// The heartbeat keeps those who wait there from giving up meanwhile.
	_, err := old.Add(ctx, "heartbeat", 1)
	if err = errors.Join(err, old.Set(ctx, "duplicate", []byte("0"))); err != nil {
		return false, err
	}
	probing, cancel := context.WithTimeout(ctx, min(probeTime, m.Timeout/2))
	defer cancel()
	switch err := old.Wait(probing, "over"); {
	case err == nil:
		return false, errDuplicate("0")
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return true, nil
	default:
		return false, err
	}
}

// watch cancels a leader's work as soon as a duplicate turns up.
func (m *meeting) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	if rank, err := m.private.Get(ctx, "duplicate"); err == nil { // the leader's own calls report a lost store
		cancel(errDuplicate(string(rank)))
		// Say so now, since deciding cannot be cancelled.
		_ = m.bounded(context.WithoutCancel(ctx), m.end)
	}
}

// claim takes this rank at a meeting, and reports whether it was free.
func (m *meeting) claim(ctx context.Context) (bool, error) {
	n, err := m.private.Add(ctx, key("claim", m.Rank), 1)
	if err == nil && n > 1 {
		err = m.private.Set(ctx, "duplicate", fmt.Append(nil, m.Rank))
	}
	return n == 1, err
}

// awaitTakeover waits, at a meeting where this rank was taken, to hear that
// it was taken by an attempt that died.
func (m *meeting) awaitTakeover(ctx context.Context) error {
	how, err := m.await(ctx, "over", func(ctx context.Context, s store.Store, name string) ([]byte, error) {
		return s.Get(ctx, name)
	})
	if err == nil && string(how) != abandoned {
		return errDuplicate(fmt.Sprint(m.Rank))
	}
	return err
}
