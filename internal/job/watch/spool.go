package watch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/sys/proctree"
)

// A spool is the directory in which this machine's recorders write. Each process has a file ID.alive, which it keeps
// locked, and its segments ID.0.rec, ID.1.rec and so on. The spool deletes a segment once it has been read.
type spool struct {
	dir, watcher string
	// askAfter is how long a process may be silent before it is asked for its stack.
	askAfter time.Duration
	tails    map[string]*tail
	order    []*tail // those of processes that have not gone
	buffer   []byte
}

// A chunk is some whole records of one process.
type chunk struct {
	Process string
	Data    []byte
	Starts  bool // a segment
	Ends    bool // the process has gone
}

// A tail follows one process.
type tail struct {
	id, stem    string
	alive, file *os.File
	segment     int
	offset      int64
	heard       time.Time
	stacks      stackRequest
	gone        bool
}

// mostAtOnce bounds what is read from one process before the others get their turn.
const mostAtOnce = 256 << 10

func timeOf(t time.Time) live.Time { return live.Time(t.UnixNano()) }

// poll passes on what is new, and reports whether there is more. A chunk's data is only valid during the call.
func (s *spool) poll(now time.Time, take func(chunk)) (more bool) {
	s.discover(now)
	running := s.order[:0]
	for _, t := range s.order {
		more = s.follow(t, now, take) || more
		if !t.gone {
			running = append(running, t)
		}
	}
	s.order = running
	return more
}

func (s *spool) discover(now time.Time) {
	dir, err := os.Open(s.dir)
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		// By the time that a process has a segment, it holds its lock.
		id, rest, _ := strings.Cut(name, ".")
		if s.tails[id] != nil || !strings.HasSuffix(rest, ".rec") {
			continue
		}
		t := &tail{id: id, stem: filepath.Join(s.dir, id), heard: now}
		if t.alive, err = os.OpenFile(t.stem+".alive", os.O_RDWR, 0); err == nil {
			s.tails[id], s.order = t, append(s.order, t)
		}
	}
}

func (t *tail) path() string { return fmt.Sprintf("%s.%d.rec", t.stem, t.segment) }

func (s *spool) follow(t *tail, now time.Time, take func(chunk)) (more bool) {
	got, more := s.read(t, take)
	if got {
		t.heard = now
		return more
	}
	if _, held := proctree.Holder(t.alive); held {
		if stand := t.stacks.poll(t, now, s.askAfter); stand != nil {
			take(chunk{Process: t.id, Data: stand})
		}
		return false
	}
	if got, _ := s.read(t, take); got { // its last words
		return true
	}
	if t.offset != 0 || t.segment > 0 {
		gone := record.Append(nil, record.Gone, record.GoneFields{Time: timeOf(now)})
		take(chunk{Process: t.id, Data: gone, Ends: true})
	}
	t.close()
	left, _ := filepath.Glob(filepath.Join(s.dir, t.id+".*"))
	for _, path := range left {
		_ = os.Remove(path)
	}
	delete(s.tails, t.id)
	t.gone = true
	return false
}

// lost stands for a segment that is not read, nor any after it.
const lost = -1

// read takes what has been written of the current segment.
func (s *spool) read(t *tail, take func(chunk)) (got, more bool) {
	if t.offset == lost {
		return false, false
	}
	data, more, err := s.fetch(t)
	if err != nil {
		note := record.NoteFields{Kind: record.Stopped, Text: "the watcher could not follow them: " + err.Error()}
		take(chunk{Process: t.id, Data: record.Append(nil, record.Note, note)})
		t.offset = lost
		return true, false
	}
	size, last, count := 0, record.Type(0), 0
	for kind, r := range record.All(data) {
		size, last, count = size+len(r), kind, count+1
	}
	c := chunk{Process: t.id, Data: data[:size], Starts: t.offset == 0}
	if count == 0 || c.Starts && count == 1 { // what follows a segment's beginning says which rank it is of
		return false, false
	}
	if c.Starts {
		c.Data = append(record.Append(nil, record.Watcher, record.WatcherFields{ID: s.watcher}), c.Data...)
	}
	take(c)
	t.offset += int64(size)
	if last == record.More {
		_ = t.file.Close()
		_ = os.Remove(t.path())
		t.file, t.segment, t.offset, more = nil, t.segment+1, 0, true
	}
	return true, more
}

// fetch reads no further than the header says, since a record past that may be half written.
func (s *spool) fetch(t *tail) (data []byte, more bool, err error) {
	if t.file == nil {
		if t.file, err = os.Open(t.path()); err != nil {
			return nil, false, err
		}
	}
	var header [record.HeaderSize]byte
	if _, err := t.file.ReadAt(header[:], 0); err != nil {
		return nil, false, nil // it is being made
	}
	start := int64(record.HeaderSize) + t.offset
	unread := record.Length(header[:]) - start
	for size := min(unread, mostAtOnce); size > 0; size = min(unread, 4*size) {
		if int64(cap(s.buffer)) < size {
			s.buffer = make([]byte, size)
		}
		n, err := t.file.ReadAt(s.buffer[:size], start)
		if err != nil && err != io.EOF {
			return nil, false, err
		}
		if data = s.buffer[:n]; size == unread || int64(n) < size || record.HoldsOne(data) {
			return data, size < unread && int64(n) == size, nil
		}
	}
	return nil, false, nil
}

func (t *tail) close() {
	_ = t.alive.Close()
	if t.file != nil {
		_ = t.file.Close()
	}
}

// tell adds a note to the records of every process.
func (s *spool) tell(note record.NoteFields, take func(chunk)) {
	for _, t := range s.order {
		if t.offset > 0 {
			take(chunk{Process: t.id, Data: record.Append(nil, record.Note, note)})
		}
	}
}

// signal signals a process, if it is one of this machine's and has not ended.
func (s *spool) signal(id string, sig syscall.Signal) {
	if t := s.tails[id]; t != nil {
		if pid, held := proctree.Holder(t.alive); held && pid > 0 {
			if p, err := os.FindProcess(pid); err == nil {
				_ = p.Signal(sig)
				_ = p.Release()
			}
		}
	}
}
