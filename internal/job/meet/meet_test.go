package meet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sched/lockstep/store"
)

const timeout = time.Minute // of a fake clock

// rotate answers each rank with the next one's message.
func rotate(messages [][]byte) ([][]byte, error) { return append(messages[1:], messages[0]), nil }

type result struct {
	answer string
	err    error
}

// come starts a rank, and returns a function that waits for its result.
func come(ctx context.Context, s store.Store, rank, size int, message string, decide Decider) func() result {
	var r result
	var running sync.WaitGroup
	running.Go(func() {
		answer, _, err := Member{s, rank, size, timeout}.Meet(ctx, "test", []byte(message), nil, decide)
		r = result{string(answer), err}
	})
	synctest.Wait()
	return func() result {
		running.Wait()
		return r
	}
}

func expect(t *testing.T, r result, want string) {
	t.Helper()
	if r.err == nil && r.answer != want || r.err != nil && !strings.Contains(r.err.Error(), want) {
		t.Errorf("got %.40q, %v; want %.40q", r.answer, r.err, want)
	}
}

func TestLargeMessagesLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, large := store.NewMemory(), strings.Repeat("0123456789a", store.MaxValueSize/10)
		second, first := come(t.Context(), s, 1, 2, large, nil), come(t.Context(), s, 0, 2, large+"!", rotate)
		expect(t, first(), large)
		expect(t, second(), large+"!")
		if n, _ := s.NumKeys(t.Context()); n != 2 {
			t.Errorf("%d keys are left, want the meeting's name and its end", n)
		}
	})
}

func TestAbsenteesAreNamedToAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		early := come(t.Context(), s, 2, 5, "", nil)
		time.Sleep(timeout / 2)
		for _, wait := range []func() result{come(t.Context(), s, 0, 5, "", rotate), early} {
			r := wait()
			expect(t, r, "ranks 1, 3-4 did not come within 1m0s")
			if !errors.Is(r.err, ErrPeer) {
				t.Errorf("%v is not a peer's fault", r.err)
			}
		}
		// A late rank must not take that meeting's outcome, or its messages, for the next.
		second, first := come(t.Context(), s, 1, 2, "b", nil), come(t.Context(), s, 0, 2, "a", rotate)
		expect(t, first(), "b")
		expect(t, second(), "a")
	})
}

type slowStore struct{ store.Store }

func (s slowStore) Check(ctx context.Context, keys ...string) (bool, error) {
	time.Sleep(time.Second)
	return s.Store.Check(ctx, keys...)
}

func TestAShortTimeoutDoesNotBlameTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hasty := Member{slowStore{store.NewMemory()}, 0, 2, time.Millisecond}
		_, _, err := hasty.Meet(t.Context(), "test", nil, nil, rotate)
		expect(t, result{err: err}, "rank 1 did not come within 1ms")
	})
}

func TestDecidingMayOutlastTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		second := come(t.Context(), s, 1, 2, "b", nil)
		first := come(t.Context(), s, 0, 2, "a", func(m [][]byte) ([][]byte, error) {
			time.Sleep(10 * timeout)
			return rotate(m)
		})
		expect(t, first(), "b")
		expect(t, second(), "a")
	})
}

func TestALeaderThatDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		dead := &meeting{Member: Member{s, 0, 2, timeout}, topic: store.WithPrefix(s, "lockstep/test")}
		if err := dead.open(t.Context()); err != nil {
			t.Fatal(err)
		}
		expect(t, come(t.Context(), s, 1, 2, "stale", nil)(), "no word from rank 0")
		second, first := come(t.Context(), s, 1, 2, "b", nil), come(t.Context(), s, 0, 2, "a", rotate)
		expect(t, first(), "b")
		expect(t, second(), "a")
	})
}

func TestRanksThatDisagreeOnWhoTheyAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		second, first := come(t.Context(), s, 1, 3, "", nil), come(t.Context(), s, 0, 2, "", rotate)
		expect(t, first(), "rank 1 is in a job of 3 ranks")
		expect(t, second(), "rank 1 is in a job of 3 ranks")
	})
}

// Each case lists the ranks that come, of two jobs of three under one prefix.
func TestJobsThatOverlapNeverMix(t *testing.T) {
	for _, ranks := range [][]int{{0, 0}, {0, 1, 0}, {0, 1, 1}, {1, 1, 0}, {0, 2, 2}} {
		synctest.Test(t, func(t *testing.T) {
			s := store.NewMemory()
			var waits []func() result
			for _, rank := range ranks {
				waits = append(waits, come(t.Context(), s, rank, 3, "the same", rotate))
			}
			doubled := slices.Sorted(slices.Values(ranks))[1]
			for _, wait := range waits {
				expect(t, wait(), fmt.Sprint("another process also calls itself rank ", doubled))
			}
			// The store is fit for one of them to try again.
			third, second := come(t.Context(), s, 2, 3, "c", nil), come(t.Context(), s, 1, 3, "b", nil)
			expect(t, come(t.Context(), s, 0, 3, "a", rotate)(), "b")
			expect(t, second(), "c")
			expect(t, third(), "a")
		})
	}
}

func TestASecondLeaderThatComesWhileTheLeaderDecides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		slowly := func(m [][]byte) ([][]byte, error) {
			time.Sleep(timeout)
			return rotate(m)
		}
		first, second := come(t.Context(), s, 0, 2, "a", slowly), come(t.Context(), s, 1, 2, "b", nil)
		for _, wait := range []func() result{come(t.Context(), s, 0, 2, "c", rotate), first, second} {
			expect(t, wait(), "another process also calls itself rank 0")
		}
	})
}

func TestDecodeRefuses(t *testing.T) {
	good, err := Encode("plan", "text")
	if err != nil {
		t.Fatal(err)
	}
	for want, data := range map[string][]byte{
		"no lockstep plan":  []byte("lockstep summary 1\n"),
		`version "2"`:       bytes.Replace(good, []byte("plan 1"), []byte("plan 2"), 1),
		"damaged: unexpect": good[:len(good)-3],
		"invalid checksum":  append(good[:len(good)-1:len(good)-1], 9),
	} {
		expect(t, result{err: Decode("plan", data, new(string))}, want)
	}
}
