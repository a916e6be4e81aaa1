package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A Reader is what the decoders of one judge share. Most ranks define the same ops and stacks, byte for byte,
// so each is parsed and held once.
type Reader struct {
	judge   *live.Judge
	ops     map[string]*live.Op
	stacks  map[string]*live.Stack
	origins map[originKey]*live.Origin
	stands  map[string]*StandFields
	bytes   int // that they were parsed from

	modules     map[string]*module // by digest
	moduleBytes int
}

type originKey struct {
	stack *live.Stack
	body  string
}

// maxShared bounds the bytes of definitions that a Reader looks up. Sizes that change with each call have no end.
const maxShared = 32 << 20

// NewReader returns a Reader that tells a judge.
func NewReader(j *live.Judge) *Reader { return &Reader{judge: j, bytes: maxShared} }

// shared returns what a definition stands for, and parses it if it is new.
func shared[K comparable, V, F any](
	r *Reader, known *map[K]*V, key K, body []byte, build func(F) (*V, error),
) (*V, error) {
	if v := (*known)[key]; v != nil {
		return v, nil
	}
	var fields F
	if err := json.Unmarshal(body, &fields); err != nil {
		return nil, err
	}
	v, err := build(fields)
	if r.bytes += len(body) + 64; r.bytes > maxShared {
		r.ops, r.stacks, r.origins = map[string]*live.Op{}, map[string]*live.Stack{}, map[originKey]*live.Origin{}
		r.stands, r.bytes = map[string]*StandFields{}, 0
	}
	(*known)[key] = v
	return v, err
}

// A Decoder reads the records of one process.
type Decoder struct {
	// Process is nil until the first segment has begun.
	Process *live.Process

	reader  *Reader
	file    string
	watcher string
	segment int
	// These hold the definitions of the segment.
	groups  map[int]*live.Group
	ops     []usedOp
	stacks  []*live.Stack
	origins []*live.Origin
	modules map[string]*module
}

type usedOp struct {
	op    *live.Op
	group *live.Group
}

// Decoder returns a decoder for a further process. The file is where its records are kept, if they are.
func (r *Reader) Decoder(file string) *Decoder { return &Decoder{reader: r, file: file} }

// Forever is a limit that no record passes.
const Forever = live.Time(math.MaxInt64)

// Decode tells the judge of the whole records at the start of data, and returns how many bytes they take. It stops at
// the first whose time is past a limit, and returns that time, or else Forever. After an error it must not be called.
func (d *Decoder) Decode(data []byte, limit live.Time) (used int, later live.Time, err error) {
	for {
		t, body, size := next(data[used:])
		if size == 0 {
			return used, Forever, nil
		}
		if limit != Forever {
			if at := timeOf(t, body); at > limit {
				return used, at, nil
			}
		}
		if err := d.decode(t, body); err != nil {
			return used, Forever, err
		}
		used += size
	}
}

// timeOf returns 0 for a record that need not wait. A later segment repeats its Join with the time that it had, so
// if earlier ones are lost, the groups of all ranks are known before any of their calls.
func timeOf(t Type, body []byte) live.Time {
	switch {
	case t == Call && len(body) >= callSize:
		return live.Time(le.Uint64(body[16:]))
	case (t == Wait || t == Done) && len(body) >= markSize:
		return live.Time(le.Uint64(body[8:]))
	case t == Stand && len(body) >= 8:
		return live.Time(le.Uint64(body))
	case t == Op || t == Stack || t == Origin || t == Group || t == Module || t == Begin:
		return 0
	}
	var fields GoneFields
	_ = json.Unmarshal(body, &fields) // decoding it will say what is wrong
	return fields.Time
}

var (
	errShort     = errors.New("a record is too short")
	errUndefined = errors.New("a record refers to one that has not come")
)

func (d *Decoder) decode(t Type, body []byte) error {
	p := d.Process
	switch {
	case t == Begin:
		return with(body, d.begin)
	case t == Watcher:
		return with(body, func(f WatcherFields) error { d.watcher = f.ID; return nil })
	case p == nil:
		return errors.New("the records do not start with a segment's beginning")
	case t == Call && len(body) >= callSize:
		op, origin := at(d.ops, le.Uint32(body)), at(d.origins, le.Uint32(body[4:]))
		if op.op == nil || origin == nil {
			return errUndefined
		}
		flags, step := live.Flags(le.Uint32(body[8:])), int32(le.Uint32(body[12:]))
		p.Call(op.group, op.op, origin, flags, step, live.Time(le.Uint64(body[16:])))
	case t == Wait && len(body) >= markSize:
		p.Wait(le.Uint32(body), live.Time(le.Uint64(body[8:])))
	case t == Done && len(body) >= markSize:
		p.Done(le.Uint32(body), live.Outcome(le.Uint32(body[4:])), live.Time(le.Uint64(body[8:])))
	case t == Call || t == Wait || t == Done:
		return errShort
	case t == Op || t == Stack || t == Origin:
		return d.define(t, body)
	default:
		return d.event(t, body)
	}
	return nil
}

func at[T any](list []T, id uint32) (item T) {
	if int64(id) < int64(len(list)) {
		item = list[id]
	}
	return item
}

func with[F any](body []byte, use func(F) error) error {
	var fields F
	if err := json.Unmarshal(body, &fields); err != nil {
		return err
	}
	return use(fields)
}

func tell[F any](body []byte, use func(F)) error {
	return with(body, func(fields F) error { use(fields); return nil })
}

