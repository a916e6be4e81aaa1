package launch

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/mpi"
	"github.com/lockstep-sched/lockstep/internal/poll"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// mostAddresses keeps the list of rank 0's addresses within one broadcast.
const mostAddresses = 32

// findByMPI has rank 0 serve a store and broadcast where it is: a key that only
// that store holds, then its addresses. It is on loopback if all ranks share one.
func (s *Session) findByMPI(ctx context.Context) (store.Store, error) {
	world, err := mpi.Init(ctx)
	if err != nil {
		return nil, err
	}
	if world.Rank != s.Rank || world.Size != s.Size {
		return nil, fmt.Errorf("the launcher made this rank %d of %d, but MPI calls it rank %d of %d", s.Rank, s.Size, world.Rank, world.Size)
	}
	hosts, err := allGather(ctx, world, network())
	if err != nil {
		return nil, err
	}
	own := addresses()
	if s.Rank == 0 {
		return s.serve(ctx, world, own, len(slices.CompactFunc(hosts, bytes.Equal)) == 1)
	}
	notice, err := world.Broadcast(ctx, nil)
	if err != nil {
		return nil, err
	}
	token, list, _ := strings.Cut(string(notice), " ")
	candidates := strings.Fields(list)
	if !bytes.Equal(hosts[0], hosts[s.Rank]) {
		// An address that this machine has too, as a bridge's may be, leads back here.
		candidates = slices.DeleteFunc(candidates, func(c string) bool {
			addr, err := netip.ParseAddrPort(c)
			return err != nil || slices.Contains(own, addr.Addr())
		})
	}
	return dialAny(ctx, candidates, token)
}

func (s *Session) serve(ctx context.Context, world *mpi.World, own []netip.Addr, together bool) (_ store.Store, err error) {
	loopback, listen := netip.MustParseAddr("127.0.0.1"), "[::]:0"
	if together {
		own, listen = []netip.Addr{loopback}, "127.0.0.1:0"
	}
	if s.server, err = store.Listen(listen, store.ServerOptions{}); err != nil {
		return nil, err
	}
	port := uint16(s.server.Addr().(*net.TCPAddr).Port)
	if !together {
		s.Warning = fmt.Sprintf("the ranks are on several machines, so rank 0 serves their store on every interface, at port %d, "+
			"with no authentication; to choose the interface, set MASTER_ADDR and MASTER_PORT", port)
	}
	client, err := store.Dial(ctx, netip.AddrPortFrom(loopback, port).String())
	if err != nil {
		return nil, err
	}
	notice := []string{rand.Text()}
	for _, addr := range own[:min(len(own), mostAddresses)] {
		notice = append(notice, netip.AddrPortFrom(addr, port).String())
	}
	if err = client.Set(ctx, notice[0], nil); err == nil {
		_, err = world.Broadcast(ctx, []byte(strings.Join(notice, " ")))
	}
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

// network returns what is equal for processes that share a loopback interface.
func network() []byte {
	host, _ := os.Hostname() // each part only tells more processes apart
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	sum := sha256.Sum256(fmt.Append(nil, host, boot, namespace))
	return sum[:]
}

// addresses returns those at which other machines may reach this one.
func addresses() (addrs []netip.Addr) {
	all, _ := net.InterfaceAddrs() // with none, dialAny says so
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

func allGather(ctx context.Context, world *mpi.World, own []byte) ([][]byte, error) {
	comm, err := world.Split(ctx, world.Rank)
	if err != nil {
		return nil, err
	}
	memory, err := world.Alloc((world.Size + 1) * len(own))
	if err != nil {
		return nil, err
	}
	in, out := memory[:copy(memory, own)], memory[len(own):]
	request, err := world.Start(mpi.Call{Kind: mpi.AllGather, Comm: comm, In: in, Out: out, Count: len(own), DType: tensor.Uint8})
	if err == nil {
		err = poll.Until(ctx, func() (bool, error) { return world.Test(request) })
	}
	if err != nil {
		return nil, err // MPI may yet write to the memory
	}
	defer world.Free(memory)
	return slices.Collect(slices.Chunk(slices.Clone(out), len(own))), world.FreeComm(comm)
}

// dialAny returns a client of the first store that answers and holds the token.
func dialAny(ctx context.Context, candidates []string, token string) (store.Store, error) {
	if len(candidates) == 0 {
		return nil, errors.New("rank 0 has no address that this machine could reach")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found, failed := make(chan store.Store), make(chan error, len(candidates))
	for _, addr := range candidates {
		go func() {
			client, err := store.Dial(ctx, addr)
			if err != nil {
				failed <- err
				return
			}
			if ok, _ := client.Check(ctx, token); ok {
				select {
				case found <- client:
					return
				case <-ctx.Done():
				}
			}
			failed <- errors.Join(fmt.Errorf("%s is not the store of rank 0", addr), client.Close())
		}()
	}
	var errs []error
	for range candidates {
		select {
		case client := <-found:
			return client, nil
		case err := <-failed:
			errs = append(errs, err)
		}
	}
	return nil, errors.Join(errs...)
}
