//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var (
	testEnded = regexp.MustCompile(`(?m)^\s*--- (PASS|FAIL|SKIP): (\S+)`)
	testSaid  = regexp.MustCompile(`(?m)^\s+\w+\.go:\d+: (.*)`)
)

// goTest runs a part of one of the kit's test binaries.
func goTest(binary, pattern string) func(context.Context, *session) error {
	return func(ctx context.Context, s *session) error {
		// More ranks would test nothing new, and take longer over each communicator.
		env := []string{"LOCKSTEP_GPU_TEST=1", "LOCKSTEP_GPU_TEST_GPUS=" + strconv.Itoa(min(s.gpus, 3))}
		o, err := s.execute(ctx, env, s.bin(binary), "-test.v", "-test.run", pattern)
		if err != nil {
			return err
		}
		tests := map[string][]string{} // by how they ended
		for _, match := range testEnded.FindAllStringSubmatch(o.stdout, -1) {
			tests[match[1]] = append(tests[match[1]], match[2])
		}
		said := ""
		if all := testSaid.FindAllStringSubmatch(o.stdout, -1); all != nil {
			said = all[len(all)-1][1]
		}
		if first := testSaid.FindStringSubmatch(o.stderr); first != nil && o.code != 0 {
			said = first[1] // by one of the test's ranks
		}
		switch failures := tests["FAIL"]; {
		case len(failures) > 0:
			return fmt.Errorf("%s: %.160s (%s)", failures[len(failures)-1], said, o.log)
		case o.code != 0:
			return o.failure()
		case len(tests["SKIP"]) > 0:
			s.add(skipped, s.current, "%s", said)
		case len(tests["PASS"]) <= strings.Count(pattern, "/"):
			return fmt.Errorf("no test matches %s (%s)", pattern, o.log)
		default:
			s.add(passed, s.current, "%s", said)
		}
		return nil
	}
}

// race shows that a racy graph really fails in the way wanted, and that its rewrite does not.
func race(file, want string) func(context.Context, *session) error {
	return func(ctx context.Context, s *session) error {
		racy, rewritten := filepath.Join(s.kit, "jobs", file), filepath.Join(s.out, "logs", "rewritten-"+file)
		if err := s.runGraph(ctx, racy, want, "--timeout", pick(s, "5s", "2s")); err != nil {
			s.add(failed, s.current, "the racy graph: %v", err)
		} else {
			s.add(passed, s.current, "the racy graph ends as `%s`, and its ranks let go of the GPUs", want)
		}
		_, err := s.succeed(ctx, nil, s.bin("serialize"), "rewrite", racy, "-o", rewritten)
		if err == nil {
			err = s.runGraph(ctx, rewritten, "ok", "--steps", "100")
		}
		if err != nil {
			return fmt.Errorf("its rewrite: %w", err)
		}
		s.add(passed, s.current, "its rewrite runs 100 steps, with every result right")
		return nil
	}
}

func (s *session) runGraph(ctx context.Context, path, want string, flags ...string) error {
	command := append([]string{s.bin("serialize"), "run", path, "--as-is", "--backend", "nccl", "--json"}, flags...)
	o, err := s.execute(ctx, nil, s.ranks(2, "", command...)...)
	if err != nil {
		return err
	}
	var run struct{ Outcome string }
	switch err := o.decode(&run); {
	case err != nil:
		return err
	case run.Outcome != want:
		return fmt.Errorf("it ended as %q, not as %q: %w", run.Outcome, want, o.failure())
	case o.code != 1 && o.code != 0, (o.code == 0) != (want == "ok"):
		return o.failure()
	case strings.Contains(o.stdout+o.stderr, "did not let go"):
		return fmt.Errorf("NCCL could not be aborted (%s)", o.log)
	}
	return nil
}
