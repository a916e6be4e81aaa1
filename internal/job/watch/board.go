package watch

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/storeurl"
)

// A board is what the watchers of one run share.
type board interface {
	// claim sets a key unless it is set, and reports whether it holds this value.
	claim(ctx context.Context, key, value string) (bool, error)
	put(ctx context.Context, key string, value []byte) error
	// get returns nil for a key that is not set.
	get(ctx context.Context, key string) ([]byte, error)
	// mail sends a letter to the leader of a term, which collects it once. Letters may come in any order.
	mail(ctx context.Context, term int, letter []byte) error
	collect(ctx context.Context, term int, take func(letter []byte)) error
	close()
}

// boardAt returns a way to open the board in a store or, without one, in a directory. It refuses a URL that is wrong
// at once. The store need not be up yet, since it may be the job's own.
func boardAt(url, dir string) (open func(ctx context.Context, run string) (board, error), err error) {
	if strings.HasPrefix(url, "file:") {
		return nil, errors.New("a file store only grows; let watchers share a --record directory instead")
	}
	if url == "" {
		return func(_ context.Context, run string) (board, error) {
			b := dirBoard(filepath.Join(dir, ".watchers", nameOf(run)))
			return b, os.MkdirAll(string(b), 0o700)
		}, nil
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if s, err := storeurl.Open(ended, url); err == nil {
		_ = s.Close()
	} else if !errors.Is(err, context.Canceled) {
		return nil, err
	}
	return func(ctx context.Context, run string) (board, error) {
		s, err := storeurl.Open(ctx, url)
		if err != nil {
			return nil, err
		}
		return &storeBoard{Store: store.WithPrefix(s, "lockstep/watch/"+nameOf(run))}, nil
	}, nil
}

// nameOf keeps apart the runs that share a board. Jobs of a cluster often have the same port.
func nameOf(run string) string {
	sum := sha256.Sum256([]byte(run + "\x00" + os.Getenv("SLURM_JOB_ID")))
	return fmt.Sprintf("%x", sum[:8])
}

// A dirBoard is a directory that the machines share. Each file appears whole, by a rename or a link.
type dirBoard string

func (b dirBoard) stage(value []byte) (string, error) {
	path := filepath.Join(string(b), "."+rand.Text())
	err := os.WriteFile(path, value, 0o600)
	if err != nil {
		_ = os.Remove(path)
	}
	return path, err
}

func (b dirBoard) claim(ctx context.Context, key, value string) (bool, error) {
	staged, err := b.stage([]byte(value))
	if err != nil {
		return false, err
	}
	defer os.Remove(staged)
	if err := os.Link(staged, filepath.Join(string(b), key)); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	holder, err := b.get(ctx, key)
	return string(holder) == value, err
}

func (b dirBoard) put(_ context.Context, key string, value []byte) error {
	staged, err := b.stage(value)
	if err != nil {
		return err
	}
	return os.Rename(staged, filepath.Join(string(b), key))
}

func (b dirBoard) get(_ context.Context, key string) ([]byte, error) {
	// NFS answers for a name from its cache, until its directory is opened again.
	if dir, err := os.Open(string(b)); err == nil {
		_ = dir.Close()
	}
	value, err := os.ReadFile(filepath.Join(string(b), key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

func (b dirBoard) mail(ctx context.Context, term int, letter []byte) error {
	return b.put(ctx, fmt.Sprintf("mail-%d-%s", term, rand.Text()), letter)
}

func (b dirBoard) collect(_ context.Context, term int, take func([]byte)) error {
	entries, err := os.ReadDir(string(b))
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "mail-") {
			continue
		}
		path := filepath.Join(string(b), e.Name())
		if strings.HasPrefix(e.Name(), fmt.Sprintf("mail-%d-", term)) { // others are to leaders that have died
			letter, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			take(letter)
		}
		_ = os.Remove(path)
	}
	return err
}

func (dirBoard) close() {}

// A storeBoard numbers its letters with a counter.
type storeBoard struct {
	store.Store
	counted int64
	awaited []awaited // a sender takes its number before it sets its letter, and may die in between
}

type awaited struct {
	key   string
	since time.Time
}

func (b *storeBoard) claim(ctx context.Context, key, value string) (bool, error) {
	holder, err := b.CompareAndSet(ctx, key, nil, []byte(value))
	return string(holder) == value, err
}

func (b *storeBoard) put(ctx context.Context, key string, value []byte) error {
	return b.Set(ctx, key, value)
}

func (b *storeBoard) get(ctx context.Context, key string) ([]byte, error) {
	if set, err := b.Check(ctx, key); !set {
		return nil, err
	}
	return b.Get(ctx, key)
}

func (b *storeBoard) mail(ctx context.Context, term int, letter []byte) error {
	n, err := b.Add(ctx, fmt.Sprint("mail-", term), 1)
	if err != nil {
		return err
	}
	return b.Set(ctx, fmt.Sprintf("mail-%d-%d", term, n), letter)
}

func (b *storeBoard) collect(ctx context.Context, term int, take func([]byte)) error {
	count, err := b.Add(ctx, fmt.Sprint("mail-", term), 0)
	const most = 1 << 16 // at a time
	for ; b.counted < count && len(b.awaited) < most; b.counted++ {
		b.awaited = append(b.awaited, awaited{fmt.Sprintf("mail-%d-%d", term, b.counted+1), time.Now()})
	}
	b.awaited = slices.DeleteFunc(b.awaited, func(a awaited) bool {
		var letter []byte
		if err == nil {
			letter, err = b.get(ctx, a.key)
		}
		if letter == nil {
			return err == nil && time.Since(a.since) > silence
		}
		take(letter)
		_, err = b.Delete(ctx, a.key)
		return true
	})
	return err
}

func (b *storeBoard) close() { _ = b.Close() }
