package command

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/heap"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/internal/sys/mtls"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/worker"
)

func workerCommand() *cli.Command {
	return &cli.Command{
		Name:  "worker",
		Usage: "serve TensorFlow's eager protocol, and order the collectives of each function",
		Description: `An address other than loopback needs mutual TLS, or --insecure. A stock TensorFlow
client cannot speak TLS, so it needs --insecure or a tunnel. Port 0 picks a free port.

Examples:
   serialize worker --cpus 2
   serialize worker --listen 10.0.0.1:2222 --insecure --allow-dial 10.0.0.2`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:2222", Usage: "listen on `HOST:PORT`"},
			&cli.IntFlag{Name: "cpus", Value: 1, Usage: "offer `N` devices, each a rank"},
			&cli.StringFlag{
				Name: "job", Value: "worker", Usage: "the `NAME` of this worker's job in the client's cluster",
			},
			&cli.IntFlag{Name: "task", Usage: "this worker's `INDEX` in its job"},
			&cli.StringFlag{Name: "backend", Value: "auto", Usage: "run collectives on `auto|host|nccl`"},
			&cli.DurationFlag{
				Name: "timeout", Value: time.Minute, Usage: "fail an op that has waited this `TIME` for its peers",
			},
			&cli.DurationFlag{
				Name: "drain", Value: 10 * time.Second, Usage: "on SIGTERM, give the calls in progress this `TIME`",
			},
			&cli.StringFlag{Name: "tls-cert", Usage: "the worker's certificate, a PEM `FILE`"},
			&cli.StringFlag{Name: "tls-key", Usage: "its private key, a PEM `FILE`"},
			&cli.StringFlag{Name: "tls-ca", Usage: "accept the peers that an authority in this PEM `FILE` has signed"},
			&cli.BoolFlag{Name: "insecure", Usage: "listen beyond loopback without TLS"},
			&cli.StringSliceFlag{
				Name: "allow-dial", Usage: "fetch tensors from `HOST[:PORT]` as well as from loopback; may be repeated",
			},
			&cli.IntFlag{Name: "max-message", Value: 256, Usage: "send and accept messages of at most `MIB` mebibytes"},
			&cli.IntFlag{
				Name: "max-memory", Value: 4096, Usage: "hold at most `MIB` mebibytes of tensors and functions",
			},
			&cli.IntFlag{Name: "max-contexts", Value: 1024, Usage: "hold at most `N` contexts"},
		},
		Action: serveWorker,
	}
}

func serveWorker(c *cli.Context) error {
	if err := noArguments(c); err != nil {
		return err
	}
	message, memory := c.Int("max-message"), c.Int("max-memory")
	switch {
	case min(message, memory, c.Int("max-contexts"), c.Int("cpus")) < 1 || c.Duration("timeout") <= 0:
		return usageError(c, errors.New("--cpus, --timeout and each limit must be more than 0"), false)
	case message > 2047 || memory > 1<<30:
		return usageError(c, errors.New("--max-message is at most 2047, and --max-memory at most 1073741824"), false)
	}
	config, err := mutualTLS(c.String("tls-cert"), c.String("tls-key"), c.String("tls-ca"))
	if err != nil {
		return err
	}
	defer heap.Ballast()()
	ctx, stop := interrupt.Context(c.Context)
	defer stop()
	server, err := worker.Listen(c.String("listen"), worker.Options{
		Job: c.String("job"), Task: c.Int("task"), CPUs: c.Int("cpus"), Backend: c.String("backend"),
		Timeout: c.Duration("timeout"), TLS: config, Insecure: c.Bool("insecure"),
		AllowDial:  c.StringSlice("allow-dial"),
		MaxMessage: message << 20, MaxBytes: int64(memory) << 20, MaxContexts: c.Int("max-contexts"),
		Log: slog.New(slog.NewTextHandler(os.Stderr, nil)), ForCommand: true,
	})
	if err != nil {
		return err
	}
	if addr, ok := server.Addr().(*net.TCPAddr); ok && !addr.IP.IsLoopback() && config == nil {
		tell("warning", report.Command.Line(finding.WorkerUnauthenticated{}))
	}
	fmt.Printf("serving grpc://%s as /job:%s/task:%d, with %s on the %s backend\n",
		server.Addr(), c.String("job"), c.Int("task"), text.Count(c.Int("cpus"), "device"), server.Backend())
	<-ctx.Done()
	stop() // a second signal kills
	ctx, cancel := context.WithTimeoutCause(c.Context, c.Duration("drain"),
		fmt.Errorf("they did not end in %v", c.Duration("drain")))
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		tell("warning", err.Error())
	}
	return nil
}

// mutualTLS returns nil if no file is named.
func mutualTLS(certFile, keyFile, caFile string) (*tls.Config, error) {
	switch {
	case certFile+keyFile+caFile == "":
		return nil, nil
	case certFile == "" || keyFile == "" || caFile == "":
		return nil, errors.New("mutual TLS needs all of --tls-cert, --tls-key and --tls-ca")
	}
	return mtls.Load(certFile, keyFile, caFile)
}
