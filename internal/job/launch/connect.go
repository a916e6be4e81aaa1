package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/storeurl"
)

// A Session is a process's connection to the others of its job.
type Session struct {
	// Member's store holds the keys of this attempt alone.
	meet.Member
	LocalRank int

	server *store.Server // if this rank hosts the store
}

// Connect opens the store at url; without one, the store at p.Master, which rank 0
// serves unless something else does; and failing that, one that it finds by MPI.
// A store that rank 0 serves beyond loopback admits only the job's ranks.
func Connect(ctx context.Context, p Place, url string, timeout time.Duration) (*Session, error) {
	s := &Session{Member: meet.Member{Rank: p.Rank, Size: p.Size, Timeout: timeout}, LocalRank: p.LocalRank}
	ctx, cancel := context.WithTimeout(ctx, s.StoreTimeout())
	defer cancel()
	var (
		client store.Store
		err    error
	)
	switch {
	case url != "":
		client, err = storeurl.Open(ctx, url)
		p.Run += p.runSuffix
	case p.Master != "":
		client, err = s.openMaster(ctx, p)
	case p.Launcher == "mpirun" || p.Launcher == "srun":
		if client, err = s.findByMPI(ctx); err != nil {
			err = fmt.Errorf("%w: %w", report.Error{Cause: finding.NoStoreByMPI{}}, err)
		}
	default:
		err = report.Error{Cause: finding.NoStoreGiven{Rank: p.Rank, Ranks: p.Size}}
	}
	if err != nil {
		if s.server != nil {
			_ = s.server.Close()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w within %v: %w", meet.ErrPeer, s.StoreTimeout(), err)
		}
		return nil, err
	}
	s.Store = store.WithPrefix(client, "run/"+p.Run)
	return s, nil
}

// Run calls work with a session, or with nil if the job has no other process.
//
// With other processes, any error goes to onFailure, whose result takes its place.
// That is called before the session closes: once one rank has gone, a launcher ends
// the rest, so whatever is to be said must be said first.
func Run(ctx context.Context, p Place, url string, timeout time.Duration,
	work func(*Session) error, onFailure func(err error, connected bool) error,
) error {
	if p.Size == 1 {
		err := work(nil)
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return cmp.Or(err, mpi.Shutdown(ctx))
	}
	s, err := Connect(ctx, p, url, timeout)
	if err != nil {
		return onFailure(err, false)
	}
	if err := work(s); err != nil {
		return cmp.Or(onFailure(err, true), s.Close(true))
	}
	return s.Close(false)
}

// Close leaves the job. A rank that hosts the store stays until the others have
// left, and MPI ends on all ranks together; after a failure neither waits long.
func (s *Session) Close(failed bool) error {
	gracePeriod := s.StoreTimeout()
	if failed {
		gracePeriod = meet.MinStoreTimeout // for the others to read why
	}
	ctx, cancel := context.WithTimeout(context.Background(), gracePeriod)
	defer cancel()
	err := s.Store.Close()
	if s.server != nil {
		// Clients that stay connected are no fault of this run's.
		draining, cancel := context.WithTimeout(ctx, gracePeriod/2)
		_ = s.server.Shutdown(draining)
		cancel()
	}
	return errors.Join(err, mpi.Shutdown(ctx))
}
