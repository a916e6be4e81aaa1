package meet

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/lockstep-sched/lockstep/store"
)

const chunk = store.MaxValueSize / 2

// put stores a value of any size. The key itself comes last, and holds the
// number of earlier chunks and the rest of the value.
func put(ctx context.Context, s store.Store, name string, value []byte) error {
	n := 0
	for ; len(value) > chunk; n, value = n+1, value[chunk:] {
		if err := s.Set(ctx, key(name, n), value[:chunk]); err != nil {
			return err
		}
	}
	return s.Set(ctx, name, append(binary.AppendUvarint(nil, uint64(n)), value...))
}

// take returns what put stored, and deletes it.
func take(ctx context.Context, s store.Store, name string) ([]byte, error) {
	pop := func(name string) ([]byte, error) {
		value, err := s.Get(ctx, name)
		if err == nil {
			_, err = s.Delete(ctx, name)
		}
		return value, err
	}
	last, err := pop(name)
	if err != nil {
		return nil, err
	}
	n, width := binary.Uvarint(last)
	if width <= 0 || n > 2*MaxBytes/chunk {
		return nil, fmt.Errorf("key %s holds no message of lockstep's", name)
	}
	var value []byte
	for i := range int(n) {
		part, err := pop(key(name, i))
		if err != nil {
			return nil, err
		}
		value = append(value, part...)
	}
	return append(value, last[width:]...), nil
}
