// Package worker serves TensorFlow's eager protocol, so that an unmodified client
// has the collectives of its functions ordered as it registers them.
//
// Each device is a rank. Collectives run through package run, and variables live
// in a kvstore. Only a small set of compute ops is served; docs/worker.md lists them.
//
// # What is guaranteed
//
// Each device has one queue in each context, and ops pair by position within a group. Before any data moves, the
// worker compares the members' keys, kinds, reductions, types and shapes. A fault fails the call: with
// FAILED_PRECONDITION for a refusal, a swap, a deadlock or crossed calls, INVALID_ARGUMENT for a mismatch, and
// DEADLINE_EXCEEDED for a peer that does not come. An op that is not served is NOT_FOUND, and passing a limit is
// RESOURCE_EXHAUSTED.
//
// A function that is called under the worker's device scope arrives whole, and is proved safe or refused. Otherwise
// the client splits it, and each part is ordered by key. The parts agree if they have the same collectives, with
// the same dependencies among them. Where keys are known only at run time, the worker logs a warning and runs the
// function under the same checks.
//
// When a part fails, its groups are out of step, and fail for the rest of the context, so use a new group key. A
// function that holds all its peers can just be called again.
//
// # What it cannot see
//
//   - Eager ops and parts carry no mark of their step, so a device's nth use of an instance key meets its peers'
//     nth. A skipped step shows only as a later hang, unless each step has new keys.
//   - If threads cross split calls whose group key is known only at run time, a variable may hold the mixed result
//     before the error.
//   - A client only logs a refusal at registration, and the next request may fail with an unrelated message.
//     Calling the function again raises the report. The client sends ahead, so its next op may repeat an error.
//   - A client's stream is answered in order. The worker reads on past an op that waits, but a client needs an
//     answer after each function that is called under a device scope. So put tf.device inside a function that holds
//     one device's part, and call each part from a thread of its own.
//   - An error ends its request and its stream. Ops that had gone past a waiting op keep their effects, though none
//     passes one whose device's queue, variables or outputs it uses.
//
// # What it does not run
//
// It runs no conditionals, loops, datasets, XLA or TensorFlow 1 sessions, and no group that spans workers, contexts
// or clients. A function cannot hold only some members of a group, unless their number divides its size, nor name
// another process's device. Tensors lie in host memory, and the nccl backend copies each collective to GPU n and
// back. Kernels use one core each, and one collective moves at a time.
//
// A client fuses ops in the functions that it splits, which its optimizer's option disable_meta_optimizer stops. It
// calls itself localhost unless its cluster spec names it, so across machines name it, or send functions whole.
//
// # Contexts
//
// A context holds one client's handles, functions and variables. Clients do not close theirs, so it expires after
// the keep-alive time that they asked for, usually ten minutes. An op that computes keeps it alive, and one that
// waits for a peer does not. Expiry fails all that wait with ABORTED.
package worker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

const (
	maxCPUs = 256
	// maxStreams bounds the calls in progress on one connection.
	maxStreams = 4096
)

// ErrExposed is wrapped by the error of Listen for an address that other machines
// could reach without authenticating.
var ErrExposed error = report.Error{Cause: finding.WorkerExposed{}}

// Options adjust Listen. The zero value is the default.
type Options struct {
	// Job and Task are the worker's place in the client's cluster. The default is
	// "worker", task 0.
	Job  string
	Task int
	// CPUs is the number of devices, from 1, which is the default, to 256.
	CPUs int
	// Backend runs the collectives: "host", "nccl", or "auto", which is the default.
	Backend string
	// Timeout is how long an op waits for its peers. The default is a minute.
	Timeout time.Duration

	// TLS, if set, must require and verify clients' certificates. Its Certificates
	// and RootCAs also serve when the worker dials another machine.
	TLS *tls.Config
	// Insecure allows an address other than loopback without TLS.
	Insecure bool
	// AllowDial lists where, besides loopback, the worker may fetch tensors from.
	// Each entry is a host, or a host and a port, spelled as the client spells it.
	AllowDial []string

	// MaxMessage bounds the bytes of a request or a response, MaxBytes the tensors
	// and functions of all contexts together, and MaxContexts their number. The
	// defaults are 256 MiB, 4 GiB and 1,024.
	MaxMessage  int
	MaxBytes    int64
	MaxContexts int

	// Log, if set, hears of refused functions, unproved orders and expired contexts.
	Log *slog.Logger
	// ForCommand words advice for a user of the serialize command, who passes flags.
	ForCommand bool
}

