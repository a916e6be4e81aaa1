package worker

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// maxPeers bounds the connections that one context opens.
const maxPeers = 256

// peers fetches tensors from the other processes of a context's cluster. The
// client chooses their addresses, so each is checked before it is dialled.
type peers struct {
	opts    *Options
	account *quota.Account

	mu        sync.Mutex
	addresses map[string]string // by "/job:NAME/replica:0/task:N"
	conns     map[string]*grpc.ClientConn
}

func (p *peers) update(server *wire.ServerDef) error {
	addresses, size := map[string]string{}, 0
	for _, job := range server.GetCluster().GetJobs() {
		if len(job.Name) > quota.Overhead {
			return status.Errorf(codes.InvalidArgument, "a job's name is over %d bytes long", quota.Overhead)
		}
		for index, address := range job.Tasks {
			addresses[fmt.Sprintf("/job:%s/replica:0/task:%d", job.Name, index)] = address
			size += quota.Overhead + len(address)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.account.Charge(int64(size) - p.account.Used()); err != nil {
		return err
	}
	p.addresses = addresses
	return nil
}

func (p *peers) fetch(ctx context.Context, device string, req *wire.RecvTensorRequest) (*wire.Tensor, error) {
	conn, err := p.connect(device)
	if err != nil {
		return nil, err
	}
	var response wire.RecvTensorResponse
	err = conn.Invoke(ctx, wire.Worker+"RecvTensor", req, &response, grpc.MaxCallRecvMsgSize(p.opts.MaxMessage))
	return response.Tensor, err
}

func (p *peers) connect(device string) (*grpc.ClientConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	task, _, _ := strings.Cut(device, "/device:")
	address, ok := p.addresses[task]
	switch {
	case !ok:
		return nil, status.Errorf(codes.InvalidArgument, "the cluster has no task for the device %q", device)
	case p.conns[address] != nil:
		return p.conns[address], nil
	case len(p.conns) == maxPeers:
		return nil, status.Errorf(codes.ResourceExhausted, "a context fetches from at most %d addresses", maxPeers)
	}
	targets, local, err := p.opts.permit(address)
	if err != nil {
		return nil, err
	}
	security := insecure.NewCredentials()
	if config := p.opts.TLS; config != nil && !local {
		security = credentials.NewTLS(&tls.Config{Certificates: config.Certificates, RootCAs: config.RootCAs})
	}
	// With a dialer of our own, gRPC consults no proxy and no resolver.
	conn, err := grpc.NewClient("passthrough:///"+targets[0], grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (conn net.Conn, err error) {
			for _, target := range targets {
				if conn, err = new(net.Dialer).DialContext(ctx, "tcp", target); err == nil {
					break
				}
			}
			return conn, err
		}))
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot dial %q: %v", address, err)
	}
	if p.conns == nil {
		p.conns = map[string]*grpc.ClientConn{}
	}
	p.conns[address] = conn
	return conn, nil
}

// permit returns what to dial for an address, and whether that is loopback. No
// name is looked up unless the operator has allowed it.
func (o *Options) permit(address string) (targets []string, local bool, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, false, status.Errorf(codes.InvalidArgument, "the cluster lists %q, which is not a host and a port",
			address)
	}
	switch ip, _ := netip.ParseAddr(host); {
	case host == "localhost":
		return []string{net.JoinHostPort("127.0.0.1", port), net.JoinHostPort("::1", port)}, true, nil
	case ip.IsLoopback() || slices.Contains(o.AllowDial, host) || slices.Contains(o.AllowDial, address):
		return []string{address}, ip.IsLoopback(), nil
	}
	forbidden := report.Audience(o.ForCommand).Line(finding.DialForbidden{Address: address})
	return nil, false, status.Error(codes.PermissionDenied, forbidden)
}

func (p *peers) close() {
	for _, conn := range p.conns {
		_ = conn.Close() // nothing is in flight
	}
}
