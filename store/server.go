package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// ServerOptions bound a server. A field that is zero takes its default.
// A client whose request would pass a bound is disconnected, and nothing is stored.
type ServerOptions struct {
	// MaxBytes bounds the stored keys and values, and separately the large
	// requests in progress. The default is 1 GiB.
	MaxBytes int64
	// MaxKeys bounds the keys and queues. The default is 4,194,304.
	MaxKeys int
	// MaxClients bounds the open connections. The default is 65,536.
	MaxClients int
	// StallTimeout is how long a client may take to send the rest of a request or
	// to read a reply. It may idle or wait for ever. The default is one minute.
	StallTimeout time.Duration
	// Log, if set, is told why each client was disconnected.
	Log *slog.Logger
	// Secret, if set, keeps out every client but those of [DialWithSecret] that
	// know it, and so PyTorch's too. It encrypts nothing.
	Secret string
}

// A Server serves PyTorch's TCPStore protocol, which has no authentication. Unless
// it has a [ServerOptions.Secret], whoever can connect can read and change every key.
//
// It differs from PyTorch's on purpose in these cases:
//
//   - Adding to text such as "12x", or past the range of 64 bits, is refused.
//   - A compare-and-set that fails wakes no waiter.
//   - A push wakes one waiter, as there. If that one hangs up, or asks for anything
//     but the value, the next is woken.
//   - Setting a barrier's key does not release the barrier.
//
// The protocol has no error reply, so the server hangs up on a request that it refuses. A value
// that is replaced stays in memory until the replies that carry it are sent or time out.
type Server struct {
	opts     ServerOptions
	listener net.Listener
	lifetime context.Context // ends on Close
	end      context.CancelFunc
	running  sync.WaitGroup
	clients  atomic.Int64
	inFlight atomic.Int64 // bytes reserved by large requests

	mu    sync.Mutex // never held across I/O, so no client can hold up another
	table *table
}

// Listen starts a server on a "host:port" address, and serves until Close. An
// empty host means loopback; name 0.0.0.0 for every interface. Port 0 picks a free one.
func Listen(addr string, opts ServerOptions) (*Server, error) {
	return listen(addr, opts, (*Server).start)
}

func listen(addr string, opts ServerOptions, start func(*Server, *net.TCPListener) error) (*Server, error) {
	if opts.MaxBytes < 0 || opts.MaxKeys < 0 || opts.MaxClients < 0 || opts.StallTimeout < 0 {
		return nil, errors.New("store: a server's limits cannot be negative")
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("store: listen: %w", err)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // no client uses it, and it slows every accept
	listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	s := newServer(opts)
	s.listener = listener
	if err := start(s, listener.(*net.TCPListener)); err != nil {
		return nil, errors.Join(fmt.Errorf("store: listen: %w", err), s.Close())
	}
	return s, nil
}

func newServer(opts ServerOptions) *Server {
	opts.MaxBytes = cmp.Or(opts.MaxBytes, 1<<30)
	opts.MaxKeys = cmp.Or(opts.MaxKeys, 4<<20)
	opts.MaxClients = cmp.Or(opts.MaxClients, 64<<10)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, time.Minute)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	s := &Server{opts: opts, table: newTable(opts.MaxBytes, opts.MaxKeys)}
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close disconnects every client at once, and returns when the server has stopped.
func (s *Server) Close() error {
	s.end()
	err := s.listener.Close()
	s.running.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Shutdown is Close, after waiting until every client has hung up or ctx ends.
// A rank that hosts the store calls it so as not to leave before its peers.
func (s *Server) Shutdown(ctx context.Context) error {
	for ctx.Err() == nil && s.clients.Load() > 0 {
		time.Sleep(2 * time.Millisecond)
	}
	if n := s.clients.Load(); n > 0 && ctx.Err() != nil {
		return errors.Join(fmt.Errorf("store: shut down with %d connections open: %w", n, ctx.Err()), s.Close())
	}
	return s.Close()
}

// pauseAccepting waits after a failure to accept, and reports whether to go on.
// Running out of descriptors passes when clients leave.
func (s *Server) pauseAccepting(cause error) bool {
	if s.lifetime.Err() != nil {
		return false
	}
	s.warn("cannot accept a client", "cause", cause)
	select {
	case <-s.lifetime.Done():
		return false
	case <-time.After(250 * time.Millisecond):
		return true
	}
}

// admit returns a new client's session, or hangs up and returns nil.
func (s *Server) admit(conn socket) *session {
	if s.clients.Add(1) <= int64(s.opts.MaxClients) {
		return newSession(s, conn)
	}
	s.clients.Add(-1)
	_ = conn.Close()
	s.warn("refused a client", "client", conn.RemoteAddr(), "limit", s.opts.MaxClients)
	return nil
}

// warn logs from a goroutine of its own, so that a slow log holds up no client.
func (s *Server) warn(message string, args ...any) {
	s.running.Go(func() { s.opts.Log.Warn(message, args...) })
}

func (s *Server) stallDeadline() time.Time { return time.Now().Add(s.opts.StallTimeout) }
