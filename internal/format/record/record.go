// Package record reads and writes the records of `serialize watch`, which docs/records.md describes.
// They know no framework. A [Decoder] tells them to a judge, during the run or after it.
package record

import (
	"encoding/binary"
	"encoding/json"
	"iter"

	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A file starts with Magic, whose last byte is the version, and then its length as eight bytes. The length is
// 0 if the records go on to the file's end.
const (
	Magic      = "\x89LSTREC1"
	HeaderSize = len(Magic) + 8
)

// A Type is the first byte of a record. The next three are the length of its body.
type Type uint8

// The types. A watcher adds Gone and Watcher, and a recorder writes the others.
const (
	Begin Type = iota + 1
	Join
	Group
	Op
	Stack
	Origin
	Call
	Wait
	Done
	Leave
	Stand
	Early
	Note
	Exit
	More
	Gone
	Watcher
	Module
)

const (
	headSize = 4
	callSize = 24
	markSize = 16
)

// BeginFields start each segment, which makes sense without those before it.
type BeginFields struct {
	live.Info
	Segment   int       `json:"segment"`
	Calls     int64     `json:"calls"` // in earlier segments
	Framework string    `json:"framework"`
	Time      live.Time `json:"time"`
}

// JoinFields make a process a rank of a job.
type JoinFields struct {
	live.World
	// Run is equal for all ranks of a job and for its restarts, even if those meet elsewhere.
	Run string `json:"run"`
}

// GroupFields declare a group.
type GroupFields struct {
	ID int `json:"id"`
	live.GroupSpec
}

// OpFields say what a call does. Roots, peers and splits count the members of the group.
type OpFields struct {
	Name    string           `json:"name"`
	Kind    string           `json:"kind"`
	Tensors []Tensor         `json:"tensors,omitempty"`
	Reduce  tensor.Reduction `json:"reduce,omitempty"`
	Root    *int             `json:"root,omitempty"`
	Peer    *int             `json:"peer,omitempty"`
	Tag     int              `json:"tag,omitempty"`
	Send    []int64          `json:"send,omitempty"`
	Recv    []int64          `json:"recv,omitempty"`
	Attrs   string           `json:"attrs,omitempty"`
	// Module is the digest of the one that it executes, if any. Values are digests of some arguments, by parameter.
	Module string         `json:"module,omitempty"`
	Values map[int]string `json:"values,omitempty"`
}

// A Tensor is an operand. Its shape is nil if it is not known.
type Tensor struct {
	DType tensor.DType `json:"dtype"`
	Shape []int64      `json:"shape"`
}

// StackFields are the arguments of [live.NewStack].
type StackFields struct {
	Frames   []live.Frame `json:"frames"`
	Chosen   int          `json:"chosen"`
	Variable string       `json:"variable,omitempty"`
	Handling string       `json:"handling,omitempty"`
}

// OriginFields are the arguments of [live.NewOrigin].
type OriginFields struct {
	Thread  string   `json:"thread,omitempty"`
	Stream  string   `json:"stream,omitempty"`
	Operand string   `json:"operand,omitempty"`
	Parts   []string `json:"parts,omitempty"`
}

// StandFields say where the threads of a process are.
type StandFields struct {
	Threads []live.Thread `json:"threads"`
	Behind  []Behind      `json:"behind,omitempty"`
}

// Behind is how many of a group's latest calls its device has not finished.
type Behind struct {
	Group int `json:"group"`
	Calls int `json:"calls"`
}

// EarlyFields tell of a tensor that was used before the wait for its call.
type EarlyFields struct {
	Back   uint32       `json:"back"`
	After  *uint32      `json:"after,omitempty"`
	Use    string       `json:"use"`
	Frames []live.Frame `json:"frames"`
}

// NoteFields are what else there is to tell.
type NoteFields struct {
	Kind string    `json:"kind"`
	Text string    `json:"text"`
	Time live.Time `json:"time"`
}

// The kinds of note.
const (
	Unseen      = "unseen"      // a way to communicate that is not recorded
	Stopped     = "stopped"     // why the records end here
	Interrupted = "interrupted" // the job was asked to stop
	Halted      = "halted"      // what carries the job's calls knows that no rank can move
)

// GoneFields tell that the process no longer exists.
type GoneFields struct {
	Time live.Time `json:"time"`
}

// WatcherFields come before a segment's Begin.
type WatcherFields struct {
	ID string `json:"watcher"`
}

var le = binary.LittleEndian

// Header returns the start of a file whose records go on to its end.
func Header() []byte { return le.AppendUint64([]byte(Magic), 0) }

// Length returns how much of a file its header says is written, or 0 if that is all of it.
func Length(header []byte) int64 { return int64(le.Uint64(header[len(Magic):]) &^ (1 << 63)) }

// Append adds a record with a body of JSON. Any numbers come before that.
func Append(to []byte, t Type, fields any, numbers ...uint32) []byte {
	body, err := json.Marshal(fields)
	if err != nil {
		panic(err) // the fields above all have a form in JSON
	}
	to = le.AppendUint32(to, uint32(4*len(numbers)+len(body))<<8|uint32(t))
	for _, n := range numbers {
		to = le.AppendUint32(to, n)
	}
	return append(to, body...)
}

// AppendCall adds a Call record.
func AppendCall(to []byte, op, origin uint32, flags live.Flags, step int32, at live.Time) []byte {
	for _, n := range [...]uint32{callSize<<8 | uint32(Call), op, origin, uint32(flags), uint32(step)} {
		to = le.AppendUint32(to, n)
	}
	return le.AppendUint64(to, uint64(at))
}

// AppendStand adds a Stand record.
func AppendStand(to []byte, fields StandFields, at live.Time) []byte {
	return Append(to, Stand, fields, uint32(at), uint32(at>>32))
}

// AppendMark adds a Wait or a Done record.
func AppendMark(to []byte, t Type, back uint32, value live.Outcome, at live.Time) []byte {
	for _, n := range [...]uint32{markSize<<8 | uint32(t), back, uint32(value)} {
		to = le.AppendUint32(to, n)
	}
	return le.AppendUint64(to, uint64(at))
}

// next splits off the first record. The size is 0 if data holds no whole one.
func next(data []byte) (t Type, body []byte, size int) {
	if len(data) < headSize {
		return 0, nil, 0
	}
	head := le.Uint32(data)
	if size = headSize + int(head>>8); size > len(data) || Type(head) == 0 {
		return 0, nil, 0
	}
	return Type(head), data[headSize:size], size
}

// All yields the type and the bytes of each whole record.
func All(data []byte) iter.Seq2[Type, []byte] {
	return func(yield func(Type, []byte) bool) {
		for t, _, size := next(data); size > 0 && yield(t, data[:size]); t, _, size = next(data) {
			data = data[size:]
		}
	}
}

// HoldsOne reports whether data starts with a whole record.
func HoldsOne(data []byte) bool {
	_, _, size := next(data)
	return size > 0
}

// WorldIn returns the first Join among some records.
func WorldIn(data []byte) (w JoinFields, ok bool) {
	for t, record := range All(data) {
		if t == Join {
			return w, json.Unmarshal(record[headSize:], &w) == nil
		}
	}
	return w, false
}
