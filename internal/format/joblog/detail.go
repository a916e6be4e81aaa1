package joblog

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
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

// A garbledCheck is such an error, of which no call can be read.
type garbledCheck struct{}

const checkFailed = "Detected mismatch between collectives on ranks"

// An announcement is a call that DETAIL is about to check. It prints those at the level INFO.
type announcement struct{ fingerprint }

// A barrier is a rank's error from the barrier with which DETAIL starts each call.
type barrier struct {
	slot   int
	absent []int // only the first rank of a group knows them
	call   *fingerprint
	frames *stack
	text   string
}

const fingerprintPattern = `CollectiveFingerPrint\((?:SequenceNumber=(\d+)(?:, )?)?OpType=(\w+)` +
	`(?:, TensorShape=\[([\d, ]*)\], TensorDtypes=(\w+)(?: [A-Z]\w*)*[,)]|\))`

var (
	running = text.Pattern(
		`(but )?Rank (\d+) is running (?:inconsistent )?collective: ` + fingerprintPattern)
	announced     = text.Pattern(`\[Rank (\d+)\] Running collective: ` + fingerprintPattern)
	barrierCall   = text.Pattern(`running collective: ` + fingerprintPattern)
	barrierAbsent = text.Pattern(`Ranks? ([\d, ]+) failed to pass monitoredBarrier in \d+ ms`)
	barrierPassed = text.Pattern(`Rank (\d+) successfully reached monitoredBarrier`)
)

func (s *scanner) fingerprintOf(slot int, m []string) *fingerprint {
	f := &fingerprint{slot: slot, seq: number(m[0]), op: s.intern(m[1])}
	if kind, _ := format.TorchOp(f.op); kind == graph.Compute || slot == graph.NoRank { // it is cut short
		return nil
	}
	if m[3] != "" {
		if f.shape, f.dtype = shapeOf(m[2]), format.TorchDType(s.intern(m[3])); f.shape == nil {
			return nil
		}
	}
	return f
}

// shapeOf reads a list such as "3, 4". It returns nil if that is damaged.
func shapeOf(list string) tensor.Shape {
	shape := tensor.Shape{}
	for dim := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		n, err := strconv.ParseInt(dim, 10, 64)
		if err != nil {
			return nil
		}
		shape = append(shape, n)
	}
	return shape
}

func (s *scanner) detail(l *line) {
	var frames *stack
	if t := s.tracebacks[l.speaker()]; t != nil {
		frames = t.frames
	}
	if m := announced().FindStringSubmatch(l.body); m != nil {
		if f := s.fingerprintOf(rankOf(m[1]), m[2:]); f != nil {
			s.add(l, f.slot, &announcement{*f})
		}
		return
	}
	var last *mismatch
	for i, m := range running().FindAllStringSubmatch(l.body, -1) {
		f := s.fingerprintOf(rankOf(m[2]), m[3:])
		switch {
		case f == nil:
		case m[1] == "":
			own := *l
			if i > 0 { // another rank's, glued to the first
				own.rank, frames = graph.NoRank, nil
			}
			last = &mismatch{own: *f, frames: frames, text: checkFailed}
			s.add(&own, f.slot, last)
		// Ranks first exchange the lengths of their fingerprints. One that differs is decoded as an op.
		case last != nil && (f.shape != nil || f.seq > 0):
			last.peer = f
		}
	}
	if last == nil && strings.Contains(l.body, checkFailed) {
		s.add(l, 0, garbledCheck{})
	}
	s.monitoredBarrier(l, frames)
}

// monitoredBarrier reads an error whose first line has the call, and whose second may have the rest.
func (s *scanner) monitoredBarrier(l *line, frames *stack) {
	b := &barrier{frames: frames}
	if m := barrierCall().FindStringSubmatch(l.body); m != nil && strings.Contains(l.body, "Monitored Barrier") {
		if b.call = s.fingerprintOf(0, m[1:]); s.barriers == nil || len(s.barriers) > maxRanks {
			s.barriers = map[source]*barrier{}
		}
		s.barriers[l.speaker()] = b
	} else if begun := s.barriers[l.speaker()]; begun != nil {
		b = begun
	}
	if m := barrierAbsent().FindStringSubmatch(l.body); m != nil {
		b.absent, b.text = ranksIn(m[1]), excerpt(m[0])
	} else if m := barrierPassed().FindStringSubmatch(l.body); m != nil && rankOf(m[1]) != graph.NoRank {
		b.slot, b.text = rankOf(m[1]), excerpt(m[0])
	} else {
		return
	}
	delete(s.barriers, l.speaker())
	s.add(l, b.slot, b)
}
