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

	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
	"github.com/lockstep-sched/lockstep/store"
)

// findByMPI has rank 0 serve a store, on the one address that the job needs, and
// tell the others where it is and what its secret is.
func (s *Session) findByMPI(ctx context.Context) (store.Store, error) {
	own := thisMachine()
	machines, err := s.allGather(ctx, own.encode())
	if err != nil {
		return nil, err
	}
	var access string // stays empty if rank 0 cannot serve
	var notServed error
	if s.Rank == 0 {
		access, notServed = s.serve(own, machines)
	}
	access, err = s.fromRankZero(ctx, access)
	if notServed != nil || err != nil {
		return nil, errors.Join(notServed, err)
	}
	address, secret, ok := strings.Cut(access, " ")
	if !ok {
		return nil, errors.New("rank 0 cannot serve a store")
	}
	return dial(ctx, address, secret)
}

func (s *Session) allGather(ctx context.Context, own []byte) ([][]byte, error) {
	world, err := mpi.Init(ctx)
	if err != nil {
		return nil, err
	}
	if world.Rank != s.Rank || world.Size != s.Size {
		return nil, fmt.Errorf("the launcher made this rank %d of %d, but MPI calls it rank %d of %d",
			s.Rank, s.Size, world.Rank, world.Size)
	}
	return world.AllGather(ctx, own)
}

// fromRankZero returns the short text that rank 0 gave it.
func (s *Session) fromRankZero(ctx context.Context, text string) (string, error) {
	own := make([]byte, textBytes)
	copy(own, text)
	all, err := s.allGather(ctx, own)
	if err != nil {
		return "", err
	}
	return string(bytes.TrimRight(all[0], "\x00")), nil
}

// serve returns the store's address and its secret, with a space between them.
func (s *Session) serve(own machine, all [][]byte) (access string, err error) {
	var others []machine
	for _, data := range all {
		if m := decodeMachine(data); m.id != own.id {
			others = append(others, m)
		}
	}
	addr, err := own.addressFor(others)
	if err != nil {
		return "", err
	}
	opts := store.ServerOptions{Secret: rand.Text()}
	if s.server, err = store.Listen(netip.AddrPortFrom(addr, 0).String(), opts); err != nil {
		return "", err
	}
	return s.server.Addr().String() + " " + opts.Secret, nil
}

// A machine is the processes that share a loopback interface.
type machine struct {
	id    [sha256.Size]byte
	addrs []netip.Prefix // at which other machines may reach it
}

func thisMachine() machine {
	host, _ := os.Hostname() // each part only tells more processes apart
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	m := machine{id: sha256.Sum256(fmt.Append(nil, host, boot, namespace))}
	interfaces, _ := net.Interfaces() // with none, addressFor says so
	for _, i := range interfaces {
		addrs, _ := i.Addrs()
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			if err == nil && i.Flags&net.FlagUp != 0 && prefix.Addr().IsGlobalUnicast() {
				m.addrs = append(m.addrs, prefix)
			}
		}
	}
	return m
}

// addressFor returns the address of m that shares a subnet with the most of the
// others, or loopback if there are none. An address that another has too, as a
// bridge's may be, would lead that machine back to itself.
func (m machine) addressFor(others []machine) (best netip.Addr, err error) {
	if len(others) == 0 {
		return netip.MustParseAddr("127.0.0.1"), nil
	}
	most := -1
	for _, own := range m.addrs {
		near, shared := 0, false
		for _, other := range others {
			if slices.ContainsFunc(other.addrs, own.Overlaps) {
				near++
			}
			shared = shared || slices.ContainsFunc(other.addrs, func(p netip.Prefix) bool {
				return p.Addr() == own.Addr()
			})
		}
		if !shared && near > most {
			best, most = own.Addr(), near
		}
	}
	if most < 0 {
		return best, errors.New("rank 0 has no address that the other machines could reach")
	}
	return best, nil
}

// Every rank must gather the same number of bytes.
const (
	mostAddresses = 32
	addressBytes  = 16
	textBytes     = 128 // enough for an address, a port and a secret
)

// encode leaves out the subnets, of which only rank 0's matter.
func (m machine) encode() []byte {
	data := make([]byte, len(m.id)+mostAddresses*addressBytes)
	n := copy(data, m.id[:])
	for _, prefix := range m.addrs {
		addr := prefix.Addr().As16()
		n += copy(data[n:], addr[:])
	}
	return data
}

func decodeMachine(data []byte) (m machine) {
	for field := range slices.Chunk(data[copy(m.id[:], data):], addressBytes) {
		if addr := netip.AddrFrom16([addressBytes]byte(field)).Unmap(); !addr.IsUnspecified() {
			m.addrs = append(m.addrs, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return m
}
