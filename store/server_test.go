package store_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sched/lockstep/store"
)

const hello = "\x00\xce\xf7\x85\x3c"

func u64(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }
func str(s string) string { return u64(uint64(len(s))) + s }

func raw(t *testing.T, addr, request string) net.Conn {
	conn := must(net.Dial("tcp", addr))
	t.Cleanup(func() { _ = conn.Close() })
	ok(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	must(io.WriteString(conn, request))
	return conn
}

func hungUp(conn net.Conn) bool {
	_, err := io.Copy(io.Discard, conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestBrokenClientsAreDropped(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, noTimeout := l.serve(t, store.ServerOptions{})
		_, strict := l.serve(t, store.ServerOptions{StallTimeout: 200 * time.Millisecond})
		idle, wait := connect(t, strict), "\x06"+u64(1)+str("/k")
		for _, request := range []string{"GET / HTTP/1.1\r\n", hello + "\x63", hello + "\x03" + u64(8193),
			hello + "\x01" + str("/k") + u64(8<<20+1), hello + "\x05" + u64(1<<63), hello + wait + wait} {
			equal(t, hungUp(raw(t, noTimeout, request)), true)
		}
		for _, request := range []string{"", hello + "\x01" + str("/k") + u64(9) + "half"} {
			equal(t, hungUp(raw(t, strict, request)), true)
		}
		equal(t, must(idle.NumKeys(t.Context())), 0)
	})
}

func TestSlowClientsHoldUpNoOther(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{})
		ctx, c := within(t, 20*time.Second), connect(t, addr)
		ok(t, c.Set(ctx, "big", make([]byte, store.MaxValueSize)))
		raw(t, addr, hello+"\x01"+str("/half")+u64(100))
		deaf := raw(t, addr, hello+"\x06"+u64(1)+str("/go")+strings.Repeat("\x03"+str("/big"), 50))
		must(deaf.Read(make([]byte, 1)))
		done := blocked(t, func() error { return c.Wait(ctx, "go") })
		ok(t, c.Set(ctx, "go", nil))
		ok(t, <-done)
	})
}

func TestReleaseNeverFollowsCancel(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{})
		conn := raw(t, addr,
			hello+strings.Repeat("\x06"+u64(1)+str("k")+"\x01"+str("k")+str("")+"\x0c\x08"+str("k"), 200))
		want := strings.Repeat("\x00\x01"+u64(1), 200)
		equal(t, string(must(io.ReadAll(io.LimitReader(conn, int64(len(want)))))), want)
	})
}

func TestServerBounds(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{MaxBytes: 100 << 10, MaxKeys: 2})
		ctx, c, value := within(t, time.Minute), connect(t, addr), make([]byte, 60<<10)
		for range 5 { // what is deleted or popped is given back
			ok(t, c.QueuePush(ctx, "a", value))
			must(c.QueuePop(ctx, "a"))
			ok(t, c.Set(ctx, "a", value))
			for _, err := range []error{c.Set(ctx, "b", value), c.Append(ctx, "a", value), c.QueuePush(ctx, "q", value),
				c.MultiSet(ctx, []string{"b", "c"}, make([][]byte, 2)), c.Wait(ctx, make([]string, 5000)...)} {
				equal(t, err != nil && ctx.Err() == nil, true)
			}
			equal(t, must(c.Keys(ctx)), []string{"a"})
			must(c.Delete(ctx, "a"))
		}
		_, addr = l.serve(t, store.ServerOptions{MaxClients: 1})
		connect(t, addr)
		equal(t, hungUp(raw(t, addr, hello)), true)
	})
}

func TestServerComesAndGoes(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		ctx, addr := within(t, time.Minute), freeAddr()
		var c *store.Client
		dialed := blocked(t, func() (err error) { c, err = store.Dial(ctx, addr); return err })
		server := must(l(addr, store.ServerOptions{}))
		ok(t, <-dialed)
		waiting := blocked(t, func() error { return c.Wait(ctx, "k") })
		equal(t, errors.Is(server.Shutdown(within(t, 20*time.Millisecond)), context.DeadlineExceeded), true)
		equal(t, strings.Contains((<-waiting).Error(), "lost the connection"), true)
		equal(t, c.Ping(ctx) != nil && ctx.Err() == nil, true)
	})
}

