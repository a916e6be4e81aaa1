package store_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"reflect"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/storeurl"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.60v, want %.60v", any(got), any(want))
	}
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// blocked starts f and insists that it has not returned a moment later.
func blocked(t *testing.T, f func() error) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- f() }()
	stillBlocked(t, done)
	return done
}

func stillBlocked(t *testing.T, done <-chan error) {
	t.Helper()
	select {
	case err := <-done:
		t.Fatalf("returned too early: %v", err)
	case <-time.After(30 * time.Millisecond):
	}
}

func open(t testing.TB, url string) store.Store {
	s := must(storeurl.Open(within(t, time.Minute), url))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// A listen is one of the ways in which a server can run.
type listen func(string, store.ServerOptions) (*store.Server, error)

func eachWay(t *testing.T, test func(*testing.T, listen)) {
	t.Run("native", func(t *testing.T) { test(t, store.Listen) })
	t.Run("plain", func(t *testing.T) { test(t, store.ListenPlain) })
}

func (l listen) serve(t testing.TB, opts store.ServerOptions) (*store.Server, string) {
	server := must(l(":0", opts))
	t.Cleanup(func() { _ = server.Close() })
	return server, server.Addr().String()
}

var serve = listen(store.Listen).serve

func connect(t testing.TB, addr string) *store.Client {
	return open(t, "tcp://"+addr).(*store.Client)
}

func freeAddr() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

// tool prepares a command that ends with the test, or skips the test without it.
func tool(t *testing.T, what, name string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(name); err != nil {
		testenv.Missing(t, what)
	}
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = os.Stderr
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd
}
