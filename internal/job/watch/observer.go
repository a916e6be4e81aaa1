package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// An Observer judges processes of one machine that its caller starts and ends, as a rehearsal does.
type Observer struct{ w *watcher }

// Observe puts the recorder and its spool into a directory, and returns the environment that loads it.
// Of the options it heeds Env, Record, Judge and Say.
func Observe(dir string, o Options) (*Observer, []string, error) {
	w := &watcher{Options: Options{Env: o.Env, Judge: o.Judge, Say: o.Say}, started: time.Now()}
	w.host, _ = os.Hostname()
	env, err := w.prepare(dir)
	if err == nil && o.Record != "" {
		err = w.keepIn(o.Record)
	}
	return &Observer{w}, env, err
}

// Step judges what has been recorded since the last, and reports whether there has been a fault.
func (o *Observer) Step() (fault bool) {
	w := o.w
	w.gather()
	w.court.check(time.Since(w.started) + 1)
	if fault = w.court.faults != nil; fault && w.keeper != nil {
		w.keeper.pin()
	}
	return fault
}

// Halt is Step for a job in which no rank can move, and each has just recorded where it stands.
func (o *Observer) Halt() (fault bool) {
	o.w.gather()
	o.w.spool.tell(record.NoteFields{Kind: record.Halted, Time: timeOf(time.Now())}, o.w.take)
	return o.Step()
}

// Interrupt lets the judge know that the ranks may now end anywhere.
func (o *Observer) Interrupt() {
	if o.w.keeper != nil { // or a reader of the records would hear of it in the same moment as of a hang
		time.Sleep(2 * record.Round)
	}
	o.w.interrupt()
}

// Disregard stops the judging, since the ranks' calls from now on say nothing of the real job.
func (o *Observer) Disregard() { o.w.court.moot = true }

// Close gives the verdict once all processes have ended. It adds the caller's own causes, and leaves out those of
// the classes that the caller knows better. It also returns the findings and the last notes, for the last words.
func (o *Observer) Close(causes []finding.Cause, omit ...finding.Class) (*schedule.Report, []report.Item, []string) {
	w := o.w
	w.gather()
	w.gather()
	if w.keeper != nil {
		w.keeper.close()
	}
	r, notes := w.court.conclude(causes, func(c finding.Cause) bool { return slices.Contains(omit, c.Class()) })
	return r, items(r.Findings), notes
}

func (w *watcher) keepIn(dir string) error {
	if err := writable(dir); err != nil {
		return fmt.Errorf("cannot keep records there: %w", err)
	}
	w.keeper = &keeper{dir: dir, host: filepath.Base(w.host), running: map[string]*kept{}}
	return nil
}