func TestValueThatIsNotPoppedGoesToTheNextWaiter(t *testing.T) {
	_, addr := serve(t, store.ServerOptions{})
	ctx, c := within(t, 10*time.Second), connect(t, addr)
	const cancel = "\x0c"
	for _, giveUp := range []func(net.Conn){
		func(conn net.Conn) { _ = conn.Close() },
		func(conn net.Conn) { must(io.WriteString(conn, cancel)) },
	} {
		first := raw(t, addr, hello+"\x06"+u64(1)+str("/q")+"\x0dping")
		must(io.ReadFull(first, make([]byte, 4)))
		second := blocked(t, func() error { _, err := c.QueuePop(ctx, "q"); return err })
		ok(t, c.QueuePush(ctx, "q", nil))
		must(io.ReadFull(first, make([]byte, 1)))
		giveUp(first)
		ok(t, <-second)
	}
}

// Each byte comes in time, but the request as a whole does not.
func TestDribblingClientIsDropped(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		_, addr := l.serve(t, store.ServerOptions{StallTimeout: 200 * time.Millisecond})
		conn := raw(t, addr, hello+"\x01"+str("/k")+u64(1<<20))
		var err error
		for ; err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = conn.Write([]byte{0})
		}
		equal(t, errors.Is(err, os.ErrDeadlineExceeded), false)
	})
}

func TestBusyClientsHoldUpNoOther(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		server, addr := l.serve(t, store.ServerOptions{})
		var flood sync.WaitGroup
		for _, request := range []string{
			"\x01" + str("/k") + str("v"), "\x01" + str("/k") + str(strings.Repeat("v", 5000)),
		} {
			conn, requests := raw(t, addr, hello), []byte(strings.Repeat(request, 1000))
			flood.Go(func() {
				for err := error(nil); err == nil; {
					_, err = conn.Write(requests)
				}
			})
		}
		ctx, c := within(t, 15*time.Second), connect(t, addr)
		ok(t, c.Wait(ctx, "k"))
		for i := range int64(10) {
			equal(t, must(c.Add(ctx, "n", 1)), i+1)
		}
		ok(t, server.Close())
		flood.Wait()
	})
}

func TestSlowLogHoldsUpNoClient(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		log, w := io.Pipe()
		defer log.Close()
		_, addr := l.serve(t, store.ServerOptions{Log: slog.New(slog.NewTextHandler(w, nil))})
		stranger := raw(t, addr, "GET / HTTP/1.1\r\n")
		equal(t, hungUp(stranger), true)
		ok(t, connect(t, addr).Ping(within(t, time.Minute)))
		line := must(bufio.NewReader(log).ReadString('\n'))
		equal(t, strings.Contains(line, "client="+stranger.LocalAddr().String()+` cause="not a TCPStore client"`), true)
	})
}

func TestCloseEndsClientsInEveryState(t *testing.T) {
	eachWay(t, func(t *testing.T, l listen) {
		server, addr := l.serve(t, store.ServerOptions{StallTimeout: time.Hour})
		ok(t, connect(t, addr).Set(t.Context(), "big", make([]byte, store.MaxValueSize)))
		var conns []net.Conn
		for _, rest := range []string{
			"", "\x06" + u64(1) + str("/k"), "\x01" + str("/half"), strings.Repeat("\x03"+str("/big"), 50),
		} {
			conn := raw(t, addr, hello+"\x0dping"+rest)
			must(io.ReadFull(conn, make([]byte, 4)))
			conns = append(conns, conn)
		}
		ok(t, server.Close())
		for _, conn := range conns {
			equal(t, hungUp(conn), true)
		}
	})
}

// BenchmarkMeet has clients connect, publish a key, meet and read a neighbor's.
// The time for each client should not grow with their number.
func BenchmarkMeet(b *testing.B) {
	for _, n := range []int{256, 1024, 4096} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				server, addr := serve(b, store.ServerOptions{})
				g, ctx := errgroup.WithContext(within(b, time.Minute))
				clients := make([]*store.Client, n)
				for i := range n {
					g.Go(func() (err error) {
						if clients[i], err = store.Dial(ctx, addr); err != nil {
							return err
						}
						c := clients[i]
						if err := errors.Join(c.Set(ctx, strconv.Itoa(i), []byte(addr)),
							c.Barrier(ctx, "all", n)); err != nil {
							return err
						}
						_, err = c.Get(ctx, strconv.Itoa((i+1)%n))
						return err
					})
				}
				ok(b, g.Wait())
				ok(b, server.Close()) // first, so that the clients' ports are free at once
				for _, c := range clients {
					ok(b, c.Close())
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/client")
		})
	}
}
