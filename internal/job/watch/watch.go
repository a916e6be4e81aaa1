// Package watch runs a training job, and checks its collectives as it goes.
//
// A recorder, which is Python in the folder of that name, enters each of the job's processes and writes to a spool.
// The watcher follows that (spool.go), keeps a copy if asked to (keep.go), and has package live judge it (court.go).
// Where a job spans machines, the watchers elect one to judge, and send it their records (peers.go).
package watch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/proctree"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Options say what to run, and how to watch it.
type Options struct {
	Command []string
	// Env is the command's environment, to which the recorder is added. It defaults to this process's.
	Env []string
	// Record, if not empty, is a directory in which to keep the records.
	Record string
	// Store, if not empty, is the URL of a store through which to join other machines' watchers.
	// Otherwise they are joined through Record.
	Store string
	// FailFast ends the job at its first fault, even if it could go on.
	FailFast bool
	// Judge holds the times after which ranks are late or stuck.
	Judge live.Options
	// Say is given each thing that the user should see at once, and then the last words.
	Say func(message string)
}

// A Result is how a job went.
type Result struct {
	Report *schedule.Report
	// Fault is set if one was found. Code is the command's own exit code.
	Fault bool
	Code  int
}

const (
	// tick is the time between two looks at the records.
	tick = 50 * time.Millisecond
	// grace is the time between SIGTERM and SIGKILL.
	grace = 3 * time.Second
	// linger is how long processes that outlive the command may take to end by themselves.
	linger = 2 * time.Second
	// lastWait is how long a watcher whose command has failed waits for the others' records, or their verdict.
	lastWait = 12 * time.Second
)

// A watcher is the state of one run. Only the goroutine of [Run] uses it.
type watcher struct {
	Options
	host   string
	spool  *spool
	keeper *keeper // or nil
	peers  *peers  // or nil
	court  *court
	tree   *proctree.Tree

	started     time.Time
	sawRank     bool
	held        []chunk // until it is known who judges
	killAt      map[string]time.Time
	failingFast bool
	interrupted bool
	warned      bool
}

// Run runs the command until it and all its descendants have ended. A process has one run at a time, and no other
// children meanwhile. If the context ends, so does the job. An error means that the command was not started.
func Run(ctx context.Context, o Options) (*Result, error) {
	w := &watcher{Options: o, started: time.Now(), killAt: map[string]time.Time{}}
	w.host, _ = os.Hostname()
	var env []string
	dir, err := os.MkdirTemp("", "lockstep-watch-")
	if err == nil {
		defer os.RemoveAll(dir)
		env, err = w.prepare(dir)
	} else {
		err = fmt.Errorf("%w; set TMPDIR to a directory that can be written", err)
	}
	if isDiskFull(err) { // which is no reason to keep a job from its turn on the machines
		env, w.spool, w.keeper, w.peers, w.court = o.Env, &spool{}, nil, nil, newCourt(w.Judge, w.Say)
		w.court.fail(err.Error())
	} else if err != nil {
		return nil, err
	}
	if w.peers != nil {
		defer w.peers.close()
	}
	if w.tree, err = proctree.Start(o.Command, env); err != nil {
		return nil, err
	}
	defer w.tree.Close()
	w.follow(ctx)
	return w.finish(ctx), nil
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

func (w *watcher) prepare(dir string) (env []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	stall := cmp.Or(w.Judge.Stall, time.Minute)
	w.spool = &spool{
		dir: filepath.Join(dir, "spool"), watcher: rand.Text(), tails: map[string]*tail{},
		askAfter: max(stall/2, 1500*time.Millisecond), // a recorder that is well speaks each second
	}
	if err := os.Mkdir(w.spool.dir, 0o700); err != nil {
		return nil, err
	}
	if w.Record != "" {
		if err := w.keepIn(w.Record); err != nil {
			return nil, err
		}
	}
	if w.Store != "" || w.Record != "" {
		if w.peers, err = newPeers(w.Store, w.Record, w.spool.watcher, w.host); err != nil {
			return nil, err
		}
		w.Judge.Delay, w.Judge.Absence = cmp.Or(w.Judge.Delay, time.Second), cmp.Or(w.Judge.Absence, 2*silence)
	}
	w.court = newCourt(w.Judge, w.Say)
	if w.Env == nil {
		w.Env = os.Environ()
	}
	return unpack(filepath.Join(dir, "python"), w.spool.dir, w.Env)
}

func writable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, ".probe")
	if err != nil {
		return err
	}
	_ = probe.Close()
	return os.Remove(probe.Name())
}

// follow watches until nothing of the command is left.
func (w *watcher) follow(ctx context.Context) {
	var exited time.Time
	for !w.tree.IsEmpty() && ctx.Err() == nil {
		w.pause(ctx, w.tree.Empty)
		w.step()
		if !w.tree.HasExited() {
			continue
		}
		// A script may start its ranks in the background, and leave them to run.
		wanted := w.tree.Code() == 0 && !w.interrupted && !w.failingFast
		if exited.IsZero() || wanted && len(w.spool.order) > 0 {
			exited = time.Now()
		}
		if patience := time.Since(exited); patience > linger && (w.sawRank || !wanted || patience > 5*linger) {
			break
		}
	}
	if !w.tree.IsEmpty() {
		w.interrupt()
		w.tree.End(grace)
	}
	for id := range w.spool.tails { // where orphans are not known as descendants
		w.spool.signal(id, syscall.SIGKILL)
	}
	w.step()
	w.step()
}

