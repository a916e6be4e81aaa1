package watch

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lockstep-sched/lockstep/internal/format/record"
)

// These bound what --record keeps, however long the job runs and however often it restarts.
const (
	keptSegments = 4  // of each process: the latest, or those up to a little after the first fault
	keptStarts   = 4  // processes that have ended are kept up to so many times the most that ran at once,
	keptAtLeast  = 16 // or up to this many
)

// A keeper copies records into the user's directory. Recorders never write there themselves, since it may be a
// network's file system, which could stall them.
type keeper struct {
	dir, host string
	running   map[string]*kept
	ended     []*kept
	most      int
	pinned    bool
	failure   error // the first
}

// kept is the files of one process.
type kept struct {
	stem     string
	file     *os.File // nil if no more is kept
	paths    []string
	segments int
	limit    int // of segments, if it ran when the first fault was found
}

func (k *keeper) take(c chunk) {
	p := k.running[c.Process]
	if p == nil {
		p = &kept{stem: k.host + "-" + c.Process}
		if w, ok := record.WorldIn(c.Data); ok {
			p.stem = fmt.Sprintf("rank%d.%s", w.Rank, p.stem)
		}
		k.running[c.Process] = p
		k.most = max(k.most, len(k.running))
	}
	if c.Starts {
		k.note(p, k.startSegment(p))
	}
	if p.file != nil {
		_, err := p.file.Write(c.Data)
		k.note(p, err)
	}
	if c.Ends {
		k.note(p, p.close())
		delete(k.running, c.Process)
		k.retire(p)
	}
}

// note ends a file that could not be written. A reader then finds it cut off.
func (k *keeper) note(p *kept, err error) {
	if err != nil {
		_ = p.close()
		if k.failure == nil {
			k.failure = err
		}
	}
}

func (k *keeper) startSegment(p *kept) (err error) {
	if err := p.close(); err != nil || p.limit > 0 && p.segments >= p.limit {
		return err
	}
	for p.limit == 0 && len(p.paths) >= keptSegments {
		_ = os.Remove(p.paths[0])
		p.paths = p.paths[1:]
	}
	path := filepath.Join(k.dir, fmt.Sprintf("%s.%d.rec", p.stem, p.segments))
	p.segments++
	if p.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	p.paths = append(p.paths, path)
	_, err = p.file.Write(record.Header())
	return err
}

func (p *kept) close() (err error) {
	if p.file != nil {
		err, p.file = p.file.Close(), nil
	}
	return err
}

func (k *keeper) retire(p *kept) {
	if p.limit == 0 {
		k.ended = append(k.ended, p)
	}
	for len(k.ended) > max(keptStarts*k.most, keptAtLeast) {
		for _, path := range k.ended[0].paths {
			_ = os.Remove(path)
		}
		k.ended = k.ended[1:]
	}
}

// pin keeps what shows the first fault for good.
func (k *keeper) pin() {
	if k.pinned {
		return
	}
	for _, p := range k.running {
		p.limit = p.segments + 1
	}
	k.pinned, k.ended = true, nil
}

func (k *keeper) close() {
	for _, p := range k.running {
		k.note(p, p.close())
	}
}
