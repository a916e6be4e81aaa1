// Package interrupt handles Ctrl-C, SIGTERM and SIGHUP.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Context returns a context that the signals cancel. Commands that hold
// nothing to release do not use it, and just die.
func Context(parent context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(parent, signals...)
}

// An Error is a signal that stopped a write.
type Error struct{ signal syscall.Signal }

func (e Error) Error() string {
	return "stopped by a signal (" + e.signal.String() + "); no file was changed"
}

// Shield calls write with a context that the signals cancel. Until it returns,
// no number of them ends the process, so it can finish or undo what it has begun.
func Shield(write func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	caught := make(chan os.Signal, 1)
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	defer signal.Stop(caught)
	go func() {
		select {
		case s := <-caught:
			cancel(Error{s.(syscall.Signal)})
		case <-ctx.Done():
		}
	}()
	return write(ctx)
}

// Exit lets the signal end the process after all, which tells a shell to stop its
// script too. Where that fails, it returns the code that a shell would report.
func (e Error) Exit() int {
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(e.signal) == nil {
		time.Sleep(time.Second) // another thread may be the one that takes it
	}
	return 128 + int(e.signal)
}
