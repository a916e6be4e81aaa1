package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/lockstep-sched/lockstep/internal/meet"
	"github.com/lockstep-sched/lockstep/internal/mpi"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/storeurl"
)

// A Session is a process's connection to the others of its job.
type Session struct {
	// Party's store holds the keys of this attempt alone.
	meet.Party
	LocalRank int
	// Warning, if not empty, is for the user.
	Warning string

	server *store.Server // if this rank hosts the store
}

// Connect opens the store at url; without one, the store at p.Master, which rank 0
// serves unless something else does; and failing that, one that it finds by MPI.
func Connect(ctx context.Context, p Place, url string, timeout time.Duration) (*Session, error) {
	s := &Session{Party: meet.Party{Rank: p.Rank, Size: p.Size, Timeout: timeout}, LocalRank: p.LocalRank}
	ctx, cancel := context.WithTimeout(ctx, s.Patience())
	defer cancel()
	var (
		client store.Store
		err    error
	)
	switch {
	case url != "":
		client, err = storeurl.Open(ctx, url)
	case p.Master != "":
		client, err = s.openMaster(ctx, p)
	case p.Launcher == "mpirun" || p.Launcher == "srun":
		if client, err = s.findByMPI(ctx); err != nil {
			err = fmt.Errorf("finding the other ranks through MPI: %w\nGive --store URL, or set MASTER_ADDR and MASTER_PORT", err)
		}
	default:
		err = fmt.Errorf("this is rank %d of %d, and nothing says where the others are: give --store URL, or set MASTER_ADDR and MASTER_PORT", p.Rank, p.Size)
	}
	if err != nil {
		if s.server != nil {
			_ = s.server.Close()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w within %v: %w", meet.ErrPeer, s.Patience(), err)
		}
		return nil, err
	}
	s.Store = store.WithPrefix(client, "run/"+p.Run)
	return s, nil
}

func (s *Session) openMaster(ctx context.Context, p Place) (store.Store, error) {
	_, port, _ := net.SplitHostPort(p.Master) // Detect joined them
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, fmt.Errorf("MASTER_PORT is %q, which is no port", port)
	}
	var notServed error
	if p.Rank == 0 && !p.Served {
		// If this fails, the port may be that of a store which is up already.
		s.server, notServed = store.Listen(p.Master, store.ServerOptions{})
	}
	client, err := store.Dial(ctx, p.Master)
	switch {
	case err == nil:
		return client, nil
	case notServed != nil:
		return nil, fmt.Errorf("%w; and rank 0 cannot serve it: %w", err, notServed)
	case !p.Served:
		return nil, fmt.Errorf("rank 0 should serve the store at MASTER_ADDR: %w", err)
	}
	return nil, err
}

// Close leaves the job. A rank that hosts the store stays until the others have
// left, and MPI ends on all ranks together; after a failure neither waits long.
func (s *Session) Close(failed bool) error {
	patience := s.Patience()
	if failed {
		patience = meet.LeastPatience // for the others to read why
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := s.Store.Close()
	if s.server != nil {
		// Clients that linger are no fault of this run's.
		lingering, cancel := context.WithTimeout(ctx, patience/2)
		_ = s.server.Shutdown(lingering)
		cancel()
	}
	return errors.Join(err, mpi.Shutdown(ctx))
}
