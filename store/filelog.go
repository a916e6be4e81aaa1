package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// A FileStore file is a log of records, each a key and a value with 32-bit
// little-endian lengths. The last record of a key wins.
const (
	keyOpen    = "refcount/" // handles that are open; always the first record
	keyClosed  = "cleanup/"  // handles that have been closed
	deleteMark = "-"         // before a key, deletes it
)

// A fileLog follows such a file. It opens the file anew for each operation, as
// PyTorch does, which is also when a network file system revalidates its cache.
type fileLog struct {
	path   string
	values map[string][]byte
	end    int64       // of the last whole record read
	info   fs.FileInfo // nil until the first open has succeeded

	file *os.File // between open and close
	torn bool     // part of a record follows end
}

// open locks the file and reads the records added since the last time.
func (l *fileLog) open(ctx context.Context, write bool) error {
	flag := os.O_RDONLY
	if write {
		flag = os.O_RDWR
	}
	first := l.info == nil
	if first {
		flag |= os.O_CREATE
		if info, err := os.Stat(l.path); err == nil && !info.Mode().IsRegular() {
			return errors.New("not a regular file")
		}
	}
	for {
		f, err := os.OpenFile(l.path, flag, 0o644)
		if err != nil {
			return err
		}
		l.file = f
		err = contract.Poll(ctx, filePoll, func() (bool, error) { return tryLock(f, write) })
		if err != nil {
			return errors.Join(fmt.Errorf("lock: %w", err), f.Close())
		}
		if first && !l.stillNamed() {
			_ = l.close() // the last job removed it while we waited for the lock
			continue
		}
		if err := l.catchUp(); err != nil {
			return errors.Join(err, l.close())
		}
		return nil
	}
}

func (l *fileLog) stillNamed() bool {
	held, err := l.file.Stat()
	if err != nil {
		return true // for catchUp to report
	}
	named, err := os.Stat(l.path)
	return err == nil && os.SameFile(held, named)
}

// close unlocks first, since a child process being forked shares the descriptor.
func (l *fileLog) close() error {
	f := l.file
	l.file = nil
	if f == nil {
		return nil
	}
	return errors.Join(unlock(f), f.Close())
}

// remove deletes the file under its lock, except where an open file cannot be.
func (l *fileLog) remove() error {
	if os.Remove(l.path) == nil {
		return nil
	}
	return errors.Join(l.close(), os.Remove(l.path))
}

func (l *fileLog) catchUp() error {
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	if l.info == nil {
		l.values = make(map[string][]byte)
	} else if !os.SameFile(info, l.info) || info.Size() < l.end {
		return errors.New("the file was replaced or cut short while in use")
	}
	l.info = info
	// Reading in growing pieces refuses a huge file of another kind at once.
	for piece := int64(64 << 10); l.end < info.Size(); {
		data := make([]byte, min(piece, info.Size()-l.end))
		if _, err := l.file.ReadAt(data, l.end); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		last := l.end+int64(len(data)) == info.Size()
		start := l.end
		if err := l.replay(data, last); err != nil {
			return err
		}
		if last {
			break
		}
		if l.end == start {
			piece *= 4
		}
	}
	l.torn = l.end < info.Size()
	return nil
}

// replay applies the whole records in data, which starts at l.end. What follows
// them in the last piece will be overwritten, so it must look like a torn record:
// a file of another kind, or one damaged in the middle, is refused.
func (l *fileLog) replay(data []byte, last bool) error {
	if l.end == 0 {
		head := appendField(nil, []byte(keyOpen))
		if n := min(len(head), len(data)); !bytes.Equal(data[:n], head[:n]) {
			return errors.New("not a FileStore file")
		}
	}
	for len(data) > 0 {
		key, rest, keySize := cutField(data)
		value, rest, valueSize := cutField(rest)
		// A power cut can leave the end of a file zeroed.
		if keySize == 0 && len(bytes.TrimLeft(data, "\x00")) == 0 {
			return nil
		}
		if keySize == 0 || keySize > 1<<20 || key != nil && !knownKey(string(key)) ||
			last && value == nil && valueSize > MaxValueSize {
			return fmt.Errorf("the record at byte %d is damaged", l.end)
		}
		if value == nil {
			return nil
		}
		l.apply(string(key), value)
		l.end += int64(len(data) - len(rest))
		data = rest
	}
	return nil
}

func knownKey(key string) bool {
	return key == keyOpen || key == keyClosed || strings.HasPrefix(strings.TrimPrefix(key, deleteMark), userPrefix)
}

// cutField returns a nil field if data ends within it, and a size of -1 if
// within its length.
func cutField(data []byte) (field, rest []byte, size int64) {
	if len(data) < 4 {
		return nil, nil, -1
	}
	size = int64(binary.LittleEndian.Uint32(data))
	if size > int64(len(data)-4) {
		return nil, nil, size
	}
	return data[4 : 4+size], data[4+size:], size
}

func appendField(b, field []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(field))), field...)
}

func (l *fileLog) apply(key string, value []byte) {
	if key, ok := strings.CutPrefix(key, deleteMark); ok {
		delete(l.values, key)
	} else {
		l.values[key] = clone(value)
	}
}

// append writes a record. Writers hold the lock until their record is whole, so
// a torn one is a dead writer's, and is dropped.
func (l *fileLog) append(key string, value []byte) error {
	if l.torn {
		if err := l.file.Truncate(l.end); err != nil {
			return err
		}
		l.torn = false
	}
	record := appendField(appendField(nil, []byte(key)), value)
	if _, err := l.file.WriteAt(record, l.end); err != nil {
		return errors.Join(err, l.file.Truncate(l.end))
	}
	l.end += int64(len(record))
	l.apply(key, value)
	return nil
}