var jobName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

func (o *Options) complete() error {
	o.Job, o.CPUs, o.Backend = cmp.Or(o.Job, "worker"), cmp.Or(o.CPUs, 1), cmp.Or(o.Backend, "auto")
	o.Timeout, o.Log = cmp.Or(o.Timeout, time.Minute), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.MaxMessage, o.MaxBytes = cmp.Or(o.MaxMessage, 256<<20), cmp.Or(o.MaxBytes, 4<<30)
	o.MaxContexts = cmp.Or(o.MaxContexts, 1024)
	switch {
	case !jobName.MatchString(o.Job):
		return fmt.Errorf("a job's name is a letter and then letters, digits or underscores, not %q", o.Job)
	case o.CPUs < 1 || o.CPUs > maxCPUs:
		return fmt.Errorf("a worker has from 1 to %d devices, not %d", maxCPUs, o.CPUs)
	case o.Backend != "auto" && o.Backend != "host" && o.Backend != "nccl":
		return fmt.Errorf("a worker's backend is auto, host or nccl, not %q", o.Backend)
	case o.Task < 0 || o.Timeout < 0 || o.MaxMessage < 0 || o.MaxBytes < 0 || o.MaxContexts < 0:
		return errors.New("the task, the timeout and the limits cannot be negative")
	case o.MaxMessage > math.MaxInt32:
		return errors.New("a message must be under 2 GiB")
	case o.TLS != nil && o.TLS.ClientAuth != tls.RequireAndVerifyClientCert:
		return errors.New("the TLS configuration must require and verify clients' certificates")
	}
	return nil
}

// A Server is a running worker.
type Server struct {
	service  *service
	grpc     *grpc.Server
	listener net.Listener
}

// Listen starts a worker on a TCP address. Port 0 picks a free port.
func Listen(address string, opts Options) (*Server, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if !addr.IP.IsLoopback() && opts.TLS == nil && !opts.Insecure {
		return nil, fmt.Errorf("%q is not a loopback address: %w", address, ErrExposed)
	}
	s := new(Server)
	if s.service, err = newService(opts); err != nil {
		return nil, err
	}
	if s.listener, err = net.ListenTCP("tcp", addr); err != nil {
		s.service.stop()
		return nil, err
	}
	settings := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(opts.MaxMessage), grpc.MaxSendMsgSize(opts.MaxMessage),
		grpc.MaxConcurrentStreams(maxStreams),
		// Fixed windows spare each small request the ping that would measure the link.
		grpc.StaticStreamWindowSize(16 << 20), grpc.StaticConnWindowSize(16 << 20),
		grpc.WriteBufferSize(512 << 10), // for fewer system calls on a large tensor
		// These pings end the calls of a client whose machine has gone.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Minute, Timeout: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.ConnectionTimeout(10 * time.Second), grpc.ForceServerCodecV2(wire.Codec()),
	}
	if opts.TLS != nil {
		settings = append(settings, grpc.Creds(credentials.NewTLS(opts.TLS)))
	}
	s.grpc = grpc.NewServer(settings...)
	wire.Register(s.grpc, s.service)
	go func() {
		if err := s.grpc.Serve(s.listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			opts.Log.Error("no longer accepting connections", "cause", err)
		}
	}()
	return s, nil
}

// Addr returns the address that the worker listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Backend returns "host" or "nccl".
func (s *Server) Backend() string { return s.service.engine.Backend }

// CreateMasterContext makes a context that belongs to this process. Clients that
// know its ID can use it, but cannot close or replace it, and it never expires.
func (s *Server) CreateMasterContext(id uint64) error { return s.service.createMaster(id) }

// Shutdown refuses new work, waits for the calls in progress, and frees all that
// the worker holds. If ctx ends first, it aborts those calls and says so.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.service.drain(ctx)
	// Handlers now return at once, unless a client does not read its answers.
	defer time.AfterFunc(time.Second, s.grpc.Stop).Stop()
	s.service.stop()
	s.grpc.GracefulStop()
	return err
}
