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
)

// A dump is what one rank recorded.
type dump struct {
	file    *format.File
	rank    int
	records []record
	wrapped bool              // the ring has lost its oldest entries
	config  map[string]string // the members of groups, as written, by name

	// Records repeat these, and name them by index.
	groups []loggedGroup
	calls  []call
	stacks []*stack // the first is nil
}

type loggedGroup struct {
	name, desc string
	*group
}

// A record is one entry. There may be millions.
type record struct {
	seq                int32 // of the group's collectives, or of the rank's transfers in it
	group, call, stack int32
	offset             int32
	finished           bool
	joined             bool // it was launched together with the record before it
	dropped            bool // it cannot be compared
}

// A decoder turns a tree into a dump.
type decoder struct {
	tree
	*dump
	groupIDs, callIDs, stackIDs map[string]int32
	frameIDs                    map[frame]int32
	frames                      []frame
	key                         []byte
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
	*d = decoder{
		tree: d.tree, dump: &dump{file: f, rank: f.Rank, config: map[string]string{}, stacks: []*stack{nil}}, budget: 1<<16 + 8*len(f.Data),
		groupIDs: map[string]int32{}, callIDs: map[string]int32{}, stackIDs: map[string]int32{"": 0}, frameIDs: map[frame]int32{},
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
		return fmt.Errorf("%s: it has no list of entries, so it is not a Flight Recorder dump", d.file.Name)
	}
	n := 0
	for range d.elements(entries) {
		n++
	}
	d.records = make([]record, 0, min(n, len(d.data)/16))
	for entry := range d.elements(entries) {
		if err := d.decodeEntry(entry); err != nil {
			return fmt.Errorf("%s: entry %d: %w", d.file.Name, len(d.records), err)
		}
	}
	d.joinBatches()
	return nil
}

func (d *decoder) decodeConfig(config value) {
	for name, group := range d.members(config) {
		for key, ranks := range d.members(group) {
			if d.budget--; d.budget < 0 {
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
		r                         record
		group, frames, seq, p2pID value
		state                     string
		retired                   bool
	)
	for key, v := range d.members(v) {
		switch d.budget--; key {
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
			d.wrapped = d.wrapped || len(d.records) == 0 && v.kind == number && v.n > 0
		}
	}
	switch {
	case e.name == "":
		return errors.New("it has no profiling_name")
	case group.kind != list:
		return errors.New("it has no process_group; the PyTorch that wrote it is too old")
	}
	r.offset, r.group, r.call, r.stack = d.boxes[v.n].offset, d.groupOf(group), d.callOf(&e), d.stackOf(frames)
	if d.calls[r.call].op.Kind.PointToPoint() && p2pID.kind != unset {
		seq = p2pID
	}
	switch {
	case d.budget < 0:
		return errors.New("it refers to far more data than the file holds")
	case seq.kind != number || seq.n < 0 || seq.n > math.MaxInt32:
		return errors.New("its sequence number is missing or out of range")
	}
	// Other backends retire what times out without completing it. gloo completes nothing.
	r.finished = state == "completed" || retired && (state == "" || d.calls[r.call].gloo)
	r.seq = int32(seq.n)
	d.records = append(d.records, r)
	return nil
}

func (d *decoder) groupOf(v value) int32 {
	var parts [2]string
	n := 0
	for part := range d.elements(v) {
		if parts[n], n = d.text(part), n+1; n == len(parts) {
			break
		}
	}
	d.budget -= len(parts[0])
	id, ok := d.groupIDs[parts[0]]
	if !ok {
		id = int32(len(d.groups))
		d.groupIDs[parts[0]], d.groups = id, append(d.groups, loggedGroup{name: strings.Clone(parts[0]), desc: strings.Clone(parts[1])})
	}
	return id
}

func (d *decoder) callOf(e *entry) int32 {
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
	id, ok := d.callIDs[string(key)]
	if !ok {
		id = int32(len(d.calls))
		var in, out tensors
		if d.budget >= 0 {
			in, out = d.tensors(e.in, e.inType), d.tensors(e.out, e.outType)
		}
		d.callIDs[string(key)], d.calls = id, append(d.calls, newCall(strings.Clone(e.name), in, out))
	}
	return id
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

// joinBatches finds what NCCL launched together: a run of one group's records
// with one sequence number. A marker ends it, and alone says if it finished.
func (d *dump) joinBatches() {
	start := 0
	for i := range d.records {
		r := &d.records[i]
		c := &d.calls[r.call]
		open := i > start && d.records[start].group == r.group
		if open && !c.marker {
			first := &d.records[start]
			open = first.seq == r.seq && d.calls[first.call].op.Kind.PointToPoint() == c.op.Kind.PointToPoint()
		}
		switch {
		case !c.marker && open:
			r.joined = true
		case !c.marker:
			start = i
		case open && (d.records[start].seq == r.seq || d.calls[d.records[start].call].op.Kind.PointToPoint()):
			for j := start; j < i; j++ {
				// The ring may have lost the start of its first batch.
				d.records[j].finished, d.records[j].dropped = r.finished, d.wrapped && start == 0
			}
			start, r.dropped = i+1, true
		default: // its members were not recorded, so it stands for them
			start, r.dropped = i+1, d.wrapped && i == 0
		}
	}
}
