//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// `make gpu-check-standins` runs the checks themselves. These are the paths that it does not take.

func TestTheSharesFitInEightMinutes(t *testing.T) {
	total := findShare + grace
	for _, c := range checks {
		total += c.share + grace
	}
	if total > 8*time.Minute-10*time.Second {
		t.Errorf("the checks may take %v", total)
	}
}

// fake returns a session whose kit has a shell script for each program.
func fake(t *testing.T, programs map[string]string) *session {
	s, err := newSession(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s.kit = t.TempDir()
	for name, script := range programs {
		write(t, s.bin(name), "#!/bin/sh\n"+script)
	}
	return s
}

func write(t *testing.T, path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func TestItGoesOnPastAFailure(t *testing.T) {
	s := fake(t, map[string]string{
		"hangs":   "trap '' TERM; sleep 600 & echo $! >child; wait",
		"crashes": "echo 'SIGSEGV: segmentation violation' >&2; exit 2",
		"fails":   "echo '    a_test.go:1: wrong sum'; echo '--- FAIL: TestGPU (0s)'; exit 1",
		"lacks":   "echo '--- PASS: TestGPU (0s)'",
		"passes":  "echo '    a_test.go:1: all well'; echo '--- PASS: TestGPU (0s)'",
	})
	if err := s.runAll(t.Context(), []check{
		{"hangs", time.Second, goTest("hangs", "TestGPU")},
		{"crashes", time.Minute, goTest("crashes", "TestGPU")},
		{"fails", time.Minute, goTest("fails", "TestGPU")},
		{"lacks", time.Minute, goTest("lacks", "TestGPU/renamed")},
		{"missing", time.Minute, goTest("missing", "TestGPU")},
		{"passes", time.Minute, goTest("passes", "TestGPU")},
	}); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(filepath.Join(s.out, "report.txt"))
	for _, want := range []string{
		"FAILED hangs out of time", "FAILED crashes exit code 2: SIGSEGV", "FAILED fails TestGPU: wrong sum",
		"FAILED lacks no test matches", "FAILED missing", "ok passes all well", "1 ok, 5 FAILED in",
	} {
		if !strings.Contains(strings.Join(strings.Fields(string(saved)), " "), want) {
			t.Errorf("the report lacks %q:\n%s", want, saved)
		}
	}

	child, err := os.ReadFile(filepath.Join(s.out, "child"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if poll.Until(ctx, func() (bool, error) {
		command, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(child)) + "/cmdline")
		return len(command) == 0, nil
	}) != nil {
		t.Error("the check that hung left a process")
	}
}

// The fake `serialize devices` has a GPU, and loads only a library that is not empty.
const devicesScript = `nccl=null
[ -s "$LOCKSTEP_NCCL_LIBRARY" ] && nccl='{"version":22703}' || echo 'no NCCL' >&2
name=${LOCKSTEP_STANDIN_GPUS:+Stand-in GPU}
echo '{"gpus":[{"name":"'"${name:-H100}"'"}],"nccl":'$nccl'}'`

func TestItFindsNCCLInAWheel(t *testing.T) {
	t.Setenv("LOCKSTEP_NCCL_LIBRARY", "")
	broken, packages := t.TempDir(), t.TempDir()
	wheel := filepath.Join(packages, "nvidia/nccl/lib/libnccl.so.2")
	write(t, filepath.Join(broken, "nvidia/nccl/lib/libnccl.so.2"), "")
	write(t, wheel, "a library")
	s := fake(t, map[string]string{
		"serialize": devicesScript, "python": `echo '{"search":["` + broken + `","` + packages + `"]}'`,
	})
	err := s.find(t.Context(), wishes{pythons: []string{s.bin("python")}})
	if text := s.text(); err != nil || !strings.Contains(text, "on 1 × H100") ||
		!strings.Contains(text, "2.27.3, "+wheel) {
		t.Errorf("got %v, and\n%s", err, text)
	}
}

func TestAGPUWithoutNCCLIsAFailure(t *testing.T) {
	t.Setenv("LOCKSTEP_NCCL_LIBRARY", "/no/such.so")
	s := fake(t, map[string]string{"serialize": devicesScript})
	write(t, filepath.Join(s.kit, "stand-ins/libnccl.so.2"), "a library")
	if err := s.find(t.Context(), wishes{}); err == nil || !strings.Contains(s.text(), "on STAND-IN") {
		t.Errorf("got %v, and\n%s", err, s.text())
	}
}

func TestJudging(t *testing.T) {
	for _, c := range []struct {
		verdict, health string
		mustKnow        bool
		want            status
	}{
		{"safe", healthy, true, passed}, {"deadlock", faulty, true, passed},
		{"safe", faulty, false, failed}, {"mismatch", healthy, false, failed},
		{"unknown", faulty, true, failed}, {"unknown", faulty, false, unsure}, {"", healthy, false, unsure},
	} {
		if got, _ := (verdict{Verdict: c.verdict}).judge(c.health, c.mustKnow); got != c.want {
			t.Errorf("%+v is %s", c, got)
		}
	}
	if judgeBandwidth(0.98) != missed || judgeBandwidth(0.995) != passed {
		t.Error("bandwidth is not held to the goal")
	}
}
