// Serialize orders the collectives of a distributed job's graph, and proves,
// shows and runs the result. Run it with --help for its commands.
package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/lockstep-sched/lockstep/internal/command"
)

func main() {
	deferFirstCollection()
	os.Exit(command.Main(os.Args))
}

// deferFirstCollection lets the heap reach 64 MB before the collector starts.
// Most commands end sooner, and would only have it scan what is all still live.
func deferFirstCollection() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(1600)
		runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}
