//go:build linux

// Gpucheck is the program behind the script of `make gpu-check`. It runs every check
// that needs a GPU, each within its share of the time, and writes a report.
//
// It only starts the other programs of its folder, so no hang or crash of theirs stops it.
//
// With one GPU, two processes share it and talk through a socket, so the bandwidth says little. With none it takes
// the stand-ins, which on a machine that has the driver counts as a failure. NCCL is LOCKSTEP_NCCL_LIBRARY, or else
// the first that loads from a Python's wheels or prefix, the system's search, or the usual places for CUDA and
// conda.
//
// A line of the report is "missed" for bandwidth under 99% of plain C's at the largest size, and "unsure" where
// lockstep said that it could not tell. Neither is a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// A check adds rows to the report, and a failure if it returns an error.
type check struct {
	name  string
	share time.Duration // of the time; what it leaves goes to those after it
	run   func(context.Context, *session) error
}

// findShare and the checks' shares, with the time that it takes to end each, stay under eight minutes.
const findShare = 20 * time.Second

// checks has the quick ones first, so that a run that is cut short has said the most.
var checks = []check{
	{"bindings", 15 * time.Second, goTest("nccl.test", "^TestGPU$")},
	{"device-tensors", 20 * time.Second, goTest("backend.test", "^TestGPU$/^device_tensors$")},
	{"killed-rank", 25 * time.Second, goTest("backend.test", "^TestGPU$/^killed_rank$")},
	{"race-to-swap", 20 * time.Second, race("swap.json", "wrong")},
	{"race-to-hang", 25 * time.Second, race("hang.json", "hang")},
	{"bandwidth", 65 * time.Second, bandwidth},
	{"conformance-processes", 70 * time.Second, goTest("backend.test", "^TestGPU$/^processes$")},
	{"conformance-one-process", 50 * time.Second, goTest("backend.test", "^TestGPU$/^one_process$")},
	{"pytorch", 90 * time.Second, pytorch},
	{"jax", 50 * time.Second, jax},
}

// A session is one run of the checks.
type session struct {
	kit, out string // folders
	machine
	report
	current string // the check that is running
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("gpu-check: ")
	if len(os.Args) > 1 && os.Args[1] == "launch" {
		os.Exit(launch(os.Args[2:]))
	}
	passed, err := checkAll()
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if !passed {
		os.Exit(1)
	}
}

func checkAll() (passed bool, err error) {
	var want wishes
	flags := flag.NewFlagSet("gpu-check", flag.ExitOnError)
	out := flags.String("out", time.Now().Format("gpu-check-20060102-150405"), "write to the new `FOLDER`")
	only := flags.String("only", "", "run only the checks whose names match `REGEXP`")
	flags.BoolVar(&want.standIns, "stand-ins", false, "use the stand-in libraries and gloo, even beside a GPU")
	flags.IntVar(&want.gpus, "gpus", 0, "use at most `N` GPUs, or play that many (default all, or 2 stand-ins)")
	flags.Func("python", "look first in `PYTHON` for PyTorch, JAX and NCCL; may be repeated", func(p string) error {
		want.pythons = append(want.pythons, p)
		return nil
	})
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	chosen, err := choose(*only)
	if err != nil {
		return false, err
	}
	if flags.NArg() > 0 || want.gpus < 0 {
		return false, errors.New("it takes no arguments, and no negative number of GPUs; see -help")
	}
	s, err := newSession(*out)
	if err != nil {
		return false, err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	find := check{"machine", findShare, func(ctx context.Context, s *session) error { return s.find(ctx, want) }}
	if err := s.runAll(ctx, append([]check{find}, chosen...)); err != nil {
		return false, err
	}
	fmt.Printf("\n%s\nThe report, the logs and the test data are in %s\n", s.text(), s.out)
	return s.count(failed) == 0, nil
}

// choose returns the checks that match. The first has the time of those left out.
func choose(only string) (chosen []check, err error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	var names []string
	var spare time.Duration
	for _, c := range checks {
		names = append(names, c.name)
		if pattern.MatchString(c.name) {
			chosen = append(chosen, c)
		} else {
			spare += c.share
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("-only matches none of %v", names)
	}
	chosen[0].share += spare
	return chosen, nil
}

func newSession(out string) (*session, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	s := &session{kit: filepath.Dir(filepath.Dir(self))}
	if s.out, err = filepath.Abs(out); err != nil {
		return nil, err
	}
	if earlier, _ := os.ReadDir(s.out); len(earlier) > 0 {
		return nil, fmt.Errorf("%s is not empty; give -out a new folder", s.out)
	}
	return s, os.MkdirAll(filepath.Join(s.out, "logs"), 0o755)
}

// runAll goes on past a failure, and saves the report after each check.
func (s *session) runAll(ctx context.Context, list []check) error {
	s.start, s.left = time.Now(), len(list)
	deadline := s.start
	for _, c := range list {
		deadline = deadline.Add(c.share + grace)
		s.current = c.name
		late := fmt.Errorf("out of time after %v", (time.Until(deadline) - grace).Round(time.Second))
		within, cancel := context.WithDeadlineCause(ctx, deadline.Add(-grace), late)
		err := errors.New("not run, since the script was interrupted")
		if ctx.Err() == nil {
			err = c.run(within, s)
		}
		cancel()
		if err != nil {
			s.add(failed, c.name, "%v", err)
		}
		s.left--
		if err := os.WriteFile(filepath.Join(s.out, "report.txt"), []byte(s.text()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
