package store_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/storeurl"
)

func TestMemory(t *testing.T) { s := store.NewMemory(); conform(t, s, s) }

func TestPrefix(t *testing.T) {
	s := store.NewMemory()
	p := store.WithPrefix(store.WithPrefix(s, "a"), "b")
	ok(t, p.Set(t.Context(), "c", nil))
	equal(t, must(s.Check(t.Context(), "a/b/c")), true)
	conform(t, p, store.WithPrefix(s, "a/b"))
}

func TestFile(t *testing.T) {
	url := "file:" + filepath.ToSlash(t.TempDir()) + "/odd%20name"
	conform(t, open(t, url), open(t, url))
}

func TestTCP(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{})
		conformClient(t, addr)
	})
}

func TestRedis(t *testing.T) {
	addr := freeAddr()
	host, port, _ := net.SplitHostPort(addr)
	ok(t, tool(t, "redis-server", "redis-server", "--bind", host, "--port", port, "--save", "", "--dir",
		t.TempDir()).Start())
	conform(t, open(t, "redis://"+addr), open(t, "redis://"+addr))
	equal(t, must(open(t, "redis://"+addr+"/0?hash=other").NumKeys(t.Context())), 0)
}

// conform tests two handles of one store, and closes the first.
func conform(t *testing.T, a, b store.Store) {
	ctx := within(t, 2*time.Minute)
	t.Run("set and get", func(t *testing.T) {
		for _, key := range []string{"", "-/é \x00\xff", strings.Repeat("k", store.MaxKeySize-4)} {
			for _, value := range []string{"one", "", "\x00\xff"} {
				buffer := []byte(value)
				ok(t, a.Set(ctx, key, buffer))
				clear(buffer)
				clear(must(b.Get(ctx, key)))
				equal(t, must(b.Get(ctx, key)), []byte(value))
			}
		}
	})
	t.Run("limits", func(t *testing.T) {
		big := bytes.Repeat([]byte("12345678"), store.MaxValueSize/8)
		ok(t, a.Set(ctx, "big", big))
		equal(t, a.Set(ctx, "big", append(big, 0)) != nil, true)
		equal(t, a.Set(ctx, string(big[:store.MaxKeySize+1]), nil) != nil, true)
		equal(t, bytes.Equal(must(b.Get(ctx, "big")), big), true)
	})
	t.Run("add", func(t *testing.T) {
		equal(t, []int64{
			must(a.Add(ctx, "n", 0)), must(b.Add(ctx, "n", -7)), must(a.Add(ctx, "n", 2)),
		}, []int64{0, -7, -5})
		refused := []string{"abc", "", strconv.FormatInt(math.MaxInt64, 10)}
		if strings.HasPrefix(t.Name(), "TestTorchServer") {
			refused = refused[:2] // PyTorch's server lets a sum wrap around
		}
		for _, text := range refused {
			ok(t, a.Set(ctx, "n", []byte(text)))
			_, err := a.Add(ctx, "n", 1)
			equal(t, err != nil, true)
			equal(t, string(must(a.Get(ctx, "n"))), text)
		}
	})
	t.Run("compare and set", func(t *testing.T) {
		for _, c := range [][3]string{
			{"x", "y"}, {"x", "x"}, {"", "a", "a"}, {"", "b", "a"}, {"x", "b", "a"}, {"a", "a", "a"}, {"a", "b", "b"},
		} {
			got := must(a.CompareAndSet(ctx, "cas", []byte(c[0]), []byte(c[1])))
			equal(t, string(got), c[2])
			equal(t, must(b.Check(ctx, "cas")), got != nil)
		}
	})
	t.Run("races", func(t *testing.T) {
		var g errgroup.Group
		winners := make([]string, 8)
		for i := range winners {
			g.Go(func() error {
				s := []store.Store{a, b}[i%2]
				winners[i] = string(must(s.CompareAndSet(ctx, "winner", nil, []byte{byte(i)})))
				for range 25 {
					must(s.Add(ctx, "count", 1))
				}
				return nil
			})
		}
		ok(t, g.Wait())
		equal(t, strings.Join(winners, ""), strings.Repeat(winners[0], 8))
		equal(t, string(must(a.Get(ctx, "count"))), "200")
	})
	t.Run("delete and count", func(t *testing.T) {
		before := must(a.NumKeys(ctx))
		for _, key := range []string{"d1", "d2", "d1"} {
			ok(t, a.Set(ctx, key, nil))
		}
		equal(t, must(b.NumKeys(ctx)), before+2)
		equal(t, []bool{must(b.Check(ctx)), must(b.Check(ctx, "d1", "d2")), must(b.Delete(ctx, "d1")),
			must(a.Delete(ctx, "d1")), must(a.Check(ctx, "d2", "d1"))}, []bool{true, true, true, false, false})
		equal(t, must(a.NumKeys(ctx)), before+1)
	})
	t.Run("wait", func(t *testing.T) {
		ok(t, a.Wait(ctx))
		all := blocked(t, func() error { return a.Wait(ctx, "w1", "w2", "w2", "w3") })
		one := blocked(t, func() error { _, err := a.Get(ctx, "w3"); return err })
		ok(t, a.Set(ctx, "w2", nil))
		must(b.Add(ctx, "w1", 1))
		must(b.CompareAndSet(ctx, "w3", []byte("no"), []byte("1")))
		stillBlocked(t, all)
		stillBlocked(t, one)
		must(b.CompareAndSet(ctx, "w3", nil, []byte("1")))
		ok(t, errors.Join(<-all, <-one))
	})
	t.Run("contexts", func(t *testing.T) {
		_, err := a.Get(within(t, 20*time.Millisecond), "late")
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "late") {
			t.Fatalf("got %v", err)
		}
		ended, cancel := context.WithCancel(ctx)
		done := blocked(t, func() error { return a.Wait(ended, "late") })
		cancel()
		equal(t, errors.Is(<-done, context.Canceled), true)
		equal(t, errors.Is(a.Set(ended, "late", []byte("1")), context.Canceled), true)
		equal(t, must(b.Add(ctx, "late", 7)), 7)
		equal(t, must(a.Add(ctx, "late", 1)), 8) // no stale release is in the way
	})
	t.Run("close", func(t *testing.T) {
		done := blocked(t, func() error { return a.Wait(ctx, "never") })
		ok(t, errors.Join(a.Close(), a.Close()))
		equal(t, errors.Is(<-done, store.ErrClosed), true)
		equal(t, errors.Is(a.Set(ctx, "k", nil), store.ErrClosed), true)
	})
}

