//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

const manyRanks = 200

// racyFiles makes a directory with a file for each rank, all of which need an edge.
func racyFiles(t *testing.T) string {
	dir, members := t.TempDir(), make([]string, manyRanks)
	for rank := range members {
		members[rank] = fmt.Sprint(rank)
	}
	for rank := range manyRanks {
		writeFile(t, filepath.Join(dir, fmt.Sprintf("rank%d.json", rank)), fmt.Sprintf(
			`{"lockstep": 1, "groups": {"all": [%s]}, "ranks": [{"rank": %d, "nodes": [
			{"name": "a", "op": "allreduce", "group": "all"}, {"name": "b", "op": "allreduce", "group": "all"}]}]}`,
			strings.Join(members, ","), rank))
	}
	return dir
}

func hidden(dir string) []string {
	names, _ := filepath.Glob(filepath.Join(dir, ".*")) // the pattern is valid
	return names
}

func rewritten(dir string) (n int) {
	entries, _ := os.ReadDir(dir) // a directory that was not made holds none
	for _, e := range entries {
		if e.Type().IsRegular() {
			data, _ := os.ReadFile(filepath.Join(dir, e.Name()))
			n += strings.Count(string(data), `"after"`)
		}
	}
	return n
}

// signalWhileWriting signals a command again and again, from when it starts to
// write in dir until it ends.
func signalWhileWriting(t *testing.T, signal syscall.Signal, dir string, args ...string) syscall.WaitStatus {
	p, ended := start(t, nil, args...), make(chan struct{})
	go func() {
		defer close(ended)
		p.until("\x00")
	}()
	for writing := false; ; {
		select {
		case <-ended:
			_ = p.Wait()
			return p.ProcessState.Sys().(syscall.WaitStatus)
		case <-time.After(200 * time.Microsecond):
			writing = writing || len(hidden(dir)) > 0
			if writing {
				_ = p.Process.Signal(signal)
			}
		}
	}
}

func TestSignalsLeaveAllOrNone(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		in, parent := racyFiles(t), t.TempDir()
		for _, c := range []struct{ flag, watched, out string }{
			{"-o=" + parent + "/new", parent, parent + "/new"},
			{"--in-place", in, in},
		} {
			status := signalWhileWriting(t, signal, c.watched, "serialize", "rewrite", in, c.flag)
			n, litter := rewritten(c.out), hidden(c.watched)
			if n != manyRanks && (n != 0 || status.Signal() != signal) || len(litter) > 0 {
				t.Errorf("%v during %s: status %#x, %d files rewritten, %d left behind",
					signal, c.flag, status, n, len(litter))
			}
		}
	}
}

// The write cannot finish, since one of its targets is a pipe that nobody reads.
func TestSignalEndsAWriteThatIsStuck(t *testing.T) {
	in, out := racyFiles(t), t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(out, "rank7.json"), 0o600); err != nil {
		t.Fatal(err)
	}
	status := signalWhileWriting(t, syscall.SIGTERM, out, "serialize", "rewrite", in, "-o", out)
	if entries, _ := os.ReadDir(out); status.Signal() != syscall.SIGTERM || len(entries) != 1 {
		t.Errorf("status %#x, and %d files beside the pipe", status, len(entries)-1)
	}
}

func TestHangupUnderNohupChangesNothing(t *testing.T) {
	in := racyFiles(t)
	status := signalWhileWriting(t, syscall.SIGHUP, in,
		testenv.Tool(t, "nohup"), "serialize", "rewrite", in, "--in-place")
	if n := rewritten(in); status != 0 || n != manyRanks {
		t.Errorf("status %#x, and %d files rewritten", status, n)
	}
}

// Reading cannot be cancelled, and this input is a pipe that stays open.
func TestSignalEndsWorkThatCannotBeCancelled(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "job.json")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	p := start(t, nil, "serialize", "run", pipe, "--rank=0", "--ranks=2", "--store=file:"+dir+"/store")
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // which waits until the command reads
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	_ = p.Process.Signal(syscall.SIGTERM)
	p.until("\x00")
	_ = p.Wait()
	if status := p.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGTERM {
		t.Errorf("status %#x", status)
	}
}
