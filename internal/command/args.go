package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// runsProgram holds the commands whose own flags end at the first word of the user's program.
var runsProgram = map[string]bool{"watch": true, "rehearse": true}

// flagsFirst moves a command's flags ahead of its inputs, since the flag parser
// stops at the first word that is not a flag.
func flagsFirst(commands []*cli.Command, args []string) []string {
	var command *cli.Command
	words := 1
	for ; words < len(args); words++ {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[words]) })
		if i < 0 {
			break
		}
		command, commands = commands[i], commands[i].Subcommands
	}
	if command == nil || len(commands) > 0 {
		return args
	}
	flags, inputs := slices.Clone(args[:words]), []string{"--"}
	for rest := args[words:]; len(rest) > 0; rest = rest[1:] {
		switch arg := rest[0]; {
		case arg == "--":
			return slices.Concat(flags, inputs, rest[1:])
		case runsProgram[command.Name] && !strings.HasPrefix(arg, "-"):
			return slices.Concat(flags, inputs, rest)
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			inputs = append(inputs, arg)
		case arg == "-h" || arg == "--help":
			return append(args[:words:words], arg)
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case len(rest) == 1:
			return append(flags, arg) // for the parser to say that the value is missing
		default:
			flags, rest = append(flags, arg, rest[1]), rest[1:]
		}
	}
	return append(flags, inputs...)
}

func takesValue(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(f cli.Flag) bool {
		_, isBool := f.(*cli.BoolFlag)
		return !isBool && slices.Contains(f.Names(), name)
	})
}

func noArguments(c *cli.Context) error {
	if c.Args().Present() {
		return usageError(c, fmt.Errorf("%s takes no argument, and got %q", c.Command.Name, c.Args().First()), false)
	}
	return nil
}
