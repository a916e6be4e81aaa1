package live

import (
	"hash/maphash"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Role says whose code a frame runs.
type Role string

// The roles.
const (
	User      Role = "user"
	Library   Role = "library"
	Framework Role = "framework"
	Runtime   Role = "runtime"
)

// A Frame is one line of a stack.
type Frame struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Function string `json:"function"`
	Role     Role   `json:"role"`
	// Branches holds the decisions of its function that lead to the line, each with the arm that was taken.
	Branches [][2]int64 `json:"branches,omitempty"`
	// Trains is set if each turn of the loop around the line is a training step.
	Trains bool `json:"trains,omitempty"`
	// Picks is set if a condition picks the function that the line calls.
	Picks bool `json:"picks,omitempty"`
}

func (f Frame) String() string { return f.File + ":" + strconv.Itoa(f.Line) + " in " + f.Function }

// inFunctionOf leaves out directories, which may differ between machines.
func (f Frame) inFunctionOf(other Frame) bool {
	return f.Function == other.Function && path.Base(f.File) == path.Base(other.File)
}

func (f Frame) sameLine(other Frame) bool { return f.Line == other.Line && f.inFunctionOf(other) }

// ofProgram returns the frames that are neither the framework's nor the language's, unless that leaves none.
func ofProgram(frames []Frame) []Frame {
	own := slices.DeleteFunc(slices.Clone(frames), func(f Frame) bool { return f.Role != User && f.Role != Library })
	if len(own) == 0 {
		return frames
	}
	return own
}

func lines(frames []Frame) []string {
	texts := make([]string, len(frames))
	for i, f := range frames {
		texts[i] = f.String()
	}
	return texts
}

// A Stack is a place from which calls are made. Processes should share equal ones.
type Stack struct {
	frames, chosen     []Frame // of the program
	variable, handling string
	// These are hashes, and 0 for what is not known.
	place, site, name uint64
}

var seed = maphash.MakeSeed()

func hashOf(s string) uint64 {
	if s == "" {
		return 0
	}
	return maphash.String(seed, s) | 1
}

func hashFrames(frames []Frame) uint64 {
	var key []byte
	for _, f := range frames {
		key = append(strconv.AppendInt(append(key, path.Base(f.File)...), int64(f.Line), 10), f.Function...)
	}
	return hashOf(string(key))
}

// NewStack takes frames, innermost first. So many of them are chosen to tell a call from others that look
// like it: none, if ranks may rightly make it from anywhere. The variable is the program's word for its operand,
// and handling describes the error that the program is handling there, if any.
func NewStack(frames []Frame, chosen int, variable, handling string) *Stack {
	chosen = max(0, min(chosen, len(frames)))
	s := &Stack{frames: ofProgram(frames), chosen: ofProgram(frames[:chosen]), variable: variable, handling: handling}
	s.place, s.site, s.name = hashFrames(s.frames), hashFrames(s.chosen), hashOf(variable)
	return s
}

// fork returns the outermost frames in which two stacks differ, and the frame that called both, if any.
func fork(a, b []Frame) (ours, theirs, caller Frame, ok bool) {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if ours, theirs = a[len(a)-i], b[len(b)-i]; !ours.sameLine(theirs) {
			return ours, theirs, caller, true
		}
		caller = ours
		caller.Picks = ours.Picks && theirs.Picks // a line may hold several calls
	}
	return ours, theirs, caller, false
}

// isAlternativeTo reports whether the program makes one call in place of the other, as in:
//
//	if has_data:
//	    all_reduce(loss)
//	else:
//	    all_reduce(zeros)
//
// Ranks may take turns at those, and it is no swap. So it is if a condition or a training step picks a function.
func (s *Stack) isAlternativeTo(other *Stack) bool {
	ours, theirs, caller, ok := fork(s.chosen, other.chosen)
	if !ok || !ours.inFunctionOf(theirs) {
		return caller.Trains || caller.Picks
	}
	return slices.ContainsFunc(ours.Branches, func(a [2]int64) bool {
		return slices.ContainsFunc(theirs.Branches, func(b [2]int64) bool { return a[0] == b[0] && a[1] != b[1] })
	})
}

// An Origin is where a call comes from. Processes should share equal ones.
type Origin struct {
	*Stack
	thread, stream, operand string
	item                    uint64 // the hash of the operand
	parts                   uint64 // the hash of its parts, whatever their order
}

// NewOrigin takes an empty thread for the main one. The operand names what the call moves, if anything does.
// If the program has packed several things into one tensor, parts names them in its place.
func NewOrigin(stack *Stack, thread, stream, operand string, parts ...string) *Origin {
	if len(parts) == 0 {
		return &Origin{stack, thread, stream, operand, hashOf(operand), 0}
	}
	hash := func(parts []string) uint64 { return hashOf(strings.Join(parts, "\x00")) }
	operand = "[" + text.List(parts, 8) + "]"
	return &Origin{stack, thread, stream, operand, hash(parts), hash(slices.Sorted(slices.Values(parts)))}
}

func (o *Origin) alike(other *Origin) bool {
	return o == other || o.place == other.place && o.site == other.site && o.name == other.name && o.item == other.item
}

func (o *Origin) inTrace() trace.Origin {
	origin := trace.Origin{Operand: o.operand, Thread: o.thread, Stream: o.stream, Source: sourceOf(o.frames)}
	for _, line := range lines(o.frames) {
		origin.Stack = append(origin.Stack, trace.Frame{Text: line})
	}
	return origin
}

// sourceOf returns the line to show for some frames of a program.
func sourceOf(frames []Frame) string {
	if len(frames) == 0 {
		return ""
	}
	stack := make([]trace.Frame, len(frames))
	for i, f := range frames {
		stack[i].Text = f.String()
	}
	return trace.SourceOf(stack)
}
