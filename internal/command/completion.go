package command

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print a script that completes commands and flags",
		ArgsUsage: "bash|zsh|fish",
		Description: `Examples:
   source <(serialize completion bash)
   serialize completion fish > ~/.config/fish/completions/serialize.fish`,
		Action: completion,
	}
}

func completion(c *cli.Context) error {
	var script string
	var err error
	switch strings.Join(c.Args().Slice(), " ") {
	case "bash":
		script = bashCompletion(c.App.VisibleCommands())
	case "zsh":
		script = "autoload -U +X compinit bashcompinit && compinit && bashcompinit\n" +
			bashCompletion(c.App.VisibleCommands())
	case "fish":
		script, err = c.App.ToFishCompletion()
	default:
		err = usageError(c, errors.New("name a shell: bash, zsh or fish"), false)
	}
	if err == nil {
		_, err = fmt.Fprint(os.Stdout, script)
	}
	return err
}

// bashCompletion lists the words in the script itself. The library's own script
// runs the command line as typed so far, which after a "--" would really run it.
func bashCompletion(commands []*cli.Command) string {
	var cases strings.Builder
	var list func(path string, commands []*cli.Command)
	list = func(path string, commands []*cli.Command) {
		var names []string
		for _, c := range commands {
			names = append(names, c.Name)
			if len(c.Subcommands) > 0 {
				list(path+c.Name+" ", c.Subcommands)
				continue
			}
			var flags []string
			for _, f := range c.VisibleFlags() {
				flags = append(flags, "--"+f.Names()[0])
			}
			fmt.Fprintf(&cases, "    %q*) [[ $word == -* ]] && words=%q ;;\n",
				path+c.Name+" ", strings.Join(flags, " "))
		}
		fmt.Fprintf(&cases, "    %q*) words=%q ;;\n", path, strings.Join(names, " "))
	}
	list("", commands)
	return `_serialize() {
  local words word=${COMP_WORDS[COMP_CWORD]}
  case "${COMP_WORDS[*]:1:$((COMP_CWORD - 1))} " in
` + cases.String() + `  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _serialize serialize
`
}
