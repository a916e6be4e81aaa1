package watch

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

// The watchers of a job share a board. The first to claim a term leads: the others mail it their records, and it
// posts a status with its orders and, in the end, the report. If it falls silent they elect another, for the ranks
// that start from then on. A board outlasts its job, so a term whose leader is done or silent is passed over.

type role uint8

const (
	undecided role = iota
	alone
	leading
	following
)

func (r role) judges() bool { return r == alone || r == leading }

const (
	// beat is the time between two posts of a leader, and between two letters of a follower.
	beat = 200 * time.Millisecond
	// silence is how long a watcher may go unheard before it is taken for dead.
	silence = 15 * time.Second
	// mostUnsent bounds the bytes of records that wait for the board, and mostInLetter those of one letter.
	mostUnsent   = 256 << 20
	mostInLetter = 4 << 20
)

// A status is what a leader posts.
type status struct {
	Host string
	Beat int
	// Followers is how many there are. The more, the less often each writes.
	Followers int
	Fault     bool
	Stop      bool     // end the job
	End       []string // processes
	Report    *schedule.Report
}

// A letter is what a follower mails. One without chunks shows that it is alive.
type letter struct {
	From    string
	Number  int
	Chunks  []chunk
	Goodbye bool
}

// A follower is what a leader knows of one.
type follower struct {
	heard     time.Time
	next      int
	early     map[int]letter // that came out of turn
	processes map[string]bool
	done      bool
}

// peers talks to the other watchers on a goroutine of its own, so that a slow board delays nothing else.
type peers struct {
	open     func(ctx context.Context, run string) (board, error)
	id, host string
	cancel   context.CancelFunc
	finished chan struct{}

	mu        sync.Mutex
	is        role
	status    status // to post, or as last read
	inbox     []chunk
	silent    []string // processes
	outbox    []chunk
	unsent    int
	goodbye   bool
	followers map[string]*follower
	doubts    []finding.Cause
}

func newPeers(storeURL, dir, id, host string) (*peers, error) {
	open, err := boardAt(storeURL, dir)
	return &peers{open: open, id: id, host: host, followers: map[string]*follower{}}, err
}

// join looks for the other watchers of a run. Jobs that share a board are thus kept apart.
func (p *peers) join(run string) {
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel, p.finished = cancel, make(chan struct{})
	go func() {
		defer close(p.finished)
		if err := p.run(ctx, run); err != nil && ctx.Err() == nil {
			p.locked(func() {
				p.cutOff(err.Error())
				p.is, p.followers = alone, nil
			})
		}
	}()
}

func (p *peers) cutOff(reason string) {
	p.doubts = append(p.doubts, finding.WatchersCutOff{Reason: reason})
}

func (p *peers) joining() bool { return p.cancel != nil }

func (p *peers) close() {
	if p.joining() {
		p.cancel()
	}
}

