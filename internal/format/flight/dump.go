package flight

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"unique"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A dump is what one rank recorded. It holds no pointer into the file's data.
type dump struct {
	*trace.Trace
	config       map[string]string        // the members of groups, as written, by name
	status       map[int64]trace.Counters // by pg_id
	uses         []use                    // by GroupID
	someFinished bool
}

// A use is what a dump's entries show of one group.
type use struct {
	name string
	id   int64 // its pg_id
	last int32 // the number of its last collective
	// miscounts is set if pg_status may count something else than collectives, as it
	// does after a transfer. Backends other than NCCL's own put op_id there.
	miscounts bool
}

// A decoder turns a tree into a dump.
type decoder struct {
	tree
	*dump
	// Entries repeat their groups, ops and stacks, so each is decoded once.
	groupIDs     map[string]trace.GroupID
	ops          map[string]opInfo
	originIDs    map[string]trace.OriginID
	frameIDs     map[frameKey]int32
	frames       []frame
	key          []byte
	numbers      []numbers // of each call
	launchBuffer []launch
	gloo         bool // some entry is gloo's
	// A pickle can name one long list many times, so work is counted.
	budget int
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func parse(f *format.File) (*dump, error) {
	switch {
	case f.Damage != nil:
		return nil, fmt.Errorf("%s: %w", f.Name, f.Damage)
	case len(f.Data) == 0:
		return nil, fmt.Errorf("%s: the file is empty", f.Name)
	case f.Data[0] != opProto && !sniff(f.Data):
		return nil, fmt.Errorf("%s: it is not a Flight Recorder dump, or only the start of one", f.Name)
	}
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	// No dump has reduce ops or splits, and only gloo's gather and scatter show their root.
	limits := trace.Limits{NoReductions: true, NoRoots: true, NoSplits: true}
	*d = decoder{
		tree: d.tree, numbers: d.numbers[:0], launchBuffer: d.launchBuffer, budget: 1<<16 + 8*len(f.Data),
		dump: &dump{
			Trace:  &trace.Trace{File: f.Name, Limits: limits},
			config: map[string]string{}, status: map[int64]trace.Counters{},
		},
		groupIDs: map[string]trace.GroupID{}, ops: map[string]opInfo{},
		originIDs: map[string]trace.OriginID{}, frameIDs: map[frameKey]int32{},
	}
	d.reset(f.Data)
	read := d.readJSON
	if f.Data[0] == opProto {
		read = d.readPickle
	}
	root, err := read(f)
	if err != nil {
		return nil, err
	}
	if err := d.decode(root); err != nil {
		return nil, err
	}
	return d.dump, nil
}

func (d *decoder) decode(root value) error {
	var version string
	var entries value
	for key, v := range d.members(root) {
		switch key {
		case "version":
			version = d.text(v)
		case "entries":
			entries = v
		case "pg_config":
			d.decodeConfig(v)
		case "pg_status":
			d.decodeStatus(v)
		}
	}
	// The JSON form leaves out a list that is empty.
	if entries.kind != list && (entries.kind != unset || version == "") {
		return fmt.Errorf("%s: it has no list of entries, so it is not a Flight Recorder dump", d.File)
	}
	n := 0
	for range d.elements(entries) {
		n++
	}
	d.Calls = make([]trace.Call, 0, min(n, len(d.data)/16))
	for entry := range d.elements(entries) {
		if err := d.decodeEntry(entry); err != nil {
			return fmt.Errorf("%s: entry %d: %w", d.File, len(d.Calls), err)
		}
	}
	d.settleLimits()
	d.joinBatches()
	return nil
}

func (d *decoder) decodeConfig(config value) {
	for name, group := range d.members(config) {
		for key, ranks := range d.members(group) {
			d.budget--
			if d.budget < 0 {
				return
			}
			if key != "ranks" {
				continue
			}
			d.key = append(d.key[:0], d.text(ranks)...)
			for rank := range d.elements(ranks) { // tools that rewrite dumps make it a list
				d.key = fmt.Appendf(d.key, "%d,", rank.n)
			}
			// Each of a thousand ranks lists the same thousand ranks.
			d.config[strings.Clone(name)] = unique.Make(format.String(d.key)).Value()
			d.budget -= len(name) + len(d.key)
		}
	}
}

// An entry's fields, as far as they are read.
type entry struct {
	name                     string
	in, out, inType, outType value
}

func (d *decoder) decodeEntry(v value) error {
	var (
		e                         entry
		group, frames, seq, p2pID value
		state                     string
		retired                   bool
		n                         numbers
		pgID                      int64 = -1
	)
	for key, v := range d.members(v) {
		d.budget--
		switch key {
		case "profiling_name":
			e.name = d.text(v)
		case "process_group":
			group = v
		case "collective_seq_id", "seq_id":
			seq = v
		case "p2p_seq_id":
			p2pID = v
		case "input_sizes":
			e.in = v
		case "output_sizes":
			e.out = v
		case "input_dtypes":
			e.inType = v
		case "output_dtypes":
			e.outType = v
		case "frames":
			frames = v
		case "retired":
			retired = v.kind == number && v.n != 0
		case "state":
			state = d.text(v)
		case "record_id":
			n.record = v.integer()
		case "op_id":
			n.op = v.integer()
		case "pg_id":
			pgID = v.integer()
		}
	}
	switch {
	case e.name == "":
		return errors.New("it has no profiling_name")
	case group.kind != list:
		return errors.New("it has no process_group; the PyTorch that wrote it is too old")
	}
	op := d.opOf(&e)
	c := trace.Call{Group: d.groupOf(group, pgID), Op: op.id, Origin: d.originOf(frames), Place: d.boxes[v.n].offset}
	if p2pID.kind == unset && d.IsTransfer(c) {
		p2pID = seq
	}
	switch {
	case d.budget < 0:
		return errors.New("it refers to far more data than the file holds")
	case seq.kind != number || min(seq.n, p2pID.integer()) < 0 || max(seq.n, p2pID.integer()) >= math.MaxInt32:
		return errors.New("its sequence number is missing or out of range")
	}
	n.collective, n.p2p, n.marker = int32(seq.n), int32(p2pID.integer()), op.marker
	c.Seq, c.State = n.collective, stateOf(state, retired, op.gloo, d.Op(c).Kind)
	u := &d.uses[c.Group]
	if d.IsTransfer(c) {
		c.Seq, u.miscounts = n.p2p, true
		// Without markers, transfers that follow each other may be a batch, and must not be taken for a cycle.
		if last := len(d.Calls) - 1; !op.nccl && last >= 0 {
			c.Batched = d.Calls[last].Group == c.Group && d.IsTransfer(d.Calls[last])
		}
	}
	u.last = max(u.last, n.collective)
	u.miscounts = u.miscounts || n.p2p > 0 || op.gloo || !op.nccl && n.op != int64(n.collective)
	if op.gloo {
		d.gloo, d.Group(c.Group).Independent = true, true
	}
	d.Calls, d.numbers = append(d.Calls, c), append(d.numbers, n)
	return nil
}

// integer returns a number's value, and 0 for anything else.
func (v value) integer() int64 {
	if v.kind != number {
		return 0
	}
	return v.n
}

// groupOf interns a process_group, which is a name and a description.
func (d *decoder) groupOf(v value, pgID int64) trace.GroupID {
	var parts [2]string
	n := 0
	for part := range d.elements(v) {
		parts[n] = d.text(part)
		n++
		if n == len(parts) {
			break
		}
	}
	d.budget -= len(parts[0])
	id, ok := d.groupIDs[parts[0]]
	if !ok {
		g := trace.Group{Name: strings.Clone(parts[0]), World: parts[1] == "default_pg"}
		if parts[1] != "undefined" {
			g.Description = strings.Clone(parts[1])
		}
		id = d.AddGroup(g)
		d.groupIDs[g.Name], d.uses = id, append(d.uses, use{name: g.Name, id: pgID})
		d.budget -= len(g.Description)
	}
	return id
}

// opOf interns what entries with the same name, sizes and types have in common.
func (d *decoder) opOf(e *entry) opInfo {
	key := d.key[:0]
	key = append(key, e.name...)
	for _, tensors := range [...]value{e.in, e.inType, e.out, e.outType} {
		key = append(key, 0)
		for tensor := range d.elements(tensors) {
			key = append(append(key, 1), d.text(tensor)...)
			for dim := range d.elements(tensor) {
				key = binary.AppendVarint(append(key, 2), dim.n)
			}
			if len(key) > d.budget {
				break
			}
		}
	}
	d.key, d.budget = key, d.budget-len(key)
	info, ok := d.ops[string(key)]
	if !ok {
		var in, out tensors
		if d.budget >= 0 {
			in, out = d.tensors(e.in, e.inType), d.tensors(e.out, e.outType)
		}
		var op trace.Op
		op, info = newOp(strings.Clone(e.name), in, out)
		info.id = d.AddOp(op)
		d.ops[string(key)] = info
	}
	return info
}

func (d *decoder) tensors(sizes, dtypes value) (t tensors) {
	for size := range d.elements(sizes) {
		shape := []int64{}
		for dim := range d.elements(size) {
			shape = append(shape, dim.n)
		}
		t.shapes = append(t.shapes, shape)
	}
	for dtype := range d.elements(dtypes) {
		t.dtypes = append(t.dtypes, strings.Clone(d.text(dtype)))
	}
	return t
}
