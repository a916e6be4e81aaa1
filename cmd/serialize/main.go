// Serialize orders the collectives of a distributed job's graph, and proves,
// shows and runs the result. Run it with --help for its commands.
package main

import (
	"os"

	"github.com/lockstep-sched/lockstep/internal/command"
)

func main() { os.Exit(command.Main(os.Args)) }
