package command

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// A situation is a reason to come to lockstep, with the commands for it.
type situation struct {
	title    string
	commands []*cli.Command
}

func situations() []situation {
	return []situation{
		{"New here", []*cli.Command{demoCommand()}},
		{"A job is about to launch, or is running", []*cli.Command{rehearseCommand(), watchCommand(), stageCommand()}},
		{"A job has hung, and left logs or dumps", []*cli.Command{verifyCommand(), wavesCommand()}},
		{"You have a graph to check and repair (start with verify)", []*cli.Command{
			rewriteCommand(), simulateCommand(), runCommand(), agreeCommand(), fxCommand(),
		}},
		{"This machine", []*cli.Command{devicesCommand(), benchCommand(), completionCommand()}},
		{"The runtime's services", []*cli.Command{storeCommand(), workerCommand(), pipelineCommand()}},
	}
}

func commands() (all []*cli.Command) {
	for _, s := range situations() {
		all = append(all, s.commands...)
	}
	return all
}

// appHelp lists the commands by situation. Package cli's own categories would come in the order of the alphabet.
func appHelp() string {
	var b strings.Builder
	b.WriteString("{{.Name}} - {{.Usage}}\n\n{{.Description}}\n\nCOMMANDS:\n")
	for _, s := range situations() {
		fmt.Fprintf(&b, " %s:\n", s.title)
		for _, c := range s.commands {
			if !c.Hidden {
				fmt.Fprintf(&b, "   %-11s %s\n", c.Name, c.Usage)
			}
		}
	}
	b.WriteString("\n`serialize COMMAND --help` lists a command's flags, " +
		"and `serialize --version` prints the version.\n")
	return b.String()
}
