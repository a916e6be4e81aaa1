// Build compiles the stand-in CUDA, NCCL and NVML libraries into a folder, and
// prints the variables that select them:
//
//	env $(go run ./internal/testing/standin/build bin/standin) serialize devices
package main

import (
	"flag"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

func main() {
	log.SetFlags(0)
	gpus := flag.Int("gpus", 2, "how many GPUs to play")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: build [-gpus N] FOLDER")
	}
	dir, err := filepath.Abs(flag.Arg(0))
	if err == nil {
		err = standin.Build(dir)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(standin.Env(dir, *gpus), "\n"))
}