// conformClient adds the requests that only the TCP protocol has.
func conformClient(t *testing.T, addr string) {
	ctx, c := within(t, time.Minute), connect(t, addr)
	ok(t, c.Ping(ctx))
	ok(t, c.MultiSet(ctx, []string{"m2", "m1"}, [][]byte{nil, []byte("a")}))
	ok(t, c.Append(ctx, "m1", []byte("b")))
	equal(t, must(c.MultiGet(ctx, "m1", "m2")), [][]byte{[]byte("ab"), {}})
	equal(t, must(c.Keys(ctx)), []string{"m1", "m2"})

	popped := blocked(t, func() error { _, err := c.QueuePop(ctx, "q"); return err })
	for _, value := range []string{"1", "2", "3"} {
		ok(t, c.QueuePush(ctx, "q", []byte(value)))
	}
	ok(t, <-popped)
	equal(t, string(must(c.QueuePop(ctx, "q"))), "2")
	equal(t, must(c.QueueLen(ctx, "q")), 1)

	met := blocked(t, func() error { return c.Barrier(ctx, "b", 2) })
	ok(t, errors.Join(c.Barrier(ctx, "b", 2), <-met))
	conform(t, connect(t, addr), c)
}

func TestBadURLs(t *testing.T) {
	for _, url := range []string{
		"", "localhost:1", "etcd://x", "tcp://", "tcp://127.0.0.1:70000", "tcp://u:secret@127.0.0.1",
		"file://dir/name", "file:///x?world_size=0", "file:///x?size=1", "redis://u:secret@127.0.0.1:x",
		"redis://u:secret@127.0.0.1/a",
	} {
		_, err := storeurl.Open(within(t, time.Minute), url)
		if err == nil || errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", url, err)
		}
	}
}
