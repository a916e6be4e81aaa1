package command

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
)

// interruptible returns a context that Ctrl-C, SIGTERM and SIGHUP cancel. Commands
// that hold nothing to release do not use it, and just die.
func interruptible(c *cli.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(c.Context, signals...)
}

// An interruption is a signal that stopped a write.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string {
	return "stopped by a signal (" + i.signal.String() + "); no file was changed"
}

// shielded calls write with a context that those signals cancel. Until it returns,
// no number of them ends the process, so it can finish or undo what it has begun.
func shielded(write func(context.Context) error) error {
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
			cancel(interruption{s.(syscall.Signal)})
		case <-ctx.Done():
		}
	}()
	return write(ctx)
}

// exit lets the signal end the process after all, which tells a shell to stop its
// script too. Where that fails, it returns the code that a shell would report.
func (i interruption) exit() int {
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(i.signal) == nil {
		time.Sleep(time.Second) // another thread may be the one that takes it
	}
	return 128 + int(i.signal)
}
