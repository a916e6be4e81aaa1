package live

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// Info says which process is telling.
type Info struct {
	ID   string `json:"process"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Watcher is equal for the processes that one watcher started.
	Watcher string `json:"-"`
	// File is where its records are kept, if they are.
	File string `json:"-"`
}

// A Process takes the news of one process, in the order in which things happened there. Times are by its own clock.
// A call is named by how many others the process has made since.
type Process struct {
	Info
	judge *Judge
	rank  *rank // in the job that it is in, or was in last
	calls int64
	// A backend may refuse a call, which then takes no position. That news follows at once, so the latest call is
	// held back until other news comes, or until a check has passed.
	held struct {
		call
		group      *Group
		unordered  bool
		full, aged bool
	}
	active Time          // when it last made, waited for or ended a call
	stand  *stand        // where it has stood since
	seenAt []Frame       // of its first thread there
	quiet  time.Duration // for which it is known to have made no call
	gone   bool
	blind  bool // its records end early
}

// Process adds a process. It has made so many calls that will not be told.
func (j *Judge) Process(info Info, earlierCalls int64) *Process {
	p := &Process{Info: info, judge: j, calls: earlierCalls}
	j.processes = append(j.processes, p)
	return p
}

// Rank returns its rank in its latest job, or -1.
func (p *Process) Rank() int {
	if p.rank == nil {
		return -1
	}
	return p.rank.number
}

// A World is a process's place in a job.
type World struct {
	// Job is equal for the ranks of a job, and for its restarts. Jobs that run at once differ in it or in their size.
	Job  string `json:"job"`
	Rank int    `json:"rank"`
	Size int    `json:"size"`
	// Attempt is equal for ranks that one launcher started together.
	Attempt string `json:"attempt"`
	Time    Time   `json:"time"`
	// Together is set if a rank that ends waits until all have.
	Together bool `json:"together,omitempty"`
}

// Join makes the process a rank of a job. Telling it the same again does nothing.
func (p *Process) Join(w World) error {
	if w.Rank < 0 || w.Rank >= w.Size || w.Size > trace.MaxRanks {
		return fmt.Errorf("rank %d of %d is not possible; a job has at most %d ranks", w.Rank, w.Size, trace.MaxRanks)
	}
	if p.rank == nil || p.rank.world != w {
		p.Leave(End{Time: w.Time})
		job, err := p.judge.jobFor(p, w)
		if err != nil {
			return err
		}
		p.rank = job.add(p, w)
	}
	return nil
}

// A GroupSpec describes a communicator.
type GroupSpec struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Members holds ranks in the order in which roots, peers and splits count them. Nil means all ranks.
	Members []int `json:"members"`
	// Streamed is set if a wait for a call only orders a device's streams, as with NCCL.
	Streamed bool `json:"streamed"`
	// Calls and Transfers count what the process has made on it so far. Transfers with a tag are not counted.
	Calls     int64 `json:"calls"`
	Transfers []struct {
		Kind  string `json:"kind"`
		Peer  int    `json:"peer"`
		Calls int64  `json:"calls"`
	} `json:"transfers"`
}

// A Group is one process's handle on a communicator.
type Group struct {
	*group
	rank        *rank
	slot        int
	collectives *seat
}

// Group declares a group of the process's job. Telling it the same again returns the same.
func (p *Process) Group(spec GroupSpec) (*Group, error) {
	if p.rank == nil || p.rank.left {
		return nil, errors.New("a group comes outside any job")
	}
	p.flush()
	return p.rank.declare(spec)
}

// Flags say more of a call.
type Flags uint32

// The flags.
const (
	// Batched is set if it is launched together with the call before it.
	Batched Flags = 1 << iota
	// Unordered is set if another thread made the group's last collective, and this one has not waited since.
	Unordered
)

// NoStep is the step of a call that is in no training loop with a counter.
const NoStep = -1

// Call tells of a call that is about to be made.
func (p *Process) Call(g *Group, op *Op, origin *Origin, flags Flags, step int32, at Time) {
	p.act(at)
	h := &p.held
	h.call = call{op: op, origin: origin, number: p.calls, step: step, batched: flags&Batched != 0}
	h.group, h.unordered, h.full, h.aged = g, flags&Unordered != 0, true, false
	p.calls++
}

func (p *Process) act(at Time) {
	p.flush()
	p.active, p.stand, p.seenAt, p.quiet = at, nil, nil, 0
}

func (p *Process) flush() {
	if h := &p.held; h.full {
		h.full = false
		if !h.op.makes {
			p.judge.calls++
		}
		h.group.issue(h.call, h.unordered)
	}
}

func (p *Process) checked() {
	if p.held.aged {
		p.flush()
	}
	p.held.aged = true
}

// find returns a call that has not been forgotten, or nil.
func (p *Process) find(back uint32) *call {
	if p.rank == nil {
		return nil
	}
	return p.rank.find(p.calls - 1 - int64(back))
}

// Wait tells that a thread is about to block until a call ends.
func (p *Process) Wait(back uint32, at Time) {
	p.act(at)
	if c := p.find(back); c != nil {
		c.waited = true
	}
}

// An Outcome is how a call ends. A receive from any rank finishes with the slot of its sender.
type Outcome int32

// The outcomes.
const (
	Finished Outcome = -1 - iota
	// Queued means that the program has gone on, and that its stream waits for the call.
	Queued
	Failed
	// Refused means that the backend rejected the arguments, so that no other rank was involved.
	Refused
)

// Done tells how a call ended.
func (p *Process) Done(back uint32, outcome Outcome, at Time) {
	if outcome == Refused && back == 0 && p.held.full {
		p.held.full = false
		return
	}
	p.act(at)
	if c := p.find(back); c != nil {
		p.rank.end(c, outcome, at)
	}
}

// A Thread is where one thread of a process stands.
type Thread struct {
	Name   string  `json:"thread"` // empty for the main one
	Frames []Frame `json:"frames"`
	// Waits holds calls, and the thread cannot go on until one of them ends.
	Waits []uint32 `json:"waits,omitempty"`
	// Device is set if it has not moved, and so may be waiting for the device's streams.
	Device bool `json:"device,omitempty"`
	// Parked is set if it waits for another thread of the process.
	Parked bool `json:"parked,omitempty"`
	// Idle is set if, while it waits, neither the process nor its devices do any work.
	Idle bool `json:"idle,omitempty"`
}

// Stand tells where the threads are that may yet make a call. Only a process that does so again and again,
// with no other news between, is ever taken to be stuck. Of streamed groups, behind says how many of the
// latest calls the device has not finished.
func (p *Process) Stand(threads []Thread, behind map[*Group]int, at Time) {
	p.flush()
	p.stand, p.quiet = &stand{threads: threads, behind: behind, heard: p.judge.now}, at-p.active
	if len(threads) > 0 {
		p.seenAt = threads[0].Frames
	}
}

// Early tells that a tensor of a call was used before the wait for it. An empty use is a change that the wait found.
// If the call is a send, after may name a call that had brought data from the peer while the tensor was intact.
func (p *Process) Early(back uint32, after *uint32, use string, frames []Frame) {
	p.flush()
	c := p.find(back)
	if c == nil || c.seat == nil {
		return
	}
	r, used := p.rank, *c
	report := func() {
		cause := finding.UsedBeforeWait{
			Group: used.seat.label(), Call: r.node(&used), Use: use, Place: sourceOf(ofProgram(frames)),
		}
		r.job.race(cause, used.origin.place, r.in(&used), r.at(ofProgram(frames)))
	}
	if after != nil && c.op.Kind == graph.Send {
		if heard := p.find(*after); heard != nil && heard.seat != nil {
			r.job.reused(reuse{used, report}, heard)
			return
		}
	}
	report()
}

// An End is how a process leaves its job, or exits.
type End struct {
	Code   int     `json:"code"`
	Error  string  `json:"error,omitempty"` // the type of an exception
	Frames []Frame `json:"frames,omitempty"`
	Time   Time    `json:"time"`
}

// Leave tells that the process will make no more calls in its job.
func (p *Process) Leave(e End) {
	p.flush()
	if r := p.rank; r != nil && !r.left {
		r.left = true
		r.stop(e)
	}
}

// Exit tells that the program has ended. Its last handlers may still make calls.
func (p *Process) Exit(e End) {
	p.flush()
	p.stand = nil
	if r := p.rank; r != nil {
		r.exited = true
		r.stop(e)
	}
}

// Gone tells that the process no longer exists.
func (p *Process) Gone(at Time) {
	p.flush()
	p.gone, p.stand = true, nil
	if r := p.rank; r != nil {
		r.goneAt = at
		if r.ended == nil && !p.blind {
			r.killed = true
			r.stop(End{Time: at})
		}
	}
}

// Blind tells that the records of the process end here, though it runs on.
func (p *Process) Blind(reason string) {
	p.flush()
	if p.blind || p.gone {
		return
	}
	p.blind, p.stand = true, nil
	if p.rank == nil {
		p.judge.Doubt(finding.WatchFailed{Reason: reason})
	} else {
		p.rank.job.lose(p.rank, reason)
	}
}

// Unseen tells of a way to communicate that the process uses, and that is not recorded.
func (p *Process) Unseen(way string) {
	const most = 64
	if j := p.judge; !slices.Contains(j.unseen, way) && len(j.unseen) < most {
		j.unseen = append(j.unseen, way)
	}
}

// Interrupted tells that the job has been asked to stop, so that its ranks may end anywhere for a while.
func (p *Process) Interrupted() {
	if p.rank != nil {
		p.rank.job.interrupt()
	}
}

// Halted tells that no rank of the job can move, as is known where lockstep carries the calls. Its latest stand holds.
func (p *Process) Halted() {
	if p.rank != nil && p.stand != nil {
		p.rank.job.halted, p.stand.heard = true, p.judge.now
	}
}

// CutOff tells that no more will be heard of a process, though it may not have ended. What it did tell still counts.
func (p *Process) CutOff() {
	if r := p.rank; r != nil && !r.isOut() && !p.blind && !r.job.faulty {
		r.job.noteLost(r, "it was still running, or its file is cut off")
	}
}
