// Package rehearse runs a PyTorch script as many ranks on this machine's CPU, and checks its collectives.
//
//	serialize rehearse   carries the calls (hub.go), judges the records with package watch, and decides the end
//	└─ the stage         is this program again, inside the guard: it serves the store and caps memory (stage.go)
//	   └─ parents        are Python, from the folder of that name, each with a hash seed of its own (setup.go)
//	      └─ ranks       are forked, and each has one connection to the hub (wire.go)
//
// outcome.go turns what became of the ranks into findings.
package rehearse

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/lockstep-sched/lockstep/internal/job/watch"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// MaxRanks bounds a rehearsal.
const MaxRanks = 16384

// Options say what to rehearse, and what it may do.
type Options struct {
	// Script is a file or, with Module, the name of a module.
	Script string
	Module bool
	Args   []string
	Python string

	Ranks, RanksPerNode int
	// For bounds the time from the start of the last rank.
	For time.Duration
	// Memory is the cap in bytes. It defaults to three quarters of what is free.
	Memory int64

	// Writable holds the paths at which the script's writes are real.
	Writable         []string
	Network, NoGuard bool

	// Record, if not empty, is a directory in which to keep the records.
	Record string
	// Stage is the command that calls [Stage] with one more argument.
	Stage []string
	// Say is given each thing that the user should see.
	Say func(message string)
}

// A Result is how a rehearsal went.
type Result struct {
	Report *schedule.Report
	// Text is all that was said of it, but for its progress.
	Text string
	// Code is the script's own exit code, if it failed on its own.
	Code int
}

const (
	// tick is the time between two looks at the ranks.
	tick = 25 * time.Millisecond
	// betweenSteps is the least time between two looks at their records.
	betweenSteps = 250 * time.Millisecond
	// importTime bounds the start of the ranks, unless the rehearsal itself may take longer.
	importTime = 10 * time.Minute
	// afterFailure is how long the others may run on after a rank has failed, to see whether they fail too.
	afterFailure = 10 * time.Second
	// lastLook is how long ranks have to say where they are when the time is up.
	lastLook = 3 * time.Second
)

// A rehearsal is the state of one run. Only the goroutine of [Run] uses it.
type rehearsal struct {
	Options
	dir      string
	hub      *hub
	observer *watch.Observer
	started  time.Time
	said     []string
	// These say why it ended, if not because the script did.
	fault, halted bool
	cut           *finding.RehearsalCutShort
}

// Run rehearses a script. When it returns, no process of it is left. An error means that the script was not run.
func Run(ctx context.Context, o Options) (*Result, error) {
	r := &rehearsal{Options: o, started: time.Now()}
	var err error
	if r.dir, err = os.MkdirTemp("", "lockstep-rehearse-"); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a directory that can be written", err)
	}
	defer os.RemoveAll(r.dir)
	p, err := r.plan()
	if err != nil {
		return nil, err
	}
	// The hub knows of a hang at once, so the judge can wait for all ranks to reach a call that some dispute.
	patient := live.Options{Delay: 30 * time.Second, Absence: time.Hour}
	var env []string
	r.observer, env, err = watch.Observe(r.dir, watch.Options{
		Env: r.environment(), Record: o.Record, Judge: patient, Say: r.say,
	})
	if err != nil {
		return nil, err
	}
	if r.hub, err = listen(p.Socket, o.Ranks); err != nil {
		return nil, err
	}
	defer r.hub.close()
	stage, err := r.start(p, env)
	if err != nil {
		return nil, err
	}
	r.follow(ctx, stage.ended)
	if s := r.hub.look(); s.Ended < s.Ranks || !s.failedAt.IsZero() { // or else the ranks' ends are evidence
		r.observer.Interrupt()
	}
	r.hub.dismiss()
	stage.await()
	r.hub.close()
	if err := r.refusal(stage); err != nil {
		return nil, err
	}
	return r.result(stage.err), nil
}

func (r *rehearsal) say(message string) {
	r.said = append(r.said, message)
	r.Say(message)
}

// follow returns when the script has ended, or should be.
func (r *rehearsal) follow(ctx context.Context, ended <-chan struct{}) {
	nextProgress, nextStep, knowsFailure := 5*time.Second, time.Now(), false
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ended:
			r.hub.close() // to hear how the last ranks ended
			return
		case <-ctx.Done():
			r.cut = r.hub.cutShort(time.Since(r.started))
			r.cut.Interrupted = true
			return
		case <-ticker.C:
		}
		s, now := r.hub.look(), time.Now()
		failed := !s.failedAt.IsZero()
		if failed && !knowsFailure { // what the others then wait for is no fault of its own
			knowsFailure = true
			r.observer.Interrupt()
		}
		if s.detoured {
			r.observer.Disregard()
		}
		if now.After(nextStep) { // with many ranks, a look at their records takes a while
			r.fault = r.observer.Step()
			nextStep = time.Now().Add(max(betweenSteps, 4*time.Since(now)))
		}
		switch {
		case r.fault, s.over, failed && (s.halted || now.Sub(s.failedAt) > afterFailure):
			return
		case s.halted:
			r.halted, r.fault = true, r.observer.Halt()
			return
		case s.Started == s.Ranks && now.Sub(s.startedAt) > r.For,
			s.Started < s.Ranks && now.Sub(r.started) > max(importTime, r.For):
			r.timeUp(failed)
			return
		}
		if s.Elapsed = now.Sub(r.started); s.Elapsed >= nextProgress {
			nextProgress += min(nextProgress, 30*time.Second)
			r.Say(s.String())
			r.trimLogs()
		}
	}
}

// timeUp asks where the ranks are. Some may be stuck for good, while the rest run on.
func (r *rehearsal) timeUp(failed bool) {
	if failed {
		return
	}
	r.hub.askAll(lastLook)
	if r.fault = r.observer.Step(); !r.fault {
		r.cut = r.hub.cutShort(r.For)
	}
}

// refusal returns why the script could not be started at all.
func (r *rehearsal) refusal(stage *process) error {
	switch h := r.hub; {
	case h.unguarded != "":
		return report.Error{Cause: finding.GuardUnavailable{Reason: h.unguarded}}
	case h.unfit != "":
		return fmt.Errorf("%s cannot run a rehearsal: %s; name a Python that has PyTorch with --python",
			r.Python, h.unfit)
	case h.started == 0 && stage.err != nil && h.exceeded == nil && r.cut == nil:
		return fmt.Errorf("%s ended before it had started a rank; a rehearsal needs Python 3.10", r.Python)
	}
	return nil
}
