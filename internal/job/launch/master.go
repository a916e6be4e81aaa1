package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/store"
)

// secretVariable holds what admits a rank to the store that rank 0 serves at MASTER_ADDR.
const secretVariable = "LOCKSTEP_STORE_SECRET"

const setSecret = "Set " + secretVariable + " to the same random text on every rank, such as the output of " +
	"`openssl rand -hex 16`. If all ranks are on one machine, MASTER_ADDR=127.0.0.1 needs no secret"

// openMaster opens the store at MASTER_ADDR. Rank 0 serves it, unless the launcher
// or something else already does. Beyond loopback it serves only with a secret.
func (s *Session) openMaster(ctx context.Context, p Place) (store.Store, error) {
	host, port, _ := net.SplitHostPort(p.Master) // Detect joined them
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, fmt.Errorf("MASTER_PORT is %q, which is no port", port)
	}
	if p.Served {
		return dial(ctx, p.Master, "")
	}
	secret, exposed := p.secret, p.secret == "" && !isLoopback(ctx, host)
	var notServed error
	if p.Rank == 0 {
		if exposed {
			secret = rand.Text()
		}
		// If this fails, the port may be that of a store which is up already.
		if s.server, notServed = store.Listen(p.Master, store.ServerOptions{Secret: secret}); notServed != nil {
			secret = p.secret
		}
	}
	switch {
	case exposed && p.hasMPI:
		var err error
		if secret, err = s.fromRankZero(ctx, secret); err != nil {
			return nil, fmt.Errorf("sharing the store's secret through MPI: %w\n%s", err, setSecret)
		}
	case exposed && s.server != nil:
		return nil, fmt.Errorf("other machines can reach MASTER_ADDR (%s), and with no secret the store there "+
			"could not tell the job's ranks from anyone else.\n%s", host, setSecret)
	}
	client, err := dial(ctx, p.Master, secret)
	switch {
	case err == nil:
		return client, nil
	case errors.Is(err, store.ErrSecret):
		return nil, fmt.Errorf("%w. Either %s differs from rank 0's, or the port is another job's", err, secretVariable)
	case notServed != nil:
		return nil, fmt.Errorf("%w; and rank 0 cannot serve it: %w", err, notServed)
	case exposed && !p.hasMPI:
		return nil, fmt.Errorf("rank 0 should serve the store at MASTER_ADDR, but will not without a secret: %w\n%s",
			err, setSecret)
	}
	return nil, fmt.Errorf("rank 0 should serve the store at MASTER_ADDR: %w", err)
}

// isLoopback reports whether a host's name leads only to loopback.
func isLoopback(ctx context.Context, host string) bool {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return err == nil && !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !a.IsLoopback() })
}

// dial returns a nil interface, and not a nil client, if it fails.
func dial(ctx context.Context, addr, secret string) (store.Store, error) {
	client, err := store.DialWithSecret(ctx, addr, secret)
	if err != nil {
		return nil, err
	}
	return client, nil
}
