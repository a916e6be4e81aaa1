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
}

// A Server serves PyTorch's TCPStore protocol, which has no authentication:
// whoever can connect can read and change every key.
type Server struct {
	opts     ServerOptions
	listener net.Listener
	running  sync.WaitGroup
	closed   chan struct{}
	inFlight atomic.Int64 // bytes reserved by large requests

	mu       sync.Mutex // never held across I/O, so no client can hold up another
	table    *table
	sessions map[*session]struct{}
}

// Listen starts a server on a "host:port" address, and serves until Close. An
// empty host means loopback; name 0.0.0.0 for every interface. Port 0 picks a free one.
func Listen(addr string, opts ServerOptions) (*Server, error) {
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
	s.running.Go(s.accept)
	return s, nil
}

func newServer(opts ServerOptions) *Server {
	opts.MaxBytes = cmp.Or(opts.MaxBytes, 1<<30)
	opts.MaxKeys = cmp.Or(opts.MaxKeys, 4<<20)
	opts.MaxClients = cmp.Or(opts.MaxClients, 64<<10)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, time.Minute)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	return &Server{
		opts:     opts,
		closed:   make(chan struct{}),
		table:    newTable(opts.MaxBytes, opts.MaxKeys),
		sessions: make(map[*session]struct{}),
	}
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close disconnects every client at once, and returns when the server has stopped.
func (s *Server) Close() error {
	var err error
	s.mu.Lock()
	if !isClosed(s.closed) {
		close(s.closed)
		err = s.listener.Close()
		for c := range s.sessions {
			_ = c.conn.Close()
		}
	}
	s.mu.Unlock()
	s.running.Wait()
	return err
}

// Shutdown is Close, after waiting until every client has hung up or ctx ends.
// A rank that hosts the store calls it so as not to leave before its peers.
func (s *Server) Shutdown(ctx context.Context) error {
	for ctx.Err() == nil && s.clients() > 0 {
		time.Sleep(2 * time.Millisecond)
	}
	if n := s.clients(); n > 0 && ctx.Err() != nil {
		return errors.Join(fmt.Errorf("store: shut down with %d connections open: %w", n, ctx.Err()), s.Close())
	}
	return s.Close()
}

func (s *Server) clients() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

func (s *Server) accept() {
	for pause := time.Duration(0); ; {
		conn, err := s.listener.Accept()
		if err == nil {
			pause = 0
			s.start(conn)
			continue
		}
		if isClosed(s.closed) {
			return
		}
		// Running out of descriptors passes when clients leave.
		s.opts.Log.Warn("cannot accept a client", "cause", err)
		pause = min(2*pause+5*time.Millisecond, time.Second)
		select {
		case <-s.closed:
		case <-time.After(pause):
		}
	}
}

func (s *Server) start(conn net.Conn) {
	c := newSession(s, newSocket(conn.(*net.TCPConn)))
	s.mu.Lock()
	full := len(s.sessions) >= s.opts.MaxClients
	admit := !full && !isClosed(s.closed)
	if admit {
		s.sessions[c] = struct{}{}
		s.running.Go(c.serve)
	}
	s.mu.Unlock()
	if full {
		s.opts.Log.Warn("refused a client", "client", conn.RemoteAddr(), "limit", s.opts.MaxClients)
	}
	if !admit {
		_ = conn.Close()
	}
}
