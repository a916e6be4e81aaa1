// Package interrupt handles Ctrl-C, SIGTERM and SIGHUP.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"sync"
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

// grace is how long a command has to tell its peers and its user that it was stopped.
const grace = 1500 * time.Millisecond

// shielded is held while a write must not be cut short.
var shielded sync.RWMutex

// Promptly is Context for a command with work that cannot be cancelled, such as reading
// or planning. If the command is still at it soon after a signal, the signal ends the process.
func Promptly(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := Context(parent)
	caught, finished := notify(), make(chan struct{})
	go func() {
		defer signal.Stop(caught)
		select {
		case s := <-caught:
			select {
			case <-time.After(grace):
				shielded.Lock()
				signal.Reset(s)
				os.Exit(Error{s.(syscall.Signal)}.Exit())
			case <-finished:
			}
		case <-finished:
		}
	}()
	return ctx, sync.OnceFunc(func() {
		cancel()
		close(finished)
	})
}

// notify returns a channel for the signals that are not ignored.
func notify() chan os.Signal {
	caught := make(chan os.Signal, 1)
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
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
	shielded.RLock()
	defer shielded.RUnlock()
	caught := notify()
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
