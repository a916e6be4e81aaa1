package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep-sched/lockstep/store"
)

func TestTornRecordLosesNoOther(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "store")
	s := must(store.OpenFile(ctx, path, 0))
	ok(t, s.Set(ctx, "kept", []byte("1")))
	whole := len(must(os.ReadFile(path)))
	ok(t, s.Set(ctx, "torn", []byte("longer than the records that will follow it")))
	data := must(os.ReadFile(path))
	for cut := whole; cut < len(data); cut++ {
		ok(t, os.WriteFile(path, data[:cut], 0o600))
		a, b := must(store.OpenFile(ctx, path, 0)), must(store.OpenFile(ctx, path, 0))
		equal(t, must(a.Add(ctx, "kept", 1)), 2)
		equal(t, must(b.Add(ctx, "kept", 1)), 3)
		equal(t, must(b.NumKeys(ctx)), 1)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	const first = "\x09\x00\x00\x00refcount/\x01\x00\x00\x001"
	for _, text := range []string{
		"hi", "notes\nof some length\n", first + "\x02\x00\x00\x00/k\xff\xff\xff\x7f" + first,
	} {
		path := filepath.Join(t.TempDir(), "file")
		ok(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := store.OpenFile(t.Context(), path, 1)
		equal(t, err != nil, true)
		equal(t, string(must(os.ReadFile(path))), text)
	}
}

func TestLastHandleRemovesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	for _, gone := range []bool{false, true} {
		ok(t, must(store.OpenFile(t.Context(), path, 2)).Close())
		_, err := os.Stat(path)
		equal(t, os.IsNotExist(err), gone)
	}
}