func (p *peers) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *peers) run(ctx context.Context, run string) error {
	opening, cancel := context.WithTimeout(ctx, silence)
	b, err := p.open(opening, run)
	cancel()
	if err != nil {
		return err
	}
	defer b.close()
	for term := 1; ctx.Err() == nil; term++ {
		won, err := b.claim(ctx, fmt.Sprint("leader-", term), p.id)
		if err != nil {
			return err
		}
		if won {
			return p.lead(ctx, b, term)
		}
		if over, err := p.follow(ctx, b, term); over || err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A patience lets a board fail for a while.
type patience struct{ worked time.Time }

// with runs one exchange. It returns an error only once none has worked for too long.
func (p *patience) with(ctx context.Context, exchange func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	err := exchange(ctx)
	if err == nil {
		p.worked = time.Now()
	} else if time.Since(p.worked) < silence {
		return nil
	}
	return err
}

func (p *peers) lead(ctx context.Context, b board, term int) error {
	p.locked(func() { p.is, p.status = leading, status{Host: p.host, Fault: p.status.Fault} })
	patient, posted := patience{time.Now()}, false
	for !posted && sleep(ctx, beat/2) {
		err := patient.with(ctx, func(ctx context.Context) error {
			var now status
			p.locked(func() {
				p.status.Beat, p.status.Followers = p.status.Beat+1, len(p.followers)
				now = p.status
			})
			data, _ := json.Marshal(now)
			if err := b.put(ctx, fmt.Sprint("status-", term), data); err != nil {
				return err
			}
			posted = now.Report != nil
			err := b.collect(ctx, term, p.sort)
			if err == nil {
				p.locked(p.dropSilent)
			}
			return err
		})
		if err != nil {
			p.locked(func() { p.dropAll() })
			return err
		}
	}
	return nil
}

// sort takes one letter. One that makes no sense is as good as lost, and its sender then seems to fall silent.
func (p *peers) sort(data []byte) {
	var l letter
	if gob.NewDecoder(bytes.NewReader(data)).Decode(&l) != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.followers[l.From]
	if f == nil {
		f = &follower{heard: time.Now(), early: map[int]letter{}, processes: map[string]bool{}}
		p.followers[l.From] = f
	}
	if f.done || l.Number < f.next {
		return
	}
	f.early[l.Number] = l
	for l, ok := f.early[f.next]; ok; l, ok = f.early[f.next] {
		delete(f.early, f.next)
		f.next, f.heard, f.done, p.inbox = f.next+1, time.Now(), l.Goodbye, append(p.inbox, l.Chunks...)
		for _, c := range l.Chunks {
			if f.processes[c.Process] = true; c.Ends {
				delete(f.processes, c.Process)
			}
		}
	}
}

func (p *peers) dropSilent() {
	for _, f := range p.followers {
		if time.Since(f.heard) > silence+pace(len(p.followers)) {
			p.drop(f)
		}
	}
}

func (p *peers) dropAll() {
	for _, f := range p.followers {
		p.drop(f)
	}
}

func (p *peers) drop(f *follower) {
	for process := range f.processes {
		p.silent = append(p.silent, process)
	}
	f.done, f.early, f.processes = true, nil, nil
}

// pace is the time between two letters of each of so many followers.
func pace(followers int) time.Duration { return max(beat, time.Duration(followers)*time.Millisecond) }

// follow reports whether the job is over. If not, the term has no leader, or no longer has.
func (p *peers) follow(ctx context.Context, b board, term int) (over bool, err error) {
	if later, err := b.get(ctx, fmt.Sprint("leader-", term+1)); later != nil || err != nil {
		return false, err
	}
	patient, heard, joined := patience{time.Now()}, time.Now(), false
	var last status
	var unsent []byte
	for number := 0; sleep(ctx, pace(last.Followers)/2); {
		err := patient.with(ctx, func(ctx context.Context) error {
			data, err := b.get(ctx, fmt.Sprint("status-", term))
			var now status
			if data != nil && json.Unmarshal(data, &now) == nil && now.Beat != last.Beat {
				joined = joined || last.Beat != 0 // it has been seen to live
				last, heard = now, time.Now()
			}
			if err != nil || !joined {
				return err
			}
			p.locked(func() { p.is, p.status = following, last })
			for more := last.Report == nil; more; number++ {
				if unsent == nil {
					unsent, more = p.write(number)
				}
				if err := b.mail(ctx, term, unsent); err != nil {
					return err
				}
				unsent = nil
			}
			return nil
		})
		switch {
		case err != nil:
			return true, err
		case last.Report != nil && (!joined || p.isLeaving()):
			return joined, nil
		case last.Report != nil, time.Since(heard) > silence, !joined && time.Since(heard) > silence/3:
			p.loseLeader(joined, last.Host)
			return false, nil
		}
	}
	return true, nil
}

func (p *peers) isLeaving() (leaving bool) {
	p.locked(func() { leaving = p.goodbye })
	return leaving
}

func (p *peers) loseLeader(joined bool, host string) {
	p.locked(func() {
		if joined {
			p.cutOff("the watcher on " + host + " ended before the job")
		}
		p.is, p.outbox, p.unsent, p.status.Report = undecided, nil, 0, nil
	})
}

// write returns the next letter, and whether another should follow at once.
func (p *peers) write(number int) (data []byte, more bool) {
	l := letter{From: p.id, Number: number}
	p.locked(func() {
		n, size := 0, 0
		for n < len(p.outbox) && (n == 0 || size+len(p.outbox[n].Data) <= mostInLetter) {
			n, size = n+1, size+len(p.outbox[n].Data)
		}
		l.Chunks, p.outbox, p.unsent = p.outbox[:n], p.outbox[n:], p.unsent-size
		more = len(p.outbox) > 0
		l.Goodbye = p.goodbye && !more
	})
	var buffer bytes.Buffer
	_ = gob.NewEncoder(&buffer).Encode(l)
	return buffer.Bytes(), more
}

// The rest is for the watcher's own goroutine.

func (p *peers) role() (r role) {
	p.locked(func() { r = p.is })
	return r
}

func (p *peers) send(chunks []chunk) {
	p.locked(func() {
		for _, c := range chunks {
			p.outbox, p.unsent = append(p.outbox, c), p.unsent+len(c.Data)
		}
		if p.unsent > mostUnsent { // the leader will find this watcher silent
			p.cutOff("the records could not be sent as fast as they came")
			p.is, p.outbox = alone, nil
			p.cancel()
		}
	})
}

func (p *peers) heard() (s status) {
	p.locked(func() { s = p.status })
	return s
}

func (p *peers) receive() (chunks []chunk, silent []string) {
	p.locked(func() { chunks, silent, p.inbox, p.silent = p.inbox, p.silent, nil, nil })
	return chunks, silent
}

func (p *peers) order(orders status) {
	p.locked(func() {
		p.status.Fault, p.status.Stop = p.status.Fault || orders.Fault, orders.Stop
		if orders.End != nil {
			p.status.End = slices.Clone(orders.End)
		}
	})
}

// sayGoodbye marks the letter that takes the last of this machine's records, if all have been sent.
func (p *peers) sayGoodbye(allSent bool) { p.locked(func() { p.goodbye = allSent }) }

// isDone reports whether there is nothing more to wait for from the others.
func (p *peers) isDone() (done bool) {
	p.locked(func() {
		done = !p.joining() || p.is.judges() || p.is == following && p.status.Report != nil
		for _, f := range p.followers {
			done = done && f.done
		}
	})
	return done
}

// abandon gives up on the followers that are left, and returns what went wrong between the watchers.
func (p *peers) abandon() (doubts []finding.Cause) {
	p.locked(func() {
		p.dropAll()
		doubts = p.doubts
	})
	return doubts
}

// conclude posts the report, if this watcher leads.
func (p *peers) conclude(r *Result) {
	if p.role() == leading {
		p.locked(func() { p.status.Report, p.status.Fault = r.Report, r.Fault })
		select {
		case <-p.finished:
		case <-time.After(grace):
		}
	}
}
