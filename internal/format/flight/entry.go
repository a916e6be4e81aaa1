package flight

import (
	"errors"
	"math"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// An entry's fields, as far as they are read.
type entry struct {
	name, state                               string
	in, out, inType, outType, group, frames   value
	seq, p2pID, recordID, opID, pgID, retired value
}

// A meaning is what an entry says, apart from its numbers. Its repeats say the same.
type meaning struct {
	entry
	op     opInfo
	group  trace.GroupID
	origin trace.OriginID
}

func (d *decoder) fieldsOf(v value) (e entry) {
	for key, v := range d.members(v) {
		d.budget--
		switch key {
		case "profiling_name":
			e.name = d.text(v)
		case "process_group":
			e.group = v
		case "collective_seq_id", "seq_id":
			e.seq = v
		case "p2p_seq_id":
			e.p2pID = v
		case "input_sizes":
			e.in = v
		case "output_sizes":
			e.out = v
		case "input_dtypes":
			e.inType = v
		case "output_dtypes":
			e.outType = v
		case "frames":
			e.frames = v
		case "retired":
			e.retired = v
		case "state":
			e.state = d.text(v)
		case "record_id":
			e.recordID = v
		case "op_id":
			e.opID = v
		case "pg_id":
			e.pgID = v
		}
	}
	return e
}

// interpret fills in the meaning of an entry that the tree holds.
func (d *decoder) interpret(v value, m *meaning) error {
	m.entry = d.fieldsOf(v)
	pgID := int64(-1)
	switch {
	case m.name == "":
		return errors.New("it has no profiling_name")
	case m.entry.group.kind != list:
		return errors.New("it has no process_group; the PyTorch that wrote it is too old")
	case m.pgID.kind != unset:
		pgID = m.pgID.integer()
	}
	m.op, m.group, m.origin = d.opOf(&m.entry), d.groupOf(m.entry.group, pgID), d.originOf(m.frames)
	if d.oddSize {
		return errors.New("one of its sizes is not a whole number")
	}
	return nil
}

func (d *decoder) decodeEntry(v value) error {
	if v.kind != repeat {
		var m meaning
		if err := d.interpret(v, &m); err != nil {
			return err
		}
		return d.addCall(&m, d.boxes[v.n].offset, 0)
	}
	model := d.patterns[v.length].model
	if int(v.length) >= len(d.meanings) {
		d.meanings = append(d.meanings, make([]meaning, len(d.patterns)-len(d.meanings))...)
	}
	m := &d.meanings[v.length]
	if m.name == "" {
		if err := d.interpret(model, m); err != nil {
			return err
		}
	}
	return d.addCall(m, int32(v.n), int32(v.n)-d.boxes[model.n].offset)
}

// addCall adds the entry at a place, whose numbers lie so many bytes past those of its meaning.
func (d *decoder) addCall(m *meaning, place, shift int32) error {
	seq, p2pID, op := d.shifted(m.seq, shift), d.shifted(m.p2pID, shift), m.op
	n := numbers{record: d.shifted(m.recordID, shift).integer(), op: d.shifted(m.opID, shift).integer()}
	retired := d.shifted(m.retired, shift).integer() != 0
	c := trace.Call{Group: m.group, Op: op.id, Origin: m.origin, Place: place}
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
	n.nccl, n.retired = op.nccl, retired
	c.Seq, c.State = n.collective, stateOf(m.state, retired, op.gloo, d.Op(c).Kind)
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
	if !op.gloo && c.State == trace.Finished && d.Group(c.Group).World && d.Op(c).Kind == graph.AllReduce {
		d.metAll = true
	}
	if op.gloo {
		d.gloo, d.Group(c.Group).Independent = true, true
	}
	d.Calls, d.numbers = append(d.Calls, c), append(d.numbers, n)
	return nil
}
