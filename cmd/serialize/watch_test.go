//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// These run the real recorder under a made-up framework. interop/watch has the real one.

// A watcher is one `serialize watch` of a shell script, in which "rank RANK SIZE ACTION..." is testdata/rank.py.
type watcher struct {
	*exec.Cmd
	t        *testing.T
	dir      string
	out, err string // the files of its output
}

func startWatcher(t *testing.T, script string, flags ...string) *watcher {
	t.Helper()
	testenv.Tool(t, "python3")
	rank, _ := filepath.Abs("../../internal/job/watch/testdata/rank.py")
	w := &watcher{t: t, dir: t.TempDir()}
	w.out, w.err = filepath.Join(w.dir, "out"), filepath.Join(w.dir, "err")
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	script = fmt.Sprintf("rank() { python3 %q \"$@\"; }\n%s", rank, script)
	args := append(append([]string{"watch", "--report", "report.json"}, flags...), "sh", "-c", script)
	w.Cmd = exec.CommandContext(ctx, "serialize", args...)
	w.Dir, w.SysProcAttr = w.dir, &syscall.SysProcAttr{Setsid: true}
	w.Env = append(os.Environ(), "TMPDIR="+t.TempDir(), "GORACE=atexit_sleep_ms=0")
	out, _ := os.Create(w.out)
	defer out.Close()
	errs, _ := os.Create(w.err)
	defer errs.Close()
	w.Stdout, w.Stderr, w.Stdin = out, errs, strings.NewReader("typed\n")
	if err := w.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Kill(-w.Process.Pid, syscall.SIGKILL) })
	return w
}

func contentOf(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func (w *watcher) awaitOutput(text string) {
	w.t.Helper()
	for start := time.Now(); !strings.Contains(contentOf(w.out), text); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			w.t.Fatalf("the job never printed %q:\n%s", text, contentOf(w.err))
		}
	}
}

// expect waits for the watcher, and checks its exit code, its verdict, and some of what it said.
func (w *watcher) expect(code int, verdict schedule.Verdict, mentions ...string) (report schedule.Report) {
	w.t.Helper()
	_ = w.Wait()
	said := contentOf(w.err)
	_ = json.Unmarshal([]byte(contentOf(filepath.Join(w.dir, "report.json"))), &report)
	if got := w.ProcessState.ExitCode(); got != code || report.Verdict != verdict {
		w.t.Fatalf("got exit code %d and %q, want %d and %q:\n%s", got, report.Verdict, code, verdict, said)
	}
	for _, words := range mentions {
		if !strings.Contains(said, words) {
			w.t.Errorf("no mention of %q in:\n%s", words, said)
		}
	}
	if left, _ := os.ReadDir(strings.TrimPrefix(w.Env[len(w.Env)-2], "TMPDIR=")); len(left) > 0 {
		w.t.Errorf("%v is left in TMPDIR", left)
	}
	return report
}

func verifyRecords(t *testing.T, dir string, want schedule.Verdict) {
	t.Helper()
	if out, _ := exec.Command("serialize", "verify", dir).CombinedOutput(); !bytes.HasPrefix(out, []byte(want)) {
		t.Errorf("want %s, got:\n%s", want, out)
	}
}

func TestWatchPassesTheJobsStreamsAndCode(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, "cat; rank 0 1 sum=1 hello; exit 7")
	if w.expect(7, schedule.Safe); contentOf(w.out) != "typed\nhello\n" {
		t.Errorf("the output is %q", contentOf(w.out))
	}
	startWatcher(t, "kill -KILL $$").expect(128+9, schedule.Unknown, "no process made a call")
}

func TestWatchLeavesPythonAsItWas(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, `mkdir mine; echo 'print("customized")' >mine/sitecustomize.py
		show='import sys, sitecustomize; print(sitecustomize.__file__, sys.path, sorted(sys.modules))'
		PYTHONPATH=$PYTHONPATH:$PWD/mine python3 -c "$show"; PYTHONPATH=$PWD/mine python3 -c "$show"`)
	w.expect(0, schedule.Unknown)
	ours := regexp.MustCompile(`'(lockstep_recorder|__future__)', `)
	lines := strings.Split(ours.ReplaceAllString(contentOf(w.out), ""), "\n")
	if len(lines) != 5 || lines[0] != "customized" || lines[1] != lines[3] {
		t.Errorf("got:\n%s", contentOf(w.out))
	}
}

func TestWatchPassesSignalsOn(t *testing.T) {
	t.Parallel()
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
		w := startWatcher(t, fmt.Sprintf("trap 'exit 42' %d; echo ready; while :; do sleep 0.05; done", s))
		w.awaitOutput("ready")
		_ = w.Process.Signal(s)
		w.expect(42, schedule.Unknown)
	}
}

func TestWatchLeavesNoProcess(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, `rank 0 1 sum=1; setsid sh -c 'trap "" TERM; echo $$; while :; do sleep 1; done' &`)
	w.expect(0, schedule.Safe)
	if pid, _ := strconv.Atoi(strings.TrimSpace(contentOf(w.out))); pid == 0 || syscall.Kill(pid, 0) == nil {
		t.Errorf("process %d is left", pid)
	}
}

