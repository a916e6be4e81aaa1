// Package meet lets the processes of a job decide something together: each puts
// a message in a store, rank 0 reads them all, and each gets an answer.
//
// A store may outlive a job, so no key is used twice. Rank 0 gives each meeting
// a random name, and a meeting that is over points to the next.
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

// A Party is one process's place among those that meet.
type Party struct {
	Store      store.Store
	Rank, Size int
	// Timeout is how long a rank may take to come.
	Timeout time.Duration
}

// LeastPatience is the least time that a store gets to answer. A short timeout,
// chosen to see a hang soon, must not make a busy store look lost.
const LeastPatience = 5 * time.Second

// Patience is how long the store may take to answer.
func (p Party) Patience() time.Duration { return max(p.Timeout, LeastPatience) }

// A Decider turns the ranks' messages into their answers. It runs on rank 0.
type Decider func(messages [][]byte) ([][]byte, error)

// Every message and answer starts with one of these.
const (
	content byte = iota
	failure      // an error, from encodeFailure
	absence      // the text of an error that wraps ErrPeer
	moved        // the meeting's leader has been replaced
)

// Meet gives rank 0 a message and returns its answer, with a part of the store
// that only those who met know of. If own is not nil, this rank has no message,
// and all fail with that error. Ranks must hold their meetings in one order.
func (p Party) Meet(ctx context.Context, topic string, message []byte, own error, decide Decider) ([]byte, store.Store, error) {
	switch {
	case p.Store == nil:
		return nil, nil, errors.New("the ranks have no store to meet in")
	case p.Rank < 0 || p.Rank >= p.Size:
		return nil, nil, fmt.Errorf("there is no rank %d among %d", p.Rank, p.Size)
	}
	m := &meeting{Party: p, topic: store.WithPrefix(p.Store, "lockstep/"+topic)}
	header := binary.BigEndian.AppendUint32([]byte{content}, uint32(p.Size))
	if own != nil {
		header[0], message = failure, encodeFailure(own)
	}
	var answer []byte
	var err error
	if message = append(header, message...); p.Rank == 0 {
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
	return answer, m.room, err
}

// CheckSame is a meeting that fails unless all the ranks bring the same value. It
// returns the part of the store that only they know of.
func (p Party) CheckSame(ctx context.Context, topic, what string, value any) (store.Store, error) {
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
	Party
	topic, room store.Store
}

func key(kind string, rank int) string { return fmt.Sprint(kind, "/", rank) }

func peerError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrPeer, fmt.Sprintf(format, args...))
}

func lost(err error) error { return peerError("lost the store: %v", err) }

// bounded gives a few calls to the store their deadline.
func (m *meeting) bounded(ctx context.Context, calls func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, m.Patience())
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
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go m.beat(beating)
	unrivalled, contest := context.WithCancelCause(ctx)
	defer contest(nil)
	go m.watch(unrivalled, contest)

	messages, receipts := make([][]byte, m.Size), make([][sha256.Size]byte, m.Size)
	messages[0] = own
	var answers [][]byte
	verdict := m.gather(unrivalled, messages)
	for rank := 0; rank < m.Size && verdict == nil; rank++ {
		receipts[rank] = sha256.Sum256(messages[rank])
		messages[rank], verdict = m.unwrap(rank, messages[rank])
	}
	if verdict == nil {
		answers, verdict = decide(messages)
	}
	// The others should hear even of an interrupt, but not at any price.
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		verdict = peerError("rank 0 stopped: %v", context.Cause(ctx))
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
	} else if unrivalled.Err() != nil {
		verdict = context.Cause(unrivalled)
	}
	err := m.bounded(ctx, m.end)
	for rank := 1; rank < m.Size && err == nil; rank++ {
		var answer []byte
		switch {
		case errors.Is(verdict, ErrPeer):
			answer = append([]byte{absence}, verdict.Error()[len(ErrPeer.Error()+": "):]...)
		case verdict != nil:
			answer = append([]byte{failure}, encodeFailure(verdict)...)
		default:
			answer = append(append([]byte{content}, receipts[rank][:]...), answers[rank]...)
		}
		err = m.bounded(ctx, func(ctx context.Context) error { return put(ctx, m.room, key("answer", rank), answer) })
	}
	if verdict != nil {
		return nil, verdict
	}
	return answers[0], err
}

