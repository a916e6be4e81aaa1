package joblog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A fingerprint is a call as TORCH_DISTRIBUTED_DEBUG=DETAIL describes it.
type fingerprint struct {
	slot  int
	seq   int // or -1
	op    string
	shape tensor.Shape
	dtype tensor.DType
}

// A mismatch is a rank's error that its call differs from a peer's.
type mismatch struct {
	own    fingerprint
	peer   *fingerprint // nil unless it can be believed
	frames *stack
	text   string
}

// A barrier is a rank's error from the barrier with which DETAIL starts each call.
type barrier struct {
	slot   int
	absent []int // only the first rank of a group knows them
	call   *fingerprint
	frames *stack
	text   string
}

const fingerprintPattern = `CollectiveFingerPrint\((?:SequenceNumber=(\d+)(?:, )?)?OpType=(\w+)` +
	`(?:, TensorShape=\[([\d, ]*)\], TensorDtypes=(\w+)[, ])?`

var (
	running = regexp.MustCompile(
		`(but )?Rank (\d+) is running (?:inconsistent )?collective: ` + fingerprintPattern)
	barrierCall   = regexp.MustCompile(`running collective: ` + fingerprintPattern)
	barrierAbsent = regexp.MustCompile(`Ranks? ([\d, ]+) failed to pass monitoredBarrier in \d+ ms`)
	barrierPassed = regexp.MustCompile(`Rank (\d+) successfully reached monitoredBarrier`)
)

func (s *scanner) fingerprintOf(slot int, m []string) *fingerprint {
	f := &fingerprint{slot: slot, seq: number(m[0]), op: s.intern(m[1])}
	if kind, _ := format.TorchOp(f.op); kind == graph.Compute || slot == graph.NoRank { // it is cut short
		return nil
	}
	if m[3] != "" {
		f.shape, f.dtype = tensor.Shape{}, format.TorchDType(s.intern(m[3]))
		for dim := range strings.FieldsFuncSeq(m[2], func(r rune) bool { return r == ',' || r == ' ' }) {
			n, err := strconv.ParseInt(dim, 10, 64)
			if err != nil {
				return nil
			}
			f.shape = append(f.shape, n)
		}
	}
	return f
}

func (s *scanner) detail(l *line) {
	var frames *stack
	if t := s.tracebacks[l.source]; t != nil {
		frames = t.frames
	}
	var last *mismatch
	for i, m := range running.FindAllStringSubmatch(l.body, -1) {
		f := s.fingerprintOf(rankOf(m[2]), m[3:])
		switch {
		case f == nil:
		case m[1] == "":
			own := *l
			if i > 0 { // another rank's, glued to the first
				own.rank, frames = graph.NoRank, nil
			}
			last = &mismatch{own: *f, frames: frames, text: "Detected mismatch between collectives on ranks"}
			s.add(&own, f.slot, last)
		// Ranks first exchange the lengths of their fingerprints. One that differs is decoded as an op.
		case last != nil && (f.shape != nil || f.seq > 0):
			last.peer = f
		}
	}
	var call *fingerprint
	if m := barrierCall.FindStringSubmatch(l.body); m != nil && strings.Contains(l.body, "Monitored Barrier") {
		call = s.fingerprintOf(0, m[1:])
	}
	if m := barrierAbsent.FindStringSubmatch(l.body); m != nil {
		s.add(l, 0, &barrier{absent: ranksIn(m[1]), call: call, frames: frames, text: excerpt(m[0])})
	} else if m := barrierPassed.FindStringSubmatch(l.body); m != nil && rankOf(m[1]) != graph.NoRank {
		s.add(l, rankOf(m[1]), &barrier{slot: rankOf(m[1]), call: call, frames: frames, text: excerpt(m[0])})
	}
}
