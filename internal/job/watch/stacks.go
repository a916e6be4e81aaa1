package watch

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/sys/proctree"
)

// A recorder reports its own stacks, unless a thread of its process holds the GIL. Then it falls silent, and Python's
// faulthandler stands in: on a signal, it appends all stacks to the file ID.alive. The first line of that is
//
//	PID THREAD SIGNAL MAIN
//
// with the thread to signal, and Python's number for the main thread.
type stackRequest struct {
	asked   time.Time
	waiting bool
}

const (
	askEvery   = 10 * time.Second
	answerTime = 100 * time.Millisecond
	mostDumped = 1 << 20
)

// poll returns a Stand record for a silent process, once it has answered.
func (r *stackRequest) poll(t *tail, now time.Time, after time.Duration) []byte {
	due := now.Sub(t.heard) >= after && (now.Sub(r.asked) >= askEvery || t.heard.After(r.asked))
	if !r.waiting && !due || r.waiting && now.Sub(r.asked) < answerTime || t.offset <= 0 {
		return nil
	}
	data, _ := io.ReadAll(io.NewSectionReader(t.alive, 0, mostDumped))
	address, dump, _ := strings.Cut(string(data), "\n")
	var pid, thread, signal int
	var main uint64
	if _, err := fmt.Sscan(address, &pid, &thread, &signal, &main); err != nil || !r.waiting {
		holder, _ := proctree.Holder(t.alive)
		r.asked = now
		r.waiting = err == nil && holder == pid && proctree.SignalThread(pid, thread, syscall.Signal(signal))
		return nil
	}
	r.waiting = false
	_ = t.alive.Truncate(int64(len(address) + 1))
	frames := framesOf(dump, main)
	if frames == nil || t.heard.After(r.asked) {
		return nil
	}
	return record.AppendStand(nil, record.StandFields{Threads: []live.Thread{{Frames: frames}}}, timeOf(now))
}

var (
	threadLine = regexp.MustCompile(`^(?:Current thread|Thread) 0x([0-9a-f]+) `)
	frameLine  = regexp.MustCompile(`^  File "(.*)", line (\d+) in (.*)$`)
)

// framesOf finds one thread's stack in what faulthandler wrote.
func framesOf(dump string, thread uint64) (frames []live.Frame) {
	wanted := false
	for line := range strings.SplitSeq(dump, "\n") {
		if m := threadLine.FindStringSubmatch(line); m != nil {
			id, _ := strconv.ParseUint(m[1], 16, 64)
			wanted = id == thread && frames == nil
		} else if m := frameLine.FindStringSubmatch(line); m != nil && wanted {
			number, _ := strconv.Atoi(m[2])
			frames = append(frames, live.Frame{File: m[1], Line: number, Function: m[3], Role: roleOf(m[1])})
		}
	}
	return frames
}

// roleOf is a guess, since the recorder cannot be asked where the framework lies.
func roleOf(file string) live.Role {
	switch {
	case strings.Contains(file, "/lockstep_recorder/"), strings.HasPrefix(file, "<frozen "):
		return live.Runtime
	case strings.Contains(file, "-packages/"), strings.Contains(file, "/lib/python3"):
		return live.Library
	}
	return live.User
}
