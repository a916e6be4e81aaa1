package worker

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

func listen(t *testing.T, opts Options) *Server {
	opts.Backend = "host"
	s, err := Listen("127.0.0.1:0", opts)
	must(t, err)
	t.Cleanup(func() { must(t, s.Shutdown(context.Background())) })
	return s
}

func dial(t *testing.T, s *Server, security credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+s.Addr().String(), grpc.WithTransportCredentials(security),
		grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func enqueue(t *testing.T, conn *grpc.ClientConn, items ...*wire.Item) outcome {
	var response wire.EnqueueResponse
	err := conn.Invoke(t.Context(), wire.Eager+"Enqueue", &wire.EnqueueRequest{Context: 1, Items: items}, &response)
	return decode(err, response.Results...)
}

func TestMessageLimit(t *testing.T) {
	s := listen(t, Options{MaxMessage: 1000})
	must(t, s.CreateMasterContext(1))
	conn := dial(t, s, insecure.NewCredentials())
	fails(t, enqueue(t, conn, put(1, vector(make([]float32, 300)...))).err, codes.ResourceExhausted)
	fails(t, enqueue(t, conn, put(1, zeros(300)), fetch(1)).err, codes.ResourceExhausted)
	enqueue(t, conn, put(2, vector(1)), fetch(2)).is(t, "[[1]]")
}

func TestShutdownEndsAnIdleStream(t *testing.T) {
	s := listen(t, Options{})
	must(t, s.CreateMasterContext(1))
	desc := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	stream, err := dial(t, s, insecure.NewCredentials()).NewStream(t.Context(), desc, wire.Eager+"StreamingEnqueue")
	must(t, err)
	must(t, stream.SendMsg(&wire.EnqueueRequest{Context: 1}))
	must(t, stream.RecvMsg(new(wire.EnqueueResponse)))
	must(t, s.Shutdown(t.Context()))
	fails(t, stream.RecvMsg(new(wire.EnqueueResponse)), codes.Unavailable, "shutting down")
}

func TestFetchFromAnotherProcess(t *testing.T) {
	const there = "/job:other/replica:0/task:0/device:CPU:0"
	other, r := listen(t, Options{Job: "other"}), newRig(t, Options{})
	must(t, other.CreateMasterContext(1))
	enqueue(t, dial(t, other, insecure.NewCredentials()), op(1, "_Send", -1, transfer(there), vector(6))).is(t, "[]")
	receive := op(inline, "_Recv", 1, transfer(there))
	fails(t, r.do(receive).err, codes.InvalidArgument, "no task")

	job := &wire.Job{
		Name: "other", Tasks: map[int32]string{0: fmt.Sprint("localhost:", other.Addr().(*net.TCPAddr).Port)},
	}
	server := &wire.ServerDef{Cluster: &wire.Cluster{Jobs: []*wire.Job{job}}}
	must(t, second(r.CreateContext(t.Context(), &wire.CreateContextRequest{Context: 1, Server: server})))
	r.do(receive).is(t, "[[6]]")
}

// permit only decides, so this test dials nothing.
func TestPermit(t *testing.T) {
	opts := &Options{AllowDial: []string{"client.test", "192.0.2.1:80"}}
	for address, want := range map[string]codes.Code{
		"localhost:1": codes.OK, "127.0.0.2:1": codes.OK, "[::1]:1": codes.OK, "client.test:1": codes.OK,
		"192.0.2.1:80": codes.OK, "192.0.2.1:81": codes.PermissionDenied,
		"localhost.test:1": codes.PermissionDenied, ":1": codes.PermissionDenied,
		"0.0.0.0:1": codes.PermissionDenied, "unix:/socket": codes.PermissionDenied, "localhost": codes.InvalidArgument,
	} {
		if _, _, err := opts.permit(address); wire.Status(err).Code() != want {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
}

func TestAdviceNamesAFlagOnlyForTheCommand(t *testing.T) {
	for forCommand, want := range map[bool]string{false: "worker.Options.AllowDial", true: "--allow-dial"} {
		_, _, err := (&Options{ForCommand: forCommand}).permit("client.test:1")
		fails(t, err, codes.PermissionDenied, want)
	}
}

func TestListenRefuses(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(address, Options{}); !errors.Is(err, ErrExposed) {
			t.Errorf("%s: got %v", address, err)
		}
	}
	for _, opts := range []Options{{TLS: new(tls.Config)}, {CPUs: -1}, {Job: "a/b"}, {Backend: "mpi"}, {MaxBytes: -1}} {
		if _, err := Listen("127.0.0.1:0", opts); err == nil {
			t.Errorf("accepted %+v", opts)
		}
	}
}

func selfSigned(t *testing.T) ([]tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(cert)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, pool
}

func TestMutualTLS(t *testing.T) {
	known, pool := selfSigned(t)
	unknown, _ := selfSigned(t)
	s := listen(t, Options{
		TLS: &tls.Config{Certificates: known, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert},
	})
	must(t, s.CreateMasterContext(1))
	with := func(certs []tls.Certificate) credentials.TransportCredentials {
		return credentials.NewTLS(&tls.Config{Certificates: certs, RootCAs: pool})
	}
	enqueue(t, dial(t, s, with(known))).is(t, "[]")
	for _, security := range []credentials.TransportCredentials{with(unknown), with(nil), insecure.NewCredentials()} {
		fails(t, enqueue(t, dial(t, s, security)).err, codes.Unavailable)
	}
}