func (w *watcher) pause(ctx context.Context, until <-chan struct{}) {
	// With thousands of processes, looking takes a while even if there is nothing to see.
	timer := time.NewTimer(tick + time.Duration(len(w.spool.order))*tick/2048)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-until:
	case <-ctx.Done():
	case <-w.tree.Stopping:
		w.interrupted = true
		w.interrupt()
	}
}

// interrupt lets the judge know that the ranks may now end anywhere.
func (w *watcher) interrupt() {
	now := time.Now()
	w.spool.poll(now, w.take)
	w.spool.tell(record.NoteFields{Kind: record.Interrupted, Time: timeOf(now)}, w.take)
}

func (w *watcher) role() role {
	if w.peers == nil {
		return alone
	}
	return w.peers.role()
}

// take sends a chunk of this machine's where it belongs.
func (w *watcher) take(c chunk) {
	if w.keeper != nil {
		w.keeper.take(c)
	}
	if !w.sawRank {
		if world, ok := record.WorldIn(c.Data); ok && w.peers != nil {
			w.peers.join(world.Run)
		}
		w.sawRank = w.peers == nil || w.peers.joining()
	}
	if w.held == nil && w.role().judges() {
		w.court.hear(c)
		return
	}
	c.Data = slices.Clone(c.Data)
	w.held = append(w.held, c)
}

// gather reads what this machine's recorders have written.
func (w *watcher) gather() {
	for more, start := true, time.Now(); more && time.Since(start) < time.Second; {
		more = w.spool.poll(time.Now(), w.take)
	}
	if w.keeper != nil && w.keeper.failure != nil && !w.warned {
		w.warned = true
		w.court.remark(finding.RecordsNotKept{Reason: w.keeper.failure.Error()})
	}
}

// step does all that is due.
func (w *watcher) step() {
	w.gather()
	var orders status
	switch role := w.role(); {
	case role == following:
		w.peers.send(w.held)
		w.held, orders = nil, w.peers.heard()
	case role.judges():
		orders = w.judge()
	}
	w.obey(orders)
}

// judge is the part of a step that only one of a job's watchers takes.
func (w *watcher) judge() status {
	if w.peers != nil {
		chunks, silent := w.peers.receive()
		for _, c := range append(w.held, chunks...) {
			w.court.hear(c)
		}
		for _, process := range silent {
			w.court.lose(process, "its machine's watcher fell silent")
		}
		w.held = nil
	}
	stuck := w.court.check(time.Since(w.started) + 1)
	orders := status{Fault: w.court.faults != nil}
	if orders.Stop = w.FailFast && orders.Fault; orders.Stop && !w.failingFast {
		stuck = w.court.judge.Running()
	}
	if len(stuck) > 0 {
		note := finding.RanksEnded{Stuck: !orders.Stop}
		for _, p := range stuck {
			note.Ranks, orders.End = append(note.Ranks, p.Rank()), append(orders.End, p.ID)
		}
		w.court.remark(note)
	}
	if w.peers != nil {
		w.peers.order(orders)
	}
	return orders
}

// obey ends those of this machine's processes that must end.
func (w *watcher) obey(orders status) {
	if orders.Fault && w.keeper != nil {
		w.keeper.pin()
	}
	if (orders.Stop || orders.Fault && w.FailFast) && !w.failingFast {
		w.failingFast = true
		w.tree.Signal(syscall.SIGTERM) // or it would start them again
		for id := range w.spool.tails {
			orders.End = append(orders.End, id)
		}
		time.AfterFunc(2*grace, func() { w.tree.Signal(syscall.SIGKILL) })
	}
	for _, id := range orders.End {
		if w.spool.tails[id] != nil && w.killAt[id].IsZero() {
			w.spool.signal(id, syscall.SIGTERM)
			w.killAt[id] = time.Now().Add(grace)
		}
	}
	for id, at := range w.killAt {
		if w.spool.tails[id] == nil {
			delete(w.killAt, id)
		} else if time.Now().After(at) {
			w.spool.signal(id, syscall.SIGKILL)
		}
	}
}

// finish gives the verdict, once the other machines are done too.
func (w *watcher) finish(ctx context.Context) *Result {
	result := &Result{Code: w.tree.Code()}
	if w.keeper != nil {
		w.keeper.close()
	}
	if w.peers != nil {
		w.awaitPeers(ctx)
	}
	if w.role() == following {
		last := w.peers.heard()
		if result.Report, result.Fault = last.Report, last.Fault; last.Report == nil {
			result.Report = merge([]*schedule.Report{verdict(live.CaseOf(finding.JudgedElsewhere{Host: last.Host}))})
		}
		w.Say(report.JudgedOn(last.Host, string(result.Report.Verdict), last.Fault))
		return result
	}
	var doubts []finding.Cause
	if w.peers != nil {
		doubts = w.peers.abandon()
		w.judge()
	}
	var words string
	result.Report, words = w.court.close(doubts...)
	result.Fault = isFault(result.Report.Verdict)
	if w.peers != nil {
		w.peers.conclude(result)
	}
	w.Say(words)
	return result
}

// awaitPeers waits for as long as the job runs elsewhere. If it failed here, something may want to restart it.
func (w *watcher) awaitPeers(ctx context.Context) {
	since := time.Now()
	w.interrupted = w.interrupted || ctx.Err() != nil
	for ctx = context.WithoutCancel(ctx); ; w.pause(ctx, nil) {
		w.step()
		waited := time.Since(since)
		w.peers.sayGoodbye(w.held == nil)
		switch {
		case w.peers.isDone() && (w.role() != leading || w.court.judge.SawAll() || waited > lastWait/2):
			return
		case w.interrupted && waited > grace, w.tree.Code() != 0 && waited > lastWait:
			return
		}
	}
}
