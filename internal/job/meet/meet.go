// Package meet lets the processes of a job decide something together: each puts
// a message in a store, rank 0 reads them all, and each gets an answer.
//
// A store may outlive a job, so no key is used twice. Rank 0 gives each meeting
// a random name, and a meeting that is over points to the next. The second meeting
// of two ranks on the topic "agree" uses these keys under "lockstep/agree/":
//
//	latest      "B", the name that rank 0 chose
//	A/next      "B", for a rank that came early and found the first meeting
//	B/message/1 what rank 1 brings
//	B/answer/1  what rank 0 decided for it
//	B/over      set once nobody else may join
package meet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/store"
)

// ErrPeer is wrapped by errors that are the fault of another rank or of the store.
var ErrPeer = errors.New("the job's ranks could not meet")

// A Member is one of the processes that meet.
type Member struct {
	Store      store.Store
	Rank, Size int
	// Timeout is how long a rank may take to come.
	Timeout time.Duration
}

// MinStoreTimeout is the least time that a store gets to answer. A short timeout,
// chosen to see a hang soon, must not make a busy store look lost.
const MinStoreTimeout = 5 * time.Second

// StoreTimeout is how long the store may take to answer.
func (p Member) StoreTimeout() time.Duration { return max(p.Timeout, MinStoreTimeout) }

// A Decider turns the ranks' messages into their answers. It runs on rank 0.
type Decider func(messages [][]byte) ([][]byte, error)

// Every message and answer starts with one of these.
const (
	content byte = iota
	failure      // an error, from EncodeFailure
	absence      // the text of an error that wraps ErrPeer
	moved        // the meeting's leader has been replaced
)

// Meet gives rank 0 a message and returns its answer, with a part of the store
// that only those who met know of. If own is not nil, this rank has no message,
// and all fail with that error. Ranks must hold their meetings in one order.
func (p Member) Meet(
	ctx context.Context, topic string, message []byte, own error, decide Decider,
) ([]byte, store.Store, error) {
	switch {
	case p.Store == nil:
		return nil, nil, errors.New("the ranks have no store to meet in")
	case p.Rank < 0 || p.Rank >= p.Size:
		return nil, nil, fmt.Errorf("there is no rank %d among %d", p.Rank, p.Size)
	}
	m := &meeting{Member: p, topic: store.WithPrefix(p.Store, "lockstep/"+topic)}
	header := binary.BigEndian.AppendUint32([]byte{content}, uint32(p.Size))
	if own != nil {
		header[0], message = failure, EncodeFailure(own)
	}
	var answer []byte
	var err error
	message = append(header, message...)
	if p.Rank == 0 {
		answer, err = m.lead(ctx, message, decide)
	} else {
		answer, err = m.follow(ctx, message)
	}
	switch {
	case own != nil:
		err = own
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return answer, m.private, err
}

// CheckSame is a meeting that fails unless all the ranks bring the same value. It
// returns the part of the store that only they know of.
func (p Member) CheckSame(ctx context.Context, topic, what string, value any) (store.Store, error) {
	_, private, err := p.Meet(ctx, topic, fmt.Append(nil, value), nil, func(values [][]byte) ([][]byte, error) {
		for rank, v := range values {
			if !bytes.Equal(v, values[0]) {
				return nil, fmt.Errorf("ranks 0 and %d were given different %s", rank, what)
			}
		}
		return make([][]byte, len(values)), nil
	})
	return private, err
}

type meeting struct {
	Member
	topic   store.Store // the keys of all meetings on this topic
	private store.Store // the keys of this meeting alone
}

func key(kind string, rank int) string { return fmt.Sprint(kind, "/", rank) }

func peerError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrPeer, fmt.Sprintf(format, args...))
}

func lost(err error) error { return peerError("lost the store: %v", err) }

// bounded gives a few calls to the store their deadline.
func (m *meeting) bounded(ctx context.Context, calls func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, m.StoreTimeout())
	defer cancel()
	err := calls(ctx)
	if err != nil && !errors.Is(err, ErrPeer) {
		return lost(err)
	}
	return err
}

func (m *meeting) lead(ctx context.Context, own []byte, decide Decider) ([]byte, error) {
	if err := m.bounded(ctx, m.open); err != nil {
		return nil, err
	}
	alive, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go m.heartbeat(alive)
	undisputed, dispute := context.WithCancelCause(ctx)
	defer dispute(nil)
	go m.watch(undisputed, dispute)

	// An answer starts with the hash of its message, so that a process cannot take one
	// that was meant for another of the same rank.
	messages, hashes := make([][]byte, m.Size), make([][sha256.Size]byte, m.Size)
	messages[0] = own
	var answers [][]byte
	failed := m.gather(undisputed, messages)
	for rank := 0; rank < m.Size && failed == nil; rank++ {
		hashes[rank] = sha256.Sum256(messages[rank])
		messages[rank], failed = m.unwrap(rank, messages[rank])
	}
	if failed == nil {
		answers, failed = decide(messages)
	}
	// The others should hear even of an interrupt, but not at any price.
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		failed = peerError("rank 0 stopped: %v", context.Cause(ctx))
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
	} else if undisputed.Err() != nil {
		failed = context.Cause(undisputed)
	}
	err := m.bounded(ctx, m.end)
	for rank := 1; rank < m.Size && err == nil; rank++ {
		var answer []byte
		switch {
		case errors.Is(failed, ErrPeer):
			answer = append([]byte{absence}, failed.Error()[len(ErrPeer.Error()+": "):]...)
		case failed != nil:
			answer = append([]byte{failure}, EncodeFailure(failed)...)
		default:
			answer = append(append([]byte{content}, hashes[rank][:]...), answers[rank]...)
		}
		err = m.bounded(ctx, func(ctx context.Context) error {
			return put(ctx, m.private, key("answer", rank), answer)
		})
	}
	if failed != nil {
		return nil, failed
	}
	return answers[0], err
}