// event skips the types that it does not know, so that a later version may add some.
func (d *Decoder) event(t Type, body []byte) error {
	switch p := d.Process; t {
	case Join:
		return with(body, p.Join)
	case Group:
		return with(body, func(f GroupFields) (err error) {
			d.groups[f.ID], err = p.Group(f.GroupSpec)
			return err
		})
	case Module:
		return d.defineModule(body)
	case Leave:
		return tell(body, p.Leave)
	case Exit:
		return tell(body, p.Exit)
	case Gone:
		return tell(body, func(f GoneFields) { p.Gone(max(f.Time, 1)) })
	case Early:
		return tell(body, func(f EarlyFields) { p.Early(f.Back, f.After, f.Use, f.Frames) })
	case Stand:
		return d.stand(body)
	case Note:
		return tell(body, d.note)
	}
	return nil
}

func (d *Decoder) begin(f BeginFields) error {
	switch {
	case d.Process == nil:
		f.Watcher, f.File = d.watcher, d.file
		d.Process = d.reader.judge.Process(f.Info, f.Calls)
	case f.Segment != d.segment+1:
		return fmt.Errorf("segment %d follows segment %d", f.Segment, d.segment)
	}
	d.segment, d.groups, d.ops, d.stacks, d.origins = f.Segment, map[int]*live.Group{}, nil, nil, nil
	d.modules = map[string]*module{}
	return nil
}

func (d *Decoder) stand(body []byte) error {
	if len(body) < 8 {
		return errShort
	}
	at, body := live.Time(le.Uint64(body)), body[8:]
	f, err := shared(d.reader, &d.reader.stands, string(body), body, func(f StandFields) (*StandFields, error) {
		return &f, nil
	})
	if err != nil {
		return err
	}
	var behind map[*live.Group]int
	if len(f.Behind) > 0 {
		behind = map[*live.Group]int{}
	}
	for _, b := range f.Behind {
		behind[d.groups[b.Group]] = b.Calls
	}
	d.Process.Stand(f.Threads, behind, at)
	return nil
}

func (d *Decoder) note(f NoteFields) {
	switch f.Kind {
	case Unseen:
		d.Process.Unseen(f.Text)
	case Stopped:
		d.Process.Blind(f.Text)
	case Interrupted:
		d.Process.Interrupted()
	case Halted:
		d.Process.Halted()
	}
}

func (d *Decoder) define(t Type, body []byte) error {
	if len(body) < 8 {
		return errShort
	}
	r, id, of, body := d.reader, le.Uint32(body), le.Uint32(body[4:]), body[8:]
	switch t {
	case Op:
		op, err := shared(r, &r.ops, string(body), body, d.newOp)
		if err == nil && d.groups[int(of)] == nil {
			err = errUndefined
		}
		return errors.Join(err, set(&d.ops, id, usedOp{op, d.groups[int(of)]}))
	case Stack:
		stack, err := shared(r, &r.stacks, string(body), body, func(f StackFields) (*live.Stack, error) {
			return live.NewStack(f.Frames, f.Chosen, f.Variable, f.Handling), nil
		})
		return errors.Join(err, set(&d.stacks, id, stack))
	}
	stack := at(d.stacks, of)
	if stack == nil {
		return errUndefined
	}
	key := originKey{stack, string(body)}
	origin, err := shared(r, &r.origins, key, body, func(f OriginFields) (*live.Origin, error) {
		return live.NewOrigin(stack, f.Thread, f.Stream, f.Operand, f.Parts...), nil
	})
	return errors.Join(err, set(&d.origins, id, origin))
}

// set takes the numbers of a segment's definitions, which count up, though a few may come out of turn.
func set[T any](list *[]T, id uint32, item T) error {
	const leeway = 16
	if int64(id) > int64(len(*list))+leeway {
		return fmt.Errorf("definition %d follows definition %d", id, len(*list))
	}
	for len(*list) <= int(id) {
		*list = append(*list, *new(T))
	}
	(*list)[id] = item
	return nil
}

func newOp(f OpFields) (*live.Op, error) {
	if f.Kind == "make" {
		return live.NewMaking(f.Name), nil
	}
	kind, ok := graph.ParseKind(f.Kind)
	if !ok || kind == graph.Compute || kind == graph.Permute {
		return nil, fmt.Errorf("%q is no kind of call", f.Kind)
	}
	send, recv := kind.Splittable()
	if len(f.Send) > 0 && !send || len(f.Recv) > 0 && !recv || kind == graph.Send && slot(f.Peer) < 0 {
		return nil, fmt.Errorf("the splits or the peer of %q do not suit its kind", f.Name)
	}
	op := trace.Op{
		Name: f.Name, Type: f.Name, Kind: kind, Reduce: f.Reduce, Attrs: f.Attrs,
		Root: slot(f.Root), Peer: slot(f.Peer), Splits: [2][]int64{f.Send, f.Recv},
	}
	counts := slices.Concat(f.Send, f.Recv)
	for _, t := range f.Tensors {
		op.Tensors = append(op.Tensors, trace.Tensor{DType: t.DType, Shape: t.Shape})
		counts = append(counts, t.Shape...)
	}
	// A backend will refuse such a call, and then it must not have stopped the records.
	if slices.ContainsFunc(counts, func(n int64) bool { return n < 0 }) {
		op.Tensors, op.Splits = nil, [2][]int64{}
	}
	return live.NewOp(op, f.Tag), nil
}

func slot(n *int) trace.Slot {
	if n == nil || *n < 0 {
		return trace.NoSlot
	}
	return trace.Slot(*n)
}