func TestWatchWaitsForRanksInTheBackground(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, "rank 0 1 sum=1 sleep=3 saved &")
	if w.expect(0, schedule.Safe); contentOf(w.out) != "saved\n" {
		t.Error("the rank was ended")
	}
}

func TestWatchEndsStuckRanksAndFollowsTheirRestart(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, `rank 0 2 deaf recv=1 & rank 1 2 recv=0; wait; sleep 0.3
		rank 0 2 sum=1 & rank 1 2 sum=1 again; wait`, "--record", "records")
	report := w.expect(1, schedule.Deadlock, "rank.py:", "ranks 0-1 were ended")
	if contentOf(w.out) != "again\n" || len(report.Findings) != 1 || report.Collectives != 4 {
		t.Errorf("got %q and %v", contentOf(w.out), &report)
	}
	verifyRecords(t, filepath.Join(w.dir, "records"), schedule.Deadlock)
}

func TestWatchFailsFast(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, "while :; do rank 0 2 sum=1 sleep=99 & rank 1 2 sum=2 sleep=99; wait; done", "--fail-fast")
	w.expect(1, schedule.Mismatch, "ended at the first fault")
}

func TestWatchOnAFullDisk(t *testing.T) {
	t.Parallel()
	w := startWatcher(t, "rank 0 1 disk=100000 sums=5000 finished")
	if w.expect(0, schedule.Unknown, "end early", "File too large"); contentOf(w.out) != "finished\n" {
		t.Error("the job did not finish")
	}
	// Here not even the recorder can be unpacked.
	out, err := exec.Command("sh", "-c", "ulimit -f 1; serialize watch -- echo finished").CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("finished\n")) || !bytes.Contains(out, []byte("unknown: ")) {
		t.Errorf("got %v:\n%s", err, out)
	}
}

func TestWatchKeepsBoundedRecords(t *testing.T) {
	t.Parallel()
	const calls = 330_000 // more than five segments
	w := startWatcher(t, fmt.Sprint("rank 0 1 sums=", calls, " sleep=1 spool"), "--record", "records")
	if report := w.expect(0, schedule.Safe); report.Collectives != calls {
		t.Errorf("checked %d calls", report.Collectives)
	}
	var spool int
	if _, err := fmt.Sscanf(contentOf(w.out), "spool %d", &spool); err != nil || spool > 9<<20 {
		t.Errorf("the spool holds %d bytes, %v", spool, err)
	}
	paths, _ := filepath.Glob(filepath.Join(w.dir, "records/rank0.*.rec"))
	for _, path := range append(paths, filepath.Join(w.dir, "records")) {
		if info, err := os.Stat(path); err != nil || len(paths) != 4 || info.Mode().Perm()&0o077 != 0 {
			t.Fatalf("of %d files, %s has mode %v, %v", len(paths), path, info.Mode(), err)
		}
	}
}

func TestWatchersJoin(t *testing.T) {
	t.Parallel()
	server, err := store.Listen("127.0.0.1:0", store.ServerOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	for name, flags := range map[string][]string{
		"directory": {"--record", t.TempDir()}, "store": {"--store", "tcp://" + server.Addr().String()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The second job finds what the first has left on the board.
			for _, c := range []struct {
				actions [3]string
				code    int
				verdict schedule.Verdict
			}{
				{[3]string{"sum=1 recv=1", "sum=1 recv=2", "sum=1 recv=0"}, 1, schedule.Deadlock},
				{[3]string{"sums=9000", "sums=9000 sleep=1", "sums=9000"}, 0, schedule.Safe},
			} {
				var watchers []*watcher
				for rank, actions := range c.actions {
					watchers = append(watchers, startWatcher(t, fmt.Sprint("rank ", rank, " 3 ", actions), flags...))
				}
				var said string
				for _, w := range watchers {
					if report := w.expect(c.code, c.verdict); report.Ranks != 3 {
						t.Errorf("the report is on %d ranks", report.Ranks)
					}
					said += contentOf(w.err)
				}
				if strings.Count(said, "has the report") != 2 || strings.Count(said, " checked ") != 1 {
					t.Errorf("not one report came out:\n%s", said)
				}
				if name == "directory" {
					verifyRecords(t, flags[1], c.verdict)
				}
			}
		})
	}
}

func TestAWatcherAloneSaysWhatItCouldNotSee(t *testing.T) {
	t.Parallel()
	startWatcher(t, "rank 2 4 sum=1 & rank 3 4 sum=1; wait").expect(0, schedule.Unknown, "ranks 0-1 were not seen")
	startWatcher(t, "rank 2 4 sum=1 & rank 3 4 sum=2; wait").expect(1, schedule.Mismatch, "ranks 0-1 were not seen")
}

func TestWatchRefusesBeforeItRunsTheJob(t *testing.T) {
	t.Parallel()
	for words, flags := range map[string][]string{
		"no such file":        {"--report", "missing/report.json"},
		"cannot keep records": {"--record", "/dev/null/records"},
		"want tcp://":         {"--store", "ftp://127.0.0.1"},
		"only grows":          {"--store", "file:store"},
		"more than 0":         {"--stall", "0s"},
		"not found":           {"--", "no-such-launcher"},
	} {
		w := startWatcher(t, "echo ran", flags...)
		if w.expect(2, "", words); contentOf(w.out) != "" {
			t.Errorf("with %v the job ran", flags)
		}
	}
}
