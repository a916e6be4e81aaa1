// Package kvstore holds a model's variables: named tensors whose rows are pulled
// and pushed by ID, with optimizers as push handlers. It follows DGL's standalone
// client, and keeps every part of every tensor in this process.
package kvstore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/tensor"
)

// ErrNotFound is wrapped by the error for a name that the store lacks.
var ErrNotFound = errors.New("no such tensor")

// A Store is safe for concurrent use. Pulls run together; a push runs alone, so
// nobody sees part of one. A call that is refused has changed nothing.
//
// Large pulls and pushes use up to GOMAXPROCS threads, with the same result on any number.
type Store struct {
	mu       sync.RWMutex
	entries  map[string]entry
	policies map[string]*Policy
}

type entry struct {
	data   *tensor.Tensor
	policy *Policy
	push   PushHandler
	pull   PullHandler
	// needsHandler marks a tensor that was saved with a push handler, and has been
	// given none since it was loaded.
	needsHandler bool
	// stateOf names the tensor whose optimizer keeps its state in this one.
	stateOf string
}

// Meta describes a tensor.
type Meta struct {
	DType  tensor.DType
	Shape  tensor.Shape
	Policy *Policy // nil if the tensor is not partitioned
}

// New returns an empty store.
func New() *Store {
	return &Store{entries: make(map[string]entry), policies: make(map[string]*Policy)}
}

func fail(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kvstore: %s %q: %w", verb, name, err)
}

// Add stores t without copying it, so the caller must leave it alone while others
// use the store. It replaces any tensor of that name, and keeps the handlers.
// The policy may be nil; otherwise it must cover exactly t's rows.
func (s *Store) Add(name string, t *tensor.Tensor, policy *Policy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(name, t, policy); err != nil {
		return fail("add", name, err)
	}
	s.put(name, t, policy)
	return nil
}

// Init adds a new tensor of zeros, after passing it to fill if that is not nil.
func (s *Store) Init(
	name string, dtype tensor.DType, shape tensor.Shape, policy *Policy, fill func(*tensor.Tensor) error,
) error {
	t, err := tensor.New(dtype, shape)
	if err == nil && fill != nil {
		err = fill(t)
	}
	if err != nil {
		return fail("initialize", name, err)
	}
	return s.Add(name, t, policy)
}

func (s *Store) admit(name string, t *tensor.Tensor, policy *Policy) error {
	switch {
	case name == "" || name == metadataKey || !utf8.ValidString(name):
		return fmt.Errorf("a name must be UTF-8, and neither empty nor %q", metadataKey)
	case t == nil || t.DType() == "":
		return errors.New("no tensor given")
	case policy == nil:
		return nil
	case len(policy.ends) == 0:
		return errors.New("the policy was not made by NewPolicy")
	case len(t.Shape()) == 0 || t.Shape()[0] != policy.Rows():
		return fmt.Errorf("policy %q covers %d rows, but the tensor is %s", policy.name, policy.Rows(), t)
	}
	if old := s.policies[policy.name]; old != nil && !slices.Equal(old.ends, policy.ends) {
		return fmt.Errorf("policy %q is already recorded with other parts", policy.name)
	}
	return nil
}

func (s *Store) put(name string, t *tensor.Tensor, policy *Policy) {
	if policy != nil && s.policies[policy.name] == nil {
		s.policies[policy.name] = policy
	}
	e := s.entries[name]
	e.data, e.policy = t, policy
	s.entries[name] = e
}

// with calls f on a tensor's entry, under lock.
func (s *Store) with(lock sync.Locker, verb, name string, f func(entry) error) error {
	lock.Lock()
	defer lock.Unlock()
	e, ok := s.entries[name]
	if !ok {
		return fail(verb, name, ErrNotFound)
	}
	return fail(verb, name, f(e))
}

// Delete removes a tensor and its handlers. Its policy stays recorded.
func (s *Store) Delete(name string) error {
	return s.with(&s.mu, "delete", name, func(entry) error {
		delete(s.entries, name)
		return nil
	})
}

// Names returns the tensors' names, sorted.
func (s *Store) Names() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.entries))
}

// Meta describes the named tensor.
func (s *Store) Meta(name string) (meta Meta, err error) {
	err = s.with(s.mu.RLocker(), "describe", name, func(e entry) error {
		meta = Meta{e.data.DType(), slices.Clone(e.data.Shape()), e.policy}
		return nil
	})
	return meta, err
}

// Policies returns, by name, every policy that a tensor has been added with.
func (s *Store) Policies() map[string]*Policy {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.policies)
}

// SetPushHandler makes h apply the pushes to a tensor. Nil restores [Overwrite].
func (s *Store) SetPushHandler(name string, h PushHandler) error {
	return s.with(&s.mu, "set the push handler of", name, func(e entry) error {
		e.push, e.needsHandler = h, false
		s.entries[name] = e
		return nil
	})
}

// SetPullHandler makes h answer the pulls from a tensor. Nil restores [Gather].
func (s *Store) SetPullHandler(name string, h PullHandler) error {
	return s.with(&s.mu, "set the pull handler of", name, func(e entry) error {
		e.pull = h
		s.entries[name] = e
		return nil
	})
}

// Push applies row i of rows to row ids[i] of the named tensor. By default it
// overwrites, and the last of a repeated ID wins.
func (s *Store) Push(name string, ids []int64, rows *tensor.Tensor) error {
	return s.with(&s.mu, "push to", name, func(e entry) error {
		if e.needsHandler {
			return errors.New("it was saved with a push handler, which a file cannot hold: " +
				"call SetPushHandler again, with nil if pushes should now overwrite")
		}
		if overlap(e.data, rows) {
			rows = rows.Clone() // or a row could be read after it was written
		}
		if e.push == nil {
			return scatter(e.data, ids, rows)
		}
		if err := checkRows(e.data, ids, rows); err != nil {
			return err
		}
		return e.push(Data{s, true}, name, ids, rows)
	})
}

// Pull returns a copy of the rows with the given IDs, in their order.
func (s *Store) Pull(name string, ids []int64) (rows *tensor.Tensor, err error) {
	err = s.with(s.mu.RLocker(), "pull from", name, func(e entry) (err error) {
		if e.pull == nil {
			e.pull = Gather
		} else if err := checkIDs(e.data, ids); err != nil {
			return err
		}
		rows, err = e.pull(Data{s, false}, name, ids)
		return err
	})
	return rows, err
}

// PullInto is Pull into a tensor that the caller already has.
func (s *Store) PullInto(name string, ids []int64, rows *tensor.Tensor) error {
	return s.with(s.mu.RLocker(), "pull from", name, func(e entry) error {
		if overlap(e.data, rows) {
			return errors.New("the rows would be written over the tensor itself")
		}
		if e.pull == nil {
			return gather(e.data, ids, rows)
		}
		if err := checkIDs(e.data, ids); err != nil {
			return err
		}
		got, err := e.pull(Data{s, false}, name, ids)
		if err != nil {
			return err
		}
		if got == nil || rows == nil || !alike(got, rows) {
			return fmt.Errorf("the handler gave %v, which does not fit %v", got, rows)
		}
		copy(rows.Bytes(), got.Bytes())
		return nil
	})
}
