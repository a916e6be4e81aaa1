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
	config map[string]string // the members of groups, as written, by name
	used   []string          // the names of the groups that its entries use
}

// A decoder turns a tree into a dump.
type decoder struct {
	tree
	*dump
	// Entries repeat their groups, ops and stacks, so each is decoded once.
	groupIDs  map[string]trace.GroupID
	ops       map[string]opInfo
	originIDs map[string]trace.OriginID
	frameIDs  map[frameKey]int32
	frames    []frame
	key       []byte
	markers   []int // the indexes of the calls that end a batch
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
		tree: d.tree, budget: 1<<16 + 8*len(f.Data),
		dump:     &dump{Trace: &trace.Trace{File: f.Name, Limits: limits}, config: map[string]string{}},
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
	joinBatches(d.Trace, d.markers)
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
		case "record_id": // it counts from 0, until the ring buffer wraps
			if len(d.Calls) == 0 && v.kind == number && v.n > 0 {
				d.Limits.StartLost = true
			}
		}
	}
	switch {
	case e.name == "":
		return errors.New("it has no profiling_name")
	case group.kind != list:
		return errors.New("it has no process_group; the PyTorch that wrote it is too old")
	}
	op := d.opOf(&e)
	c := trace.Call{Group: d.groupOf(group), Op: op.id, Origin: d.originOf(frames), Place: d.boxes[v.n].offset}
	if d.IsTransfer(c) && p2pID.kind != unset {
		seq = p2pID
	}
	switch {
	case d.budget < 0:
		return errors.New("it refers to far more data than the file holds")
	case seq.kind != number || seq.n < 0 || seq.n > math.MaxInt32:
		return errors.New("its sequence number is missing or out of range")
	}
	c.Seq, c.State = int32(seq.n), stateOf(state, retired, op.gloo, d.Op(c).Kind)
	if op.marker {
		d.markers = append(d.markers, len(d.Calls))
	}
	d.Calls = append(d.Calls, c)
	return nil
}

// groupOf interns a process_group, which is a name and a description.
func (d *decoder) groupOf(v value) trace.GroupID {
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
		name := strings.Clone(parts[0])
		id = d.AddGroup(trace.Group{Name: name, World: parts[1] == "default_pg"})
		d.groupIDs[name], d.used = id, append(d.used, name)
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
