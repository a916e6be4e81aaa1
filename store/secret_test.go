package store_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/store"
)

func TestASecretKeepsOthersOut(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{Secret: "ours"})
		ctx := within(t, time.Minute)
		for _, secret := range []string{"", "theirs"} {
			if _, err := store.DialWithSecret(ctx, addr, secret); !errors.Is(err, store.ErrSecret) || ctx.Err() != nil {
				t.Errorf("with the secret %q, got %v", secret, err)
			}
		}
		set, noProof := hello+"\x01"+str("/k")+str("v"), "\x80"+strings.Repeat("\x00", 16+32)
		for _, request := range []string{set, noProof + set} {
			equal(t, hungUp(raw(t, addr, request)), true)
		}

		rank := must(store.DialWithSecret(ctx, addr, "ours"))
		defer rank.Close()
		equal(t, must(rank.NumKeys(ctx)), 0)
		waiting := blocked(t, func() error { return rank.Wait(ctx, "k") })
		ok(t, rank.Set(ctx, "k", nil)) // on a second connection
		ok(t, <-waiting)
	})
}

func TestAClientWithASecretTrustsNoOtherServer(t *testing.T) {
	_, open := serve(t, store.ServerOptions{})
	if _, err := store.DialWithSecret(within(t, 200*time.Millisecond), open, "ours"); err == nil {
		t.Error("it took a server that has no secret")
	}

	// This one says yes to any proof, and has none of its own.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(make([]byte, 16+1+32))
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	_, err := store.DialWithSecret(within(t, time.Minute), listener.Addr().String(), "ours")
	if !errors.Is(err, store.ErrSecret) {
		t.Errorf("got %v", err)
	}
}