// end sends those who come from now on to the next meeting.
func (m *meeting) end(ctx context.Context) error { return m.room.Set(ctx, "over", nil) }

// beat shows that rank 0 is alive, since deciding may outlast any timeout.
func (m *meeting) beat(ctx context.Context) {
	ticker := time.NewTicker(max(m.Timeout/4, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_, _ = m.room.Add(ctx, "beat", 1) // the leader's own calls report a lost store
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
		err := m.room.Wait(waiting, name)
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return lost(err)
		}
		came := err == nil
		if err := m.bounded(ctx, func(ctx context.Context) (err error) {
			if !came {
				came, err = m.room.Check(ctx, name)
			}
			if came {
				messages[rank], err = take(ctx, m.room, name)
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
		return nil, fmt.Errorf("rank %d failed: %w", rank, decodeFailure(message[header:]))
	}
	return message[header:], nil
}

func (m *meeting) follow(ctx context.Context, message []byte) ([]byte, error) {
	from, pointer := m.topic, "latest"
	for {
		waiting, cancel := context.WithTimeout(ctx, m.Timeout)
		name, err := from.Get(waiting, pointer)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			return nil, peerError("rank 0 did not come within %v", m.Timeout)
		} else if err != nil {
			return nil, lost(err)
		}
		m.room = store.WithPrefix(m.topic, string(name))
		from, pointer = m.room, "next"
		var over, seated bool
		if err := m.bounded(ctx, func(ctx context.Context) (err error) {
			if over, err = m.room.Check(ctx, "over"); err != nil || over {
				return err
			}
			if seated, err = m.claim(ctx); err != nil || !seated {
				return err
			}
			return put(ctx, m.room, key("message", m.Rank), message)
		}); err != nil {
			return nil, err
		}
		if !over && !seated {
			if err := m.awaitTakeover(ctx); err != nil {
				return nil, err
			}
		}
		if !seated {
			continue
		}
		answer, err := m.await(ctx, key("answer", m.Rank), m.takeAnswer)
		receipt := sha256.Sum256(message)
		switch {
		case err != nil:
			return nil, err
		case len(answer) == 0:
			return nil, peerError("the answer of rank 0 is damaged")
		case answer[0] == failure:
			return nil, decodeFailure(answer[1:])
		case answer[0] == absence:
			return nil, peerError("%s", answer[1:])
		case answer[0] == moved:
		case !bytes.HasPrefix(answer[1:], receipt[:]):
			return nil, errRival(fmt.Sprint(m.Rank))
		default:
			return answer[1+len(receipt):], nil
		}
	}
}

// takeAnswer leaves nothing of this rank's in the store.
func (m *meeting) takeAnswer(ctx context.Context, s store.Store, name string) ([]byte, error) {
	if _, err := s.Delete(ctx, key("seat", m.Rank)); err != nil {
		return nil, err
	}
	return take(ctx, s, name)
}

// A reader fetches the value of a key that exists.
type reader func(ctx context.Context, s store.Store, name string) ([]byte, error)

// await waits for a key for as long as rank 0 shows signs of life.
func (m *meeting) await(ctx context.Context, name string, read reader) (answer []byte, err error) {
	beats, heard := int64(0), time.Now()
	for time.Since(heard) < m.Timeout {
		waiting, cancel := context.WithTimeout(ctx, m.Timeout/2)
		waitErr := m.room.Wait(waiting, name)
		if cancel(); waitErr != nil && !errors.Is(waitErr, context.DeadlineExceeded) {
			return nil, lost(waitErr)
		}
		before := beats
		err = m.bounded(ctx, func(ctx context.Context) (err error) {
			if waitErr == nil {
				answer, err = read(ctx, m.room, name)
			} else {
				beats, err = m.room.Add(ctx, "beat", 0)
			}
			return err
		})
		if err != nil || waitErr == nil {
			return answer, err
		}
		if beats != before {
			heard = time.Now()
		}
	}
	return nil, peerError("no word from rank 0 within %v", m.Timeout)
}
