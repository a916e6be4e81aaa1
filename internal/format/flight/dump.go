package flight

import (
	"encoding/binary"
	"fmt"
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
	metAll       bool // it finished a collective that needs every rank

	// These are set only if nothing in it has finished (lone.go).
	habits    map[site]habit
	batchable map[site]bool // some of its transfers may be in batches
	guesses   []guess       // one for each call that is presumed
	span      int64         // how many records follow its first
}

// A use is what a dump's entries show of one group.
type use struct {
	name string
	id   int64 // its pg_id
	last int32 // the number of its last collective
	// miscounts is set if pg_status may count something else than collectives, as it
	// does after a transfer. Backends other than NCCL's own put op_id there.
	miscounts bool
	habit     habit
}

// A decoder turns a tree into a dump.
type decoder struct {
	tree
	*dump
	// Entries repeat their groups, ops and stacks, so each is decoded once.
	groupIDs     map[string]trace.GroupID
	ops          map[string]opInfo
	originIDs    map[string]trace.OriginID
	batchOrigins map[trace.OriginID]bool // those that pass through batch_isend_irecv
	frameIDs     map[frameKey]int32
	catalog      *catalog
	meanings     []meaning // by pattern
	key          []byte
	numbers      []numbers // of each call
	launchBuffer []launch
	callBuffer   []trace.Call
	gloo         bool // some entry is gloo's
	oddSize      bool // some size is not a number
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
	d.begin(f)
	root, err := d.read(f)
	if err != nil {
		return nil, err
	}
	if err := d.decode(root); err != nil {
		return nil, err
	}
	return d.dump, nil
}

// begin starts a new dump, in the memory of the last.
func (d *decoder) begin(f *format.File) {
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
		catalog: catalogOf(f), meanings: d.meanings[:0], callBuffer: d.callBuffer,
		batchOrigins: map[trace.OriginID]bool{},
	}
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
	d.Calls = d.callBuffer[:0]
	for entry := range d.elements(entries) {
		if err := d.decodeEntry(entry); err != nil {
			return fmt.Errorf("%s: entry %d: %w", d.File, len(d.Calls), err)
		}
	}
	launches := d.launches()
	d.settleLimits(launches)
	d.joinBatches(launches)
	d.callBuffer = d.Calls
	d.ShareCalls(d.catalog.calls(d.Calls))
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
				key, d.oddSize = binary.AppendVarint(append(key, 2), dim.n), d.oddSize || dim.kind != number
			}
			if len(key) > d.budget {
				break
			}
		}
	}
	d.key, d.budget = key, d.budget-len(key)
	info, ok := d.ops[string(key)]
	if !ok {
		if d.budget < 0 { // the key may be cut short, and the dump is refused
			return opInfo{id: d.AddOp(trace.Op{})}
		}
		known := d.catalog.op(key, func() (trace.Op, opInfo) {
			return newOp(strings.Clone(e.name), d.tensors(e.in, e.inType), d.tensors(e.out, e.outType))
		})
		info = known.opInfo
		info.id = d.ShareOp(known.Op)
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
