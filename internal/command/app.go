// Package command is the serialize command: flags in, reports out.
package command

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Main runs the command line and returns its exit code.
func Main(args []string) int {
	app := &cli.App{
		Name:    "serialize",
		Usage:   "make every rank launch its collectives in one order",
		Version: version(),
		Description: "When the ranks of a training job launch their collectives in different orders, it hangs\n" +
			"or sums the wrong tensors. These commands find the rank and the line, and repair graphs.",
		CustomAppHelpTemplate:     appHelp(),
		Commands:                  commands(),
		DisableSliceFlagSeparator: true,
		ExitErrHandler:            func(*cli.Context, error) {},
		OnUsageError:              usageError,
		Action:                    noSuchCommand,
	}
	prepare(app.Commands)
	err := app.Run(flagsFirst(app.Commands, args))
	meter.stop()
	var code exitCode
	if err != nil && !errors.As(err, &code) {
		code = exitUsage
		tell("serialize", report.Command.Explain(err)) // the flags could not be parsed
	}
	if i, ok := errors.AsType[interrupt.Error](err); ok {
		return i.Exit()
	}
	return int(code)
}

func prepare(commands []*cli.Command) {
	for _, c := range commands {
		// Without this, an input named "help" would be taken for a subcommand.
		c.OnUsageError, c.HideHelpCommand = usageError, true
		if c.Action == nil {
			c.Action = noSuchCommand
		}
		c.Action = complaining(c.Action)
		prepare(c.Subcommands)
	}
}

// release is set by the linker in a release build.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

func usageError(c *cli.Context, err error, _ bool) error {
	// Of a duration without its unit, package flag says only "parse error".
	for _, f := range c.Command.Flags {
		if _, timed := f.(*cli.DurationFlag); timed &&
			strings.HasSuffix(err.Error(), " -"+f.Names()[0]+": parse error") {
			err = fmt.Errorf("--%s takes a time with its unit, such as 500ms, 5s or 2m", f.Names()[0])
		}
	}
	return fmt.Errorf("%w; see `%s --help`", err, c.Command.HelpName)
}

func noSuchCommand(c *cli.Context) error {
	var names []string
	for _, sub := range c.Command.VisibleCommands() {
		names = append(names, sub.Name)
	}
	if !c.Args().Present() {
		return usageError(c, fmt.Errorf("give a command: %s", strings.Join(names, ", ")), false)
	}
	hint := ""
	if i := text.Nearest(c.Args().First(), names); i >= 0 {
		hint = fmt.Sprintf(" (did you mean %s?)", names[i])
	}
	return usageError(c, fmt.Errorf("there is no command %q%s", c.Args().First(), hint), false)
}