// end sends those who come from now on to the next meeting.
func (m *meeting) end(ctx context.Context) error { return m.private.Set(ctx, "over", nil) }

// heartbeat shows that rank 0 is alive, since deciding may outlast any timeout.
func (m *meeting) heartbeat(ctx context.Context) {
	ticker := time.NewTicker(max(m.Timeout/4, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_, _ = m.private.Add(ctx, "heartbeat", 1) // the leader's own calls report a lost store
		case <-ctx.Done():
			return
		}
	}
}

// gather fills in the other ranks' messages.
func (m *meeting) gather(ctx context.Context, messages [][]byte) error {
	var absent []int
	waiting, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	for rank := 1; rank < m.Size; rank++ {
		name := key("message", rank)
		err := m.private.Wait(waiting, name)
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return lost(err)
		}
		came := err == nil
		if err := m.bounded(ctx, func(ctx context.Context) (err error) {
			if !came {
				came, err = m.private.Check(ctx, name)
			}
			if came {
				messages[rank], err = take(ctx, m.private, name)
			}
			return err
		}); err != nil {
			return err
		}
		if !came {
			absent = append(absent, rank)
		}
	}
	if absent != nil {
		return peerError("%s did not come within %v", text.Ranks(absent), m.Timeout)
	}
	return nil
}

func (m *meeting) unwrap(rank int, message []byte) ([]byte, error) {
	const header = 5
	if len(message) < header {
		return nil, peerError("the message of rank %d is damaged", rank)
	}
	if size := int(binary.BigEndian.Uint32(message[1:])); size != m.Size {
		return nil, fmt.Errorf("rank %d is in a job of %d ranks, and rank 0 in one of %d", rank, size, m.Size)
	}
	if message[0] != content {
		return nil, fmt.Errorf("rank %d failed: %w", rank, DecodeFailure(message[header:]))
	}
	return message[header:], nil
}

func (m *meeting) follow(ctx context.Context, message []byte) ([]byte, error) {
	from, pointer := m.topic, "latest"
	for {
		waiting, cancel := context.WithTimeout(ctx, m.Timeout)
		name, err := from.Get(waiting, pointer)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, peerError("rank 0 did not come within %v", m.Timeout)
		} else if err != nil {
			return nil, lost(err)
		}
		m.private = store.WithPrefix(m.topic, string(name))
		from, pointer = m.private, "next"
		var over, claimed bool
		if err := m.bounded(ctx, func(ctx context.Context) (err error) {
			if over, err = m.private.Check(ctx, "over"); err != nil || over {
				return err
			}
			if claimed, err = m.claim(ctx); err != nil || !claimed {
				return err
			}
			return put(ctx, m.private, key("message", m.Rank), message)
		}); err != nil {
			return nil, err
		}
		if !over && !claimed {
			if err := m.awaitTakeover(ctx); err != nil {
				return nil, err
			}
		}
		if !claimed {
			continue
		}
		answer, err := m.await(ctx, key("answer", m.Rank), m.takeAnswer)
		hash := sha256.Sum256(message)
		switch {
		case err != nil:
			return nil, err
		case len(answer) == 0:
			return nil, peerError("the answer of rank 0 is damaged")
		case answer[0] == failure:
			return nil, DecodeFailure(answer[1:])
		case answer[0] == absence:
			return nil, peerError("%s", answer[1:])
		case answer[0] == moved:
		case !bytes.HasPrefix(answer[1:], hash[:]):
			return nil, errDuplicate(fmt.Sprint(m.Rank))
		default:
			return answer[1+len(hash):], nil
		}
	}
}

// takeAnswer leaves nothing of this rank's in the store.
func (m *meeting) takeAnswer(ctx context.Context, s store.Store, name string) ([]byte, error) {
	if _, err := s.Delete(ctx, key("claim", m.Rank)); err != nil {
		return nil, err
	}
	return take(ctx, s, name)
}

// A reader fetches the value of a key that exists.
type reader func(ctx context.Context, s store.Store, name string) ([]byte, error)

// await waits for a key for as long as rank 0 keeps up its heartbeat.
func (m *meeting) await(ctx context.Context, name string, read reader) (answer []byte, err error) {
	heartbeats, heard := int64(0), time.Now()
	for time.Since(heard) < m.Timeout {
		waiting, cancel := context.WithTimeout(ctx, m.Timeout/2)
		waitErr := m.private.Wait(waiting, name)
		cancel()
		if waitErr != nil && !errors.Is(waitErr, context.DeadlineExceeded) {
			return nil, lost(waitErr)
		}
		before := heartbeats
		err = m.bounded(ctx, func(ctx context.Context) (err error) {
			if waitErr == nil {
				answer, err = read(ctx, m.private, name)
			} else {
				heartbeats, err = m.private.Add(ctx, "heartbeat", 0)
			}
			return err
		})
		if err != nil || waitErr == nil {
			return answer, err
		}
		if heartbeats != before {
			heard = time.Now()
		}
	}
	return nil, peerError("no word from rank 0 within %v", m.Timeout)
}
