package command

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/store"
)

func storeCommand() *cli.Command {
	return &cli.Command{
		Name:  "store",
		Usage: "serve the store through which a job's ranks find each other",
		Subcommands: []*cli.Command{{
			Name:  "serve",
			Usage: "serve PyTorch's TCPStore protocol until interrupted",
			Description: `The protocol has no authentication: whoever can connect can read and change every
key. Listen only on a network that you trust. Port 0 picks a free port.

Examples:
   serialize store serve
   serialize store serve --listen 10.0.0.1:29500 --max-memory 4096`,
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "listen", Value: "127.0.0.1:29500", Usage: "listen on `HOST:PORT`"},
				&cli.IntFlag{Name: "max-memory", Value: 1024, Usage: "hold at most `MIB` mebibytes of keys and values"},
				&cli.IntFlag{Name: "max-keys", Value: 4 << 20, Usage: "hold at most `N` keys"},
				&cli.IntFlag{Name: "max-clients", Value: 64 << 10, Usage: "accept at most `N` connections at once"},
			},
			Action: serveStore,
		}},
	}
}

func serveStore(c *cli.Context) error {
	if err := noArguments(c); err != nil {
		return err
	}
	if mib := c.Int("max-memory"); mib > 1<<30 || min(mib, c.Int("max-keys"), c.Int("max-clients")) < 1 {
		return usageError(c, errors.New("each limit must be at least 1, and --max-memory at most 1073741824"), false)
	}
	ctx, stop := interrupt.Context(c.Context)
	defer stop()
	server, err := store.Listen(c.String("listen"), store.ServerOptions{
		MaxBytes: int64(c.Int("max-memory")) << 20, MaxKeys: c.Int("max-keys"), MaxClients: c.Int("max-clients"),
		Log: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	})
	if err != nil {
		return err
	}
	if addr, ok := server.Addr().(*net.TCPAddr); ok && !addr.IP.IsLoopback() {
		tell("warning", report.Command.Line(finding.StoreUnauthenticated{}))
	}
	fmt.Printf("serving tcp://%s\n", server.Addr())
	<-ctx.Done()
	return server.Close()
}
